"""Each writes batches to a file, and returns how many rows they had."""

import json
from collections.abc import Callable
from typing import IO

import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from ...schemas.spreadsheets import FORMULA_START
from ...schemas.values import to_json
from ..log.compute import pc
from ..reports.export_rows import JSON_COLUMNS


def _parquet(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    rows = 0
    with pq.ParquetWriter(file, reader.schema, compression="zstd") as writer:
        for batch in reader:
            writer.write_batch(batch)
            rows += batch.num_rows
    return rows


def _json_lines(reader: pa.RecordBatchReader, file: IO[bytes]) -> int:
    rows = 0
    for row in (row for batch in reader for row in batch.to_pylist()):
        row |= {name: json.loads(row[name]) for name in JSON_COLUMNS if row.get(name)}
        # Some readers of JSON Lines end a line at these too.
        line = to_json(row).replace("\x85", "\\u0085").replace("\u2028", "\\u2028").replace("\u2029", "\\u2029")
        file.write(f"{line}\n".encode())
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
        for batch in reader:
            writer.write_batch(pa.record_batch(list(map(_as_cells, batch.columns)), schema=schema))
            rows += batch.num_rows
    return rows


WRITERS: dict[str, Callable[[pa.RecordBatchReader, IO[bytes]], int]] = {
    ".parquet": _parquet,
    ".jsonl": _json_lines,
    ".csv": _csv,
}
