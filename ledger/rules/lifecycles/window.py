"""The reviews of a whole pool from a window's counts. A run takes the counts from its state, and what-if from SQL."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from ....schemas.decisions import RubricDecided
from ....schemas.parts import AriseLifecycle
from ..kinds import SkillUse
from ..pairs import plain
from ..values import Pool, PoolRubric, RubricKey
from .review import Review, review, review_retired

ACTOR = "arise-lifecycle v1"
_ALWAYS_RECORDED = ("activate_at", "retire_at", "min_applicable")
_RECORDED_IF_SET = ("retire_on_lower_bound", "retire_on_unguided", "reinstate_below")


@dataclass
class Window:
    first_step: int
    outcomes: dict[RubricKey, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    unguided: dict[RubricKey, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def watched(pool: Pool, settings: AriseLifecycle) -> list[PoolRubric]:
    """Those that this rule retired, unless the same criterion has joined the pool again since."""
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


def _review_active(
    rubric: PoolRubric, skill: str | None, window: Window, settings: AriseLifecycle, use: SkillUse | None
) -> RubricDecided:
    counts, unguided = window.outcomes[rubric.key], window.unguided[rubric.key] if settings.retire_on_unguided else None
    made = review(counts, skill, settings, unguided)
    evidence = _thresholds(settings) | {"skill": skill} | ({"skill_distilled": True} if use == "distilled" else {})
    if unguided is not None:
        evidence |= {"unguided_passed": unguided["pass"], "unguided_failed": unguided["fail"]}
        counts = unguided if made.action == "retire" else counts
    return _decision(rubric, made, window.first_step, counts, evidence)


def staying(reviews: list[RubricDecided]) -> int:
    return sum(decision.action not in ("retire", "watch") for decision in reviews)


def review_pool(pool: Pool, window: Window, settings: AriseLifecycle, use: SkillUse | None) -> list[RubricDecided]:
    decisions = []
    for rubric in pool.shared_rubrics():
        skill = pool.skill_of(rubric)
        decisions.append(_review_active(rubric, skill.status if skill and use else None, window, settings, use))
    if settings.retire_on_unguided and (lone := [skill.id for skill in pool.active_skills() if skill.rubric is None]):
        decisions = [one.model_copy(update={"evidence": one.evidence | {"guided_by": lone}}) for one in decisions]
    for rubric in watched(pool, settings):
        counts = window.outcomes[rubric.key]
        made = review_retired(counts, settings, has_room=staying(decisions) < settings.max_pairs)
        decisions.append(_decision(rubric, made, window.first_step, counts, _thresholds(settings) | {"skill": None}))
    return decisions
