"""The updates of one step: the passes over its micro-batches, and the optimizer's steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from ...ledger.orchestrator.batch import Batch, Sample
from ...ledger.rules.kinds import Floats, LossInputs, LossShare
from ...ledger.rules.loss_function import LossFunction
from ...schemas.errors import RubricdbError, RunStopped
from ...schemas.settings import Settings
from ..model.forward import Forward
from .packing import MicroBatch
from .process_group import ProcessGroup
from .token_stats import SequenceStats, measure, token_metrics
from .torch_loss import share_by_autograd
from .zero import set_step_settings


class Update(NamedTuple):
    loss: float
    metrics: dict[str, Any]


def learning_rate(settings: Settings, policy_version: int) -> float:
    """The rate of the step that trains this version: a linear warm-up, then `train.schedule` down to 0 at `steps`."""
    train = settings.train
    if policy_version < train.warmup_steps:
        return train.lr * ((policy_version + 1) / train.warmup_steps)
    progress = min(1.0, (policy_version - train.warmup_steps) / max(settings.steps - train.warmup_steps, 1))
    factors = {"constant": 1.0, "linear": 1 - progress, "cosine": (1 + math.cos(math.pi * progress)) / 2}
    return train.lr * factors[train.schedule]


class _FirstPass(NamedTuple):
    """A sequence's log-probabilities that hold for all the updates of a step."""

    old: Floats
    reference: Floats | None
    teacher: Floats | None


@dataclass
class Updater:
    """Trains DeepSpeed's `engine` on one batch. With several ranks, all call `update` together."""

    engine: Any
    group: ProcessGroup
    forward: Forward
    reference: Callable[..., list[Any]]  # Takes the arguments of `Forward.generated_logprobs`.
    teacher: Callable[[Sequence[Sample], Settings], dict[str, list[float]]]  # Its log-probabilities, by rollout id.
    _first_passes: dict[str, _FirstPass] = field(init=False, default_factory=dict)  # By a sequence's first rollout.
    _error: RubricdbError | None = field(init=False, default=None)

    def update(self, batch: Batch, micro_batches: Sequence[MicroBatch]) -> Update:
        """Makes `train.updates` optimizer steps, each on all of this rank's micro-batches."""
        lr = learning_rate(batch.settings, batch.policy_version)
        set_step_settings(self.engine, batch.settings.train, lr)
        passes: list[list[SequenceStats]] = []
        norms = []
        applied = []
        for _ in range(batch.settings.train.updates):
            passes.append(self._accumulate(batch, micro_batches, is_first=not passes))
            self.engine.step()
            norm = self.engine.get_global_grad_norm()
            norms.append(None if norm is None else float(norm))
            applied.append(self.engine.was_step_applied())
        metrics = {
            "lr": lr,
            "grad_norm": None if None in norms else fmean(norms),
            "skipped": not all(applied),
            "micro_batches": len(micro_batches),
            **token_metrics(passes),
            "device": self.group.device.type,
            "threads": torch.get_num_threads(),
        }
        return Update(fmean(sum(one.loss for one in stats) for stats in passes), metrics)

    def _accumulate(self, batch: Batch, micro_batches: Sequence[MicroBatch], *, is_first: bool) -> list[SequenceStats]:
        """Accumulates the batch's gradient, and returns what every rank measured."""
        samples = {sample.rollout.id: sample for sample in batch}
        stats: list[SequenceStats] = []
        for number, micro_batch in enumerate(micro_batches, 1):
            self.engine.set_gradient_accumulation_boundary(number == len(micro_batches))
            sequences = [[samples[id_] for id_ in equal] for equal in micro_batch]
            stats += self._backward(batch, sequences, is_first=is_first)
            if number < len(micro_batches):
                self.engine.step()
        gathered = self.group.all_gather((stats, self._error))
        for _, error in gathered:
            if error:
                raise error
        stats = [one for own, _ in gathered for one in own]
        if not math.isfinite(sum(one.loss for one in stats)):
            raise RunStopped(f"The loss of step {batch.step} is not a number, so no update was made with it.")
        return stats

    def _backward(self, batch: Batch, sequences: Sequence[list[Sample]], *, is_first: bool) -> list[SequenceStats]:
        """Accumulates one micro-batch's gradient. An empty one makes dummy passes, to join the other ranks'."""
        firsts = [same[0] for same in sequences]
        arrays = [sample.arrays() for sample in firsts]  # A sample would keep its lists for the rest of the step.
        ids = [own.tolist() for own, _ in arrays] or [[0, 0]]
        positions = [own.tolist() for _, own in arrays] or [[1]]
        inputs = ids, positions, batch.settings.rollout.temperature
        references = self.reference(*inputs) if is_first and batch.needs_reference else [None] * len(ids)
        taught = self.teacher(firsts, batch.settings) if is_first and batch.distils else {}
        scored = self.forward.scored(*inputs)
        stats = []
        gradients = []
        for same, own, reference in zip(sequences, scored, references, strict=False):
            now = np.array(own.logprobs.tolist())
            if is_first:
                id_ = same[0].rollout.id
                self._first_passes[id_] = _FirstPass(now, _array(reference), _array(taught.get(id_)))
            measured, gradient = self._sequence(batch, same, now)
            measured.add("entropy", np.tile(own.entropy.tolist(), len(same)))
            stats.append(measured)
            gradients.append(gradient)
        # The shares are of the whole batch's loss, and DeepSpeed takes the mean over ranks where the sum is wanted.
        scaled = np.concatenate(gradients or [[0.0]]) * self.group.size
        weights = torch.tensor(scaled, dtype=torch.float32, device=self.group.device)
        self.engine.backward((torch.cat([own.logprobs for own in scored]) * weights).sum())
        return stats

    def _sequence(self, batch: Batch, same: Sequence[Sample], now: Floats) -> tuple[SequenceStats, Floats]:
        """The stats and the gradient of rollouts that consist of the same tokens."""
        first = self._first_passes[same[0].rollout.id]
        teacher = first.old if first.teacher is None else first.teacher
        old = first.old if batch.settings.train.updates > 1 else None
        try:
            inputs = [batch.loss_inputs(sample, now, first.reference, teacher, old) for sample in same]
            shares = [_share(batch, one) for one in inputs]
        except RubricdbError as error:  # Raised here, it would leave the other ranks waiting in a collective.
            self._error = self._error or error
            return SequenceStats(), np.zeros_like(now)
        gradient = np.sum([share.gradient for share in shares], axis=0)
        stats = measure(same, inputs, batch.loss_rule)
        is_finite = np.isfinite(now).all() and np.isfinite(gradient).all()
        stats.loss = sum(share.value for share in shares) if is_finite else math.nan
        stats.distilled = 0 if first.teacher is None else len(same)
        return stats, gradient


def _array(logprobs: Sequence[float] | None) -> Floats | None:
    return None if logprobs is None else np.array(logprobs)


def _share(batch: Batch, inputs: LossInputs) -> LossShare:
    rule = batch.loss_rule
    return share_by_autograd(rule, inputs) if isinstance(rule, LossFunction) else rule.corrected_share(inputs)
