"""Usage: jsonl|parquet|read ROLLOUTS FOLDER. The same rollouts as one plain file, with one fsync and no validation."""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from long_workload import ARRAYS, TOKENS, rollout
from workload import answer, timed

work, count, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
_ROWS_IN_A_GROUP = 16


def write_jsonl(rows: list[dict[str, Any]], file: Any) -> None:
    for row in rows:
        file.write(json.dumps(row | {name: row[name].tolist() for name in ARRAYS}).encode() + b"\n")


def write_parquet(rows: list[dict[str, Any]], file: Any) -> None:
    """With the narrow types and the encodings that the ledger uses, which are faster than PyArrow's defaults."""
    columns = {name: pa.array([row[name] for row in rows]) for name in ("id", "task", "reward", "messages")}
    offsets = np.arange(len(rows) + 1, dtype=np.int32) * TOKENS
    for name, dtype in zip(ARRAYS, (np.int32, bool, np.float32), strict=True):
        columns[name] = pa.ListArray.from_arrays(offsets, np.concatenate([row[name] for row in rows], dtype=dtype))
    split = ["token_ids.list.element", "logprobs.list.element"]
    encodings = {"use_dictionary": False, "use_byte_stream_split": split, "write_statistics": False}
    pq.write_table(pa.table(columns), file, _ROWS_IN_A_GROUP, compression="zstd", **encodings)


def write(rows: list[dict[str, Any]]) -> None:
    with (folder / work).open("wb") as file:
        (write_jsonl if work == "jsonl" else write_parquet)(rows, file)
        file.flush()
        os.fsync(file.fileno())


pa.array([])
if work == "read":
    import torch

    start = time.perf_counter()
    table = pq.ParquetFile(folder / "parquet").read()
    rows = zip(*(table[name] for name in ARRAYS), strict=True)
    tensors = [[torch.from_numpy(one.values.to_numpy(zero_copy_only=False)) for one in row] for row in rows]
    answer(seconds=time.perf_counter() - start, checksum=sum(int(ids.sum()) for ids, _, _ in tensors))
else:
    seconds = timed(write, [list(map(rollout, range(count)))])
    is_lines = work == "jsonl"
    written = (folder / work).read_bytes().count(b"\n") if is_lines else pq.read_metadata(folder / work).num_rows
    answer(seconds=seconds, rollouts=written)
