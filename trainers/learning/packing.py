"""Which rank takes which rollouts of a batch, and in which forward pass."""

from collections import defaultdict
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

from ...ledger.orchestrator.batch import Batch, Sample
from ...schemas.settings import TrainSettings
from ..model.forward import tokens_when_sharing

MicroBatch = list[list[str]]  # For each sequence, the ids of the rollouts that consist of it.


class SplitMicroBatch(NamedTuple):
    """Sequences of rollouts that have several, each as its rollout's id and its number there."""

    sequences: list[tuple[str, int]]


def rollout_ids(micro_batch: MicroBatch | SplitMicroBatch) -> list[str]:
    if isinstance(micro_batch, SplitMicroBatch):
        return [id_ for id_, _ in micro_batch.sequences]
    return [id_ for equal in micro_batch for id_ in equal]


class _Sequence:
    """Samples with the same tokens. What packing needs of those is read once, since each reading copies them."""

    def __init__(self, equal: list[Sample]) -> None:
        self._first = equal[0]
        self.rollout_ids = [sample.rollout.id for sample in equal]
        self.length = len(self._first.arrays()[0])

    @cached_property
    def prompt(self) -> tuple[int, ...]:
        ids, positions = self._first.arrays()
        return tuple(ids[: positions[0]].tolist()) if len(positions) else ()


def _distinct_sequences(samples: list[Sample]) -> list[_Sequence]:
    """The sequences of these samples. Shortest first, to pad little."""
    equal: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
    for sample in samples:
        context = sample.lesson and sample.lesson.context
        digests = (sha256(array.data).digest() for array in sample.arrays())
        equal[*digests, context].append(sample)
    return sorted(map(_Sequence, equal.values()), key=lambda sequence: sequence.length)


def _within_budget(sequences: list[_Sequence], settings: TrainSettings) -> list[list[_Sequence]]:
    """Splits sequences into micro-batches. Padding counts as tokens, and one over the budget goes alone."""
    packed: list[list[_Sequence]] = []
    for sequence in sequences:
        width = max(one.length for one in [*packed[-1], sequence]) if packed else 0
        if not packed or len(packed[-1]) >= min(settings.micro_batch, settings.micro_batch_tokens // max(width, 1)):
            packed.append([])
        packed[-1].append(sequence)
    return packed


def _by_id(packed: list[list[_Sequence]]) -> list[MicroBatch]:
    return [[sequence.rollout_ids for sequence in micro_batch] for micro_batch in packed]


def _cost_when_sharing(packed: list[list[_Sequence]]) -> int:
    return sum(tokens_when_sharing([one.prompt for one in own], [one.length for one in own]) for own in packed)


def pack(
    batch: Batch, settings: TrainSettings, ranks: int = 1, *, shares_prompts: bool = False
) -> list[list[MicroBatch | SplitMicroBatch]]:
    """Each rank's micro-batches. All get as many, some perhaps empty, since ZeRO's ranks make each pass together.

    `shares_prompts` is for a single rank that computes equal prompts once. Groups then stay together, unless that pads
    more than it saves.
    """
    # With no gradient at all there is still an update, by the optimizer's momentum, and a gap to measure.
    trained = [sample for sample in batch if batch.has_gradient(sample)] or [batch.samples[0]]
    whole = _pack_whole([sample for sample in trained if not sample.sequences], settings, ranks, shares_prompts)
    split = _pack_split([sample for sample in trained if sample.sequences], settings, ranks)
    return [[*own_whole, *own_split] for own_whole, own_split in zip(whole, split, strict=True)]


def _pack_whole(
    samples: list[Sample], settings: TrainSettings, ranks: int, shares_prompts: bool
) -> list[list[MicroBatch]]:
    by_length = _distinct_sequences(samples)
    packings = [_within_budget(by_length[rank::ranks], settings) for rank in range(ranks)]
    if shares_prompts:
        by_prompt = sorted(by_length, key=lambda sequence: (len(sequence.prompt), sequence.prompt))
        packings = [min(packings[0], _within_budget(by_prompt, settings), key=_cost_when_sharing)]
    passes = max(map(len, packings))
    return [_by_id(packed) + [[] for _ in range(passes - len(packed))] for packed in packings]


def _pack_split(samples: list[Sample], settings: TrainSettings, ranks: int) -> list[list[SplitMicroBatch]]:
    """A rollout's sequences stay on one rank, which needs them all for its loss."""
    by_length = sorted(samples, key=lambda sample: len(sample.arrays()[0]))
    packings: list[list[SplitMicroBatch]] = []
    for rank in range(ranks):
        names = {
            _Sequence([sequence]): (sample.rollout.id, number)
            for sample in by_length[rank::ranks]
            for number, sequence in enumerate(sample.sequences)
        }
        packed = _within_budget(sorted(names, key=lambda sequence: sequence.length), settings)
        packings.append([SplitMicroBatch([names[sequence] for sequence in own]) for own in packed])
    passes = max(map(len, packings))
    return [packed + [SplitMicroBatch([])] * (passes - len(packed)) for packed in packings]
