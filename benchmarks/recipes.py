"""Trains SmolLM2-135M on `lookup` with three methods and three seeds, and plots how they do on held-out tasks.

Usage: recipes.py [FOLDER]. The ledgers stay in FOLDER, so a run that is stopped goes on where it was.
"""

import os
import runpy
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import matplotlib.pyplot as plt

from rubricdb.importers import read_rubrics, read_tasks
from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.reading import read_events
from rubricdb.schemas import Rollout

HERE = Path(__file__).absolute().parent
EXAMPLE = HERE.parent / "examples/lookup"
ARISE = (
    "recipe=arise",
    "lifecycle.every=5",
    "reflector.catalogue=../examples/lookup/catalogue.toml",
    "judges.checks.function=checks:check",
)
METHODS = {
    "grpo": ("recipe=grpo",),
    "arise": ARISE,
    "arise-gated": (*ARISE, "guidance=none", "gate=reward-gap", "gate.memory=skills", "distil.context_in=last_message"),
}
STYLES = {"grpo": ("#0072B2", "o"), "arise": ("#D55E00", "s"), "arise-gated": ("#009E73", "^")}
SEEDS = (0, 1, 2)
BUDGET = 30 * 4 * 8  # Rollouts, the guided arm's included.
SUCCESS = "held-out success"


class Point(NamedTuple):
    step: int
    spent: int
    rates: dict[str, float]


def train(ledger: Path, seed: int, *changes: str) -> None:
    settings = [word for setting in (*changes, f"seed={seed}") for word in ("--set", setting)]
    command = [sys.executable, "-m", "rubricdb.cli", "train", HERE / "lookup.toml", *settings]
    # One thread each, whatever the machine, since the number of threads decides how sums round.
    paths = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(EXAMPLE)]))
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": paths}
    subprocess.run([*command, "--ledger", ledger], env=variables, check=True)


def curve(folder: Path) -> list[Point]:
    """Every method's held-out rollouts are judged here on every rubric, whether or not its pool held that then."""
    check, tasks = runpy.run_path(str(EXAMPLE / "checks.py"))["check"], read_tasks(EXAMPLE / "held_out.jsonl").tasks
    rubrics = [pair.as_rubric() for pair in read_rubrics(EXAMPLE / "catalogue.toml")]
    results: dict[int, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with Ledger.open(folder, create=False) as ledger:
        run = ledger.run()
        ids, commits = zip(*ledger.sql("SELECT id, commit FROM rollouts WHERE split = 'eval'").rows(), strict=True)
        # By id, so that of a step that was made again after a stop, the later counts.
        for rollout in {
            one.id: one for one in read_events(database_of(ledger).log, Rollout, commits, "id", ids)
        }.values():
            results[rollout.step][SUCCESS].append(rollout.reward or 0.0)
            for rubric in rubrics:
                if (passed := check(tasks[rollout.task], rollout, rubric)) is not None:
                    results[rollout.step][rubric.id].append(passed)
        made: dict[int, int] = dict.fromkeys(range(max(results) + 1), 0)
        for row in (*run.stats_by("step"), *run.stats_by("step", split="probe")):
            made[row["step"]] += row["rollouts"]
    spent = list(accumulate(made.values()))
    return [
        Point(step, spent[step], {name: fmean(values) for name, values in own.items()})
        for step, own in sorted(results.items())
        if spent[step] <= BUDGET
    ]


def plot(curves: dict[str, list[list[Point]]], path: Path) -> None:
    names = list(curves["grpo"][0][-1].rates)
    figure, panels = plt.subplots(1, len(names), figsize=(4 * len(names), 3.4), sharey=True, layout="constrained")
    for (panel, name), (method, seeds) in product(zip(panels, names, strict=True), curves.items()):
        colour, marker = STYLES[method]
        for points in seeds:
            panel.plot([one.spent for one in points], [one.rates[name] for one in points], colour, alpha=0.25, lw=0.8)
        means = mean_curve(seeds)
        line = {"color": colour, "marker": marker, "markersize": 4, "label": method}
        panel.plot([one.spent for one in means], [one.rates[name] for one in means], **line)
        panel.set(title=name, xlabel="rollouts spent in training", ylim=(0, 1.02))
    panels[0].set_ylabel("share of held-out rollouts, unguided")
    panels[0].legend(title=f"mean of {len(SEEDS)} seeds", frameon=False)
    figure.savefig(path, dpi=110)


def mean_curve(seeds: list[list[Point]]) -> list[Point]:
    """Over the steps that every seed reached within the budget."""
    return [
        Point(
            same[0].step,
            round(fmean(one.spent for one in same)),
            {name: fmean(one.rates[name] for one in same) for name in same[0].rates},
        )
        for same in zip(*seeds, strict=False)
    ]


def report(curves: dict[str, list[list[Point]]]) -> None:
    target = mean_curve(curves["grpo"])[-1].rates[SUCCESS]
    for method, seeds in curves.items():
        print(f"{method}, at its last evaluation within the budget (steps {[points[-1].step for points in seeds]}):")
        for name in seeds[0][-1].rates:
            last = [points[-1].rates[name] for points in seeds]
            print(f"  {name}: {fmean(last):.3f} ({min(last):.3f} to {max(last):.3f})")
        for label, level in ((f"GRPO's final result, {target:.3f}", target), ("0.9", 0.9)):
            reached = next((one for one in mean_curve(seeds) if one.rates[SUCCESS] >= level), None)
            print(f"  reaches {label}: " + (f"step {reached.step}, {reached.spent} rollouts" if reached else "never"))


def main(folder: Path) -> None:
    jobs = [(folder / f"{method}-{seed}", seed, *METHODS[method]) for method, seed in product(METHODS, SEEDS)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: train(*job), jobs))
    curves = {method: [curve(folder / f"{method}-{seed}") for seed in SEEDS] for method in METHODS}
    report(curves)
    plot(curves, folder / "recipes.png")
    print(f"The plot is {folder / 'recipes.png'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/recipes"))
