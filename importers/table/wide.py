"""A table with one column for each rubric, as one with a row for each verdict."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from ...ledger.log.blocks import with_columns
from ...ledger.log.compute import pc
from ...schemas.errors import BadInput
from ..files.source import Source
from ..formats.faults import is_fault
from . import cells
from .columns import converted
from .grid import Rows
from .layout import FIELDS, Layout
from .parsing import name_of

# Counters may hold only 0 and 1. The first two are as pandas names an index.
_COUNTER = re.compile(r"unnamed:_\d+|_index_level_\d+_|index|epoch|trial|seed|sample|attempt")
_NO_OUTCOME = "?"
_OPPOSITES = {"pass": "fail", "fail": "pass"}


def _outcome_of(cell: Any) -> str | None:
    try:
        return cells.outcome_of(cell) if cells.name_of(cell) else None
    except (ValueError, TypeError):
        return _NO_OUTCOME


def _opposite_of(cell: Any) -> str | None:
    outcome = _outcome_of(cell)
    return _OPPOSITES.get(outcome or "", outcome)


class Wide:
    """Finds the columns that hold outcomes. One with none holds something else, and one with both is an error."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self._source = source
        self._layout = layout
        self._faults: dict[str, str] = {}
        self.rubrics: set[str] = set()

    def verdicts(self, rows: Rows, table: pa.Table) -> Iterator[pa.Table]:
        for name in self._layout.others(rows.columns):
            if name in FIELDS or _COUNTER.fullmatch(name):
                continue
            outcomes = converted(_outcome_of, rows.columns[name], pa.string())
            found = set(outcomes.unique().to_pylist())
            if _NO_OUTCOME in found and name not in self._faults:
                index = pc.index(outcomes, _NO_OUTCOME).as_py()
                self._faults[name] = f"{rows.place(index)}: {rows.cells(name)[index]!r:.60} under {name!r}"
            if not found - {None, _NO_OUTCOME} and name not in self.rubrics:
                continue
            self.rubrics.add(name)
            if name in self._faults:
                raise BadInput(f"{self._faults[name]} {cells.NO_OUTCOME}. If the column is no rubric, --ignore it.")
            try:
                title = name_of(rows.titles[name]) or name
            except ValueError as error:
                raise BadInput(f"{self._source.path}: the title {name!r:.60} {error}.") from None
            if is_fault(self._source, title):
                outcomes = converted(_opposite_of, rows.columns[name], pa.string())
            rubric = pa.repeat(title, len(outcomes))
            yield with_columns(table, {"rubric": rubric, "outcome": outcomes}).filter(pc.is_valid(outcomes))
