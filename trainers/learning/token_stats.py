"""What an update measures of the tokens that it trains on, and the step's metrics that come of it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ledger.orchestrator.batch import Sample
from ...ledger.rules.kinds import Floats, Loss, LossInputs
from ...ledger.rules.losses import kl_estimate


@dataclass
class SequenceStats:
    """What one pass measured of the rollouts that consist of one sequence."""

    loss: float = 0.0
    distilled: int = 0  # Rollouts that a teacher scored.
    largest_gap: float = 0.0
    sums: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # By metric, over tokens.
    tokens: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def add(self, metric: str, by_token: Floats) -> None:
        self.sums[metric] += float(by_token.sum())
        self.tokens[metric] += len(by_token)


def measure(samples: Sequence[Sample], inputs: Sequence[LossInputs], loss: Loss[Any]) -> SequenceStats:
    stats = SequenceStats()
    for sample, own in zip(samples, inputs, strict=True):
        if own.reference is not None:
            stats.add("kl/reference", kl_estimate(own.now, own.reference))
        if not sample.is_scaffolded:
            gaps = np.abs(own.now - own.sampled)
            stats.add("logprob_gap", gaps)
            stats.largest_gap = max(stats.largest_gap, float(gaps.max(initial=0)))
            stats.add("kl/sampler", kl_estimate(own.sampled, own.now))
        clipped = loss.clipped_tokens(own)
        if clipped is not None:
            stats.sums["clipped_share"] += clipped
            stats.tokens["clipped_share"] += len(own.now)
    return stats


def _mean(metric: str, stats: Sequence[SequenceStats]) -> float | None:
    tokens = sum(one.tokens[metric] for one in stats)
    return sum(one.sums[metric] for one in stats) / tokens if tokens else None


def token_metrics(passes: Sequence[Sequence[SequenceStats]]) -> dict[str, Any]:
    """The clipped share is over all the passes. The rest are of the first, which has the weights before the step."""
    first = passes[0]
    gap = _mean("logprob_gap", first)
    return {
        "sequences": len(first),
        "distilled": sum(one.distilled for one in first),
        "logprob_gap": gap,
        "max_logprob_gap": None if gap is None else max(one.largest_gap for one in first),
        "entropy": _mean("entropy", first),
        "kl/reference": _mean("kl/reference", first),
        "kl/sampler": _mean("kl/sampler", first),
        "clipped_share": _mean("clipped_share", [one for stats in passes for one in stats]),
    }
