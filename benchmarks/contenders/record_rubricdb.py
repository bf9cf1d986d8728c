"""Usage: STEPS LEDGER objects|dicts|frames. Each step is flushed."""

import sys
import time
from typing import Any

import polars as pl
import pyarrow as pa
from workload import Step, answer, steps, timed

from rubricdb.ledger import Ledger
from rubricdb.schemas import Rollout, Verdict

count, location, form = int(sys.argv[1]), sys.argv[2], sys.argv[3]
ledger = Ledger.open(location)
run = ledger.run("bench")


def record_objects(step: Step) -> None:
    run.record([Rollout(**row) for row in step.rollouts], [Verdict(**row) for row in step.verdicts])
    run.flush()


def record_as_given(step: Any) -> None:
    run.record(*step)
    run.flush()


pa.array([])  # PyArrow imports pandas at its first use, and nobody's imports are timed.
if form == "frames":
    seconds = timed(record_as_given, ([pl.DataFrame(rows) for rows in step] for step in steps(count)))
else:
    seconds = timed(record_objects if form == "objects" else record_as_given, steps(count))
start = time.perf_counter()
ledger.close()
closing = time.perf_counter() - start
with Ledger.open(location, create=False) as ledger:
    events = ledger.sql("SELECT (SELECT count(*) FROM rollouts) + (SELECT count(*) FROM verdicts)").item()
answer(seconds=seconds, closing=closing, events=events)
