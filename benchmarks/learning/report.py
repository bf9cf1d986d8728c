"""A suite's tables, in Markdown, and its plot."""

import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import matplotlib.pyplot as plt
import numpy as np

from .curves import TUNING_SEED, Curves, Trial, best_rate, mean_success, reported_rates, resampled
from .runs import SEEDS, Point
from .suites import SUITES, Suite

BASELINE = "grpo"
_MAX_COLUMNS = 4
_BLUE = "#0072B2"
_GREY = "#999999"


def _reported(curves: Curves, name: str, method: str, rate: float) -> list[list[Point]]:
    return [curves[Trial(name, method, rate, seed)] for seed in SEEDS]


def _baseline(curves: Curves, name: str) -> list[list[Point]]:
    return _reported(curves, name, BASELINE, best_rate(curves, name, BASELINE))


def _mean_curve(seeds: Sequence[Sequence[Point]], budget: int) -> np.ndarray:
    """The seeds' mean success after each number of rollouts."""
    return np.mean([resampled(points, budget) for points in seeds], axis=0)


def _label(suite: Suite, method: str) -> str:
    return f"{method}, scripted writer" if suite.methods[method].is_scripted else method


def _table(rows: Sequence[Sequence[str]]) -> str:
    heading, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([heading, "|---" * len(rows[0]) + "|", *body])


def results_table(curves: Curves, name: str) -> str:
    suite = SUITES[name]
    level = suite.level or fmean(points[-1].success for points in _baseline(curves, name))
    to_level = f"Rollouts to {level:.2f}"
    rows = [["Method", "Learning rate", "Before", "Final, by seed", "Final", "Mean success", to_level]]
    for method, rate in reported_rates(curves, name):
        seeds = _reported(curves, name, method, rate)
        reached = np.flatnonzero(_mean_curve(seeds, suite.budget) >= level - 1e-9)
        is_tuned = rate == best_rate(curves, name, method)
        rows.append(
            [
                _label(suite, method),
                f"{rate:g}" if is_tuned else f"{rate:g}, not its best",
                f"{fmean(points[0].success for points in seeds):.2f}",
                ", ".join(f"{points[-1].success:.2f}" for points in seeds),
                f"{fmean(points[-1].success for points in seeds):.2f}",
                f"{fmean(mean_success(points, suite.budget) for points in seeds):.2f}",
                f"{round(int(reached[0]), -1):,}" if len(reached) else "never",
            ]
        )
    return _table(rows)


def tuning_table(curves: Curves, name: str) -> str:
    suite = SUITES[name]
    rates = sorted(suite.rates)
    rows = [["Method", *(f"{rate:g}" for rate in rates)]]
    for method in suite.methods:
        tried = (curves[Trial(name, method, rate, TUNING_SEED)] for rate in rates)
        rows.append([method, *(f"{mean_success(points, suite.budget):.2f}" for points in tried)])
    return _table(rows)


def plot(curves: Curves, name: str, path: Path) -> None:
    """A panel for each row of the results: its seeds, their mean, and the baseline's mean."""
    suite = SUITES[name]
    shown = reported_rates(curves, name)
    rows = math.ceil(len(shown) / _MAX_COLUMNS)
    columns = math.ceil(len(shown) / rows)
    size = (2.7 * columns, 2 * rows + 0.7)
    figure, grid = plt.subplots(rows, columns, figsize=size, sharey=True, squeeze=False, layout="constrained")
    baseline = _mean_curve(_baseline(curves, name), suite.budget)
    for panel, (method, rate) in zip(grid.flat, shown, strict=False):
        seeds = _reported(curves, name, method, rate)
        panel.plot(baseline, color=_GREY, linestyle="--", label=f"{BASELINE}, mean")
        for points in seeds:
            spent, success = zip(*((point.spent, point.success) for point in points), strict=True)
            panel.plot(spent, success, color=_BLUE, alpha=0.35, linewidth=0.8, label="one seed")
        panel.plot(_mean_curve(seeds, suite.budget), color=_BLUE, linewidth=2, label="mean")
        panel.set_title(f"{_label(suite, method)}\nlr {rate:g}", fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    for unused in grid.flat[len(shown) :]:
        unused.remove()
    lines = {line.get_label(): line for line in grid[0, 0].get_lines()}
    figure.legend(lines.values(), lines, loc="outside upper right", ncols=len(lines), frameon=False)
    figure.supxlabel("rollouts spent in training", fontsize=10)
    figure.supylabel("held-out success", fontsize=10)
    figure.savefig(path, dpi=100)
