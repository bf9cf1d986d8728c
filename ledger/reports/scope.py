"""The part of a ledger that a report covers."""

from dataclasses import dataclass, replace
from typing import Any, get_args

import pyarrow as pa

from ...schemas.errors import BadInput
from ...schemas.values import LARGEST_COUNT, Split
from ..log.keys import parse_step
from ..projections import views
from ..projections.database import Database
from ..projections.lineage import current_lineage
from .runs import RunRow, find_run

PASSES_AND_FAILS = "count(*) FILTER (outcome = 'pass') AS passed, count(*) FILTER (outcome = 'fail') AS failed"


@dataclass(frozen=True)
class Scope:
    """The run, steps and split that a report covers, and the way to query them.

    `known`, `in_steps` and `in_split` are SQL conditions, each narrower than the one before.
    """

    database: Database
    run: RunRow
    split: str
    last_step: int
    steps: tuple[int, int] | None
    known: str  # All that was known at the time asked about.
    in_steps: str
    in_split: str

    @property
    def name(self) -> str:
        return self.run["run"]

    def of_every_split(self) -> "Scope":
        """The same steps, with an `in_split` that leaves no split out."""
        return replace(self, in_split=self.in_steps)

    def rows(self, sql: str, **parameters: Any) -> list[Any]:
        """Runs a query with `$run` and `$split` bound. The rows are dicts, to which the caller gives their type."""
        return self.database.rows(sql, {"run": self.name, "split": self.split, **parameters})

    def query(self, sql: str, **parameters: Any) -> pa.Table:
        return self.database.query(sql, {"run": self.name, "split": self.split, **parameters})

    def verdicts(self, where: str, known: str | None = None) -> str:
        """SQL for the verdicts that count, one for each rollout and rubric version, by what was `known`."""
        return views.counted_verdicts(where, known or self.known, any_choice=self._has_any_choice())

    def newest_verdicts(self, where: str) -> str:
        """As `verdicts`, but one for each rollout and rubric: on the newest version that the rollout was judged on."""
        revised = "SELECT 1 FROM verdict_tallies WHERE run = $run AND version > 1 LIMIT 1"
        if not self.database.remembered(revised, {"run": self.name}):
            return self.verdicts(where)
        return f"(FROM {self.verdicts(where)} QUALIFY version = max(version) OVER (PARTITION BY rollout, rubric))"

    def tallies(self, where: str) -> str:
        """SQL for the counts of `verdicts`, by step, rubric version and judge."""
        return views.counted_tallies(where, self.known, any_choice=self._has_any_choice())

    def _has_any_choice(self) -> bool:
        return bool(self.database.remembered(views.ANY_CHOICE, {"run": self.name}))


def _end_of_step(database: Database, run: str, step: int) -> int:
    """The last commit that the driver made for this step: its update, evaluation or checkpoint."""
    lineage = current_lineage(database, run)
    places = ((link.number, parse_step(link.key, run)) for link in database.log.chain.links)
    return max(number for number, place in places if place and place[1] == step and lineage.holds(*place[:2]))


def _main_split(database: Database, run: str) -> str:
    """The split that reports default to. It stops at the first rollout, where the view `main_splits` reads all."""
    query = f"SELECT 1 FROM {views.live('rollouts', 'run = $run AND split = $split')} LIMIT 1"
    found = (split for split in views.MAIN_SPLITS if database.remembered(query, {"run": run, "split": split}))
    return next(found, views.MAIN_SPLITS[0])


def make_scope(
    database: Database,
    run: str | None,
    at_step: int | None = None,
    steps: tuple[int, int] | None = None,
    split: str | None = None,
) -> Scope:
    """Checks what a user asked for, and turns it into a scope."""
    row = find_run(database, run)
    if split is not None and split not in get_args(Split):
        raise BadInput(f"There is no split {split!r}. Choose from {', '.join(get_args(Split))}.")
    if at_step is not None and not 1 <= at_step <= row["step"]:
        reach = f"has reached step {row['step']}" if at_step > 0 else "counts its steps from 1"
        raise BadInput(f"There is no step {at_step} to report at: run {row['run']!r} {reach}.")
    if steps is not None and not (isinstance(steps, tuple | list) and len(steps) == 2):
        raise BadInput(f"steps is a first and a last step, such as (40, 60), and not {steps!r:.60}.")
    if steps is not None and not 0 <= steps[0] <= steps[1] <= LARGEST_COUNT:
        raise BadInput(f"The steps {steps[0]}-{steps[1]} are not a range from a first step to a last one.")
    known = in_steps = "run = $run"
    if at_step is not None:
        cut = f"commit <= {_end_of_step(database, row['run'], at_step)}" if row["driven"] else f"step <= {at_step:d}"
        known = f"{known} AND {cut}"
        in_steps = f"{known} AND step <= {at_step:d}"
    last_step = at_step or row["step"]
    if steps is not None:
        in_steps += f" AND step BETWEEN {steps[0]:d} AND {steps[1]:d}"
        last_step = min(last_step, steps[1])
    split = split or _main_split(database, row["run"])
    return Scope(database, row, split, last_step, steps, known, in_steps, f"{in_steps} AND split = $split")
