"""Times the dashboard in Chromium, at ten times the ARISE paper's steps, at the paper's, and with 60,000 rubrics."""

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

import dashboard_workload

from rubricdb.dashboard.frame import PAGES

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.browser import assert_sound, chromium, dashboard, go, settled
from support.processes import COMMAND

PAPER_STEPS = 150
MEMORY = "peak memory, MB"
# In seconds. Any other view has one.
TARGETS = {"the first chart": 3, "the whole overview": None, "the overview's warnings": None, MEMORY: None}
Views = dict[str, tuple[str, dict[str, str]]]  # For each name, a path and a query.


def ask(ledger: Path, *arguments: str) -> list | dict:
    return json.loads(subprocess.check_output([*COMMAND, *arguments, "--ledger", ledger, "--json"]))


def simulated(folder: Path, times: int) -> Path:
    """It learns as much more slowly as it is longer, so that its pool stays as full."""
    ledger = folder / f"{times}x"
    ask(ledger, "simulate", "--steps", str(PAPER_STEPS * times), "--set", f"simulator.lr={1.5 / times}")
    return ledger


def simulated_views(ledger: Path) -> Views:
    rubric = max(ask(ledger, "rubrics"), key=lambda row: row["passed"] + row["failed"])["id"]
    skill = max(ask(ledger, "skills"), key=lambda row: row["seen_by"])["id"]
    return views(rubric, f"{PAPER_STEPS}-0003-1", f"{PAPER_STEPS}-0003-2") | {
        "the most shown skill": ("skills", {"skill": skill})
    }


def wide_views() -> Views:
    task = f"t{dashboard_workload.TASKS - 1}"
    return views(f"{task}/0", f"{task}-1", f"{task}-2")


def views(rubric: str, rollout: str, another: str) -> Views:
    return {page: (page, {}) for page in PAGES if page != "overview"} | {
        "rubrics, by pass rate": ("rubrics", {"sort": "pass_rate"}),
        "rollouts, by failures": ("rollouts", {"sort": "-failed"}),
        "review's agreement": ("review", {"tab": "agreement"}),
        "a rubric": ("rubrics", {"rubric": rubric}),
        "a transcript": ("rollouts", {"rollout": rollout}),
        "two side by side": ("rollouts", {"rollout": another, "beside": rollout}),
        f"the overview at step {PAPER_STEPS - 1}": ("", {"step": str(PAPER_STEPS - 1)}),
    }


def visit(ledger: Path, wanted: Views) -> dict[str, float]:
    """A new server and a new browser, so that nothing is cached but the files."""
    (run,) = (row["run"] for row in ask(ledger, "runs"))
    with chromium(shutil.which("chromium")) as browser, dashboard(ledger) as (address, process):
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(120_000)
        start = time.perf_counter()
        page.goto(f"{address}/?run={run}")
        # On each frame that is drawn. `wait_for_selector` would look only twice a second.
        page.wait_for_function("document.querySelector('[data-testid=stVegaLiteChart] svg.marks .role-mark')")
        costs = {"the first chart": time.perf_counter() - start}
        settled(page)
        costs["the whole overview"] = time.perf_counter() - start
        page.get_by_text("The audit is running").wait_for(state="detached")
        costs["the overview's warnings"] = time.perf_counter() - start
        for name, (path, query) in wanted.items():
            start = time.perf_counter()
            go(page, f"/{path}?{urlencode(query | {'run': run})}")
            costs[name] = time.perf_counter() - start
            assert_sound(page)
        peak = next(line for line in Path(f"/proc/{process.pid}/status").read_text().splitlines() if "VmHWM" in line)
        return costs | {MEMORY: int(peak.split()[1]) / 1024}


def spread(name: str, rounds: list[dict[str, float]]) -> str:
    if name not in rounds[0]:
        return ""
    values = [costs[name] for costs in rounds]
    digits = 0 if name == MEMORY else 2
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main(repeats: int, folder: Path) -> None:
    long, paper = (simulated(folder, times) for times in (10, 1))
    wide = folder / dashboard_workload.RUN
    if not wide.exists():
        dashboard_workload.record(wide)
    wanted = {long: simulated_views(long), paper: simulated_views(paper), wide: wide_views()}
    rounds = {ledger: [] for ledger in wanted}
    for ledger in list(wanted) * repeats:
        rounds[ledger].append(visit(ledger, wanted[ledger]))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}; medians of {repeats}.")
    for ledger in wanted:
        size = ask(ledger, "stats")
        print(f"{ledger.name}: {size['rollouts']:,} rollouts, {size['verdicts']:,} verdicts.")
    print("\n| View | Long, s (range) | To the paper's size | Wide, s (range) | Target |\n|---|---|---|---|---|")
    for name in rounds[long][0]:
        ratio = statistics.median(ten[name] / one[name] for ten, one in zip(rounds[long], rounds[paper], strict=True))
        target = TARGETS.get(name, 1)
        slowest = max(statistics.median(costs.get(name, 0) for costs in rounds[ledger]) for ledger in (long, wide))
        met = "" if target is None else f"{target}, {'met' if slowest <= target else '**missed**'}"
        print(f"| {name} | {spread(name, rounds[long])} | {ratio:.1f}x | {spread(name, rounds[wide])} | {met} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--keep", type=Path, help="A folder in which the ledgers are kept for the next time.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.repeats, arguments.keep or Path(scratch))
