"""Finds a table's header among rows of cells, and gathers what is below it into columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import pyarrow as pa

from ...ledger.log.compute import pc
from ...schemas.errors import BadInput, suggest
from ...schemas.values import clean_text
from ..files.source import Source

BATCH_ROWS = 50_000
_BATCH_CELLS = 500_000
_HEADER_WITHIN_ROWS = 50

Grid = Iterator[tuple[int, Sequence[Any]]]  # Each row with its number.


class NoHeader(BadInput):
    """The file is no plain table."""


class OneOf(tuple[str, ...]):
    """In place of the columns that a header must have: names of which it needs only one."""


class Rows(NamedTuple):
    """A batch of rows: each column's cells and its title as written, by `column_name`.

    A row's place in messages is `where` followed by its entry in `spots`.
    """

    where: str
    spots: Sequence[int | str]
    columns: Mapping[str, Sequence[Any]]
    titles: dict[str, Any]

    def place(self, index: int) -> str:
        return f"{self.where}{self.spots[index]}"

    def places(self) -> pa.Array:
        return pc.binary_join_element_wise(clean_text(self.where), pa.array(self.spots).cast(pa.string()), "")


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


def below_header(grid: Grid, where: str, source: Source, required: Sequence[str], *, ragged: bool) -> Iterator[Rows]:
    """The rows below the header, in batches. In a `ragged` grid, a row ends at its last value."""
    number, header = _header(grid, where, source, required)
    names = [column_name(cell) for cell in header]
    require_distinct(f"{where}{number}", names)
    titles = {name: title for name, title in zip(names, header, strict=True) if name}
    length = len(names)
    key = next(names.index(name) for name in required if name in names)
    unusual_keys = {"", names[key], str(header[key]).strip().casefold()}
    while True:
        numbers = []
        rows = []
        full_at = source.batch_end()
        read = 0
        for number, row in islice(grid, max(1, min(BATCH_ROWS, _BATCH_CELLS // length))):
            read += 1
            if len(row) != length or str(row[key]).strip(" \t\ufeff\u00a0").casefold() in unusual_keys:
                row = _fitted(row, names, f"{where}{number}", ragged=ragged)
            if row is not None:
                numbers.append(number)
                rows.append(row)
            if source.characters >= full_at:
                break
        if not read:
            return
        if rows:
            columns = zip(names, zip(*rows, strict=True), strict=True)
            yield Rows(where, numbers, {name: cells for name, cells in columns if name}, titles)
