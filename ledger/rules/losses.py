"""Each loss with its gradient by log-probability, so that any framework can carry it back through a model."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from ...schemas.parts import AriseLoss, CispoLoss, DecoupledLoss, DrGrpoLoss, GrpoLoss, GspoLoss
from .kinds import BatchSize, Floats, Loss, LossInputs, LossShare

D = TypeVar("D", bound=DecoupledLoss)

_LARGEST_LOG_RATIO = 20.0  # Far beyond any clip, and exp() of it is still finite in 32 bits.


def distilled(advantage: float, weight: float, now: Floats, teacher: Floats, cap: float) -> Floats:
    """Each token's advantage, less an estimate of the reverse KL to the teacher. No gradient flows through it."""
    return advantage - weight * np.minimum(now - teacher, cap)


def _ratio(log_ratio: Floats) -> Floats:
    return np.exp(np.clip(log_ratio, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


def kl_estimate(own: Floats, other: Floats) -> Floats:
    """For each token drawn from `own`, an estimate of KL(own, other) that is never negative."""
    ratio = _ratio(other - own)
    return ratio - np.log(ratio) - 1


def arise_terms(ratio: Floats, advantage: float | Floats, settings: AriseLoss) -> tuple[Floats, Floats]:
    """Each token's loss and gradient. Both are 0 where the importance ratio is outside the trusted range."""
    trusted = (settings.min_ratio < ratio) & (ratio < settings.max_ratio)
    uncapped = -ratio * advantage
    cap = settings.cap * abs(advantage)
    return np.where(trusted, np.minimum(uncapped, cap), 0.0), np.where(trusted & (uncapped < cap), uncapped, 0.0)


class MaskedRatio(Loss[AriseLoss]):
    """ARISE's loss: no clip and no KL; tokens whose probability has moved too far are masked."""

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        terms, gradient = arise_terms(_ratio(now - sampled), advantage, self.settings)
        tokens = max(batch.generated_tokens, 1)
        return LossShare(float(terms.sum()) / tokens, gradient / tokens)

    def clipped_tokens(self, inputs: LossInputs) -> int:
        _, gradient = arise_terms(_ratio(inputs.now - inputs.sampled), inputs.advantage, self.settings)
        return int(np.sum((gradient == 0) & (inputs.advantage != 0)))


class _Terms(NamedTuple):
    """For each token: its loss, its gradient, and whether it is clipped."""

    loss: Floats
    gradient: Floats
    clipped: NDArray[np.bool_]


def _ppo(ratio: Floats, advantage: float | Floats, clip_low: float, clip_high: float) -> _Terms:
    free = -ratio * advantage
    clipped = -np.clip(ratio, 1 - clip_low, 1 + clip_high) * advantage
    return _Terms(np.maximum(free, clipped), np.where(free >= clipped, free, 0.0), free < clipped)


class _Decoupled(Loss[D]):
    """Decoupled PPO (arXiv 2110.00641), with a KL term towards the weights that the run started from.

    The clip acts on the ratio to the weights before the step. The gap from those to the sampler is corrected by a
    truncated importance weight, through which no gradient flows.
    """

    def _terms(self, now: Floats, old: Floats, advantage: float | Floats) -> _Terms:
        raise NotImplementedError

    def _divisor(self, tokens: int, batch: BatchSize) -> int:
        """What the sum over a rollout of this many tokens is divided by."""
        raise NotImplementedError

    def _corrected(self, inputs: LossInputs) -> tuple[Floats, float | Floats]:
        """What the ratio is taken to, and the advantages. Those carry the weight, as a term scales with them."""
        weight = np.minimum(_ratio(inputs.old - inputs.sampled), self.settings.importance_cap)
        return inputs.old, weight * inputs.advantage

    @property
    def needs_reference(self) -> bool:
        return self.settings.kl > 0

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        terms, gradient, _ = self._terms(now, sampled, advantage)
        if self.needs_reference and reference is not None:
            terms = terms + self.settings.kl * kl_estimate(now, reference)
            gradient = gradient + self.settings.kl * (1 - _ratio(reference - now))
        divisor = max(self._divisor(len(now), batch), 1)
        return LossShare(float(terms.sum()) / divisor, gradient / divisor)

    def corrected_share(self, inputs: LossInputs) -> LossShare:
        old, advantage = self._corrected(inputs)
        return self.share(inputs.now, old, inputs.reference, advantage, inputs.batch)

    def clipped_tokens(self, inputs: LossInputs) -> int:
        return int(self._terms(inputs.now, *self._corrected(inputs)).clipped.sum())


class ClippedRatio(_Decoupled[GrpoLoss]):
    """GRPO's loss: PPO's clip on each token's ratio."""

    def _corrected(self, inputs: LossInputs) -> tuple[Floats, float | Floats]:
        # On policy the ratio is to the sampler, as the runs of earlier releases need to retrain bit for bit.
        return super()._corrected(inputs) if inputs.is_off_policy else (inputs.sampled, inputs.advantage)

    def _terms(self, now: Floats, old: Floats, advantage: float | Floats) -> _Terms:
        terms = _ppo(_ratio(now - old), advantage, self.settings.clip_low, self.settings.clip_high)
        if self.settings.cap is None:
            return terms
        cap = self.settings.cap * abs(advantage)
        gradient = np.where(terms.loss < cap, terms.gradient, 0.0)
        return _Terms(np.minimum(terms.loss, cap), gradient, terms.clipped | (terms.loss > cap))

    def _divisor(self, tokens: int, batch: BatchSize) -> int:
        return tokens * batch.rollouts if self.settings.mean_over == "rollouts" else batch.generated_tokens


class DrGrpo(_Decoupled[DrGrpoLoss]):
    """Dr. GRPO's loss (arXiv 2503.20783): PPO's clip, over a divisor that no rollout's length changes."""

    def _terms(self, now: Floats, old: Floats, advantage: float | Floats) -> _Terms:
        return _ppo(_ratio(now - old), advantage, self.settings.clip_low, self.settings.clip_high)

    def _divisor(self, tokens: int, batch: BatchSize) -> int:
        return batch.rollouts * self.settings.max_tokens


class Gspo(_Decoupled[GspoLoss]):
    """GSPO's loss (arXiv 2507.18071): PPO's clip on the geometric mean of a rollout's ratios.

    This is the paper's GSPO-token, which has the same gradient and allows an advantage for each token.
    """

    def _terms(self, now: Floats, old: Floats, advantage: float | Floats) -> _Terms:
        mean_log_ratio = np.full_like(now, (now - old).sum() / max(len(now), 1))
        return _ppo(_ratio(mean_log_ratio), advantage, self.settings.clip_low, self.settings.clip_high)

    def _divisor(self, tokens: int, batch: BatchSize) -> int:
        return tokens * batch.rollouts


class Cispo(_Decoupled[CispoLoss]):
    """CISPO's loss (arXiv 2506.13585): the ratio is a capped weight, so that a clipped token keeps its gradient."""

    def _terms(self, now: Floats, old: Floats, advantage: float | Floats) -> _Terms:
        ratio = _ratio(now - old)
        gradient = -np.minimum(ratio, self.settings.max_ratio) * advantage
        return _Terms(gradient * now, gradient, (ratio > self.settings.max_ratio) & (gradient != 0))

    def _divisor(self, tokens: int, batch: BatchSize) -> int:
        return batch.generated_tokens
