"""Writes a dataset's rows so that `datasets.load_dataset` reads them with no options."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...schemas.values import is_dict, is_list, to_json
from .files import json_line

Row = dict[str, Any]

_BATCH_BYTES = 4 * 2**20
_IN_ORDER_BYTES = 2**20
_LISTS = ("messages", "prompt", "completion", "chosen", "rejected", "tools")


class _Shapes:
    """The keys and types that have been seen at each place in the rows."""

    def __init__(self) -> None:
        self._seen: dict[tuple[str | None, ...], set[Any]] = defaultdict(set)

    def add(self, value: Any, place: tuple[str | None, ...] = ()) -> bool:
        """Whether the value shows something new. `datasets` takes any JSON at a place that has had two sets of keys."""
        seen = self._seen[place]
        if value is None or (len(seen) > 1 and not seen <= {int, float}):
            return False
        shape = frozenset(value) if is_dict(value) else type(value)
        news = [shape not in seen]
        seen.add(shape)
        if is_dict(value):
            news += [self.add(item, (*place, key)) for key, item in value.items()]
        elif is_list(value):
            news += [self.add(item, (*place, None)) for item in value]
        return any(news)


def _json_lines(rows: Iterable[Row], file: IO[bytes]) -> int:
    """`datasets` takes its types from the first 10 MB, so a later row of a new shape, such as a tool call, moves up."""
    shapes = _Shapes()
    count = 0
    with TemporaryFile() as later:
        for row in rows:
            is_early = shapes.add(row) or file.tell() < _IN_ORDER_BYTES
            (file if is_early else later).write(json_line(row))
            count += 1
        later.seek(0)
        shutil.copyfileobj(later, file)
    return count


def _batches(rows: Iterable[Row]) -> Iterable[list[Row]]:
    """The rows, a few megabytes at a time, with each message and tool as JSON text."""
    held: list[Row] = []
    size = 0
    for row in rows:
        texts = {name: list(map(to_json, row[name])) for name in _LISTS if row.get(name)}
        held.append(row | texts)
        size += sum(len(text) for column in texts.values() for text in column)
        if size >= _BATCH_BYTES:
            yield held
            held = []
            size = 0
    if held:
        yield held


def _schema(names: Iterable[str], item: pa.DataType) -> pa.Schema:
    types = dict.fromkeys(_LISTS, pa.list_(item)) | {"label": pa.bool_()}
    return pa.schema((name, types.get(name, pa.string())) for name in names)


def _parquet(rows: Iterable[Row], file: IO[bytes]) -> int:
    """Messages have Parquet's type JSON. As structs, every call would gain the other calls' arguments, as nulls."""
    count = 0
    with ExitStack() as stack:
        writer = None
        for batch in _batches(rows):
            schema = _schema(batch[0], pa.json_())
            writer = writer or stack.enter_context(pq.ParquetWriter(file, schema, compression="zstd"))
            writer.write_table(pa.Table.from_pylist(batch, _schema(batch[0], pa.string())).cast(schema))
            count += len(batch)
    return count


WRITERS: dict[str, Callable[[Iterable[Row], IO[bytes]], int]] = {".jsonl": _json_lines, ".parquet": _parquet}
