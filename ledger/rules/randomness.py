"""Randomness that replay can repeat: NumPy has frozen the streams of `RandomState`."""

from collections.abc import Sequence
from hashlib import sha256
from typing import TypeVar

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

T = TypeVar("T")


def _digest(parts: tuple[int | str, ...]) -> bytes:
    return sha256("/".join(map(str, parts)).encode()).digest()


def stream(seed: int, step: int, purpose: str) -> RandomState:
    """The random stream of one purpose in one step."""
    return RandomState(np.frombuffer(_digest((seed, step, purpose)), dtype="<u4"))


def derived_seed(seed: int, name: str) -> int:
    """A seed for one named use. It has 31 bits, which every library takes."""
    return int.from_bytes(_digest((seed, name))[:4], "little") >> 1


def draw(random: RandomState, weights: NDArray[np.float64]) -> tuple[int, float]:
    """An index, in proportion to its weight, and the probability that it had."""
    totals = np.cumsum(weights)  # In order, where `sum` adds in pairs.
    if totals[-1] <= 0:
        return draw(random, np.ones(len(weights)))
    point = random.random_sample() * float(totals[-1])
    index = int(totals.searchsorted(point, side="right"))
    return index, float(weights[index] / totals[-1])


def sample(random: RandomState, items: Sequence[T], limit: int) -> list[T]:
    """Up to `limit` of the items, in their own order."""
    indices: list[int] = random.permutation(len(items))[:limit].tolist()
    return [items[index] for index in sorted(indices)]
