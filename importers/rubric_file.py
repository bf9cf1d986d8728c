import os
from pathlib import Path

from ..schemas.errors import BadInput
from ..schemas.pair import Pair, pair_list
from .text import read_toml


def read_rubrics(path: str | os.PathLike[str]) -> list[Pair]:
    """A TOML file of `[[rubrics]]` tables (or `[[pairs]]`): a run's first pool, or a reflector's catalogue."""
    file = Path(path)
    tables = []
    for name, value in read_toml(file).items():
        if name not in ("rubrics", "rubric", "pairs", "pair") or not isinstance(value, list):
            raise BadInput(f"{file}: {name!r} is not expected here. Start each rubric with a line [[rubrics]].")
        tables += value
    if not tables:
        raise BadInput(f"{file} holds no rubrics. Start each with a line [[rubrics]].")
    return pair_list(tables, str(file))
