"""The rows of a table, from whatever holds it: CSV, xlsx, JSON, JSON Lines or Parquet."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ..schemas.errors import BadInput, describe, suggest
from .text import MAX_FILE_BYTES, decode, json_records, read_bytes, require_size

MAX_ROWS = 2_000_000
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_ROWS = 50
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_END_MARK = "\ud800end"  # No decoded text holds a lone surrogate.

Grid = Iterable[tuple[str, Sequence[Any]]]


class Record(NamedTuple):
    place: str
    cells: dict[str, Any]


def column_name(cell: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(cell if cell is not None else "").strip("\ufeff").strip().casefold())


def _require_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise BadInput(
            f"{path} has {rows:,} rows or more, and the limit is {MAX_ROWS:,}. Split it, and give each part --run."
        )


def _missing_columns(place: str, names: Sequence[str], required: Sequence[str]) -> BadInput:
    missing = [name for name in required if name not in names]
    hint = suggest(missing[0], [name for name in names if name not in required]).replace("Did you mean", "Is it")
    found = ", ".join(name[:30] for name in names[:15] if name) or "none"
    return BadInput(
        f"{place}: the column{'s' * (len(missing) > 1)} {' and '.join(map(repr, missing))} cannot be found.{hint} "
        f"A plain table needs {', '.join(required)}; this has: {found}."
    )


def _matches(row: Sequence[Any], required: Sequence[str]) -> tuple[int, int]:
    names = {column_name(cell) for cell in row}
    return len(names.intersection(required)), len(names)


def _below_header(grid: Grid, path: Path, required: Sequence[str]) -> Iterator[Record]:
    rows = ((place, row) for place, row in grid if any(str(cell).strip() for cell in row if cell is not None))
    above = []
    for place, header in islice(rows, _HEADER_WITHIN_ROWS):
        if _matches(header, required)[0] == len(required):
            break
        above.append((place, header))
    else:
        if not above:
            raise BadInput(f"{path} is empty.")
        place, header = max(above, key=lambda item: _matches(item[1], required))
        raise _missing_columns(place, [column_name(cell) for cell in header], required)
    names = [column_name(cell) for cell in header]
    if repeated := next((name for name in names if name and names.count(name) > 1), None):
        raise BadInput(f"{place}: two columns are named {repeated!r}.")
    width = max(index for index, name in enumerate(names) if name) + 1
    first = names.index(required[0])
    for place, row in rows:
        if any(str(cell).strip() for cell in row[len(names) :]):
            raise BadInput(f"{place}: this row has more cells than the header's {width}. Does a cell lack its quotes?")
        if len(row) < width:
            raise BadInput(f"{place}: this row has {len(row)} of the header's {width} cells. Is it cut off, or a note?")
        if column_name(row[first]) != required[0] or [column_name(cell) for cell in row] != names:
            yield Record(place, {name: cell for name, cell in zip(names, row, strict=False) if name})


def _csv_grid(text: str, separator: str, path: Path, *, strict: bool = True) -> Iterator[tuple[str, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            # A quote that is never closed would swallow the rest of the file, with no complaint from csv.
            if strict and row and _END_MARK in row[-1]:
                if row == [_END_MARK]:
                    return
                raise csv.Error("a quote is never closed")
            yield f"{path}, line {line}", row
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadInput(f"{path}, line {line}: {error}.") from None


def _csv_records(text: str, path: Path, required: Sequence[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES)

    def fit(separator: str) -> tuple[int, int]:
        start = _csv_grid(text[:100_000], separator, path, strict=False)
        return max((_matches(row, required) for _, row in islice(start, 4 * _HEADER_WITHIN_ROWS)), default=(0, 0))

    separator = max(_SEPARATORS, key=fit)
    if text.count("\n") > MAX_ROWS:
        _require_rows(path, sum(1 for _ in csv.reader(io.StringIO(text, newline=""), delimiter=separator)) - 1)
    return _below_header(_csv_grid(f"{text.rstrip(chr(26))}\n{_END_MARK}", separator, path), path, required)


def _sheets(data: bytes, path: Path) -> dict[str, list[tuple[Any, ...]]]:
    import openpyxl

    grids = {}
    try:
        require_size(path, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no values.
            for sheet in openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # pyright: ignore[reportAttributeAccessIssue]
                grids[sheet.title] = list(islice(sheet.iter_rows(values_only=True), MAX_ROWS + 2))
                _require_rows(path, len(grids[sheet.title]) - 1)
    except BadInput:
        raise
    except Exception as error:  # A damaged archive can fail in zlib, in the XML parser or anywhere in openpyxl.
        raise BadInput(f"{path} cannot be read as an xlsx workbook. {describe(error)}") from None
    return grids


def _xlsx_records(data: bytes, path: Path, required: Sequence[str]) -> Iterator[Record]:
    grids = _sheets(data, path)
    tables = [
        name
        for name, grid in grids.items()
        if any(_matches(row, required)[0] == len(required) for row in grid[: 4 * _HEADER_WITHIN_ROWS])
    ]
    for name in tables or list(grids)[:1]:
        width = max(map(len, grids[name]), default=0)
        padded = ([*("" if cell is None else cell for cell in row), *[""] * (width - len(row))] for row in grids[name])
        rows = ((f"{path}, sheet {name!r}, row {number}", row) for number, row in enumerate(padded, 1))
        yield from _below_header(rows, path, required)


def _parquet_records(data: bytes, path: Path, required: Sequence[str]) -> Iterator[Record]:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        _require_rows(path, file.metadata.num_rows)
        require_size(path, sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups)))
        table = file.read()
    except (pa.ArrowException, OSError) as error:
        raise BadInput(f"{path} cannot be read as Parquet: {error}") from None
    # A 32-bit 0.9 is meant as 0.9, which only its text still says.
    columns = (column.cast(pa.string()) if column.type == pa.float32() else column for column in table.columns)
    rows = enumerate(zip(*(column.to_pylist() for column in columns), strict=True), 1)
    return _below_header(
        [(str(path), table.column_names), *((f"{path}, row {n}", row) for n, row in rows)], path, required
    )


def _json_records(text: str, path: Path, required: Sequence[str]) -> Iterator[Record]:
    for number, (place, value) in enumerate(json_records(text, path), 1):
        _require_rows(path, number)
        if not isinstance(value, dict):
            raise BadInput(f"{place}: a row of a plain table is an object, with {', '.join(required)}.")
        cells = {column_name(name): cell for name, cell in value.items()}
        if required[0] not in cells:
            raise _missing_columns(place, list(cells), required)
        if len(cells) < len(value):
            raise BadInput(f"{place}: two fields differ only in their case or spacing.")
        yield Record(place, cells)


def read_records(path: Path, required: Sequence[str]) -> Iterator[Record]:
    """The format is told by the content, not the name. Titles above the header and empty rows are passed over."""
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return _parquet_records(data, path, required)
    if data.startswith(b"PK\x03\x04"):
        return _xlsx_records(data, path, required)
    if data.startswith(_OLD_EXCEL):
        raise BadInput(f"{path} is an old or password-protected Excel workbook. Save it as xlsx or CSV.")
    text = decode(data, path)
    if re.match(r'\s*(\{\s*["}]|\[\s*[\[{\]])', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _json_records(text, path, required)
    return _csv_records(text, path, required)
