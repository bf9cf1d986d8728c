import os
from pathlib import Path

from ..schemas.skill_card import SkillCard, card_list
from .text import read_tables


def read_skills(path: str | os.PathLike[str]) -> list[SkillCard]:
    """A TOML file of `[[skills]]` tables: those that a library starts with."""
    return card_list(read_tables(Path(path), "skill"), str(Path(path)))
