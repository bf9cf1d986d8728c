"""Usage: STEPS LEDGER FILE. Stores the same verdicts in a ledger, with their rollouts, as JSON Lines and as Parquet."""

import os
import sys
from pathlib import Path

import polars as pl
from workload import answer, steps

from rubricdb.ledger import Ledger

count, verdicts = int(sys.argv[1]), 0
with Ledger.open(sys.argv[2]) as ledger, Path(sys.argv[3]).open("wb") as file:
    for step in steps(count):
        frames = [pl.DataFrame(rows) for rows in step]
        ledger.run("bench").record(*frames)
        ledger.flush()
        frames[1].write_ndjson(file)
        verdicts += len(step.verdicts)
pl.scan_ndjson(sys.argv[3]).sink_parquet(Path(sys.argv[3]).with_suffix(".parquet"))
os.sync()  # Else the disk would be busy with this while the first contender is timed.
answer(verdicts=verdicts)
