"""Trains SmolLM2-135M with each recipe on the same budget of rollouts, and reports what each learnt.

Every method is first tried at each of its suite's learning rates, on a seed that is not reported. Its best rate then
runs on three seeds. The same command goes on after a stop: finished runs are skipped, and the others resume.
"""

import argparse
import os
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from learning.curves import TUNING_SEED, Trial, read_curves, reported_rates, write_curves
from learning.report import plot, results_table, tuning_table
from learning.runs import EXAMPLES, SEEDS, train_within_budget
from learning.suites import SUITES


class Benchmark:
    """The runs of one folder, which holds their ledgers, their logs and curves.csv."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self.curves = read_curves(folder / "curves.csv")

    def run(self, trials: Sequence[Trial]) -> None:
        """Runs those that have no curve yet, one to a core."""
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            list(pool.map(self._run_one, [trial for trial in trials if trial not in self.curves]))
        finally:
            pool.shutdown(cancel_futures=True)

    def _run_one(self, trial: Trial) -> None:
        suite = SUITES[trial.suite]
        ledger = self._folder / trial.suite / f"{re.sub('[ ,]+', '-', trial.method)}-{trial.rate:g}-{trial.seed}"
        points = train_within_budget(suite, suite.methods[trial.method], ledger, trial.rate, trial.seed)
        with self._lock:
            self.curves[trial] = points
            write_curves(self._folder / "curves.csv", self.curves)
        print(f"{ledger}: {points[0].success:.2f} to {points[-1].success:.2f}", file=sys.stderr, flush=True)


def measure(benchmark: Benchmark, name: str) -> None:
    """Tunes a suite's methods, and then runs each on the reported seeds."""
    suite = SUITES[name]
    if len(suite.rates) > 1:
        benchmark.run([Trial(name, method, rate, TUNING_SEED) for method in suite.methods for rate in suite.rates])
    rates = reported_rates(benchmark.curves, name)
    benchmark.run([Trial(name, method, rate, seed) for seed in SEEDS for method, rate in rates])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/recipes"), help="for ledgers and results")
    parser.add_argument("--only", nargs="+", choices=SUITES, default=list(SUITES), help="the suites to run")
    parser.add_argument("--ifeval", type=Path, metavar="FILE", help="IFEval's input_data.jsonl, for its suite")
    given = parser.parse_args()
    if "ifeval" in given.only:
        if given.ifeval is None:
            parser.error("the suite ifeval needs its prompts. Give --ifeval FILE, or leave it out with --only.")
        prepare = [sys.executable, EXAMPLES / "ifeval/train.py", given.ifeval, "--only-tasks"]
        if subprocess.run(prepare, check=False).returncode:
            sys.exit(2)
    given.folder.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(given.folder)
    for name in given.only:
        measure(benchmark, name)
        image = given.folder / f"{name}.png"
        plot(benchmark.curves, name, image)
        print(f"\n{SUITES[name].title}, with its curves in {image}\n\n{results_table(benchmark.curves, name)}")
        if len(SUITES[name].rates) > 1:
            print(f"\nMean success on the tuning seed:\n\n{tuning_table(benchmark.curves, name)}", flush=True)


if __name__ == "__main__":
    main()
