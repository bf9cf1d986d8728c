"""Runs a recipe over a policy, and hands a trainer the batches that the ledger holds."""

import logging
import math
import os
import shlex
import threading
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

from ...schemas.errors import BadInput, RunStopped
from ...schemas.event import Event
from ...schemas.facts import CheckpointSaved, Rollout, StepTrained, Task
from ...schemas.settings import Settings
from ...schemas.validation import validated
from ...schemas.values import plain_number
from ..log.bucket.address import is_bucket
from ..log.disk import sync_tree
from ..projections.checkpoints import location, saved_checkpoints
from ..projections.database import Database
from ..projections.lookups import recorded_ids
from ..projections.state import RunState
from ..reports.settings import recorded_settings
from ..rules import needs
from ..rules.counting import distrusted_judges
from ..rules.kinds import OpenStep
from ..rules.step import (
    StepState,
    after_training,
    before_training,
    has_room_for_a_step,
    policy_version_after,
    rubrics_to_judge,
)
from .batch import Batch
from .evaluation.completing import missing_verdicts
from .evaluation.held_out import Evaluation, evaluate, read_evaluation
from .lease import Lease
from .model_calls import ModelCalls
from .outages import failed_judging, find_outage, judged_only_by_others
from .pipeline import Pipeline
from .plan import Plan
from .proposals import Proposer
from .resume import resume_point
from .step_report import StepReport, report_on, why_empty
from .task_types import type_tasks

logger = logging.getLogger("rubricdb")


def _finite(value: Any) -> Any:
    """None for a metric that overflowed, which is no reason to lose a step whose update has been made."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Driver:
    """Runs a recipe's steps, and hands their batches to a trainer. Made by `Ledger.drive`.

    It writes nothing until it is first asked for a batch, an evaluation or a checkpoint.
    """

    def __init__(self, database: Database, plan: Plan) -> None:
        self._database = database
        with database.snapshot():
            self._point = resume_point(database, plan)
            self._plan = plan.with_task_ids_of(recorded_ids(database, plan.run, Task, abandoned_too=True))
        self._lease: Lease | None = None
        self._opened: Plan | None = None
        self._running: Pipeline | None = None
        self._judging_in_code = threading.Lock()
        self._loop: object = None
        self._training: OpenStep | None = None
        self.on_phase: Callable[[str], None] = lambda phase: None

    @property
    def settings(self) -> Settings:
        return self._plan.settings

    @property
    def step(self) -> int:
        """The last finished step that counts."""
        return self._lease.state.finished_steps if self._lease else self._point.step

    @property
    def is_between_steps(self) -> bool:
        """False from when a batch is handed out until its step is finished."""
        return self._training is None

    @property
    def resume_checkpoint(self) -> CheckpointSaved | None:
        return self._point.checkpoint

    @property
    def resume_from(self) -> str | None:
        """The path of the newest checkpoint when this driver was made, or None."""
        checkpoint = self._point.checkpoint
        return location(self._database, checkpoint) if checkpoint else None

    def checkpoints(self, *, abandoned_too: bool = False) -> list[str]:
        """The paths of all the checkpoints that count, oldest first."""
        saved = saved_checkpoints(self._database, self._plan.run, abandoned_too=abandoned_too)
        return [location(self._database, checkpoint) or "" for checkpoint in saved]

    @property
    def head(self) -> str:
        """The chain's hash at the last commit read. Kept elsewhere, it lets `verify` detect tampering."""
        with self._caught_up() as lease:
            return lease.head

    def begin(self) -> None:
        """Claim the run now, and branch it if that is due. Otherwise the first batch does."""
        self._started()

    def batches(self, steps: int | None = None, *, include_empty: bool = False) -> Iterator[Batch]:
        """Yields a batch for each step up to step `steps`. Call `finish_step` after training on each.

        A step with nothing to learn from is recorded and finished here, unless `include_empty` asks for it.
        """
        self.stop()
        if steps is not None and steps != self.settings.steps:
            settings = validated(Settings, dict(self.settings) | {"steps": steps}, noun="setting")
            self._plan = replace(self._plan, settings=settings)
        if self._changes_a_finished_run():
            self._started()
        if self.step < self.settings.steps:
            self._warn_of_distrust(self._started())
            type_tasks(self._started(), self._plan, self.on_phase)
            if self._plan.typer:  # The Generator's briefs follow the types.
                self._started().record_plan(self._plan)
            loop = self._loop = object()
            try:
                self._retry_after_outages()
                yield from self._batches(include_empty)
            finally:
                if self._loop is loop:  # An abandoned generator may be closed long after another has begun.
                    self.stop()
        self._database.publish()

    def stop(self) -> None:
        """Cancels the rollouts and judge calls under way. Leaving the loop over `batches` does so too."""
        if self._running:
            self._running.stop()

    def _batches(self, include_empty: bool) -> Iterator[Batch]:
        empty_steps = 0
        while self.step < self.settings.steps:
            batch, step = self._prepare()
            empty_steps = 0 if batch.samples else empty_steps + 1
            with self._caught_up() as lease:
                cause = "" if batch.samples else why_empty(lease.state, step)
            self._training = step
            if batch.samples or include_empty:
                yield batch
                if self._training is not None:
                    raise BadInput(f"Call finish_step() after training on the batch of step {batch.step}.")
            else:
                self.finish_step()
            del batch  # Or it would be held while the next is sampled.
            if empty_steps >= self.settings.train.max_empty_steps:
                raise RunStopped(
                    f"Stopped after step {step.number}: {empty_steps} steps in a row had nothing to learn from "
                    f"(train.max_empty_steps). In the last, {cause}."
                )

    def finish_step(
        self, loss: Any = None, metrics: Mapping[str, Any] | None = None, *, state: Mapping[str, Any] | None = None
    ) -> StepReport:
        """Record that the batch was trained on, with the lifecycle's decisions if a window ends here.

        `state` is for a learner so small that it fits in the event: the step is then its own checkpoint.
        """
        step = self._training
        lease = self._lease
        if step is None or lease is None:
            raise BadInput("finish_step() needs a batch from batches() that is not finished yet.")
        version = policy_version_after(step)
        trained = len(step.advantages.rollouts) if step.advantages else 0
        fields = {"policy_version": version, "rollouts": trained, "loss": plain_number(loss)}
        fields["metrics"] = {name: _finite(plain_number(value)) for name, value in (metrics or {}).items()}
        events: list[Event] = [validated(StepTrained, fields, f"Step {step.number}")]
        if state is not None:
            events.append(validated(CheckpointSaved, {"policy_version": version, "head": lease.head, "state": state}))
        with self._stopping_on_errors():
            report = self._close(step, events)
        self._training = None
        return report

    def _close(self, step: OpenStep, events: Sequence[Event]) -> StepReport:
        """Gets what the lifecycle lacks after the update, and commits its decisions with these events."""
        pipeline = self._pipeline()
        while True:
            with self._caught_up() as lease:
                state = lease.state
                if state.open_step is not step:  # An earlier call failed only after its commit was in the log.
                    return StepReport(step.number, None, [], [])
                need = judged_only_by_others(state, step) or after_training(state, step)
                if isinstance(need, needs.Decisions):
                    standing = lease.standing(need.events, step.number)
                    report = report_on(state, step, standing, pipeline.problems[step.number])
                    lease.commit(step.number, need.phase, [*need.events, *events])
                    pipeline.end_step(step.number)
                    return report
            self._fetch(step, need, has_trained=True)

    def older_versions_in_use(self) -> set[int]:
        """The versions of the weights, bar the newest, that open steps still have rollouts to sample with."""
        return self._pipeline().versions_in_use() - {self._policy_version()}

    def checkpoint(self, path: str | os.PathLike[str], weights_sha256: str | None = None) -> None:
        """Record where the weights after the last finished step are. Local files are flushed to the disk first."""
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise BadInput(f"checkpoint() needs the path or address of the saved weights, not {path!r:.80}.")
        self._require_between_steps("checkpoint()")
        versions = self._plan.versions
        if versions and (versions.holds_one or self._plan.source == "drive"):  # Nothing saves their older weights.
            self._pipeline().wait_for_versions_before(self._policy_version())
        where = os.fspath(path)
        home = self._database.log.home
        in_ledger = is_bucket(home) and where.startswith(f"{home}/")
        if in_ledger:
            where = where.removeprefix(f"{home}/")
        elif os.path.exists(where):  # noqa: PTH110 (an address may be no valid path at all)
            local = Path(where).resolve()
            sync_tree(local)
            folder = self._database.log.folder.resolve()
            in_ledger = not is_bucket(home) and local.is_relative_to(folder)
            where = str(local.relative_to(folder) if in_ledger else Path(where).absolute())
        with self._caught_up() as lease:
            saved = CheckpointSaved(
                policy_version=lease.state.policy_version,
                head=lease.head,
                path=where,
                in_ledger=in_ledger,
                weights_sha256=weights_sha256,
            )
            newest = saved_checkpoints(self._database, self._plan.run)[-1:]
            if [(one.step, one.path, one.weights_sha256) for one in newest] != [(self.step, where, weights_sha256)]:
                lease.commit(self.step, "checkpoint", [saved])

    def evaluate(self) -> Evaluation:
        """Rolls out the held-out tasks. If this step was evaluated before, only what failed then is tried again."""
        if not self._plan.eval_tasks.tasks:
            raise BadInput("There are no held-out tasks to evaluate on.")
        recorded = read_evaluation(self._database, self._plan, self.step)
        if recorded and self.is_between_steps:
            evaluation, is_complete = recorded
            if is_complete:
                return evaluation
        self._require_between_steps("evaluate()")
        self._pipeline().publish(self._policy_version())
        self.on_phase("evaluating")
        with self._judging_in_code, self._caught_up() as lease:
            evaluate(self._database, lease, self._plan, self.on_phase)
        recorded = read_evaluation(self._database, self._plan, self.step)
        assert recorded is not None
        return recorded[0]

    def _policy_version(self) -> int:
        with self._caught_up() as lease:
            return lease.state.policy_version

    def _changes_a_finished_run(self) -> bool:
        if not self.settings.steps <= self.step == self._point.finished_steps:
            return False
        recorded = recorded_settings(self._database, self._plan.run)
        return recorded is not None and recorded.model_copy(update={"steps": self.settings.steps}) != self.settings

    def _warn_of_distrust(self, lease: Lease) -> None:
        """Warns if a judge is distrusted on coming steps, as it can be on a branch that makes steps again."""
        trust = lease.state.trust
        coming = range(self.step + 1, self.settings.steps + 1)
        edges = {coming.start, *(step for one in trust for step in (one.first_step, (one.last_step or 0) + 1) if step)}
        for judge in self._plan.judges:
            if steps := [step for step in sorted(edges) if step in coming and judge in distrusted_judges(trust, step)]:
                logger.warning(
                    "The judge %r is distrusted on coming steps, from step %d: its verdicts there will count for "
                    "nothing. If it has been mended, run: rubricdb judge trust %s --steps %d-%d --reason ...",
                    *(judge, steps[0], shlex.quote(judge), steps[0], self.settings.steps),
                )

    def _started(self) -> Lease:
        """The lease, for use while no call is under way."""
        with self._caught_up() as lease:
            return lease

    def _pipeline(self) -> Pipeline:
        """The calls under way. After a `stop` there are none, and the next batch asks again for what is missing."""
        if self._running is None or self._running.is_stopped:
            with self._caught_up() as lease:
                self._running = Pipeline(self._plan, lease, lambda phase: self.on_phase(phase), self._judging_in_code)
        return self._running

    @contextmanager
    def _caught_up(self) -> Iterator[Lease]:
        """The lease, up to date and locked. The first call claims the run and records the plan."""
        self._lease = self._lease or Lease(self._database, self._plan, self._point)
        with self._lease.lock:
            self._lease.catch_up()
            if self._opened is not self._plan:
                self._lease.record_plan(self._plan)
                self._opened = self._plan
            yield self._lease

    @contextmanager
    def _stopping_on_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.stop()
            raise

    def _require_between_steps(self, call: str) -> None:
        if self._training is not None:
            raise BadInput(f"Call finish_step() before {call}: step {self._training.number} is still open.")

    def _prepare(self) -> tuple[Batch, OpenStep]:
        """Gets whatever the oldest step lacks, until its batch is ready. Later steps get on meanwhile."""
        pipeline = self._pipeline()
        while True:
            step = self._select_steps()
            pipeline.advance()
            pipeline.wait_for(step)
            with self._caught_up() as lease:
                need = judged_only_by_others(lease.state, step) or before_training(lease.state)
                if need is None:
                    address = lease.address(step)
                    break
                if not step.is_decided and not isinstance(need, needs.Judging):
                    self._stop_on_outage(lease.state, step)
                if isinstance(need, needs.Decisions):
                    lease.commit(need.step, need.phase, need.events)
                    continue
            self._fetch(step, need)
        pipeline.give_way_to_sampling()
        self.on_phase("training")
        return lease.batch(address), step

    def _select_steps(self) -> StepState:
        """Opens as many steps as the lag allows, and returns the oldest."""
        with self._caught_up() as lease:
            while has_room_for_a_step(lease.state):
                selected = before_training(lease.state)
                assert isinstance(selected, needs.Decisions)
                lease.commit(selected.step, selected.phase, selected.events)
            return lease.state.open_steps[0]

    def _retry_after_outages(self) -> None:
        """A step that an outage stopped asks again for what failed, whatever today's limit is."""
        with self._caught_up() as lease:
            for step in (step for step in lease.state.open_steps if not step.is_decided):
                if any(find_outage(lease.state, step, settings) for settings in (self.settings, step.settings)):
                    self._pipeline().judge(step, failed_judging(lease.state, step))

    def _fetch(self, step: OpenStep, need: needs.Need, *, has_trained: bool = False) -> None:
        """Calls the policy, a judge or the reflector for one need of the oldest step, and commits the answers."""
        pipeline = self._pipeline()
        if isinstance(need, needs.Judging):
            pipeline.judge(step, need.wanted)
            return pipeline.wait_for(step)
        version = policy_version_after(step) if has_trained else step.policy_version
        if needs.asks_the_policy(need):
            pipeline.publish(version)
        with self._caught_up() as lease:
            calls = ModelCalls(self._plan, lease.state, lease.let_go)
            match need:
                case needs.Rollouts():
                    self.on_phase("rolling out")
                    rollouts = calls.roll_out(need.wanted, step.number, need.split, step.settings, version=version)
                    pipeline.record(step.number, "rollouts", rollouts)
                case needs.Proposals():
                    self.on_phase("reflecting")
                    pipeline.record(step.number, "proposals", Proposer(self._plan, lease, step).answer(need.wanted))
                case needs.Scores():
                    self.on_phase("scoring skills")
                    lease.commit(step.number, "scores", calls.score(need))

    def _stop_on_outage(self, state: RunState, step: OpenStep) -> None:
        outage = find_outage(state, step, self.settings)
        if outage is None:
            return
        message = f"Stopped in step {step.number}: {outage}."
        problems = self._pipeline().problems[step.number]
        if problems:
            message += f" The commonest cause: {mode(problems)}."
        if self._plan.trainer:
            raise RunStopped(f"{message} Resume from {self._plan.trainer}'s last checkpoint.")
        raise RunStopped(f"{message} Its rollouts are kept, and resuming judges what is missing.")


def judge_held_out(driver: Driver, rollouts: Sequence[Rollout], judged: Container[str]) -> None:
    """For this package's own trainers: judges one step's recorded rollouts on the pool, bar the rubrics `judged`."""
    lease = driver._started()
    state = lease.state
    place = {"run": state.run, "branch": state.lineage.branch}
    placed = {rollout.id: rollout.model_copy(update=place) for rollout in rollouts if rollout.error is None}
    tasks = {id_: rollout.task for id_, rollout in placed.items()}
    rubrics = [key for key in rubrics_to_judge(state.pool, state.settings, tasks.values()) if key[0] not in judged]
    wanted = missing_verdicts(state.pool, rubrics, tasks)
    if wanted:
        answers = ModelCalls(driver._plan, state).judge(wanted, placed, state.settings)
        lease.commit(rollouts[0].step, "held-out", answers)
