"""Which rank takes which rollouts of a batch, and in which forward pass."""

from collections import defaultdict
from hashlib import sha256
from typing import Any

from ...ledger.orchestrator.batch import Batch, Sample
from ...schemas.settings import TrainSettings
from ..model.forward import tokens_when_sharing

MicroBatch = list[list[str]]  # For each sequence, the ids of the rollouts that consist of it.


def _length(equal: list[Sample]) -> int:
    return len(equal[0].arrays()[0])


def _distinct_sequences(batch: Batch) -> list[list[Sample]]:
    """The samples that have a gradient, with equal ones together in one list. Shortest first, to pad little."""
    equal: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
    for sample in batch:
        if batch.has_gradient(sample):
            context = sample.lesson and sample.lesson.context
            digests = (sha256(array.data).digest() for array in sample.arrays())
            equal[*digests, context].append(sample)
    # With no gradient at all there is still an update, by the optimizer's momentum, and a gap to measure.
    return sorted(equal.values(), key=_length) or [[batch.samples[0]]]


def _within_budget(sequences: list[list[Sample]], settings: TrainSettings) -> list[list[list[Sample]]]:
    """Splits sequences into micro-batches. Padding counts as tokens, and one over the budget goes alone."""
    packed: list[list[list[Sample]]] = []
    for equal in sequences:
        width = max(map(_length, [*packed[-1], equal])) if packed else 0
        if not packed or len(packed[-1]) >= min(settings.micro_batch, settings.micro_batch_tokens // max(width, 1)):
            packed.append([])
        packed[-1].append(equal)
    return packed


def _by_id(packed: list[list[list[Sample]]]) -> list[MicroBatch]:
    return [[[sample.rollout.id for sample in equal] for equal in micro_batch] for micro_batch in packed]


def _prompt(equal: list[Sample]) -> tuple[int, ...]:
    ids, positions = equal[0].arrays()
    return tuple(ids[: positions[0]].tolist()) if len(positions) else ()


def _cost_when_sharing(packed: list[list[list[Sample]]]) -> int:
    return sum(tokens_when_sharing(list(map(_prompt, one)), list(map(_length, one))) for one in packed)


def pack(
    batch: Batch, settings: TrainSettings, ranks: int = 1, *, shares_prompts: bool = False
) -> list[list[MicroBatch]]:
    """Each rank's micro-batches. All get as many, some perhaps empty, since ZeRO's ranks make each pass together.

    `shares_prompts` is for a single rank that computes equal prompts once. Groups then stay together, unless that pads
    more than it saves.
    """
    by_length = _distinct_sequences(batch)
    packings = [_within_budget(by_length[rank::ranks], settings) for rank in range(ranks)]
    if shares_prompts:
        by_prompt = sorted(by_length, key=lambda equal: (len(_prompt(equal)), _prompt(equal)))
        packings = [min(packings[0], _within_budget(by_prompt, settings), key=_cost_when_sharing)]
    passes = max(map(len, packings))
    return [_by_id(packed) + [[] for _ in range(passes - len(packed))] for packed in packings]
