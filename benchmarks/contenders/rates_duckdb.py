"""Usage: FILE, in JSON Lines or Parquet. It is told which columns to read, and their types."""

import sys
import time

import duckdb
from workload import WINDOW, answer

LINES = "read_ndjson($path, columns = {rubric: 'VARCHAR', step: 'BIGINT', outcome: 'VARCHAR'})"
QUERY = f"""
    SELECT rubric, (step - 1) // {WINDOW}, avg((outcome = 'pass')::INTEGER)
    FROM {"read_parquet($path)" if sys.argv[1].endswith(".parquet") else LINES}
    WHERE outcome IN ('pass', 'fail') GROUP BY ALL"""

with duckdb.connect() as connection:
    connection.execute("SET enable_progress_bar = false")
    start = time.perf_counter()
    rates = connection.execute(QUERY, {"path": sys.argv[1]}).fetchall()
    answer(seconds=time.perf_counter() - start, rates=sorted(rates))
