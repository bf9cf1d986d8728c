"""The rows of a task file in CSV, TSV or xlsx, with each cell as the text that a plain CSV file would hold."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from typing import Any

from ..files.json_stream import Record
from ..files.source import Source
from ..files.text import require_holdable
from ..table.cells import name_of, text_of
from ..table.grid import OneOf, column_name
from ..table.sheets import read_rows

_NAME_COLUMNS = {"id", "prompt_id", "uuid", "task_id", "types", "type", "task_type", "environment", "env"}
_WEIGHT_COLUMNS = {"weight", "points", "score"}
_XLSX_CARRIAGE_RETURN = "_x000D_"  # openpyxl leaves it escaped.
_ERROR_CELLS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+", re.ASCII)
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)


def _cell_text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, bool):
        return str(cell).lower()
    text = text_of(cell).rstrip("\0").replace(_XLSX_CARRIAGE_RETURN, "\r")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _with_decimal_point(text: str, place: str, source: Source, *, is_a_number: bool) -> str:
    """Spreadsheets separate cells by semicolons where the decimal mark is a comma. Elsewhere, 3,4 may be a pair."""
    if not _DECIMAL_COMMA.fullmatch(text):
        return text
    with_point = text.replace(",", ".")
    if _LIKE_THOUSANDS.fullmatch(text) or not (source.separator == ";" or is_a_number):
        source.warn("kept comma", f"{place}: {text} is kept as text. If it is a decimal, write {with_point}.")
        return text
    source.warn("decimal comma", f"{place}: {text} is read as {with_point}, and so are the other decimal commas.")
    return with_point


def _with_mapped(names: set[str], columns: Mapping[str, str]) -> set[str]:
    return names | {column_name(path) for field, path in columns.items() if field in names}


def sheet_records(source: Source, prompts: OneOf, columns: Mapping[str, str]) -> Iterator[Record]:
    """The rows below a header that has one of `prompts`, without their blank cells."""
    name_columns = _with_mapped(_NAME_COLUMNS, columns)
    weight_columns = _with_mapped(_WEIGHT_COLUMNS, columns)
    sheets: set[str] = set()
    size = 0
    for rows in read_rows(source, prompts):
        sheets.add(rows.where)
        titles = {name: name_of(title) for name, title in rows.titles.items()}
        for index in range(len(rows.spots)):
            place = rows.place(index)
            row = {}
            for name, column in rows.columns.items():
                text = _cell_text(column[index])
                size += len(text)
                if name in name_columns:
                    text = name_of(text)
                elif name in weight_columns:
                    text = _with_decimal_point(text.replace("\u2212", "-"), place, source, is_a_number=True)
                else:
                    text = _with_decimal_point(text, place, source, is_a_number=False)
                if text in _ERROR_CELLS:
                    source.warn("error cell", f"{place}: {text} is a formula's error, and is read as that text.")
                if text:
                    row[titles[name]] = text
            require_holdable(source.path, size)
            yield Record(place, row)
    if len(sheets) > 1:
        source.warn("sheets", f"{source.path}: {len(sheets)} sheets hold tasks, and are read as one set.")
