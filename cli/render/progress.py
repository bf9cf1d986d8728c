"""Progress of long work, on standard error: a bar in a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ...ledger.reports.figures import percent
from ...ledger.reports.lifetimes import NO_CHANGE
from .output import cell, note, shortened
from .training import held_out

if TYPE_CHECKING:
    from ...ledger.orchestrator.evaluation.held_out import Evaluation
    from ...ledger.orchestrator.step_report import StepReport

_QUIET_FOR_S = 5.0


class Meter:
    """A progress bar. Where there is no terminal, it prints a line whenever it has long been quiet."""

    def __init__(self, progress: Progress, label: str, *, in_percent: bool = False) -> None:
        self._progress = progress
        self._label = label
        self._in_percent = in_percent
        self._task = progress.add_task(label, total=None)
        self._spoke_at = time.monotonic()

    def __call__(self, done: int, total: int) -> None:
        self._progress.update(self._task, completed=done, total=total)
        if self._progress.disable and time.monotonic() - self._spoke_at > _QUIET_FOR_S:
            self.tell(f"{self._label}: " + (f"{done / total:.0%}" if self._in_percent else f"{done:,} of {total:,}"))

    def describe(self, label: str) -> None:
        self._progress.update(self._task, description=label)
        if self._progress.disable and time.monotonic() - self._spoke_at > 4 * _QUIET_FOR_S:
            self.tell(f"  ({label})")

    def tell(self, line: str) -> None:
        self._spoke_at = time.monotonic()
        note(line)


@contextmanager
def meter(label: str, *, in_percent: bool = False) -> Iterator[Meter]:
    count = TaskProgressColumn() if in_percent else MofNCompleteColumn()
    columns = (BarColumn(), count, TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    console = Console(stderr=True)
    with Progress(*columns, console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        yield Meter(progress, label, in_percent=in_percent)


@contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Keeps standard output for the result alone, since DeepSpeed and users' code print as they like."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _failures(causes: list[str]) -> str:
    return f"  {len(causes)} failed calls, such as: {shortened(cell(causes[0]), 200)}" if causes else ""


class RunProgress:
    """Prints a line for every `every`-th step, for each change to the pool, and for each evaluation."""

    def __init__(self, meter: Meter, every: int = 1, *, trains: bool = True) -> None:
        self._start = "before training" if trains else "at the start"
        self._meter = meter
        self._every = every
        self._steps = 0

    def started(self, step: int, steps: int) -> None:
        self._steps = steps
        self._meter(step, steps)
        if step:
            self._meter.tell(
                f"Resuming after step {step}." if step < steps else f"The run has already reached step {step}."
            )

    def phase(self, phase: str) -> None:
        self._meter.describe(phase)

    def tell(self, line: str) -> None:
        self._meter.tell(line)

    def stepped(self, report: "StepReport", loss: float | None) -> None:
        if report.step % self._every == 0 or report.step == self._steps:
            figures = [f"step {report.step}/{self._steps}", f"reward {cell(report.mean_reward)}"]
            if loss is not None:
                figures.append(f"loss {cell(loss)}")
            self._meter.tell("  ".join([*figures, *report.notes]) + _failures(report.problems))
        for decision in (decision for decision in report.decisions if decision.action not in NO_CHANGE):
            applicable = (decision.passed or 0) + (decision.failed or 0)
            rate = f" at {percent(decision.passed or 0, applicable)}" if applicable else ""
            self._meter.tell(f"  step {report.step}: {decision.action} {decision.rubric}{rate}")
        self._meter(report.step, self._steps)

    def evaluated(self, evaluation: "Evaluation") -> None:
        when = f"after step {evaluation.step}" if evaluation.step else self._start
        result = f"{held_out(evaluation.mean_reward, evaluation.rubric_scores)} over {evaluation.rollouts} rollouts"
        self._meter.tell(f"held-out reward {when}: {result}{_failures(evaluation.problems)}")
