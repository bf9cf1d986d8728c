"""The finished runs' curves, in one CSV file. The report reads nothing else, and a resumed benchmark skips them."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .runs import Point
from .suites import SUITES

TUNING_SEED = 100


class Trial(NamedTuple):
    """One run of the benchmark."""

    suite: str
    method: str
    rate: float
    seed: int


Curves = dict[Trial, list[Point]]


def read_curves(path: Path) -> Curves:
    curves: Curves = defaultdict(list)
    if path.exists():
        with path.open(newline="") as file:
            for row in csv.DictReader(file):
                trial = Trial(row["suite"], row["method"], float(row["rate"]), int(row["seed"]))
                curves[trial].append(Point(int(row["step"]), int(row["spent"]), float(row["success"])))
    return dict(curves)


def write_curves(path: Path, curves: Curves) -> None:
    """Replaces the file in one step, so that a kill leaves it whole."""
    unfinished = path.with_suffix(".tmp")
    with unfinished.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow([*Trial._fields, *Point._fields])
        for trial, points in sorted(curves.items()):
            writer.writerows([*trial, point.step, point.spent, round(point.success, 4)] for point in points)
    unfinished.replace(path)


def resampled(points: Sequence[Point], budget: int) -> np.ndarray:
    """Success after each number of rollouts up to the budget: linear between evaluations, and level after the last."""
    return np.interp(np.arange(budget + 1), [point.spent for point in points], [point.success for point in points])


def mean_success(points: Sequence[Point], budget: int) -> float:
    """The area under a curve, over the budget. It rewards learning early, and keeping it."""
    return float(resampled(points, budget).mean())


def best_rate(curves: Curves, name: str, method: str) -> float:
    """The learning rate with the highest mean success on the tuning seed."""
    suite = SUITES[name]
    if len(suite.rates) == 1:
        return suite.rates[0]
    return max(suite.rates, key=lambda rate: mean_success(curves[Trial(name, method, rate, TUNING_SEED)], suite.budget))


def reported_rates(curves: Curves, name: str) -> list[tuple[str, float]]:
    """Each method with its best learning rate. A variant comes again with that of the method which it varies."""
    pairs: list[tuple[str, float]] = []
    for label, method in SUITES[name].methods.items():
        pairs.append((label, best_rate(curves, name, label)))
        if method.variant_of:
            pairs.append((label, best_rate(curves, name, method.variant_of)))
    return list(dict.fromkeys(pairs))
