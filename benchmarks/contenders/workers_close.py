"""Usage: LEDGER ROLLOUT. Records one rollout in a run of its own, and closes."""

import sys
import time

import pyarrow as pa
from workload import answer, one_rollout

from rubricdb.ledger import Ledger

location, number = sys.argv[1], int(sys.argv[2])
pa.array([])  # PyArrow imports pandas at its first use, and imports are not timed.
ledger = Ledger.open(location, create=False)
start = time.perf_counter()
ledger.run("small").record(*one_rollout(number))
ledger.close()
seconds = time.perf_counter() - start
with Ledger.open(location, create=False) as ledger:
    answer(seconds=seconds, rollouts=ledger.run("small").stats()["rollouts"])
