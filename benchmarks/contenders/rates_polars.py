"""Usage: FILE. It is told which columns to read, and their types."""

import sys
import time

import polars as pl
from workload import WINDOW, answer

start = time.perf_counter()
rates = (
    pl.scan_ndjson(sys.argv[1], schema={"rubric": pl.String, "step": pl.Int64, "outcome": pl.String})
    .filter(pl.col("outcome").is_in(["pass", "fail"]))
    .group_by("rubric", window=(pl.col("step") - 1) // WINDOW)
    .agg((pl.col("outcome") == "pass").mean())
    .collect(engine="streaming")
    .rows()
)
answer(seconds=time.perf_counter() - start, rates=sorted(rates))
