"""Usage: STEPS FOLDER. Nothing is validated. Each step is one write and one fsync."""

import json
import os
import sys
from pathlib import Path

from workload import Step, answer, steps, timed

count, path = int(sys.argv[1]), Path(sys.argv[2], "run.jsonl")

with path.open("ab") as file:

    def record(step: Step) -> None:
        file.write("".join([json.dumps(row) + "\n" for rows in step for row in rows]).encode())
        file.flush()
        os.fsync(file.fileno())

    seconds = timed(record, steps(count))
answer(seconds=seconds, events=path.read_bytes().count(b"\n"))
