"""Task files: JSON, JSON Lines, Parquet, CSV, TSV and xlsx."""

import logging
import os
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, time
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import BadInput, describe, suggest
from ...schemas.settings import TaskFiles
from ...schemas.spreadsheets import ERROR_CELLS
from ...schemas.storable import storable, without_nulls
from ...schemas.task_fields import value_at
from ...schemas.task_rows import TaskReader, TaskSet, task_set
from ..files.json_stream import Record
from ..files.packed import parquet_batches
from ..files.source import Reading, Source
from ..files.text import checked_encoding, require_holdable, whole_bytes
from ..table.cells import name_of, text_of
from ..table.grid import NoHeader, OneOf, column_name
from ..table.sheets import read_rows
from .harbor_folder import find_task_folders, read_harbor_tasks

_NAME_COLUMNS = {"id", "prompt_id", "uuid", "task_id", "types", "type", "task_type", "environment", "env"}
_WEIGHT_COLUMNS = {"weight", "points", "score"}
_XLSX_CARRIAGE_RETURN = "_x000D_"  # openpyxl leaves it escaped.
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+", re.ASCII)
_LIKE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
logger = logging.getLogger("rubricdb")

_PROMPT_COLUMNS = ("prompt", "question", "query", "messages", "responses_create_params", "user_scenario")
_WRAPPERS = ("tasks", "data", "rows", "examples", "items", "questions")


def _cell_text(cell: Any) -> str:
    """A cell as the text that a plain CSV file would hold."""
    if isinstance(cell, datetime) and cell.time() == time():
        return cell.date().isoformat()
    if isinstance(cell, bool):
        return str(cell).lower()
    text = text_of(cell).rstrip("\0").replace(_XLSX_CARRIAGE_RETURN, "\r")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _with_decimal_point(text: str, place: str, source: Source, *, is_a_number: bool) -> str:
    """Reads 3,4 as 3.4 in a column of numbers, or where semicolons separate the cells. Elsewhere it may be a pair."""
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
        cells = {name: rows.cells(name) for name in rows.columns}
        for index in range(len(rows.spots)):
            place = rows.place(index)
            row = {}
            for name, column in cells.items():
                text = _cell_text(column[index])
                size += len(text)
                if name in name_columns:
                    text = name_of(text)
                elif name in weight_columns:
                    text = _with_decimal_point(text.replace("\u2212", "-"), place, source, is_a_number=True)
                else:
                    text = _with_decimal_point(text, place, source, is_a_number=False)
                if text in ERROR_CELLS:
                    source.warn("error cell", f"{place}: {text} is a formula's error, and is read as that text.")
                if text:
                    row[titles[name]] = text
            require_holdable(source.path, size)
            yield Record(place, row)
    if len(sheets) > 1:
        source.warn("sheets", f"{source.path}: {len(sheets)} sheets hold tasks, and are read as one set.")


@contextmanager
def _source(path: Path, encoding: str | None) -> Iterator[Source]:
    reading = Reading(encoding=checked_encoding(encoding))
    if path.is_file():
        require_holdable(path, path.stat().st_size)
        yield Source(path, reading)
        return
    with tempfile.TemporaryDirectory() as folder:  # A pipe can be read only once.
        copy = Path(folder, "copy")
        copy.write_bytes(whole_bytes(path))
        yield Source(path, reading, copy)


def _json_records(source: Source, prompts: OneOf) -> Iterator[Record]:
    """The file's rows. An object that has no prompt, and a list under a name such as `tasks`, stands for that list."""
    for place, value in source.records():
        is_wrapper = isinstance(value, dict) and all(value_at(value, name) is None for name in prompts)
        lists = [value[name] for name in _WRAPPERS if isinstance(value.get(name), list)] if is_wrapper else []
        if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]):
            beside = [name for name, item in value.items() if item is not lists[0] and isinstance(item, list | dict)]
            if beside:
                source.warn("beside", f"{place}: only the list of tasks is read, and not {', '.join(beside):.200}.")
            yield from (Record(f"{place}, item {number}", item) for number, item in enumerate(lists[0], 1))
        else:
            yield Record(place, value)


def _parquet_records(source: Source) -> Iterator[Record]:
    number = 0
    size = 0
    for batch in parquet_batches(source):
        size += batch.nbytes
        require_holdable(source.path, size)
        try:
            rows = batch.to_pylist(maps_as_pydicts="strict")
        except (ValueError, KeyError, OverflowError, pa.ArrowException) as error:
            raise BadInput(f"{source.path} cannot be read as a table. {describe(error)}") from None
        for row in rows:
            number += 1
            yield Record(f"{source.path}, row {number}", without_nulls(storable(row)))


def _prompt_columns(columns: Mapping[str, str]) -> OneOf:
    """The names that a table's header is known by."""
    path = columns.get("prompt") or columns.get("messages")
    return OneOf(map(column_name, (path, path.partition(".")[0]) if path else _PROMPT_COLUMNS))


def _read_file(
    path: Path,
    columns: Mapping[str, str] | None,
    encoding: str | None,
    exclude: Collection[str] = (),
    *,
    is_held_out: bool = False,
) -> TaskSet:
    if path.is_dir():
        return read_harbor_tasks(path, columns, encoding, exclude, is_held_out=is_held_out)
    reader = TaskReader(str(path), columns)
    prompts = _prompt_columns(reader.columns)
    with _source(path, encoding) as source:
        is_sheet = not source.is_parquet and not source.is_json
        if is_sheet:
            records = sheet_records(source, prompts, reader.columns)
        else:
            records = _parquet_records(source) if source.is_parquet else _json_records(source, prompts)
        try:
            reader.read(records if source.start else (), is_text=is_sheet)
        except NoHeader as error:
            raise BadInput(f"{error} A map can name the prompt's column: prompt=COLUMN.") from None
    for warning in source.reading.warnings.values():
        logger.warning("%s", warning)
    tasks = reader.finish(may_lack_columns=is_held_out)
    if not tasks.tasks:
        raise BadInput(f"{path} holds no tasks.")
    return tasks


def read_tasks(
    path: str | os.PathLike[str] | Any, *, map: Mapping[str, str] | None = None, encoding: str | None = None
) -> TaskSet:
    """Reads a task file, a folder of Harbor tasks, a Polars frame, a `datasets.Dataset` or a list of dicts.

    `map` names the column that holds each field, as a dotted path. `encoding` is that of a text file, and is detected
    if left out. For example: `read_tasks("train.parquet", map={"prompt": "problem", "rubrics": "grading.items"})`.
    """
    if isinstance(path, str | os.PathLike):
        return _read_file(Path(path).expanduser(), map, encoding)
    return task_set(path, "tasks", map)


def _require_task_folders(excluded: Collection[str], paths: list[Path]) -> None:
    if not excluded:
        return
    known = [name for top in paths if top.is_dir() for name in find_task_folders(top)[0]]
    for name in excluded:
        if name not in known:
            raise BadInput(f"tasks.exclude: there is no Harbor task's folder named {name!r}.{suggest(name, known)}")


def read_task_files(files: TaskFiles, folder: Path) -> tuple[TaskSet, TaskSet]:
    """A config's training tasks and held-out tasks. Its paths are relative to `folder`."""
    paths = [folder / Path(name).expanduser() for name in (files.train, files.eval) if name]
    _require_task_folders(files.exclude, paths)
    training = _read_file(paths[0], files.map, files.encoding, files.exclude)
    if files.eval is None:
        return training, TaskSet()
    held_out = _read_file(paths[1], files.map, files.encoding, files.exclude, is_held_out=True)
    return training, held_out.apart_from(training)
