"""Trains SmolLM2-135M on `lookup` by ARISE with lags of 0, 1 and 2 and three seeds, and compares held-out success.

Usage: lag.py [FOLDER]. The ledgers stay in FOLDER, so a run that is stopped goes on where it was.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean

from learning.runs import SEEDS, curve, fastest_arithmetic, train

LAGS = (0, 1, 2)
ARISE = (
    "recipe=arise",
    "lifecycle.every=5",
    "reflector.catalogue=../../examples/lookup/catalogue.toml",
    "judges.checks.function=checks:check",
)


def main(folder: Path) -> None:
    ledgers = {(lag, seed): folder / f"lag-{lag}-seed-{seed}" for seed, lag in product(SEEDS, LAGS)}

    def train_one(lag: int, seed: int) -> None:
        train("lookup.toml", ledgers[lag, seed], [*fastest_arithmetic(), *ARISE, f"rollout.lag={lag}", f"seed={seed}"])

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda job: train_one(*job), ledgers))
    curves = {job: {point.step: point.success for point in curve(path)} for job, path in ledgers.items()}
    print("| Step | Lag | Held-out success, by seed | Mean | Beside the range of lag 0 |\n|---|---|---|---|---|")
    for step, lag in product(list(curves[0, SEEDS[0]])[1:], LAGS):
        serial = [curves[0, seed][step] for seed in SEEDS]
        own = [curves[lag, seed][step] for seed in SEEDS]
        place = "below" if fmean(own) < min(serial) else "above" if fmean(own) > max(serial) else "within"
        by_seed = ", ".join(f"{success:.3f}" for success in own)
        print(f"| {step} | {lag} | {by_seed} | {fmean(own):.3f} | {place if lag else ''} |")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else "build/lag"))
