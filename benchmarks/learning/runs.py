"""Trains with `rubricdb train`, one core to a run, and reads a run's learning curve from its ledger."""

import os
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from rubricdb.ledger import Ledger

from .suites import Method, Suite

HERE = Path(__file__).absolute().parent
EXAMPLES = HERE.parent.parent / "examples"
SEEDS = (0, 1, 2)
_MODULES = (EXAMPLES / "lookup", EXAMPLES / "sparse", EXAMPLES / "ifeval", EXAMPLES / "agent")


class Point(NamedTuple):
    """One evaluation: its step, the rollouts spent in training until then, and the held-out success."""

    step: int
    spent: int
    success: float


@cache
def fastest_arithmetic() -> tuple[str, ...]:
    """Settings for bf16 on a CPU that has it. There, torch's fused attention is slower than the plain one."""
    import torch

    from rubricdb.trainers.model.loading import has_native_bf16

    return ("train.precision=bf16", "model.attention=eager") if has_native_bf16(torch.device("cpu")) else ()


def train(config: str, ledger: Path, settings: Sequence[str], *, is_scripted: bool = False) -> None:
    """Runs `rubricdb train` to its end, or resumes it. Its output goes to a file beside the ledger."""
    flags = [word for setting in settings for word in ("--set", setting)]
    program = [HERE / "scripted.py"] if is_scripted else ["-m", "rubricdb.cli"]
    command = [sys.executable, *program, "train", HERE / config, "--ledger", ledger, *flags]
    paths = [os.environ.get("PYTHONPATH"), *map(str, _MODULES)]
    # One thread, whatever the machine, since the number of threads decides how sums round.
    variables = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    ledger.parent.mkdir(parents=True, exist_ok=True)
    log = Path(f"{ledger}.log")
    with log.open("a") as output:
        status = subprocess.run(command, env=variables, stdout=output, stderr=output, check=False).returncode
    if status:
        raise RuntimeError(f"rubricdb train exited with {status}. See {log}")


def curve(folder: Path) -> list[Point]:
    """A run's evaluations. What it spent includes guided arms, probes and the groups that a gate dropped."""
    with Ledger.open(folder, create=False) as ledger:
        run = ledger.run()
        spent: Counter[int] = Counter()
        for row in (*run.stats_by("step", split="train"), *run.stats_by("step", split="probe")):
            spent[row["step"]] += row["rollouts"]
        return [
            Point(row["step"], sum(count for step, count in spent.items() if step <= row["step"]), row["mean_reward"])
            for row in run.stats_by("step", split="eval")
        ]


def train_within_budget(suite: Suite, method: Method, ledger: Path, rate: float, seed: int) -> list[Point]:
    """Trains for as long as another step is sure to fit in the suite's budget.

    The first stage is what the budget allows at the method's highest cost. If its steps were cheaper, more follow.
    """
    settings = [*fastest_arithmetic(), *method.settings, f"train.lr={rate}", f"seed={seed}"]
    cost = method.cost or suite.batch
    steps = suite.budget // cost
    while True:
        train(suite.config, ledger, [*settings, f"steps={steps}"], is_scripted=method.is_scripted)
        points = curve(ledger)
        more = (suite.budget - points[-1].spent) // cost
        if more < 0:
            raise RuntimeError(f"{ledger} spent {points[-1].spent} rollouts, so a step cost more than {cost}.")
        if not more:
            return points
        steps = points[-1].step + more
