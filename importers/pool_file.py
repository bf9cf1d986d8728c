"""TOML files of `[[rubrics]]` and `[[skills]]`: a run's first pool, a library, or a reflector's catalogue."""

import os
from pathlib import Path
from typing import NamedTuple

from ..schemas.errors import BadInput
from ..schemas.pair import Pair, pair_list
from ..schemas.settings import Settings
from ..schemas.skill_card import LoneSkill, skill_list
from .text import read_tables


class PoolFile(NamedTuple):
    rubrics: list[Pair]
    skills: list[LoneSkill]


def read_pool(path: str | os.PathLike[str]) -> PoolFile:
    """`[[pairs]]` is another name for `[[rubrics]]`."""
    file = Path(path).expanduser()
    tables = read_tables(file, "rubric", "pair", "skill")
    return PoolFile(pair_list(tables["rubric"] + tables["pair"], str(file)), skill_list(tables["skill"], str(file)))


def read_rubrics(path: str | os.PathLike[str]) -> list[Pair]:
    if not (rubrics := read_pool(path).rubrics):
        raise BadInput(f"{path} holds no rubrics. Start each with a line [[rubrics]].")
    return rubrics


def read_skills(path: str | os.PathLike[str]) -> list[LoneSkill]:
    """Those that belong to no rubric."""
    if not (skills := read_pool(path).skills):
        raise BadInput(f"{path} holds no skills. Start each with a line [[skills]].")
    return skills


def first_pool(settings: Settings, folder: Path) -> PoolFile:
    """The file of `rubrics` may hold skills too, as an exported one does. Those of `skills` go before them."""
    rubrics, skills = read_pool(folder / Path(settings.rubrics).expanduser()) if settings.rubrics else ([], [])
    skills += read_skills(folder / Path(settings.skills).expanduser()) if settings.skills else []
    return PoolFile(rubrics, list({skill.id: skill for skill in skills}.values()))
