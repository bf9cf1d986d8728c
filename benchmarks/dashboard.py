"""Times the dashboard in Chromium, at ten times the ARISE paper's steps and at the paper's."""

import argparse
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import chromium, dashboard, go, settled
from support.processes import COMMAND

PAPER_STEPS = 150
PAGES = ("rubrics", "skills", "sampling", "gates", "rollouts", "review", "what-if", "history")
MEMORY = "peak memory, MB"


def ask(ledger: Path, *arguments: str) -> list | dict:
    return json.loads(subprocess.check_output([*COMMAND, *arguments, "--ledger", ledger, "--json"]))


def simulated(folder: Path, times: int) -> Path:
    """It learns as much more slowly as it is longer, so that its pool stays as full."""
    ledger = folder / f"{times}x"
    ask(ledger, "simulate", "--steps", str(PAPER_STEPS * times), "--set", f"simulator.lr={1.5 / times}")
    return ledger


def views(ledger: Path) -> dict[str, dict[str, str]]:
    rubric = max(ask(ledger, "rubrics"), key=lambda row: row["passed"] + row["failed"])["id"]
    skill = max(ask(ledger, "skills"), key=lambda row: row["seen_by"])["id"]
    return {page: {"page": page} for page in PAGES} | {
        "the most judged rubric": {"page": "rubrics", "rubric": rubric},
        "the most shown skill": {"page": "skills", "skill": skill},
        "a transcript": {"page": "rollouts", "rollout": f"{PAPER_STEPS}-0003-1"},
        "overview, at an earlier step": {"step": str(PAPER_STEPS - 1)},
    }


def visit(ledger: Path, wanted: dict[str, dict[str, str]]) -> dict[str, float]:
    """A new server and a new browser, so that nothing is cached but the files."""
    with chromium(shutil.which("chromium")) as browser, dashboard(ledger) as (address, process):
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        page.goto(f"{address}/?run=simulated")
        page.wait_for_selector("[data-testid=stVegaLiteChart] :is(svg, canvas).marks")
        costs = {"the first chart": time.perf_counter() - start}
        settled(page)
        costs["the whole overview"] = time.perf_counter() - start
        page.get_by_text("The audit is running").wait_for(state="detached")
        costs["the overview's warnings"] = time.perf_counter() - start
        for name, query in wanted.items():
            start = time.perf_counter()
            go(page, "?" + urlencode(query | {"run": "simulated"}))
            costs[name] = time.perf_counter() - start
            if page.locator("[data-testid=stException]").count():
                raise SystemExit(f"{name} failed")
        peak = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line)
        return costs | {MEMORY: int(peak.split()[1]) / 1024}


def main(repeats: int, folder: Path) -> None:
    large, small = (simulated(folder, times) for times in (10, 1))
    wanted = {ledger: views(ledger) for ledger in (large, small)}
    rounds = [[visit(ledger, wanted[ledger]) for ledger in (large, small)] for _ in range(repeats)]
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; medians of {repeats}.")
    for ledger in (large, small):
        size = ask(ledger, "stats")
        print(f"{ledger.name}: {size['rollouts']:,} rollouts, {size['verdicts']:,} verdicts.")
    print("\n| View | Seconds (range) | To the paper's size |\n|---|---|---|")
    for name in rounds[0][0]:
        values, digits = [ten[name] for ten, _ in rounds], 0 if name == MEMORY else 2
        spread = f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
        print(f"| {name} | {spread} | {statistics.median(ten[name] / one[name] for ten, one in rounds):.1f}x |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder in which the two ledgers are kept for the next time.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.repeats, arguments.keep or Path(scratch))
