"""ARISE's reviews: each rubric's pass rate over a window of steps, against two thresholds.

They need only counts, which a run takes from its state and what-if from SQL.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, NamedTuple

from ....schemas.decisions import RubricDecided
from ....schemas.pair import SKILL_SUFFIX
from ....schemas.parts import AriseLifecycle
from ..kinds import SkillUse
from ..numbers import exact, is_surely_at_least, is_surely_below
from ..pairs import plain, skill_id
from ..values import Pool, PoolRubric, RubricKey

ACTOR = "arise-lifecycle v1"
_ALWAYS_RECORDED = ("activate_at", "retire_at", "min_applicable")
_RECORDED_IF_SET = ("retire_on_lower_bound", "retire_on_unguided", "reinstate_below")
MASTERED = "mastered"
TOO_FEW = "too few verdicts"


class Review(NamedTuple):
    action: str
    cause: str


def is_guided(rubric: str, arm: str, skills: Sequence[str]) -> bool:
    """Whether a rollout had help with this rubric. Other rubrics' skills do not count, or none could ever retire."""
    if not skills:
        return arm == "guided"
    return any(skill == skill_id(rubric) or not skill.endswith(SKILL_SUFFIX) for skill in skills)


def _reaches(outcomes: Counter[str], settings: AriseLifecycle) -> bool:
    applicable = outcomes["pass"] + outcomes["fail"]
    return applicable >= settings.min_applicable and outcomes["pass"] >= exact(settings.retire_at) * applicable


def review(
    outcomes: Counter[str], skill: str | None, settings: AriseLifecycle, unguided: Counter[str] | None = None
) -> Review:
    """What to do with an active rubric, whose `skill` is "hidden", "active", or None if none could be shown.

    If `unguided` is given, retirement rests on those outcomes alone.
    """
    applicable = outcomes["pass"] + outcomes["fail"]
    held_back = "hide" if skill == "active" else "keep"
    if applicable < settings.min_applicable:
        return Review("keep", TOO_FEW)
    proof = outcomes if unguided is None else unguided
    if _reaches(proof, settings):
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
    """Whether to reinstate a retired rubric. It takes the interval's upper end, so that luck cannot do it."""
    applicable = outcomes["pass"] + outcomes["fail"]
    below = settings.reinstate_below
    if applicable < settings.min_applicable:
        return Review("watch", TOO_FEW)
    if below is None or not is_surely_below(outcomes["pass"], applicable, exact(below)):
        return Review("watch", "retired, and still judged on a sample")
    return Review("reinstate", "relapsed") if has_room else Review("watch", "relapsed, and the pool is full")


@dataclass
class Window:
    """The counts of each rubric's outcomes since `first_step`, over all rollouts and over the unguided ones."""

    first_step: int
    outcomes: dict[RubricKey, Counter[str]] = field(default_factory=lambda: defaultdict(Counter[str]))
    unguided: dict[RubricKey, Counter[str]] = field(default_factory=lambda: defaultdict(Counter[str]))


def watched(pool: Pool, settings: AriseLifecycle) -> list[PoolRubric]:
    """The retired rubrics that are still judged: those that this rule retired, unless the criterion came back."""
    if not settings.watch_retired:
        return []
    shared = [rubric for rubric in pool.rubrics.values() if rubric.wording.task is None]
    newest = {plain(rubric.wording.criterion) or rubric.key[0]: rubric for rubric in shared}
    return [rubric for rubric in newest.values() if rubric.status == "retired" and rubric.status_by == ACTOR]


def _decision(rubric: PoolRubric, made: Review, first_step: int, counts: Counter[str], evidence: Any) -> RubricDecided:
    return RubricDecided(
        actor=ACTOR,
        rubric=rubric.key[0],
        version=rubric.key[1],
        action=made.action,
        cause=made.cause,
        first_step=first_step,
        passed=counts["pass"],
        failed=counts["fail"],
        not_applicable=counts["not_applicable"],
        errors=counts["error"],
        evidence=evidence,
    )


def _thresholds(settings: AriseLifecycle) -> dict[str, Any]:
    chosen = (name for name in _RECORDED_IF_SET if getattr(settings, name))
    return {name: getattr(settings, name) for name in (*_ALWAYS_RECORDED, *chosen)}


def review_active(
    pool: Pool, rubric: PoolRubric, window: Window, settings: AriseLifecycle, use: SkillUse | None
) -> RubricDecided:
    """The decision on one active rubric."""
    own_skill = pool.skill_of(rubric)
    skill = own_skill.status if own_skill and use else None
    counts = window.outcomes[rubric.key]
    unguided = window.unguided[rubric.key] if settings.retire_on_unguided else None
    made = review(counts, skill, settings, unguided)
    evidence = _thresholds(settings) | {"skill": skill}
    if use == "distilled":
        evidence["skill_distilled"] = True
    if unguided is not None:
        evidence |= {"unguided_passed": unguided["pass"], "unguided_failed": unguided["fail"]}
        counts = unguided if made.action == "retire" else counts
    return _decision(rubric, made, window.first_step, counts, evidence)


def staying(reviews: list[RubricDecided]) -> int:
    """How many rubrics are active after these reviews."""
    return sum(decision.action not in ("retire", "watch") for decision in reviews)


def review_watched(
    rubrics: Sequence[PoolRubric], window: Window, settings: AriseLifecycle, active: int
) -> list[RubricDecided]:
    """A decision for each of these retired rubrics, in a pool where so many others stay `active`."""
    decisions: list[RubricDecided] = []
    for rubric in rubrics:
        counts = window.outcomes[rubric.key]
        made = review_retired(counts, settings, has_room=active < settings.max_pairs)
        active += made.action == "reinstate"
        decisions.append(_decision(rubric, made, window.first_step, counts, _thresholds(settings) | {"skill": None}))
    return decisions


def review_pool(pool: Pool, window: Window, settings: AriseLifecycle, use: SkillUse | None) -> list[RubricDecided]:
    """A decision for each active shared rubric, and then for each watched one."""
    decisions = [review_active(pool, rubric, window, settings, use) for rubric in pool.shared_rubrics()]
    lone = [skill.id for skill in pool.active_skills() if skill.rubric is None]
    if settings.retire_on_unguided and lone:
        decisions = [one.model_copy(update={"evidence": one.evidence | {"guided_by": lone}}) for one in decisions]
    return decisions + review_watched(watched(pool, settings), window, settings, staying(decisions))
