"""Which rank takes which rollouts of a batch, and in which forward pass."""

from collections import defaultdict
from typing import Any

from ...ledger.batch import Batch, Sample
from ...schemas.settings import TrainSettings

MicroBatch = list[list[str]]  # For each sequence, the ids of the rollouts that consist of it.


def _length(equal: list[Sample]) -> int:
    return len(equal[0].token_ids)


def _distinct_sequences(batch: Batch) -> list[list[Sample]]:
    """Equal rollouts share one forward pass, and those with no gradient get none. Shortest first, to pad little."""
    equal: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
    for sample in batch:
        if sample.advantage or sample.lesson or batch.needs_reference:
            equal[tuple(sample.token_ids), tuple(sample.positions), sample.lesson and sample.lesson.context].append(
                sample
            )
    # With no gradient at all there is still an update, by the optimizer's momentum, and a gap to measure.
    return sorted(equal.values(), key=_length) or [[batch.samples[0]]]


def _within_budget(sequences: list[list[Sample]], settings: TrainSettings) -> list[MicroBatch]:
    """Padding counts as tokens. A sequence that is over the budget goes alone."""
    packed: list[MicroBatch] = []
    for equal in sequences:
        rows = min(settings.micro_batch, settings.micro_batch_tokens // max(_length(equal), 1))
        if not packed or len(packed[-1]) >= rows:
            packed.append([])
        packed[-1].append([sample.rollout.id for sample in equal])
    return packed


def pack(batch: Batch, settings: TrainSettings, ranks: int = 1) -> list[list[MicroBatch]]:
    """Every rank gets as many micro-batches, some perhaps empty, since ZeRO's ranks make each pass together."""
    sequences = _distinct_sequences(batch)
    shares = [_within_budget(sequences[rank::ranks], settings) for rank in range(ranks)]
    passes = max(map(len, shares))
    return [share + [[] for _ in range(passes - len(share))] for share in shares]
