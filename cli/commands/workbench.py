"""The commands that ask a judge new questions of recorded rollouts: grade and discover."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from .. import render
from .options import EncodingFlag, FilterFlags, RubricFilterFlag, SplitFlag, StepsFlag, step_range
from .training import ConfigArgument, ConfigFlags

if TYPE_CHECKING:
    from ...ledger import Ledger
    from ...ledger.run import Within
    from ..render.progress import Meter


@dataclass
class JudgingFlags(ConfigFlags):
    """The flags of a command that puts recorded rollouts to a config's judges."""

    judge: Annotated[str | None, Option(metavar="NAME", help="Only this one of the config's judges.")] = None
    steps: StepsFlag = None
    split: SplitFlag = None

    @property
    def within(self) -> "Within":
        return {"steps": step_range(self.steps), "split": self.split}

    @contextmanager
    def judging(self, label: str) -> Iterator[tuple["Ledger", "Meter"]]:
        """The ledger, and a progress bar. SIGTERM acts as Ctrl-C does, so that the answers so far are kept."""
        handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            with self.open_ledger() as ledger, render.progress.meter(label) as progress:
                yield ledger, progress
        finally:
            signal.signal(signal.SIGTERM, handler)


def grade(
    flags: JudgingFlags,
    filters: FilterFlags,
    config: ConfigArgument,
    rubrics: Annotated[Path | None, Option(metavar="FILE", help="A TOML file of rubrics. Default: the run's.")] = None,
    rubric: Annotated[list[str] | None, Option(metavar="ID", help="Only this rubric. May be repeated.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=0, max=2**31, help="At most N rollouts.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate the requests, tokens and cost, and stop.")] = False,
    budget: Annotated[float | None, Option(metavar="X", help="Spend at most X, at the judge's prices.")] = None,
    max_requests: Annotated[int | None, Option(metavar="N", help="Stop after N requests.")] = None,
    encoding: EncodingFlag = None,
) -> None:
    """Judge the recorded rollouts that lack a verdict on some rubrics. Running it again does only what is left."""
    from ...importers import read_rubrics
    from ...trainers.config import read_judges

    with render.progress.stdout_to_stderr():
        read, judges = read_judges(config, flags.overrides, flags.judge)
        with flags.judging("estimating" if dry_run else "grading") as (ledger, progress):
            # A run that the config has trained has that file in its pool, with all that has become of it since.
            if rubrics is None and read.settings.rubrics and ledger.settings(read.run) is None:
                rubrics = read.path(read.settings.rubrics)
            result = ledger.run(read.run).grade(
                judges,
                read_rubrics(rubrics, encoding=encoding) if rubrics else (),
                only=rubric or (),
                limit=limit,
                dry_run=dry_run,
                budget=budget,
                max_requests=max_requests,
                style=read.settings.judging,
                progress=progress,
                **vars(filters),
                **flags.within,
            )
    flags.show(result, render.workbench.graded, flags.repeated(read.run))


def discover(
    flags: JudgingFlags,
    filters: FilterFlags,
    config: ConfigArgument,
    to: Annotated[Path, Option(metavar="FILE", help="The TOML file to write the rubrics to.")],
    limit: Annotated[int, Option(metavar="N", min=1, help="Diagnose N rollouts, and try rubrics on N others.")] = 40,
    rubric: RubricFilterFlag = None,
    seed: Annotated[int, Option(metavar="N", help="Of the sample.")] = 0,
    force: Annotated[bool, Option("--force", help="Replace a file that has been edited.")] = False,
) -> None:
    """Propose rubrics for the faults in recorded rollouts, as a file to edit. No pool changes."""
    from ...trainers.config import read_judges, reflector_of

    with render.progress.stdout_to_stderr():
        read, judges = read_judges(config, flags.overrides, flags.judge)
        reflector = reflector_of(read, judges)
        with flags.judging("discovering") as (ledger, progress):
            candidates = ledger.run(read.run).discover(
                judges,
                to,
                reflector=reflector,
                limit=limit,
                seed=seed,
                force=force,
                style=read.settings.judging,
                progress=progress,
                rubric=rubric,
                **vars(filters),
                **flags.within,
            )
    flags.show(candidates, render.workbench.candidates, config, to, flags.repeated(flags.run))
