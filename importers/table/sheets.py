"""The rows of a table, a batch at a time, from whatever holds it: CSV, xlsx, JSON, JSON Lines or Parquet."""

import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import pyarrow as pa

from ...schemas.errors import BadInput, describe
from ..files.packed import parquet_batches, parquet_schema, zip_archive
from ..files.source import Source
from .csv_rows import csv_rows
from .grid import (
    Column,
    Grid,
    Header,
    OneOf,
    Rows,
    column_name,
    has_header,
    missing_columns,
    require_distinct,
)
from .json_rows import json_rows

_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_UNCALCULATED = re.compile(rb'<c (?![^>]{0,200}t="str")[^>]{0,200}><f>[^<]{0,9000}</f>(<v ?/>|<v></v>)?</c>')
_ROWS_OF_A_SHEET = 2**20  # The format's own limit.


@contextmanager
def _reading_xlsx(source: Source) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # Of styles and extensions, which hold no values.
            yield
    except BadInput:
        raise
    except Exception as error:  # A damaged archive can fail in zlib, in the XML parser or anywhere in openpyxl.
        raise BadInput(f"{source.path} cannot be read as an xlsx workbook. {describe(error)}") from None


def _value_of(cell: Any) -> Any:
    """A cell's value. A number that is shown with leading zeros is an id, such as 007."""
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else cell.value


def _has_uncalculated_formula(archive: zipfile.ZipFile) -> bool:
    """Whether a formula has no stored value. openpyxl gives a blank for one, as for an empty cell."""
    for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
        with archive.open(name) as member:
            if _UNCALCULATED.search(member.read(2**20)):
                return True
    return False


def _sheet_grid(sheet: Any, source: Source) -> Grid:
    sheet.reset_dimensions()
    rows = enumerate(([_value_of(cell) for cell in row] for row in sheet.iter_rows()), 1)
    while True:
        with _reading_xlsx(source):
            some = list(islice(rows, 500))
        if not some:
            return
        if some[-1][0] > _ROWS_OF_A_SHEET:
            raise BadInput(f"{source.path}: the sheet {sheet.title!r} has more rows than a workbook can.")
        yield from some


def _xlsx_rows(source: Source, required: Sequence[str]) -> Iterator[Rows]:
    import openpyxl

    with zip_archive(source) as archive, source.open() as file:
        with _reading_xlsx(source):
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            if _has_uncalculated_formula(archive):
                cure = "Open the workbook in a spreadsheet and save it, to calculate them."
                source.warn("formulas", f"{source.path}: some formulas have no value, and are read as blank. {cure}")
        tables = [sheet for sheet in sheets if has_header(_sheet_grid(sheet, source), required)] or sheets[:1]
        wanted = required[0] if isinstance(required, OneOf) else ", ".join(required)
        for sheet in sheets:
            if sheet not in tables and next(_sheet_grid(sheet, source), None):
                lacks = f"has no header with {wanted}, and is not imported"
                source.warn(f"sheet {sheet.title}", f"{source.path}: the sheet {sheet.title!r} {lacks}.")
        for sheet in tables:
            where = f"{source.path}, sheet {sheet.title!r}, row "
            grid = _sheet_grid(sheet, source)
            for rows in Header(grid, where, source, required).batches(grid, ragged=True):
                source.reading.report(source.path, file.tell())
                yield rows


def _parquet_cells(column: pa.Array) -> Column:
    if column.type == pa.float32():  # A 32-bit 0.9 is meant as 0.9, which only its text still says.
        return column.cast(pa.string()).cast(pa.float64())
    if column.type in (pa.large_string(), pa.string_view()):
        return column.cast(pa.string())
    return column if column.type in (pa.string(), pa.int64(), pa.float64(), pa.bool_()) else column.to_pylist()


def _parquet_rows(source: Source, required: Sequence[str]) -> Iterator[Rows]:
    titles = parquet_schema(source).names
    names = [column_name(title) for title in titles]
    if not set(required) <= set(names):
        raise missing_columns(str(source.path), names, required)
    require_distinct(str(source.path), names)
    done = 0
    for batch in parquet_batches(source):
        try:
            columns = dict(zip(names, map(_parquet_cells, batch.columns), strict=True))
        except (ValueError, OverflowError, pa.ArrowException) as error:
            raise BadInput(f"{source.path} cannot be read as a table. {describe(error)}") from None
        numbers = pa.arange(done + 1, done + batch.num_rows + 1)
        done += batch.num_rows
        yield Rows(f"{source.path}, row ", numbers, columns, dict(zip(names, titles, strict=True)))


def read_rows(source: Source, required: Sequence[str]) -> Iterator[Rows]:
    """A table's rows, in batches, without titles and empty rows. The format is told by the content, not the name."""
    if source.is_parquet:
        return _parquet_rows(source, required)
    if source.is_zip:
        return _xlsx_rows(source, required)
    if source.start.startswith(_OLD_EXCEL):
        raise BadInput(f"{source.path} is an old or password-protected Excel workbook. Save it as xlsx or CSV.")
    if source.is_json:
        return json_rows(source, required)
    return csv_rows(source, required)
