"""The bytes that real transcripts take."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
from measuring import ask

from .bench import Bench, Row, Target, require

_FILE = "tau-bench/gpt-4o-airline.json"


def compare(bench: Bench) -> Iterator[Row]:
    path = Path(os.environ.get("RUBRICDB_TEST_DATA", ""), _FILE).absolute()
    if not path.is_file():
        print(f"Left out: set RUBRICDB_TEST_DATA to a folder that holds {_FILE}.", file=sys.stderr)
        return
    results, ledger = json.loads(path.read_bytes()), bench.scratch / "ledger"
    ask(ledger, "import", str(path))
    require(ask(ledger, "stats")["rollouts"] == len(results), "the ledger lacks some of the transcripts.")
    # Without `info`, most of which an import leaves out.
    kept = ({name: one[name] for name in ("task_id", "trial", "reward", "traj")} for one in results)
    lines = "".join(json.dumps(one, ensure_ascii=False, separators=(",", ":")) + "\n" for one in kept).encode()
    logged = sum(file.stat().st_size for file in (ledger / "commits").rglob("*.parquet"))
    work = f"Log of {len(results)} tau-bench transcripts, kB"
    yield Row(work, [logged / 1000], "JSON Lines", [len(lines) / 1000], Target(0.2, at_most=True))
    yield Row(work, [logged / 1000], "the same in one zstd file", [len(pa.compress(lines, "zstd")) / 1000])
