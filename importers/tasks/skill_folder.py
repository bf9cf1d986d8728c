"""Skills in the Agent Skills format: a SKILL.md file, its folder, or a folder of such folders."""

import logging
import re
from pathlib import Path
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.pair import SKILL_SUFFIX
from ...schemas.skill_card import LoneSkill, card_of
from ...schemas.validation import validated
from ..files.text import read_text

logger = logging.getLogger("rubricdb")

_FILE_NAME = "skill.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(?P<yaml>.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_LONGEST_FRONT_MATTER = 100_000
_EXPORTED = "Exported by rubricdb"


def holds_skill_files(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".md"


def _entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _file_in(folder: Path) -> Path | None:
    return next((entry for entry in _entries(folder) if entry.name.lower() == _FILE_NAME), None)


def _skill_files(path: Path) -> list[Path]:
    own = _file_in(path) if path.is_dir() else path
    if own is not None:
        return [own]
    files = {folder: _file_in(folder) for folder in _entries(path) if folder.is_dir()}
    if not any(files.values()):
        raise BadInput(f"The folder {path} holds no SKILL.md, and nor do the folders in it.")
    bare = [folder.name for folder, file in files.items() if file is None]
    if bare:
        logger.warning("%s: these folders have no SKILL.md, and were passed over: %.300s.", path, ", ".join(bare))
    return [file for file in files.values() if file is not None]


def _front_matter(text: str, file: Path) -> dict[str, Any]:
    import yaml

    if len(text) > _LONGEST_FRONT_MATTER:
        raise BadInput(f"{file}: the front matter is over {_LONGEST_FRONT_MATTER:,} characters long.")
    try:
        # BaseLoader builds only texts, lists and tables, so that a name such as 007 stays as it is.
        values = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise BadInput(
            f"{file}: the front matter is not valid YAML: {cause:.200}. Put a value with ': ' in quotes."
        ) from None
    if not isinstance(values, dict):
        raise BadInput(f"{file}: the front matter should have lines such as 'name: check-units'.")
    return values


def _read_skill(file: Path, encoding: str | None) -> LoneSkill:
    text = read_text(file, encoding)
    match = _FRONT_MATTER.match(text)
    if match is None:
        raise BadInput(f"{file} should start with front matter: its name and description, between two lines of ---.")
    front = _front_matter(match["yaml"], file)
    body = text[match.end() :].strip()
    if not body:
        raise BadInput(f"{file} has no text below its front matter.")
    default_name = file.absolute().parent.name if file.name.lower() == _FILE_NAME else file.stem
    fields = {"id": front.get("name") or default_name, "text": body, "in_library": card_of(body) is not None}
    metadata = front.get("metadata")
    if isinstance(metadata, dict) and str(metadata.get("source")).startswith(_EXPORTED):
        fields |= _as_exported(metadata)
    return validated(LoneSkill, fields, str(file))


def _as_exported(metadata: dict[str, Any]) -> dict[str, Any]:
    """A skill that had no rubric keeps its id and whether it was shown. A rubric's skill loads as one of its own."""
    id_ = metadata.get("id")
    if not isinstance(id_, str) or id_.endswith(SKILL_SUFFIX):
        return {}
    return {"id": id_, "active": metadata.get("status") == "active"}


def read_skill_files(path: Path, encoding: str | None = None) -> list[LoneSkill]:
    """A skill's id is its `name`, and its text is what follows the front matter."""
    files = _skill_files(path)
    skills: dict[str, LoneSkill] = {}
    for file in files:
        skill = _read_skill(file, encoding)
        if skills.setdefault(skill.id, skill) is not skill:
            raise BadInput(f"{file}: the name {skill.id!r} is used twice.")
    more = [entry for file in files for entry in _entries(file.parent) if entry != file] if path.is_dir() else []
    if more:
        logger.warning("Only a skill's SKILL.md is read, and not what lies beside it, such as %s.", more[0])
    return list(skills.values())
