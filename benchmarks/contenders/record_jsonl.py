"""Usage: STEPS FOLDER dicts|frames. Nothing is validated. Each step is one write and one fsync."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import polars as pl
from workload import Step, answer, steps, timed

count, path, form = int(sys.argv[1]), Path(sys.argv[2], "run.jsonl"), sys.argv[3]

with path.open("ab") as file:

    def sync() -> None:
        file.flush()
        os.fsync(file.fileno())

    def record_dicts(step: Step) -> None:
        file.write("".join([json.dumps(row) + "\n" for rows in step for row in rows]).encode())
        sync()

    def record_frames(frames: Any) -> None:
        for frame in frames:
            frame.write_ndjson(file)
        sync()

    if form == "dicts":
        seconds = timed(record_dicts, steps(count))
    else:
        seconds = timed(record_frames, ([pl.DataFrame(rows) for rows in step] for step in steps(count)))
answer(seconds=seconds, events=path.read_bytes().count(b"\n"))
