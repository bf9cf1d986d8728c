"""Times the commands, each in a new process, at the ARISE paper's size and at a fifth of its steps."""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

COMMAND = (sys.executable, "-m", "rubricdb.cli")
PAPER_STEPS = 150
TARGET_S = {"simulate": 60, "replay": 20, "why": 1}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(*command: str) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{' '.join(command)} exited with {process.returncode}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def ask(ledger: Path, *arguments: str) -> Any:
    return json.loads(subprocess.check_output([*COMMAND, *arguments, "--ledger", ledger, "--json"]))


def costs(ledger: Path, steps: int) -> dict[str, Cost]:
    where = ("--ledger", str(ledger))
    simulate = measure(*COMMAND, "simulate", "--steps", str(steps), *where)
    most_judged = max(ask(ledger, "rubrics"), key=lambda rubric: rubric["passed"] + rubric["failed"])["id"]
    return {
        "simulate": simulate,
        "replay": measure(*COMMAND, "replay", *where),
        "why": measure(*COMMAND, "why", most_judged, *where),
    }


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        rounds = []
        for number in range(repeats):
            print(f"Round {number + 1} of {repeats}", file=sys.stderr)
            paper, short = Path(scratch, f"paper-{number}"), Path(scratch, f"short-{number}")
            imports = measure(sys.executable, "-c", "import duckdb, pydantic")
            rounds.append((costs(paper, PAPER_STEPS), costs(short, PAPER_STEPS // 5), imports))
        sizes = [ask(ledger, "stats") for ledger in (paper, short)]
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; medians of {repeats}.")
    for label, size in zip(("The paper's size", "A fifth of the steps"), sizes, strict=True):
        print(f"{label}: {size['rollouts']:,} rollouts, {size['verdicts']:,} verdicts.")
    print("\n| Command | Seconds (range) | Target | Peak MB | Time, to a fifth of the steps | Memory, to the same |")
    print("|---|---|---|---|---|---|")
    for name, target in TARGET_S.items():
        seconds = [paper[name].seconds for paper, _, _ in rounds]
        memory = max(paper[name].megabytes for paper, _, _ in rounds)
        slower = statistics.median(paper[name].seconds / short[name].seconds for paper, short, _ in rounds)
        larger = statistics.median(paper[name].megabytes / short[name].megabytes for paper, short, _ in rounds)
        spread = f"{statistics.median(seconds):.2f} ({min(seconds):.2f} to {max(seconds):.2f})"
        print(f"| `{name}` | {spread} | {target} | {memory:.0f} | {slower:.1f}x | {larger:.1f}x |")
    overhead = statistics.median(paper["why"].seconds / imports.seconds for paper, _, imports in rounds)
    print(f"\nA cold `why` takes {overhead:.1f}x the time of importing duckdb and pydantic.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    main(parser.parse_args().repeats)
