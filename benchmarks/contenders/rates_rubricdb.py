"""Usage: LEDGER. The first question after opening it, with and without the opening. Imports are not timed."""

import sys
import time

import polars as pl
from workload import WINDOW, answer

from rubricdb.ledger import Ledger

start = time.perf_counter()
with Ledger.open(sys.argv[1], create=False) as ledger:
    opened = time.perf_counter()
    by_step = ledger.run("bench").pass_rates()
    passed, failed = pl.col("passed").sum(), pl.col("failed").sum()
    rates = by_step.group_by("rubric", window=(pl.col("step") - 1) // WINDOW).agg(passed / (passed + failed)).rows()
    answer(opening=opened - start, seconds=time.perf_counter() - opened, rates=sorted(rates))
