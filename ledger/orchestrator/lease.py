"""A driver's lease on a run: its fencing token, its commits, and the state that it keeps by reading them back."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from ...schemas.decisions import RubricDecided, SkillDecided
from ...schemas.errors import DriverReplaced
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, Rollout
from ..log.keys import step_key
from ..log.reading import read_events
from ..projections.database import Database
from ..projections.lookups import failure_reasons, last_redaction_of_rollouts
from ..projections.state import RunState, rebuild_state
from ..reports.lookups import newest_versions
from ..reports.scope import make_scope
from ..rules.kinds import OpenStep
from ..rules.step import StepState
from ..writer import RunWriter
from .batch import Batch, BatchAddress, read_batch
from .plan import Plan
from .plan_changes import plan_changes
from .resume import ResumePoint, inherited_events, resume_point
from .steps_ahead import steps_ahead
from .user_code import own_parts_of
from .verifier_tests import with_test_verdicts


class Lease:
    """A driver's exclusive hold on a run. Making one claims the run, and branches it if that is due.

    A pipeline's threads commit too, so whoever uses the lease or its state holds `lock`.
    """

    def __init__(self, database: Database, plan: Plan, expected: ResumePoint) -> None:
        self.lock = threading.RLock()
        self._database = database
        self._log = database.log
        self._run = plan.run
        self._writer = RunWriter(database, plan.run)
        self._writer.claim()
        with database.snapshot():
            point = resume_point(database, plan)
            if point.checkpoint != expected.checkpoint:
                raise DriverReplaced(
                    f"Run {plan.run!r} got a newer checkpoint while this process was starting. Start again."
                )
            request = _request_to_branch(plan, point)
            if point.step < point.finished_steps:
                lost = f"it had reached step {point.finished_steps}, and no checkpoint holds those weights"
                ahead = [] if request else steps_ahead(database, plan.run, point.step)
                self._branch(point.step, request or lost, ahead)
            self._read_state()
            causes = (request or self._why_not_resumable(begun, plan) for begun in self.state.open_steps)
            cause = next(filter(None, causes), None)
            if cause:
                self._branch(point.step, cause)
                self._read_state()

    def _read_state(self) -> None:
        self.basis = self._database.refresh()
        self.state: RunState = rebuild_state(self._database, self._run, self.basis)

    def _why_not_resumable(self, begun: OpenStep, plan: Plan) -> str | None:
        redacted_at = last_redaction_of_rollouts(self._database)
        if any(attempt.commit < redacted_at for attempt in self.state.attempts(begun.number).values()):
            return f"step {begun.number} was begun before a redaction"  # Its rollouts may have lost their tokens.
        # Else a step that proved too large for the machine, or for a faulty part, could never be got past.
        is_alike = (
            begun.settings.rollout.plays_like(plan.settings.rollout)
            and begun.settings.loss == plan.settings.loss
            and own_parts_of(begun.settings) == own_parts_of(plan.settings)
        )
        if not is_alike or (begun.batch.role == "generator" and not plan.briefs()):
            return f"step {begun.number} was begun with other settings for its rollouts, loss, role or parts"
        return None

    def _branch(self, step: int, cause: str, ahead: Sequence[Event] = ()) -> None:
        self._writer.start_branch(step, cause, inherited_events(make_scope(self._database, self._run), step), ahead)

    def _stamp(self, events: Sequence[Event], step: int) -> list[Event]:
        return self._writer.stamp(events, step=step, branch=self.state.lineage.branch, basis=self.basis)

    @property
    def head(self) -> str:
        """The chain's hash at the last commit that the state holds."""
        return self._log.chain.hash_at(self.basis)

    @contextmanager
    def let_go(self) -> Iterator[None]:
        """Gives up `lock` while its holder waits for a model."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    def standing(self, events: Sequence[Event], step: int) -> list[Event]:
        """Of events that are not yet recorded, those that no person's decision will override."""
        return [
            event
            for event in self._stamp(events, step)
            if not (isinstance(event, RubricDecided | SkillDecided) and self.state.pool.is_overridden(event))
        ]

    def catch_up(self) -> None:
        """Folds the new commits into the state, or raises if another driver has taken over."""
        with self._database.snapshot() as head:
            self._writer.require_claim()
            self._fold_up_to(head)

    def _fold_up_to(self, head: int) -> None:
        for number in range(self.basis + 1, head + 1):
            for block in self._log.blocks(number):
                self.state.apply(block)
            self.basis = number

    def record_plan(self, plan: Plan) -> None:
        """Records whatever of the plan is new: settings, tasks, rubrics and skills."""
        self._writer.transact(partial(self._changes_by, plan), "opening")
        self.catch_up()

    def _changes_by(self, plan: Plan) -> list[Event]:
        self._fold_up_to(self._log.chain.head)
        changes = plan_changes(self.state, plan, lambda: newest_versions(make_scope(self._database, self._run)))
        return self._stamp(changes, self.state.finished_steps)

    def commit(self, step: int, phase: str, events: Sequence[Event]) -> None:
        events = with_test_verdicts(events, self.state.pool.wordings)
        self._writer.append_to_step(self._stamp(events, step), self.state.lineage.branch, step, phase)
        self.catch_up()

    def rounds(self, step: int, phase: str) -> int:
        """How many commits this phase of the step has."""
        return self._writer.rounds(self.state.lineage.branch, step, phase)

    def address(self, step: StepState) -> BatchAddress:
        """Where in the log the open step's batch is."""
        assigned = self._log.chain.number_of(step_key(self._run, step.batch.branch, step.number, "advantages"))
        assert assigned is not None
        rollouts = sorted({attempt.commit for attempt in self.state.attempts(step.number).values()})
        return BatchAddress(assigned, rollouts, step.policy_version, step.settings, step.gates_commit, step.batch.role)

    def batch(self, address: BatchAddress) -> Batch:
        with self._database.exclusive():
            return read_batch(self._log, address)

    def reasons(self, rubric: str, ids: Sequence[str]) -> dict[str, str]:
        """Why these rollouts of the open window failed the rubric."""
        return failure_reasons(self._database, self._run, rubric, ids, self.state.window_start)

    def rollouts(self, step: int, ids: Sequence[str]) -> dict[str, Rollout]:
        """These rollouts of the open step, with their transcripts."""
        attempts = {**self.state.attempts(step), **self.state.attempts(step, "probe")}
        with self._database.exclusive():
            found = read_events(self._log, Rollout, (attempts[id_].commit for id_ in ids), "id", ids)
        return {rollout.id: rollout for rollout in found if rollout.run == self._run}

    def diagnoses(self, last_step: int, ids: Sequence[str]) -> list[Diagnosis]:
        """Those of these rollouts in the open window, with their findings."""
        steps = [self.state.diagnosed(step) for step in range(self.state.window_start, last_step + 1)]
        commits = (diagnosed[id_].commit for diagnosed in steps for id_ in ids if id_ in diagnosed)
        return read_events(self._log, Diagnosis, commits, "rollout", ids)


def _request_to_branch(plan: Plan, point: ResumePoint) -> str | None:
    if plan.from_step is None:
        return None
    return (
        f"{plan.trainer} went on from step {point.step}" if plan.trainer else f"--from-step {point.step} asked for it"
    )
