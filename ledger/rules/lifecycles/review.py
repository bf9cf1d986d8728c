"""ARISE's verdict on one rubric after a window: its pass rate against two thresholds."""

from collections import Counter
from fractions import Fraction
from typing import NamedTuple

from ....schemas.parts import AriseLifecycle
from ..numbers import exact


class Review(NamedTuple):
    action: str
    cause: str


def review(outcomes: Counter[str], skill: str | None, settings: AriseLifecycle) -> Review:
    """`skill` is "hidden" or "active", or None where there is no skill that could be shown."""
    applicable = outcomes["pass"] + outcomes["fail"]
    if applicable < settings.min_applicable:
        return Review("keep", "too few verdicts")
    rate = Fraction(outcomes["pass"], applicable)
    if rate >= exact(settings.retire_at):
        kept = Review("hide" if skill == "active" else "keep", "mastered, and retiring is off")
        return Review("retire", "mastered") if settings.retires else kept
    if rate > exact(settings.activate_at):
        return Review("hide", "improving") if skill == "active" else Review("keep", "not yet mastered")
    if skill is None:
        return Review("keep", "struggling, with no skill to show")
    return Review("refine", "struggling despite its skill") if skill == "active" else Review("activate", "struggling")
