"""Usage: LEDGER RUN. Opens a ledger and asks for a run's totals. Imports are not timed."""

import sys
import time

import pyarrow as pa
from workload import answer

from rubricdb.ledger import Ledger

pa.array([])  # PyArrow imports pandas at its first use.
start = time.perf_counter()
with Ledger.open(sys.argv[1], create=False) as ledger:
    stats = ledger.run(sys.argv[2]).stats()
answer(seconds=time.perf_counter() - start, stats=stats)
