"""Each loss with its gradient by log-probability, so that any framework can carry it back through a model."""

import numpy as np

from ...schemas.parts import AriseLoss, GrpoLoss
from .kinds import BatchSize, Floats, Loss, LossShare

_LARGEST_LOG_RATIO = 20.0  # Far beyond any clip, and exp() of it is still finite in 32 bits.


def distilled(advantage: float, weight: float, now: Floats, teacher: Floats, cap: float) -> Floats:
    """Each token's advantage, less an estimate of the reverse KL to the teacher. No gradient flows through it."""
    return advantage - weight * np.minimum(now - teacher, cap)


def _ratio(log_ratio: Floats) -> Floats:
    return np.exp(np.clip(log_ratio, -_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO))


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


class ClippedRatio(Loss[GrpoLoss]):
    """GRPO's loss: PPO's clip, and a KL term towards the weights that the run started from."""

    @property
    def needs_reference(self) -> bool:
        return self.settings.kl > 0

    def share(
        self, now: Floats, sampled: Floats, reference: Floats | None, advantage: float | Floats, batch: BatchSize
    ) -> LossShare:
        ratio = _ratio(now - sampled)
        free = -ratio * advantage
        clipped = -np.clip(ratio, 1 - self.settings.clip_low, 1 + self.settings.clip_high) * advantage
        terms = np.maximum(free, clipped)
        gradient = np.where(free >= clipped, free, 0.0)
        if self.settings.cap is not None:
            cap = self.settings.cap * abs(advantage)
            gradient = np.where(terms < cap, gradient, 0.0)
            terms = np.minimum(terms, cap)
        if self.needs_reference and reference is not None:
            drift = _ratio(reference - now)
            terms = terms + self.settings.kl * (drift - np.log(drift) - 1)
            gradient = gradient + self.settings.kl * (1 - drift)
        by_rollout = self.settings.mean_over == "rollouts"
        divisor = max(len(now) * batch.rollouts if by_rollout else batch.generated_tokens, 1)
        return LossShare(float(terms.sum()) / divisor, gradient / divisor)
