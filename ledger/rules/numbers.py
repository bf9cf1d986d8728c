"""Arithmetic that gives the same result on every machine."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache

Z_95 = 1.959963984540054


@lru_cache(typed=True)
def exact(setting: float) -> Fraction:
    """The decimal that a person typed: 0.9 is 9/10, not the float nearest to it."""
    return Fraction(repr(setting))


def mean(values: Sequence[Fraction]) -> Fraction:
    return sum(values, Fraction(0)) / len(values)


def sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(min(-value, 700)))  # Beyond that, exp() overflows.


def standardise(values: Sequence[float], epsilon: float, sample_std: bool = False) -> list[float]:
    """Each value's z-score. All are 0 if the values are equal."""
    if len(set(values)) < 2:
        return [0.0] * len(values)
    scale = max(1.0, *map(abs, values))  # So that the squares of huge rewards stay finite.
    scaled = [value / scale for value in values]
    mean = math.fsum(scaled) / len(values)
    variance = math.fsum((value - mean) ** 2 for value in scaled) / (len(values) - sample_std)
    return [(value - mean) / (math.sqrt(variance) + epsilon / scale) for value in scaled]


def centre(values: Sequence[float]) -> list[float]:
    """Each value less their mean. All are 0 if the values are equal."""
    if len(set(values)) < 2:
        return [0.0] * len(values)
    mean = math.fsum(value / len(values) for value in values)
    return [value - mean for value in values]


def _is_outside_interval(passed: int, applicable: int, rate: Fraction) -> bool:
    """Whether `rate` is outside Wilson's 95% interval, by the score test, which needs no square root."""
    return (passed - applicable * rate) ** 2 >= exact(Z_95) ** 2 * applicable * rate * (1 - rate)


def is_surely_at_least(passed: int, applicable: int, rate: Fraction) -> bool:
    return passed > applicable * rate and _is_outside_interval(passed, applicable, rate)


def is_surely_below(passed: int, applicable: int, rate: Fraction) -> bool:
    return passed < applicable * rate and _is_outside_interval(passed, applicable, rate)
