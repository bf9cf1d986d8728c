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
from ..model.forward import Forward, Scored
from .packing import MicroBatch, SplitMicroBatch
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

    def update(self, batch: Batch, micro_batches: Sequence[MicroBatch | SplitMicroBatch]) -> Update:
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

    def _accumulate(
        self, batch: Batch, micro_batches: Sequence[MicroBatch | SplitMicroBatch], *, is_first: bool
    ) -> list[SequenceStats]:
        """Accumulates the batch's gradient, and returns what every rank measured."""
        samples = {sample.rollout.id: sample for sample in batch}

        def sequences_in(micro_batch: SplitMicroBatch) -> list[Sample]:
            return [samples[id_].sequences[number] for id_, number in micro_batch.sequences]

        split = [sequences_in(one) for one in micro_batches if isinstance(one, SplitMicroBatch)]
        stats, gradients = self._split_gradients(batch, split, is_first=is_first)
        for number, micro_batch in enumerate(micro_batches, 1):
            self.engine.set_gradient_accumulation_boundary(number == len(micro_batches))
            if isinstance(micro_batch, SplitMicroBatch):
                sequences = sequences_in(micro_batch)
                scored = self._score(batch, sequences, is_first=False)
                self._backward(scored, [gradients[sequence.rollout.id] for sequence in sequences])
            else:
                equals = [[samples[id_] for id_ in equal] for equal in micro_batch]
                stats += self._train_on(batch, equals, is_first=is_first)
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

    def _train_on(self, batch: Batch, sequences: Sequence[list[Sample]], *, is_first: bool) -> list[SequenceStats]:
        """Accumulates one micro-batch's gradient."""
        scored = self._score(batch, [same[0] for same in sequences], is_first=is_first)
        results = [self._sequence(batch, same, own) for same, own in zip(sequences, scored, strict=False)]
        self._backward(scored, [gradient for _, gradient in results])
        return [measured for measured, _ in results]

    def _split_gradients(
        self, batch: Batch, micro_batches: Sequence[list[Sample]], *, is_first: bool
    ) -> tuple[list[SequenceStats], dict[str, Floats]]:
        """For rollouts of several sequences: their stats, and the gradient of each sequence, by its id.

        A loss needs all of a rollout's log-probabilities, and its sequences may not fit one micro-batch. So they are
        scored here with no gradient, and pass through the model again for the backward pass.
        """
        scored: dict[str, Scored] = {}
        for sequences in micro_batches:
            ids = [sequence.rollout.id for sequence in sequences]
            with torch.no_grad():
                scored |= zip(ids, self._score(batch, sequences, is_first=is_first), strict=False)
        stats = []
        gradients: dict[str, Floats] = {}
        for sample in batch:
            ids = [sequence.rollout.id for sequence in sample.sequences]
            if not ids or ids[0] not in scored:
                continue
            self._first_passes[sample.rollout.id] = _joined([self._first_passes[id_] for id_ in ids])
            logprobs = torch.cat([scored[id_].logprobs for id_ in ids])
            entropy = torch.cat([scored[id_].entropy for id_ in ids])
            measured, gradient = self._sequence(batch, [sample], Scored(logprobs, entropy))
            stats.append(measured)
            ends = np.cumsum([len(scored[id_].logprobs) for id_ in ids])
            gradients |= zip(ids, np.split(gradient, ends[:-1]), strict=True)
        return stats, gradients

    def _score(self, batch: Batch, samples: Sequence[Sample], *, is_first: bool) -> list[Scored]:
        """One forward pass, and in a step's first update the reference's and the teacher's.

        With no samples they are dummy passes, to join the other ranks'.
        """
        arrays = [sample.arrays() for sample in samples]  # A sample would keep its lists for the rest of the step.
        ids = [own.tolist() for own, _ in arrays] or [[0, 0]]
        positions = [own.tolist() for _, own in arrays] or [[1]]
        inputs = ids, positions, batch.settings.rollout.temperature
        references = self.reference(*inputs) if is_first and batch.needs_reference else [None] * len(ids)
        taught = self.teacher(samples, batch.settings) if is_first and batch.distils else {}
        scored = self.forward.scored(*inputs)
        for sample, own, reference in zip(samples if is_first else (), scored, references, strict=False):
            id_ = sample.rollout.id
            old = np.array(own.logprobs.tolist())
            self._first_passes[id_] = _FirstPass(old, _array(reference), _array(taught.get(id_)))
        return scored

    def _backward(self, scored: Sequence[Scored], gradients: Sequence[Floats]) -> None:
        """Carries the loss's gradient by each log-probability back through the model."""
        # The shares are of the whole batch's loss, and DeepSpeed takes the mean over ranks where the sum is wanted.
        scaled = np.concatenate(gradients or [[0.0]]) * self.group.size
        weights = torch.tensor(scaled, dtype=torch.float32, device=self.group.device)
        self.engine.backward((torch.cat([own.logprobs for own in scored]) * weights).sum())

    def _sequence(self, batch: Batch, same: Sequence[Sample], scored: Scored) -> tuple[SequenceStats, Floats]:
        """The stats and the gradient of rollouts that consist of the same tokens."""
        now = np.array(scored.logprobs.tolist())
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
        stats.add("entropy", np.tile(scored.entropy.tolist(), len(same)))
        is_finite = np.isfinite(now).all() and np.isfinite(gradient).all()
        stats.loss = sum(share.value for share in shares) if is_finite else math.nan
        stats.distilled = 0 if first.teacher is None else len(same)
        return stats, gradient


def _array(logprobs: Sequence[float] | None) -> Floats | None:
    return None if logprobs is None else np.array(logprobs)


def _joined(passes: Sequence[_FirstPass]) -> _FirstPass:
    """A rollout's first pass, from those of its sequences."""
    old = np.concatenate([one.old for one in passes])
    reference = _end_to_end([one.reference for one in passes])
    teacher = _end_to_end([one.teacher for one in passes])
    return _FirstPass(old, reference, teacher)


def _end_to_end(by_sequence: Sequence[Any]) -> Floats | None:
    """The sequences' log-probabilities in one array. None if any has none, as when a teacher could not read it."""
    return None if any(one is None for one in by_sequence) else np.concatenate(by_sequence)


def _share(batch: Batch, inputs: LossInputs) -> LossShare:
    rule = batch.loss_rule
    return share_by_autograd(rule, inputs) if isinstance(rule, LossFunction) else rule.corrected_share(inputs)
