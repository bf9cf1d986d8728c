"""ARISE's verdict on one rubric after a window: its pass rate against two thresholds."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from ....schemas.pair import SKILL_SUFFIX
from ....schemas.parts import AriseLifecycle
from ..numbers import exact, is_surely_at_least, is_surely_below
from ..pairs import skill_id

MASTERED = "mastered"


class Review(NamedTuple):
    action: str
    cause: str


def is_guided(rubric: str, arm: str, skills: Sequence[str]) -> bool:
    """Other rubrics' skills are no help with this one, or none could retire while any skill is shown."""
    if not skills:
        return arm == "guided"
    return any(skill == skill_id(rubric) or not skill.endswith(SKILL_SUFFIX) for skill in skills)


def _reaches(outcomes: Counter[str], settings: AriseLifecycle) -> bool:
    applicable = outcomes["pass"] + outcomes["fail"]
    return applicable >= settings.min_applicable and outcomes["pass"] >= exact(settings.retire_at) * applicable


def review(
    outcomes: Counter[str], skill: str | None, settings: AriseLifecycle, unguided: Counter[str] | None = None
) -> Review:
    """`skill` is "hidden" or "active", or None where there is no skill that could be shown.

    If `unguided` is given, retirement rests on those outcomes alone.
    """
    applicable, held_back = outcomes["pass"] + outcomes["fail"], "hide" if skill == "active" else "keep"
    if applicable < settings.min_applicable:
        return Review("keep", "too few verdicts")
    if _reaches(proof := outcomes if unguided is None else unguided, settings):
        is_sure = is_surely_at_least(proof["pass"], proof["pass"] + proof["fail"], exact(settings.retire_at))
        if settings.retire_on_lower_bound and not is_sure:
            return Review(held_back, "its interval reaches below the threshold")
        return Review("retire", MASTERED) if settings.retires else Review(held_back, "mastered, and retiring is off")
    if _reaches(outcomes, settings):
        return Review(held_back, "not yet mastered without guidance")
    if Fraction(outcomes["pass"], applicable) > exact(settings.activate_at):
        return Review("hide", "improving") if skill == "active" else Review("keep", "not yet mastered")
    if skill is None:
        return Review("keep", "struggling, with no skill to show")
    return Review("refine", "struggling despite its skill") if skill == "active" else Review("activate", "struggling")


def review_retired(outcomes: Counter[str], settings: AriseLifecycle, *, has_room: bool) -> Review:
    """By the upper end of the interval, since the sample is small and a rubric should not come and go by chance."""
    applicable, below = outcomes["pass"] + outcomes["fail"], settings.reinstate_below
    if applicable < settings.min_applicable:
        return Review("watch", "too few verdicts")
    if below is None or not is_surely_below(outcomes["pass"], applicable, exact(below)):
        return Review("watch", "retired, and still judged on a sample")
    return Review("reinstate", "relapsed") if has_room else Review("watch", "relapsed, and the pool is full")
