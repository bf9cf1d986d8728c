"""A driver's hold on a run: its claim, its commits, and the state that it keeps up by reading them back."""

import logging
from collections.abc import Sequence

from ...schemas.decisions import BranchStarted, Decision, RubricDecided, SkillDecided
from ...schemas.errors import DriverReplaced
from ...schemas.event import Event
from ...schemas.facts import Diagnosis, Rollout
from ...schemas.values import DRIVER_ACTOR
from ..log.blocks import to_tables
from ..log.claiming import take_claim
from ..log.keys import claim_key, run_key, step_key
from ..projections.database import Database
from ..projections.folding import rebuild_state
from ..projections.lineage import current_lineage
from ..projections.state import RunState
from ..projections.stream import read_events
from ..projections.views import live
from ..reports.scope import make_scope
from ..rules.step import StepState
from .batch import BatchAddress
from .inheritance import carried_over
from .own_parts import own_parts_of
from .plan import Plan
from .resume import ResumePoint, opening_events, resume_point

logger = logging.getLogger("rubricdb")


class Session:
    """Making one claims the run. From then on, the log refuses the commits of every earlier driver."""

    def __init__(self, database: Database, plan: Plan, expected: ResumePoint) -> None:
        self._database, self._log, self._run = database, database.log, plan.run
        with database.exclusive():
            self._claim = take_claim(self._log, self._run)
            self.basis = database.refresh()
            point = resume_point(database, plan)
            if point.checkpoint != expected.checkpoint:
                raise DriverReplaced(
                    f"Run {plan.run!r} got a newer checkpoint while this process was starting. Start again."
                )
            asked = None if plan.from_step is None else f"--from-step {point.step} asked for it"
            if asked and plan.trainer:
                asked = f"{plan.trainer} went on from step {point.step}"
            if point.step < point.finished_steps:
                cause = f"it had reached step {point.finished_steps}, and no checkpoint holds those weights"
                self._branch(point.step, asked or cause)
            self.state: RunState = rebuild_state(database, plan.run, self.basis)
            begun, now = self.state.open_step, plan.settings
            # Else a step that proved too large for the machine, or for a faulty part, could never be got past.
            has_changed = begun and not (
                begun.settings.rollout.plays_like(now.rollout)
                and begun.settings.loss == now.loss
                and own_parts_of(begun.settings) == own_parts_of(now)
            )
            lacks_its_role = begun and begun.batch.role == "generator" and not plan.briefs()
            is_redacted = begun and self._may_have_lost_tokens(begun.number)
            if begun and (has_changed or lacks_its_role or is_redacted or asked):
                how = (
                    "before a redaction" if is_redacted else "with other settings for its rollouts, loss, role or parts"
                )
                cause = f"step {begun.number} was begun {how}"
                self._branch(point.step, asked or cause)
                self.state = rebuild_state(database, plan.run, self.basis)
        self._openings = 0

    def _may_have_lost_tokens(self, step: int) -> bool:
        query = "SELECT coalesce(max(commit), 0) AS newest FROM redactions WHERE rollouts > 0"
        redacted = self._database.rows(query)[0]["newest"]
        return any(attempt.commit < redacted for attempt in self.state.attempts(step).values())

    def _branch(self, step: int, cause: str) -> None:
        parent = current_lineage(self._database, self._run).branch
        logger.warning("Run %r goes on from step %d on a new branch: %s.", self._run, step, cause)
        started = BranchStarted(
            run=self._run,
            branch=parent + 1,
            parent=parent,
            step=step,
            actor=DRIVER_ACTOR,
            basis=self.basis,
            cause=cause,
        )
        kept = carried_over(make_scope(self._database, self._run), step)
        carried = [self._placed(event, parent + 1, step) for event in kept]
        self._write([started, *carried], run_key(self._run, "branch", parent + 1))
        self.basis = self._database.refresh()

    def _write(self, events: Sequence[Event], key: str) -> None:
        self._log.append(to_tables(events), key, driver=claim_key(self._run, self._claim))

    def _stamped(self, event: Event, step: int) -> Event:
        return self._placed(event, self.state.lineage.branch, step)

    def _placed(self, event: Event, branch: int, step: int) -> Event:
        place = {"run": self._run, "branch": branch, "step": step}
        return event.model_copy(update=place | {"basis": self.basis} if isinstance(event, Decision) else place)

    @property
    def head(self) -> str:
        return self._log.chain.hash_at(self.basis)

    def is_overridden(self, event: Event, step: int) -> bool:
        """Whether a person's decision will hold against this one, which is not yet recorded."""
        stamped = self._stamped(event, step)
        return isinstance(stamped, RubricDecided | SkillDecided) and self.state.pool.is_overridden(stamped)

    def catch_up(self) -> None:
        with self._database.exclusive():
            head = self._database.refresh()
            self._log.chain.require_current(claim_key(self._run, self._claim))
            for number in range(self.basis + 1, head + 1):
                for block in self._log.blocks(number):
                    self.state.apply(block)
                self.basis = number

    def open(self, plan: Plan) -> None:
        """Record whatever of the plan is new: settings, tasks and the rubrics that it starts with."""
        if events := opening_events(self.state, plan):
            self._openings += 1
            stamped = [self._stamped(event, self.state.finished_steps) for event in events]
            self._append(stamped, run_key(self._run, "opening", f"{self._claim}.{self._openings}"))

    def commit(self, step: int, phase: str, events: Sequence[Event]) -> None:
        branch, round_number = self.state.lineage.branch, 0
        with self._database.exclusive():
            while self._log.chain.number_of(key := step_key(self._run, branch, step, phase, round_number)):
                round_number += 1
            self._append([event if event.run else self._stamped(event, step) for event in events], key)

    def _append(self, events: Sequence[Event], key: str) -> None:
        with self._database.exclusive():
            self._write(events, key)
            self.catch_up()

    def address(self, step: StepState) -> BatchAddress:
        assigned = self._log.chain.number_of(step_key(self._run, step.batch.branch, step.number, "advantages"))
        assert assigned is not None
        rollouts = sorted({attempt.commit for attempt in self.state.attempts(step.number).values()})
        return BatchAddress(
            assigned, rollouts, step.batch.policy_version, step.settings, step.gates_commit, step.batch.role
        )

    def reasons(self, rubric: str, ids: Sequence[str]) -> dict[str, str]:
        """Why these rollouts of the open window failed the rubric."""
        where = f"run = $run AND step >= {self.state.window_start:d} AND rubric = $rubric AND outcome = 'fail'"
        query = f"SELECT rollout, reason FROM {live('verdicts', where)} WHERE list_contains($ids, rollout)"
        with self._database.exclusive():
            rows = self._database.rows(f"{query} ORDER BY commit", {"run": self._run, "rubric": rubric, "ids": ids})
        return {row["rollout"]: row["reason"] for row in rows}

    def rollouts(self, step: int, ids: Sequence[str]) -> dict[str, Rollout]:
        attempts = {**self.state.attempts(step), **self.state.attempts(step, "probe")}
        found = read_events(self._log, Rollout, (attempts[id_].commit for id_ in ids), "id", ids)
        return {rollout.id: rollout for rollout in found if rollout.run == self._run}

    def diagnoses(self, last_step: int, ids: Sequence[str]) -> list[Diagnosis]:
        steps = [self.state.diagnosed(step) for step in range(self.state.window_start, last_step + 1)]
        commits = (diagnosed[id_].commit for diagnosed in steps for id_ in ids if id_ in diagnosed)
        return read_events(self._log, Diagnosis, commits, "rollout", ids)
