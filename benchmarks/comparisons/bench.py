"""Runs contenders in turn, each in a new process, and makes a table's rows of their figures."""

import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")
REPOSITORY = Path(__file__).parents[2]
HEADING = "| Work | rubricdb | Beside | Its figure | Ratio (range) | Target | |\n|---|---|---|---|---|---|---|"
CONTENDERS = REPOSITORY / "benchmarks" / "contenders"


class Target(NamedTuple):
    ratio: float
    at_most: bool = False

    def __str__(self) -> str:
        return f"{'at most' if self.at_most else 'at least'} {self.ratio:g}"

    def is_met_by(self, ratio: float) -> bool:
        return ratio <= self.ratio if self.at_most else ratio >= self.ratio


def _figure(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{value:#.3g}"


class Row(NamedTuple):
    """A ratio is of our figure to the other's in the same round."""

    work: str
    ours: Sequence[float]
    beside: str
    theirs: Sequence[float]
    target: Target | None = None

    def __str__(self) -> str:
        ratios = [ours / theirs for ours, theirs in zip(self.ours, self.theirs, strict=True)]
        spread = f"{_figure(median(ratios))} ({_figure(min(ratios))} to {_figure(max(ratios))})"
        verdict = "" if self.target is None else "met" if self.target.is_met_by(median(ratios)) else "**missed**"
        figures = self.work, _figure(median(self.ours)), self.beside, _figure(median(self.theirs))
        return f"| {' | '.join([*figures, spread, str(self.target or ''), verdict])} |"


def require(holds: bool, problem: str) -> None:
    if not holds:
        raise SystemExit(f"The comparison is void: {problem}")


@dataclass(frozen=True)
class Bench:
    peers_python: Path
    scratch: Path
    repeats: int
    small: bool

    def ours(self, contender: str, *arguments: Any) -> Any:
        return self._answer(sys.executable, contender, arguments)

    def peer(self, contender: str, *arguments: Any) -> Any:
        return self._answer(self.peers_python, contender, arguments)

    def rounds(self, trials: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """Every second round goes backwards, so that a machine that drifts favours nobody."""
        results: dict[str, list[T]] = {name: [] for name in trials}
        for number in range(self.repeats):
            for name in list(trials)[:: -1 if number % 2 else 1]:
                results[name].append(trials[name]())
        return results

    @contextmanager
    def folder(self) -> Iterator[Path]:
        folder = self.scratch / "trial"
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder)

    def _answer(self, python: str | Path, contender: str, arguments: Sequence[Any]) -> Any:
        command = [python, CONTENDERS / f"{contender}.py", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=self.scratch, check=False)
        require(done.returncode == 0, f"{contender} failed.\n{done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])
