"""The update of one step: the passes over its micro-batches, the optimizer's step, and what they measure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from ...ledger.orchestrator.batch import Batch, Sample
from ...schemas.errors import RunStopped
from ...schemas.settings import Settings
from ..model.forward import Forward
from .packing import MicroBatch
from .process_group import ProcessGroup
from .zero import set_step_settings


class Update(NamedTuple):
    loss: float
    metrics: dict[str, Any]


class _SequenceStats(NamedTuple):
    """One sequence's loss, and the gaps between its tokens' log-probabilities now and when they were sampled."""

    loss: float
    tokens: int
    summed_gap: float
    largest_gap: float
    distilled: int  # Rollouts that a teacher scored.


@dataclass
class Updater:
    """Trains DeepSpeed's `engine` on a batch. With several ranks, all call `update` together."""

    engine: Any
    group: ProcessGroup
    forward: Forward
    reference: Callable[..., list[Any]]  # Takes the arguments of `Forward.generated_logprobs`.
    teacher: Callable[[Sequence[Sample], Settings], dict[str, list[float]]]  # Its log-probabilities, by rollout id.

    def update(self, batch: Batch, micro_batches: Sequence[MicroBatch]) -> Update:
        """One optimizer step on this rank's micro-batches."""
        settings = batch.settings.train
        lr = settings.lr * min(1.0, (batch.policy_version + 1) / max(settings.warmup_steps, 1))
        set_step_settings(self.engine, settings, lr)
        samples = {sample.rollout.id: sample for sample in batch}
        stats: list[_SequenceStats] = []
        for number, micro_batch in enumerate(micro_batches, 1):
            self.engine.set_gradient_accumulation_boundary(number == len(micro_batches))
            stats += self._backward(batch, [[samples[id_] for id_ in equal] for equal in micro_batch])
            if number < len(micro_batches):
                self.engine.step()
        stats = [one for own in self.group.all_gather(stats) for one in own]
        loss = sum(one.loss for one in stats)
        if not math.isfinite(loss):
            raise RunStopped(f"The loss of step {batch.step} is not a number, so no update was made.")
        self.engine.step()
        norm = self.engine.get_global_grad_norm()
        metrics = {
            "lr": lr,
            "grad_norm": None if norm is None else float(norm),
            "skipped": not self.engine.was_step_applied(),
            "sequences": len(stats),
            "distilled": sum(one.distilled for one in stats),
            "micro_batches": len(micro_batches),
            "logprob_gap": sum(one.summed_gap for one in stats) / max(1, sum(one.tokens for one in stats)),
            "max_logprob_gap": max(one.largest_gap for one in stats),
            "device": self.group.device.type,
            "threads": torch.get_num_threads(),
        }
        return Update(loss, metrics)

    def _backward(self, batch: Batch, sequences: Sequence[list[Sample]]) -> list[_SequenceStats]:
        """Accumulates one micro-batch's gradient. An empty one makes a dummy pass, to join the other ranks'
        collectives.
        """
        firsts = [same[0] for same in sequences]
        arrays = [sample.arrays() for sample in firsts]  # A sample would keep its lists for the rest of the step.
        ids = [own.tolist() for own, _ in arrays] or [[0, 0]]
        positions = [own.tolist() for _, own in arrays] or [[1]]
        inputs = ids, positions, batch.settings.rollout.temperature
        references = self.reference(*inputs) if batch.needs_reference else [None] * len(ids)
        taught = {}
        if batch.distils:
            taught = self.teacher(firsts, batch.settings)
        logprobs = self.forward.generated_logprobs(*inputs)
        stats, gradients = [], []
        for same, own, reference in zip(sequences, logprobs, references, strict=False):
            now = np.array(own.tolist())
            sampled = same[0].sampled_logprobs
            teacher = taught.get(same[0].rollout.id)
            shares = [batch.loss(sample, now, reference, now if teacher is None else teacher) for sample in same]
            loss = sum(share.value for share in shares) if np.isfinite(now).all() else math.nan
            gaps = np.zeros(0) if sampled is None else np.abs(now - sampled)
            distilled = 0 if teacher is None else len(same)
            stats.append(_SequenceStats(loss, len(gaps), float(gaps.sum()), float(gaps.max(initial=0)), distilled))
            gradients.append(np.sum([share.gradient for share in shares], axis=0))
        # The shares are of the whole batch's loss, and DeepSpeed takes the mean over ranks where the sum is wanted.
        scaled = np.concatenate(gradients or [[0.0]]) * self.group.size
        weights = torch.tensor(scaled, dtype=torch.float32, device=self.group.device)
        self.engine.backward((torch.cat(logprobs) * weights).sum())
        return stats
