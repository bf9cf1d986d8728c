"""From the environment's rewards to those that a group is compared on."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ...schemas.parts import LengthReward, TaskReward


class Reward(Protocol):
    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]: ...


@dataclass
class Unshaped:
    settings: TaskReward

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        return list(rewards)


@dataclass
class LengthTerm:
    """In a group with long rollouts and mixed results, a shorter success earns more."""

    settings: LengthReward

    def shape(self, rewards: Sequence[float], lengths: Sequence[int]) -> list[float]:
        shortest, longest = min(lengths), max(lengths)
        mixed = max(rewards) > 0 >= min(rewards)
        if not mixed or longest <= max(self.settings.above_tokens, shortest):
            return list(rewards)
        span = longest - shortest + self.settings.epsilon
        factors = (1 + self.settings.weight * (1 - 2 * (length - shortest) / span) for length in lengths)
        return [
            min(reward * factor, sys.float_info.max) if reward > 0 else reward
            for reward, factor in zip(rewards, factors, strict=True)
        ]
