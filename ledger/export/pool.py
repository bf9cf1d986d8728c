"""Writes a pool as a TOML file that a run can start from, and its skills as SKILL.md folders."""

import json
import os
import re
import unicodedata
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import tomli_w

from ...schemas.errors import BadInput
from ...schemas.pair import SKILL_SUFFIX, WORDING
from ...schemas.values import to_json
from ..log.disk import replacing, require_writable_path
from ..projections.pool import PoolFold, first_names
from ..reports.lookups import generated_task_ids
from ..reports.pool import pool_of
from ..reports.results import PoolExported, SkillsExported
from ..reports.scope import Scope
from ..rules.pairs import unused_id
from ..rules.values import PoolRubric, PoolSkill

MARK = "Exported by rubricdb (0000000000)"  # The zeros become a hash of the file.
_SEALED_MARK = re.compile(rb"Exported by rubricdb \(\w{10}\)")
_LONGEST_NAME, _LONGEST_DESCRIPTION = 64, 1024  # The Agent Skills specification's limits.
_ROOM_FOR_A_NUMBER = 6


def _whole_pool(scope: Scope) -> PoolFold:
    pool = pool_of(scope)
    for id_, version in () if scope.run["driven"] else sorted(pool.wordings):
        pool.adopt(id_, version).wording = pool.wordings[id_, version]
    return pool


def _sealed(data: bytes) -> bytes:
    """The file with its own hash in its mark, so that a later export can tell whether anyone has changed it."""
    blank = _SEALED_MARK.sub(MARK.encode(), data, count=1)
    return blank.replace(MARK.encode(), MARK.replace("0" * 10, sha256(blank).hexdigest()[:10]).encode(), 1)


def _is_as_exported(file: Path) -> bool:
    data = file.read_bytes()
    return bool(_SEALED_MARK.search(data)) and _sealed(data) == data


def require_ours(files: Sequence[Path], *, force: bool) -> None:
    """Refuses to replace a file that a person has written or edited."""
    for file in files:
        if file.is_dir():
            raise BadInput(f"{file} is a folder, and a file is to be written there.")
        require_writable_path(file)
        if not force and file.is_file() and file.stat().st_size and not _is_as_exported(file):
            raise BadInput(f"{file} exists, and is not an unchanged export. Pass --force to replace it.")


def write_marked(file: Path, text: str) -> None:
    """Writes a text that holds `MARK`."""
    if file.exists() and not file.is_file():  # Such as /dev/stdout, which must not be replaced.
        file.write_bytes(_sealed(text.encode()))
        return
    with replacing(file) as temporary:
        temporary.write_bytes(_sealed(text.encode()))


def _rubric_table(pool: PoolFold, rubric: PoolRubric, name: str) -> dict[str, Any]:
    wording = rubric.wording
    skill = pool.skills.get(rubric.skill or "")
    table = {"id": name.removeprefix(f"{wording.task}/") if wording.task else name}
    table |= wording.model_dump(include={*WORDING, "task", "tags"}, exclude_defaults=True)
    if wording.call:  # As text, since TOML has no null.
        table["call"] = to_json(wording.call)
    if skill:
        table |= {"skill": skill.wording.text} | ({"skill_active": True} if skill.status == "active" else {})
    return table


def export_pool(scope: Scope, path: str | os.PathLike[str], *, retired: bool, force: bool) -> PoolExported:
    """Writes the pool as TOML. It leaves out the rubrics of generated tasks, which no other run has."""
    file = Path(path).expanduser()
    pool = _whole_pool(scope)
    written = generated_task_ids(scope)
    wanted = pool.rubrics.values() if retired else pool.active_rubrics()
    rubrics = [rubric for rubric in wanted if rubric.wording.criterion and rubric.wording.task not in written]
    lone = [skill for skill in pool.skills.values() if skill.wording.rubric is None and skill.status != "deleted"]
    if not rubrics and not lone:
        hint = " --retired exports those that have retired." if pool.rubrics and not retired else ""
        raise BadInput(f"Run {scope.name!r} has no active rubric with a criterion, and no skill, to export.{hint}")
    names = first_names(rubrics)
    tables = [("rubrics", _rubric_table(pool, rubric, names[rubric.wording.id])) for rubric in rubrics]
    for skill in lone:
        tables.append(
            ("skills", {"id": skill.wording.id, "text": skill.wording.text, "active": skill.status == "active"})
        )
    require_ours([file], force=force)
    head = f"# {MARK} from run {scope.name}, at step {scope.last_step}.\n"
    write_marked(file, "\n".join([head, *(f"[[{kind}]]\n{tomli_w.dumps(table)}" for kind, table in tables)]))
    return {"run": scope.name, "path": str(file), "rubrics": len(rubrics), "skills": len(lone)}


def _folder_name(id_: str) -> str:
    letters = unicodedata.normalize("NFKD", id_.removesuffix(SKILL_SUFFIX)).encode("ascii", "ignore").decode()
    name = "-".join(re.findall("[a-z0-9]+", letters.lower()))
    return name[: _LONGEST_NAME - _ROOM_FOR_A_NUMBER].rstrip("-") or "skill"


def _yaml_text(text: str) -> str:
    """A YAML string, written as JSON's. Some readers end the front matter at any three hyphens."""
    printable = "".join(c if c.isprintable() else " " for c in text)
    return json.dumps(printable, ensure_ascii=False).replace("---", "--\\u002d")


def _skill_page(scope: Scope, pool: PoolFold, skill: PoolSkill, name: str) -> str:
    wording = skill.wording
    rubric = pool.rubrics.get(skill.wording.rubric or "")
    about = " ".join(f"{rubric.wording.criterion} {rubric.wording.condition}".split()) if rubric else ""
    description = (about or " ".join(wording.text.split()) or name)[:_LONGEST_DESCRIPTION]
    metadata = {
        "source": MARK,
        "run": scope.name,
        "id": wording.id,
        "version": wording.version,
        "status": skill.status,
    }
    front = [f"name: {_yaml_text(name)}", f"description: {_yaml_text(description)}", "metadata:"]
    front += [f"  {key}: {_yaml_text(str(value))}" for key, value in metadata.items()]
    return "\n".join(["---", *front, "---", "", wording.text.strip(), ""])


def export_skills(scope: Scope, path: str | os.PathLike[str], *, retired: bool, force: bool) -> SkillsExported:
    """Writes a SKILL.md folder for each skill."""
    folder = Path(path).expanduser()
    pool = _whole_pool(scope)
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is a file, and skills are exported into a folder.")
    pages: dict[str, str] = {}
    for skill in (skill for skill in pool.skills.values() if retired or skill.status != "deleted"):
        name = unused_id(_folder_name(skill.wording.id), pages)
        pages[name] = _skill_page(scope, pool, skill, name)
    if not pages:
        hint = " --retired exports those that were deleted." if pool.skills else ""
        raise BadInput(f"Run {scope.name!r} has no skill to export.{hint}")
    files = {folder / name / "SKILL.md": page for name, page in pages.items()}
    require_ours(list(files), force=force)
    for file, page in files.items():
        write_marked(file, page)
    stale = [str(file) for file in sorted(folder.glob("*/SKILL.md")) if file not in files and _is_as_exported(file)]
    return {
        "run": scope.name,
        "path": str(folder),
        "skills": len(files),
        "files": list(map(str, files)),
        "stale": stale,
    }
