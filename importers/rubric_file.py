import os
from pathlib import Path

from ..schemas.pair import Pair, pair_list
from .text import read_tables


def read_rubrics(path: str | os.PathLike[str]) -> list[Pair]:
    """A TOML file of `[[rubrics]]` tables (or `[[pairs]]`): a run's first pool, or a reflector's catalogue."""
    return pair_list(read_tables(Path(path), "rubric", "pair"), str(Path(path)))
