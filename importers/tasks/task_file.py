"""Task files: JSON, JSON Lines, Parquet, CSV, TSV and xlsx."""

import logging
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from ...schemas.errors import BadInput, describe
from ...schemas.settings import TaskFiles
from ...schemas.storable import storable, without_nulls
from ...schemas.task_fields import value_at
from ...schemas.task_rows import TaskReader, TaskSet, task_set
from ..files.json_stream import Record
from ..files.packed import parquet_batches
from ..files.source import Reading, Source
from ..files.text import checked_encoding, require_holdable, whole_bytes
from ..table.grid import NoHeader, OneOf, column_name
from .task_sheet import sheet_records

logger = logging.getLogger("rubricdb")

_PROMPT_COLUMNS = ("prompt", "question", "query", "messages", "responses_create_params")
_WRAPPERS = ("tasks", "data", "rows", "examples", "items", "questions")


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
    """An object that has no prompt, and a list under a name such as `tasks`, stands for that list."""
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
    path: Path, columns: Mapping[str, str] | None, encoding: str | None, *, is_held_out: bool = False
) -> TaskSet:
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
    """Reads a task file, a Polars frame, a `datasets.Dataset` or a list of dicts.

    `map` names the column that holds each field, as a dotted path. `encoding` is that of a text file, and is detected
    if left out. For example: `read_tasks("train.parquet", map={"prompt": "problem", "rubrics": "grading.items"})`.
    """
    if isinstance(path, str | os.PathLike):
        return _read_file(Path(path).expanduser(), map, encoding)
    return task_set(path, "tasks", map)


def read_task_files(files: TaskFiles, folder: Path) -> tuple[TaskSet, TaskSet]:
    """A config's training tasks and held-out tasks. Its paths are relative to `folder`."""
    training = _read_file(folder / Path(files.train).expanduser(), files.map, files.encoding)
    if files.eval is None:
        return training, TaskSet()
    held_out = _read_file(folder / Path(files.eval).expanduser(), files.map, files.encoding, is_held_out=True)
    return training, held_out.apart_from(training)
