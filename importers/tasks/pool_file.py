"""TOML files of `[[rubrics]]`, `[[skills]]` or `[[types]]`: a first pool, a library, a catalogue or task types."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ...schemas.calls import TaskType
from ...schemas.errors import BadInput
from ...schemas.pair import Pair, pair_list
from ...schemas.settings import Settings
from ...schemas.skill_card import LoneSkill, skill_list
from ...schemas.validation import validated
from ..files.text import read_toml
from .skill_folder import holds_skill_files, read_skill_files


class PoolFile(NamedTuple):
    rubrics: list[Pair]
    skills: list[LoneSkill]


def _read_tables(file: Path, encoding: str | None) -> dict[str, list[Any]]:
    """The file's tables by noun. Each may be written as `[[NOUNs]]` or `[[NOUN]]`."""
    tables: dict[str, list[Any]] = {"rubric": [], "pair": [], "skill": []}
    for name, value in read_toml(file, encoding).items():
        noun = name.removesuffix("s")
        if noun not in tables or not isinstance(value, list):
            meant = noun if noun in tables else "rubric"
            raise BadInput(f"{file}: {name!r} is not expected here. Start each {meant} with a line [[{meant}s]].")
        tables[noun] += value
    if not any(tables.values()):
        raise BadInput(f"{file} holds no rubrics. Start each with a line [[rubrics]].")
    return tables


def read_pool(path: str | os.PathLike[str], *, encoding: str | None = None) -> PoolFile:
    """Reads a TOML file, where `[[pairs]]` is another name for `[[rubrics]]`, or SKILL.md files."""
    file = Path(path).expanduser()
    if holds_skill_files(file):
        return PoolFile([], read_skill_files(file, encoding))
    tables = _read_tables(file, encoding)
    return PoolFile(pair_list(tables["rubric"] + tables["pair"], str(file)), skill_list(tables["skill"], str(file)))


def read_rubrics(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Pair]:
    """Reads the rubrics of a TOML file, with their skills."""
    rubrics = read_pool(path, encoding=encoding).rubrics
    if not rubrics:
        raise BadInput(f"{path} holds no rubrics. Start each with a line [[rubrics]].")
    return rubrics


def read_skills(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[LoneSkill]:
    """Reads the skills that belong to no rubric: from TOML, a SKILL.md, its folder, or a folder of such folders."""
    skills = read_pool(path, encoding=encoding).skills
    if not skills:
        raise BadInput(f"{path} holds no skills. Start each with a line [[skills]].")
    return skills


def first_pool(settings: Settings, folder: Path) -> PoolFile:
    """The rubrics and skills that a config names. Those of `skills` replace any of the same id in the rubrics' file."""
    rubrics, skills = read_pool(folder / Path(settings.rubrics).expanduser()) if settings.rubrics else ([], [])
    skills += read_skills(folder / Path(settings.skills).expanduser()) if settings.skills else []
    return PoolFile(rubrics, list({skill.id: skill for skill in skills}.values()))


def read_task_types(path: Path) -> list[TaskType]:
    """A TOML file of `[[types]]` tables, for the typer to choose from."""
    content = read_toml(path)
    tables = content.get("types")
    if content.keys() != {"types"} or not isinstance(tables, list) or not tables:
        raise BadInput(f"{path} should hold task types and nothing else. Start each with a line [[types]].")
    types: dict[str, TaskType] = {}
    for number, table in enumerate(tables, 1):
        kind = validated(TaskType, table, f"{path}, type {number}")
        if types.setdefault(kind.id.casefold(), kind) is not kind:
            raise BadInput(f"{path}, type {number}: the id {kind.id!r} is used twice.")
    return list(types.values())
