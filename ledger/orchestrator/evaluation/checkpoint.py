"""Makes what an evaluation lacks, and reports on it."""

import json
import uuid
from collections.abc import Callable, Sequence

from ....schemas.event import Event
from ....schemas.facts import Rollout, Verdict
from ...log.blocks import to_tables
from ...log.keys import run_key
from ...projections.database import Database
from ...projections.folding import rebuild_state
from ...projections.stream import read_events
from ...reports.rubrics import NO_COUNTS, with_interval
from ...reports.runs import Row
from ...rules.needs import WantedJudging
from ...rules.numbers import exact
from ...rules.step import rubrics_of_task
from ..model_calls import Calls
from ..plan import Plan
from .records import Records, Trial
from .trials import Trials


class Checkup:
    """What is recorded is read back, so a second checkup of a step makes only what the first one lacked."""

    def __init__(self, database: Database, plan: Plan, step: int, policy_version: int) -> None:
        self._database, self._step = database, step
        with database.exclusive():
            self._state = state = rebuild_state(database, plan.run, database.refresh())
        self._plan = plan = plan.with_task_ids_of(state.tasks)
        state.policy_version = policy_version
        self._place = {"run": plan.run, "branch": state.lineage.branch, "step": step}
        self._problems: list[str] = []
        self._trials, self._records = Trials(database, plan, state, step), Records(database, plan, step)

    def run(self, on_phase: Callable[[str], None]) -> Row:
        for trial in (self._trials.held_out, *self._trials.retention.values()):
            self._complete(trial, on_phase)
        counts = self._records.counts(self._trials.held_out)
        rubrics = [
            {"id": id_, "version": version, "status": getattr(self._state.pool.rubrics.get(id_), "status", "active")}
            | with_interval(counts.get((id_, version), NO_COUNTS))
            for id_, version in sorted(self._trials.held_out.rubrics)
        ]
        more = {"rubrics": rubrics, "retention": self._retention_rows(), "problems": self._problems}
        return (
            {"run": self._plan.run, "step": self._step, "split": self._trials.held_out.split}
            | self._records.totals(self._trials.held_out)
            | more
        )

    def _append(self, events: Sequence[Event], name: str) -> None:
        events, self._trials.unrecorded = [*self._trials.unrecorded, *events], []
        stamped = [event if event.run else event.model_copy(update=self._place) for event in events]
        with self._database.exclusive():
            self._database.log.append(to_tables(stamped), run_key(self._plan.run, "checkup", name))

    def _complete(self, trial: Trial, on_phase: Callable[[str], None]) -> None:
        calls = Calls(self._plan, self._state)
        if trial.wanted and not self._records.made(trial):
            rollouts = calls.roll_out(trial.wanted, self._step, trial.split, self._plan.settings)
            if all(rollout.error for rollout in rollouts):  # Recorded, they would be read back for ever.
                self._problems += [rollout.error or "" for rollout in rollouts]
                return
            self._append(rollouts, f"{self._place['branch']}.{trial.prefix}")
        made = self._records.made(trial)
        self._problems += [row["error"] for row in made.values() if row["error"]]
        settled = f"FROM {self._records.todays_verdicts()} WHERE outcome != 'error'"
        judged = {(row["rollout"], row["rubric"], row["version"]) for row in self._records.rows(settled, ids=trial.ids)}
        wanted = []
        for id_ in (id_ for id_ in trial.ids if id_ in made and not made[id_]["error"]):
            own = rubrics_of_task(self._state.pool, trial.rubrics, made[id_]["task"])
            if missing := [key for key in own if (id_, *key) not in judged]:
                wanted.append(WantedJudging(id_, missing, diagnose=False))
        if wanted:
            on_phase("judging")
            found = read_events(self._database.log, Rollout, (row["commit"] for row in made.values()), "id", trial.ids)
            answers = calls.judge(wanted, {rollout.id: rollout for rollout in found}, self._plan.settings)
            self._append(answers, uuid.uuid4().hex)
            self._problems += [answer.cause for answer in answers if isinstance(answer, Verdict) and answer.cause]

    def _retention_rows(self) -> list[Row]:
        counts = {window: self._records.counts(trial) for window, trial in self._trials.retention.items()}
        rows = []
        for retired in self._trials.retirements if counts else ():
            key, threshold = (retired["rubric"], retired["version"]), json.loads(retired["evidence"])["retire_at"]
            now = with_interval(counts[retired["first_step"], retired["step"]].get(key, NO_COUNTS))
            applicable = now["passed"] + now["failed"]
            retained = now["passed"] >= exact(threshold) * applicable if applicable else None
            about = {"id": key[0], "version": key[1], "retired_at_step": retired["step"], "threshold": threshold}
            rows.append(about | now | {"retained": retained})
        return rows
