"""Without a recipe: TRL decides everything, and the ledger keeps what it did."""

import logging
import math
from collections.abc import Sequence
from pathlib import Path

from ...ledger.ledger import Ledger, database_of
from ...ledger.log.disk import sync_tree
from ...ledger.writer import RunWriter
from ...schemas.decisions import AdvantagesAssigned
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import CheckpointSaved, Rollout, StepTrained
from ...schemas.values import TRL_ACTOR
from .held_out import HeldOut
from .past import Past
from .ranks import on_first_rank
from .rows import Row
from .sampler import Sampled, Tensors, TrlSampler
from .unrecorded import Unrecorded

logger = logging.getLogger("rubricdb")


def publish(ledger: Ledger) -> None:
    """Brings the database file up to date. The ledger stays open, since the trainer may yet evaluate or train on."""
    database_of(ledger).publish()


class Recording:
    """Commits each generation, step and checkpoint at once, so that a kill leaves nothing to flush."""

    def __init__(self, sampler: TrlSampler, ledger: Ledger, run: str) -> None:
        self._sampler = sampler
        self._ledger = ledger
        self._run = run
        self._past = Past(ledger, run, "record")
        self._held_out = HeldOut(sampler, ledger.run(run), self._past)
        self._unrecorded = Unrecorded(sampler, self._past)
        self._writer: RunWriter | None = None
        self._in_step: list[tuple[Rollout, float]] = []  # With their advantages. A step may generate several times.
        on_first_rank(self._past.require_own)

    def begin(self, step: int, last_step: int) -> None:
        """Claims the run, so that the log refuses an earlier training that is still alive, and branches it if due."""
        self._past.require_to_go_on_from(step)
        self._in_step = []
        self._writer = writer = RunWriter(database_of(self._ledger), self._run)
        writer.claim()
        writer.transact(lambda: writer.start_of_run("record"), "trl")
        finished = self._past.last_step()
        reached = max(finished, self._past.last_step(Rollout))
        if reached > step:
            writer.start_branch(step, f"it had reached step {reached}, and TRL went on from step {step}")
        elif finished < step:
            logger.warning("Run %r lacks steps %d to %d, which were trained without it.", self._run, finished + 1, step)

    def _commit(self, events: Sequence[Event]) -> None:
        if self._writer is None:
            raise BadInput("Call attach() before train(), not during it.")
        self._writer.append(self._writer.stamp(events), "trl")

    def generate(self, rows: list[Row], step: int) -> Tensors:
        tensors, sampled = self._sampler.sample(rows)
        on_first_rank(lambda: self._record(sampled, step))
        return tensors

    def _record(self, sampled: list[Sampled], step: int) -> None:
        first_slot = len({rollout.group for rollout, _ in self._in_step})
        rollouts = list(self._sampler.rollouts(sampled, str(step), first_slot, step=step, policy_version=step - 1))
        events: list[Event] = [*self._unrecorded.tasks(one.task for one in sampled), *self._unrecorded.rubrics()]
        events += rollouts
        for rollout, own in zip(rollouts, sampled, strict=True):
            verdicts = self._sampler.functions.verdicts(rollout, own.values)
            events += [verdict.model_copy(update={"version": 1}) for verdict in verdicts]
        self._commit(events)
        self._in_step += zip(rollouts, (one.advantage for one in sampled), strict=True)

    def finish_step(self, step: int, loss: float | None) -> None:
        # TRL leaves a rollout out of its baseline only if no function at all gave it a value.
        scored = [(one, value) for one, value in self._in_step if one.terms and not one.error and math.isfinite(value)]
        assigned = AdvantagesAssigned(
            actor=TRL_ACTOR,
            step=step,
            rollouts=[rollout.id for rollout, _ in scored],
            rewards=[rollout.reward or 0.0 for rollout, _ in scored],
            advantages=[advantage for _, advantage in scored],
        )
        trained = StepTrained(step=step, policy_version=step, rollouts=len(scored), loss=loss)
        self._commit([assigned, trained] if self._in_step else [trained])
        self._in_step = []

    def checkpoint(self, step: int, path: Path) -> None:
        if path.is_dir():
            sync_tree(path)
        chain = database_of(self._ledger).log.chain
        saved = CheckpointSaved(
            step=step, policy_version=step, head=chain.hash_at(chain.head), path=str(path.absolute())
        )
        self._commit([saved])

    def evaluated(self, sampled: list[Sampled], step: int) -> None:
        tasks = self._unrecorded.tasks(one.task for one in sampled)
        self._held_out.record(sampled, step, tasks, self._unrecorded.rubrics())

    def flush(self) -> None:
        self._held_out.flush()

    def end(self) -> None:
        publish(self._ledger)
