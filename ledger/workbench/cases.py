"""Reads recorded rollouts back, as cases for a judge."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from ...schemas.calls import Case
from ...schemas.facts import Rollout, Rubric, Task
from ...schemas.settings import JudgingSettings
from ..log.blocks import to_events
from ..log.reading import tables_at
from ..reports.pool import positioned_events
from ..reports.runs import Row
from ..reports.scope import Scope
from ..reports.settings import recorded_settings


def judging_style(scope: Scope, given: JudgingSettings | None, **defaults: bool) -> JudgingSettings:
    """What a model is shown: the run's own settings, under `defaults`, under those that the user has set."""
    recorded = recorded_settings(scope.database, scope.name)
    own = given.model_dump(exclude_unset=True) if given else {}
    return (recorded.judging if recorded else JudgingSettings()).model_copy(update=defaults | own)


class CaseReader:
    """Makes cases of a run's rollouts. It reads the log alone, so it can be used after its scope has ended."""

    def __init__(self, scope: Scope, style: JudgingSettings) -> None:
        self.style = style
        self._log = scope.database.log
        self._tasks = {task.id: task for _, task in positioned_events(scope, [Task])}

    def rollouts(self, rows: Sequence[Row]) -> Iterator[tuple[Rollout, Row]]:
        """The rollout at each row's `commit` and `row`, a few megabytes at a time.

        Those that were `tried` before come last, so that a few which always fail cannot hold up the rest.
        """
        ordered = sorted(rows, key=lambda row: (row.get("tried", False), row["commit"], row["row"]))
        for _, members in groupby(ordered, key=lambda row: row.get("tried", False)):
            by_id = {row["id"]: row for row in members}
            places = [(row["commit"], row["row"]) for row in by_id.values()]
            for table in tables_at(self._log, Rollout, places):
                yield from ((rollout, by_id[rollout.id]) for rollout in to_events(Rollout, table))

    def task(self, id_: str) -> Task:
        return self._tasks.get(id_) or Task(id=id_)

    def case(self, rollout: Rollout, rubrics: Sequence[Rubric]) -> Case:
        return Case(self.task(rollout.task), rollout, rubrics, style=self.style, hides_media=True)
