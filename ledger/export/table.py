"""Exports a run's verdicts or rollouts as a Parquet, JSON Lines or CSV file."""

import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from ...schemas.spreadsheets import FORMULA_START
from ...schemas.values import to_json
from ..log.compute import pc
from ..reports.export_rows import JSON_COLUMNS, exported_rollouts, look_alike_id, rollout_rows, verdict_rows
from ..reports.filters import RolloutFilter
from ..reports.results import Exported
from ..reports.scope import Scope
from .files import export_file, json_line, writer_for

logger = logging.getLogger("rubricdb")

_BATCH_BYTES = 4 * 2**20
_MOST_JOINED = 500  # A batch of one short row takes far more memory than its `nbytes`.


def _evened(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """The rows in batches of a few megabytes, whether a commit held one short rollout or thousands of long ones."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in reader:
        rows = max(1, batch.num_rows * _BATCH_BYTES // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, rows):
            held.append(batch.slice(start, rows))
            size += held[-1].nbytes
            if size >= _BATCH_BYTES // 2 or len(held) == _MOST_JOINED:
                yield pa.concat_batches(held)
                held = []
                size = 0
    if held:
        yield pa.concat_batches(held)


def _parquet(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    rows = 0
    with pq.ParquetWriter(file, reader.schema, compression="zstd") as writer:
        for batch in _evened(reader):
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


def _json_lines(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    rows = 0
    for row in (row for batch in _evened(reader) for row in batch.to_pylist()):
        row |= {name: json.loads(row[name]) for name in JSON_COLUMNS if row.get(name)}
        file.write(json_line(row))
        rows += 1
    return rows


def _as_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_list(column.type):
        return pa.array(map(to_json, column.to_pylist()), pa.string())
    return pc.replace_substring_regex(column, f"^{FORMULA_START}", r"'\0") if column.type == pa.string() else column


def _csv(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    rows = 0
    schema = pa.schema((one.name, pa.string() if pa.types.is_list(one.type) else one.type) for one in reader.schema)
    with csv.CSVWriter(file, schema) as writer:
        for batch in _evened(reader):
            writer.write_batch(pa.record_batch(list(map(_as_cells, batch.columns)), schema=schema))
            rows += batch.num_rows
    return rows


WRITERS: dict[str, Callable[[pa.RecordBatchReader, IO[bytes]], int]] = {
    ".parquet": _parquet,
    ".jsonl": _json_lines,
    ".csv": _csv,
}


def export(scope: Scope, wanted: RolloutFilter, path: Path, *, rollouts: bool, force: bool) -> Exported:
    """Writes the file atomically, in the format that its ending names."""
    write = writer_for(path, WRITERS)
    chosen = exported_rollouts(scope, wanted)
    with export_file(scope, path, force=force) as file:
        odd = None if rollouts else look_alike_id(scope, scope.in_split)
        if odd:
            logger.warning("The id %r has blanks or unseen marks that an import of this file will drop.", odd)
        rows = write(rollout_rows(scope, chosen) if rollouts else verdict_rows(scope, chosen), file)
    return {"path": str(path), "rows": rows}
