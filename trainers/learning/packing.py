"""Which rank takes which rollouts of a batch, and in which forward pass."""

from collections import defaultdict
from typing import Any

from ...ledger.orchestrator.batch import Batch, Sample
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


def _within_budget(sequences: list[list[Sample]], settings: TrainSettings) -> list[list[list[Sample]]]:
    """Padding counts as tokens. A sequence that is over the budget goes alone."""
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
    return tuple(equal[0].token_ids[: min(equal[0].positions, default=0)])


def _tokens_when_sharing(micro_batch: list[list[Sample]]) -> int:
    prompts = set(map(_prompt, micro_batch))
    longest_rest = max(_length(equal) - len(_prompt(equal)) for equal in micro_batch)
    return len(prompts) * max(map(len, prompts)) + len(micro_batch) * longest_rest


def pack(batch: Batch, settings: TrainSettings, ranks: int = 1) -> list[list[MicroBatch]]:
    """Every rank gets as many micro-batches, some perhaps empty, since ZeRO's ranks make each pass together."""
    sequences = _distinct_sequences(batch)
    shares = [_by_id(_within_budget(sequences[rank::ranks], settings)) for rank in range(ranks)]
    passes = max(map(len, shares))
    return [share + [[] for _ in range(passes - len(share))] for share in shares]


def pack_to_share(batch: Batch, settings: TrainSettings) -> list[MicroBatch]:
    """For one rank that computes equal prompts once. Groups stay together, unless that pads more than it saves."""
    by_length = _distinct_sequences(batch)
    by_prompt = sorted(by_length, key=lambda equal: (len(prompt := _prompt(equal)), prompt))
    packings = (_within_budget(sequences, settings) for sequences in (by_length, by_prompt))
    return _by_id(min(packings, key=lambda packed: sum(map(_tokens_when_sharing, packed))))
