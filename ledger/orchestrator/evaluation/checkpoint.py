"""`rubricdb evaluate`: a checkpoint on the held-out tasks, and its retention of the rubrics that have retired."""

import json
from collections.abc import Callable, Sequence

from ....judges.llm.judge import verdict_fingerprint
from ....schemas.event import Event
from ....schemas.facts import Rubric
from ...projections.database import Database
from ...projections.state import rebuild_state
from ...reports.evaluations import EvaluationRecords
from ...reports.results import Evaluated, HeldOutRubric, Retention
from ...reports.rubrics import NO_COUNTS, with_interval
from ...rules.numbers import exact
from ...writer import RunWriter
from ..plan import Plan
from ..verifier_tests import is_a_test, with_test_verdicts
from .completing import Trial, TrialRunner
from .trials import Trials


class CheckpointEvaluation:
    """Evaluates the weights of one step. A second evaluation makes only what the first one lacked.

    It can run beside a live driver: it takes no claim on the run, since no rule reads what it records.
    """

    def __init__(self, database: Database, plan: Plan, step: int, policy_version: int | None) -> None:
        with database.snapshot() as head:
            self._state = rebuild_state(database, plan.run, head)
        if policy_version is not None:  # Else the newest.
            self._state.policy_version = policy_version
        self._plan = plan.with_task_ids_of(self._state.tasks)
        self._step = step
        self._log = database.log
        self._writer = RunWriter(database, plan.run)
        fingerprints = [verdict_fingerprint(judge, plan.settings.judging) for judge in plan.judges.values()]
        self._records = EvaluationRecords(database, plan.run, step, fingerprints=fingerprints)
        self._trials = Trials(database, self._plan, self._state, step, self._records)

    def run(self, on_phase: Callable[[str], None]) -> Evaluated:
        held_out = self._trials.held_out
        runner = TrialRunner(self._plan, self._state, self._step, self._log, self._records, self._commit, on_phase)
        problems = [one for trial in (held_out, *self._trials.retention.values()) for one in runner.complete(trial)]
        ids = self._latest_ids(held_out)
        return {
            "run": self._plan.run,
            "step": self._step,
            "split": held_out.split,
            **self._records.totals(ids),
            "mean_trained_reward": None,
            "rubrics": self._rubric_rows(ids),
            "retention": self._retention_rows(),
            "problems": problems,
        }

    def _commit(self, events: Sequence[Event]) -> None:
        wordings = self._state.pool.wordings
        events = with_test_verdicts([*self._trials.unrecorded, *events], wordings)
        wordings.update({(one.id, one.version): one for one in events if isinstance(one, Rubric)})
        self._writer.append(self._writer.stamp(events, step=self._step, branch=self._state.lineage.branch), "evaluate")
        self._trials.unrecorded = []

    def _latest_ids(self, trial: Trial) -> list[str]:
        return [row["id"] for row in self._records.latest_tries(trial.ids).values()]

    def _rubric_rows(self, ids: list[str]) -> list[HeldOutRubric]:
        counts = self._records.counts(ids)
        rows = []
        wordings = self._state.pool.wordings
        tests = [key for key in counts if key in wordings and is_a_test(wordings[key])]
        for id_, version in sorted([*self._trials.held_out.rubrics, *tests]):
            pooled = self._state.pool.rubrics.get(id_)
            results = with_interval(counts.get((id_, version), NO_COUNTS))
            rows.append({"id": id_, "version": version, "status": pooled.status if pooled else "active", **results})
        return rows

    def _retention_rows(self) -> list[Retention]:
        """For each rubric that retired as mastered, whether the checkpoint still passes it as often."""
        trials = self._trials.retention
        counts = {window: self._records.counts(self._latest_ids(trial)) for window, trial in trials.items()}
        rows = []
        for retired in self._trials.retirements if counts else ():
            id_ = retired["rubric"]
            version = retired["version"]
            threshold = json.loads(retired["evidence"])["retire_at"]
            now = with_interval(counts[retired["first_step"], retired["step"]].get((id_, version), NO_COUNTS))
            applicable = now["passed"] + now["failed"]
            retained = now["passed"] >= exact(threshold) * applicable if applicable else None
            about = {"id": id_, "version": version, "retired_at_step": retired["step"], "threshold": threshold}
            rows.append({**about, **now, "retained": retained})
        return rows
