"""Finds a table's header among rows of cells, and gathers what is below it into columns."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ...ledger.log.compute import pc
from ...schemas.errors import BadInput, suggest
from ...schemas.values import clean_text
from ..files.source import Source

BATCH_ROWS = 50_000
BLOCK_CHARACTERS = 8 * 2**20  # Of text that is split into columns at once.
_BATCH_CELLS = 500_000
_HEADER_WITHIN_ROWS = 50
_PADDING = " \t\ufeff\u00a0"

Grid = Iterator[tuple[int, Sequence[Any]]]  # Each row with its number.
Column = Sequence[Any] | pa.Array  # Python's values, where Arrow did not read them or they are of several types.


class NoHeader(BadInput):
    """The file is no plain table."""


class OneOf(tuple[str, ...]):
    """In place of the columns that a header must have: names of which it needs only one."""


class Rows(NamedTuple):
    """A batch of rows: each column's cells and its title as written, by `column_name`.

    A row's place in messages is `where` followed by its entry in `spots`.
    """

    where: str
    spots: pa.Array
    columns: Mapping[str, Column]
    titles: dict[str, Any]

    def cells(self, name: str) -> Sequence[Any]:
        """A column as Python's values. Empty if there is no such column."""
        column = self.columns.get(name, ())
        return column if isinstance(column, Sequence) else column.to_pylist()

    def slices(self, length: int) -> Iterator["Rows"]:
        for start in range(0, len(self.spots), length):
            columns = {name: column[start : start + length] for name, column in self.columns.items()}
            yield self._replace(spots=self.spots[start : start + length], columns=columns)

    def place(self, index: int) -> str:
        return f"{self.where}{self.spots[index].as_py()}"

    def places(self) -> pa.Array:
        return pc.binary_join_element_wise(clean_text(self.where), self.spots.cast(pa.string()), "")


def column_name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(cell if cell is not None else "").strip("\ufeff").strip().casefold())


def missing_columns(place: str, names: Sequence[str], required: Sequence[str]) -> NoHeader:
    found = ", ".join(name[:30] for name in names[:15] if name) or "none"
    if isinstance(required, OneOf):
        hint = suggest(required[0], names[:1000]).replace("Did you mean", "Is it")
        return NoHeader(f"{place}: there is no column {required[0]!r}.{hint} The columns are: {found}.")
    missing = [name for name in required if name not in names]
    hint = suggest(missing[0], [name for name in names[:1000] if name not in required]).replace("Did you mean", "Is it")
    noun = "columns" if len(missing) > 1 else "column"
    return NoHeader(
        f"{place}: the {noun} {' and '.join(map(repr, missing))} cannot be found.{hint} "
        f"A plain table needs {', '.join(required)}; this has: {found}."
    )


def require_distinct(place: str, names: Sequence[str]) -> None:
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise BadInput(f"{place}: two columns are named {name!r}.")
        seen.add(name)


def _is_blank(cells: Sequence[Any]) -> bool:
    return not any(str(cell).strip() for cell in cells)


def _matches(row: Sequence[Any], required: Sequence[str]) -> tuple[int, int]:
    names = {column_name(cell) for cell in row}
    matching = len(names.intersection(required))
    return len(required) if matching and isinstance(required, OneOf) else matching, len(names)


def best_match(grid: Grid, required: Sequence[str]) -> tuple[int, int]:
    """Of the row near the top that is most like a header: how many required names it has, and how many in all."""
    return max((_matches(row, required) for _, row in islice(grid, 4 * _HEADER_WITHIN_ROWS)), default=(0, 0))


def has_header(grid: Grid, required: Sequence[str]) -> bool:
    return best_match(grid, required)[0] == len(required)


def _header(grid: Grid, where: str, source: Source, required: Sequence[str]) -> tuple[int, Sequence[Any]]:
    above = []
    for number, row in islice(((number, row) for number, row in grid if not _is_blank(row)), _HEADER_WITHIN_ROWS):
        if _matches(row, required)[0] == len(required):
            if above and isinstance(required, OneOf):  # One name is weak evidence: it may be a cell of the table.
                source.warn("header", f"{where}{number} is read as the header, and what is above it is passed over.")
            return number, row
        above.append((number, row))
    if not above:
        raise NoHeader(f"{source.path} is empty.")
    number, row = max(above, key=lambda item: _matches(item[1], required))
    raise missing_columns(f"{where}{number}", [column_name(cell) for cell in row], required)


def _fitted(row: Sequence[Any], names: list[str], place: str, *, ragged: bool) -> Sequence[Any] | None:
    """The row at the header's length, or None if it is blank or the header again."""
    width = max(index for index, name in enumerate(names) if name) + 1
    if _is_blank(row) or [column_name(cell) for cell in row[:width]] == names[:width]:
        return None
    if not ragged and not _is_blank(row[len(names) :]):
        raise BadInput(f"{place}: this row has more cells than the header's {width}. Does a cell lack its quotes?")
    if not ragged and len(row) < width:
        raise BadInput(f"{place}: this row has {len(row)} of the header's {width} cells. Is it cut off, or a note?")
    return [*row[: len(names)], *[""] * (len(names) - len(row))]


class Header:
    """A table's header, which it finds by reading the grid up to there."""

    def __init__(self, grid: Grid, where: str, source: Source, required: Sequence[str]) -> None:
        number, cells = _header(grid, where, source, required)
        self.names = [column_name(cell) for cell in cells]
        require_distinct(f"{where}{number}", self.names)
        self._where = where
        self._titles = {name: title for name, title in zip(self.names, cells, strict=True) if name}
        self._key = next(self.names.index(name) for name in required if name in self.names)
        self._unusual_keys = {"", self.names[self._key], str(cells[self._key]).strip().casefold()}

    def rows(self, numbers: Sequence[int] | np.ndarray, columns: Iterable[Column]) -> Rows:
        named = {name: column for name, column in zip(self.names, columns, strict=True) if name}
        return Rows(self._where, pa.array(numbers), named, self._titles)

    def are_all_rows(self, columns: Sequence[pa.Array]) -> bool:
        """Whether none of the rows can be blank, or the header again."""
        keys = pc.utf8_trim(columns[self._key].unique(), _PADDING)
        return self._unusual_keys.isdisjoint(map(str.casefold, keys.to_pylist()))

    def batches(self, grid: Grid, *, ragged: bool) -> Iterator[Rows]:
        """The rows of a grid below the header. In a `ragged` grid, a row ends at its last value."""
        length = len(self.names)
        for first in grid:
            numbers = []
            rows = []
            for number, row in chain([first], islice(grid, max(0, min(BATCH_ROWS, _BATCH_CELLS // length) - 1))):
                if len(row) != length or str(row[self._key]).strip(_PADDING).casefold() in self._unusual_keys:
                    row = _fitted(row, self.names, f"{self._where}{number}", ragged=ragged)
                if row is not None:
                    numbers.append(number)
                    rows.append(row)
            if rows:
                yield self.rows(numbers, zip(*rows, strict=True))
