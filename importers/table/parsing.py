"""Turns a batch of a table's cells into typed columns."""

import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...schemas.errors import BadInput
from ...schemas.spreadsheets import ERROR_CELLS, FORMULA_START
from ...schemas.values import LARGEST_COUNT, LONGEST_NAME, clean_text
from ..files.source import Source
from . import cells
from .columns import Read, converted, each, free_text
from .grid import Rows
from .layout import Layout
from .sheets import read_rows

_ESCAPED = re.compile(f"'{FORMULA_START}")
_NUMBERS = ("reward", "score", "weight")
_TYPES: dict[str, pa.DataType] = dict.fromkeys(_NUMBERS, pa.float64())
_TYPES |= {"step": pa.int64(), "rubric_version": pa.int64()}
_TYPES |= dict.fromkeys(("task_type", "rubric_tags"), pa.list_(pa.string()))
_NAMES = ("rollout", "task", "rubric", "rubric_task", "capability", "policy")
_STRIPPED = ("reason", "criterion")
_VERBATIM = ("prompt", "response")
# Cells that mean just what they say, in any locale. Three decimals may be thousands.
_PLAIN: dict[str, str] = dict.fromkeys(_NAMES, r"\w([ -~]{0,200}[!-~])?")
_PLAIN |= dict.fromkeys(("reward", "weight"), r"-?(0\.\d{0,19}[1-9]|[1-9]\d{0,7}(\.(\d{1,2}|\d{4,19}))?)")
_PLAIN |= {"score": r"0\.\d{1,20}"}
_UNREADABLE = (ValueError, TypeError, ArithmeticError)


def name_of(cell: Any) -> str | None:
    name = cells.name_of(cell)
    if len(name) > LONGEST_NAME:
        raise ValueError(f"is longer than {LONGEST_NAME:,} characters")
    if name in ERROR_CELLS:
        raise ValueError("is a spreadsheet's error")
    return name or None


def judge_of(cell: Any) -> str | None:
    name = name_of(cell) or ""
    kind, colon, person = name.partition(":")
    return f"human{colon}{person.strip()}" if kind.strip().casefold() == "human" else name or None


def _types_of(cell: Any) -> list[str]:
    if isinstance(cell, str) and cell.startswith('["'):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    items = cell if isinstance(cell, list) else [cell]
    return [name for name in map(name_of, items) if name]


def _verbatim(cell: Any) -> str:
    return clean_text(cell.replace("\r\n", "\n")) if isinstance(cell, str) else cells.text_of(cell)


def _version_of(cell: Any) -> int:
    number = cells.number_of(cell, ".")
    if number is None or not number.is_integer() or not 1 <= number <= LARGEST_COUNT:
        raise ValueError("is not a version: a whole number, counted from 1")
    return int(number)


class Parser:
    def __init__(self, source: Source, layout: Layout) -> None:
        self._source = source
        self._layout = layout
        self._may_be_escaped = not (source.is_json or source.is_parquet)
        self._readers: dict[str, Read] = {
            **dict.fromkeys(_NAMES, name_of),
            **dict.fromkeys(_STRIPPED, cells.text_of),
            **dict.fromkeys(_VERBATIM, _verbatim),
            **dict.fromkeys(("reward", "weight"), self._number),
            "score": self._score,
            "step": self._step,
            "outcome": cells.outcome_of,
            "split": cells.split_of,
            "judge": judge_of,
            **dict.fromkeys(("task_type", "rubric_tags"), _types_of),
            "rubric_version": _version_of,
        }

    def table(self, rows: Rows) -> pa.Table:
        """A column for every field, null where it is blank or absent, and `place`."""
        columns = {}
        for field, read in self._readers.items():
            kind = _TYPES.get(field, pa.string())
            name = self._layout.column_of.get(field, "")
            if name in rows.columns:
                columns[field] = self._column(rows, name, field, read, kind)
            else:
                columns[field] = pa.nulls(len(rows.spots), kind)
        return pa.table(columns | {"place": rows.places()})

    def _column(self, rows: Rows, name: str, field: str, read: Read, kind: pa.DataType) -> pa.Array:
        column = rows.columns[name]
        if field in (*_STRIPPED, *_VERBATIM) and isinstance(column, pa.StringArray):
            return free_text(column, verbatim=field in _VERBATIM, may_be_escaped=self._may_be_escaped)

        def value_of(cell: Any) -> Any:
            if self._may_be_escaped and isinstance(cell, str) and cell[:1] == "'" and _ESCAPED.match(cell):
                cell = cell[1:]
            return read(cell) if cells.text_of(cell) else None

        try:
            return converted(value_of, column, kind, _PLAIN.get(field))
        except BadInput:
            raise
        except _UNREADABLE:
            for index, cell in enumerate(rows.cells(name)):
                try:
                    value_of(cell)
                except _UNREADABLE as error:
                    rollout = cells.text_of(rows.cells(self._layout.column_of["rollout"])[index])
                    hint = f" {rollout!r} {cells.IS_A_SUMMARY}." if re.match(cells.SUMMARY, rollout) else ""
                    raise BadInput(f"{rows.place(index)}: the {field} {cell!r:.60} {error}.{hint}") from None
            raise

    @cached_property
    def _decimal_mark(self) -> str | None:
        """The decimal mark that the whole table shows. It takes a pass of its own, which only a doubtful cell asks
        for.
        """
        finders = dict.fromkeys(_NUMBERS, cells.decimal_mark) | {"step": cells.step_mark}
        marks = set()
        for rows in read_rows(self._source, self._layout.required):
            for field, find in finders.items():
                marks.update(each(find, rows.cells(self._layout.column_of.get(field, ""))))
        marks.discard(None)
        return marks.pop() if len(marks) == 1 else None

    def _mark_for(self, cell: Any) -> str | None:
        return self._decimal_mark if cells.needs_mark(cell) else None

    def _number(self, cell: Any) -> float | None:
        return cells.number_of(cell, self._mark_for(cell))

    def _score(self, cell: Any) -> float | None:
        score = self._number(cell)
        if score is not None and not 0 <= score <= 1:
            raise ValueError("is not between 0 and 1")
        return score

    def _step(self, cell: Any) -> int | None:
        return cells.step_of(cell, cells.step_mark(cell) or self._mark_for(cell))
