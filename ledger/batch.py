"""What a trainer gets for one step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..schemas.errors import BadInput
from ..schemas.facts import Rollout
from ..schemas.settings import Settings
from .rules.losses import BatchSize, Loss, LossShare
from .rules.parts import parts_of


@dataclass(frozen=True)
class Sample:
    rollout: Rollout
    advantage: float

    @property
    def positions(self) -> list[int]:
        """Where in `rollout.token_ids` the generated tokens are."""
        return [position for position, generated in enumerate(self.rollout.loss_mask or ()) if generated]


class BatchAddress(NamedTuple):
    """The commits that hold a batch."""

    advantages: int
    rollouts: Sequence[int]
    policy_version: int
    settings: Settings


@dataclass(frozen=True)
class Batch:
    """The rollouts that passed the gate and have a reward, read back from the ledger. Iterate to get its samples."""

    step: int
    policy_version: int
    samples: Sequence[Sample]
    settings: Settings
    address: BatchAddress | None = None
    whole: BatchSize | None = None  # Of the batch that this is one rank's share of.

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def size(self) -> BatchSize:
        tokens = sum(sample.rollout.generated_tokens or 0 for sample in self.samples)
        return self.whole or BatchSize(len(self.samples), tokens)

    @cached_property
    def _loss(self) -> Loss:
        return parts_of(self.settings).loss

    @property
    def needs_reference(self) -> bool:
        """Whether the loss has a KL term, which needs the log-probabilities of the weights the run started from."""
        return self._loss.needs_reference

    def loss(self, sample: Sample, logprobs: Any, reference: Any = None) -> LossShare:
        """The sample's share of the recipe's loss, given its generated tokens' log-probabilities now."""
        now, recorded, positions = np.asarray(logprobs, dtype=np.float64), sample.rollout.logprobs, sample.positions
        if recorded is None or now.shape != (len(positions),):
            raise BadInput(
                f"The loss of {sample.rollout.id} needs recorded logprobs, and one now for each generated token."
            )
        if reference is None and self.needs_reference:
            raise BadInput("This loss has a KL term: pass the reference model's logprobs, or set loss.kl to 0.")
        initial = None if reference is None else np.asarray(reference, dtype=np.float64)
        return self._loss.share(now, np.asarray(recorded)[positions], initial, sample.advantage, self.size)
