"""One run of a ledger: recording into it, and asking about it."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from ..schemas.facts import Rollout, Rubric, Task, Verdict
from .ingest.recording.facts import Facts
from .reports import history, priorities, rollouts, stats
from .reports.rubrics import pass_rates
from .reports.rubrics import rubrics as rubric_rows
from .reports.runs import Row
from .reports.skills import skills
from .run_audits import RunAudits
from .run_edits import RunEdits
from .run_handle import Within

if TYPE_CHECKING:
    import polars as pl


class Run(RunAudits, RunEdits):
    """Made by `Ledger.run`. Reports cover the current branch, and return what `--json` prints."""

    def record(self, rollouts: Any = (), verdicts: Any = (), *, tasks: Any = (), rubrics: Any = ()) -> None:
        """Buffer facts, as objects, dicts or Polars frames. `flush()` makes them durable; a repeat adds nothing."""
        facts = Facts()
        for given, kind in ((tasks, Task), (rubrics, Rubric), (rollouts, Rollout), (verdicts, Verdict)):
            if given is not None:
                facts.take(given, kind)
        with self._database.exclusive():
            self._recorder.add(self.name, facts)

    def stats(self, **within: Unpack[Within]) -> Row:
        with self._scope(within) as scope:
            return stats.stats(scope)

    def stats_by(self, by: str, **within: Unpack[Within]) -> list[Row]:
        """The totals for each "step", "task_type" or "policy", or for each "tag" of the rubrics."""
        with self._scope(within) as scope:
            return stats.stats_by(scope, by)

    def rubrics(self, judge: str | None = None, **within: Unpack[Within]) -> list[Row]:
        with self._scope(within) as scope:
            return rubric_rows(scope, judge)

    def pass_rates(self, **within: Unpack[Within]) -> "pl.DataFrame":
        """One row for each step, rubric and version."""
        import polars as pl  # A trainer can do without Polars.

        with self._scope(within) as scope:
            return pl.DataFrame(pass_rates(scope))

    def skills(self, **within: Unpack[Within]) -> list[Row]:
        with self._scope(within) as scope:
            return skills(scope)

    def priorities(self, **within: Unpack[Within]) -> list[Row]:
        with self._scope(within) as scope:
            return priorities.priorities(scope)

    def rollouts(
        self,
        rubric: str | None = None,
        outcome: str | None = None,
        task: str | None = None,
        limit: int | None = None,
        **within: Unpack[Within],
    ) -> list[Row]:
        with self._scope(within) as scope:
            return rollouts.find_rollouts(scope, rubric, outcome, task, limit)

    def show(self, rollout: str, branch: int | None = None, **within: Unpack[Within]) -> Row:
        with self._scope(within) as scope:
            return rollouts.show(scope, rollout, branch)

    def export(
        self, path: str | os.PathLike[str], *, rollouts: bool = False, force: bool = False, **within: Unpack[Within]
    ) -> Row:
        """The verdicts that count as a plain table, or with `rollouts` the transcripts. By default of every split."""
        from .export.table import export  # Reports have no use for Arrow's writers, which are slow to import.

        with self._scope(within) as scope:
            where = scope.in_split if within.get("split") else scope.in_steps
            return export(scope, where, Path(path).expanduser(), rollouts=rollouts, force=force)

    def history(self, kind: str | None = None, **within: Unpack[Within]) -> list[Row]:
        with self._scope(within) as scope:
            return history.history(scope, kind)
