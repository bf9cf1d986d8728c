"""Running a command in a new process, for its time, its memory or its answer."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = (sys.executable, "-m", "rubricdb.cli")
PAPER_STEPS = 150


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command: str | Path) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {process.returncode}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def ask(ledger: Path, *arguments: str) -> Any:
    return json.loads(subprocess.check_output([*COMMAND, *arguments, "--ledger", ledger, "--json"]))


def most_judged_rubric(ledger: Path) -> str:
    return max(ask(ledger, "rubrics"), key=lambda rubric: rubric["passed"] + rubric["failed"])["id"]
