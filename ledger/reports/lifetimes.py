"""When each rubric was in the pool, and when its skill was active."""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import TypedDict

from ...schemas.pair import SKILL_SUFFIX
from ...schemas.values import is_rule
from ..projections.views import live
from .pool import overridden_decisions
from .scope import Scope

IN_POOL = "in the pool"
SKILL_ACTIVE = "skill active"
NO_CHANGE = ("keep", "watch")  # The actions of a review that leaves the pool as it is.
_BECOMES = {"add": IN_POOL, "reinstate": IN_POOL, "hide": IN_POOL, "activate": SKILL_ACTIVE, "retire": None}


class PoolChange(TypedDict):
    step: int
    rubric: str
    action: str
    actor: str | None


class Period(TypedDict):
    """The steps that a rubric spent in one state."""

    rubric: str
    state: str
    start: int
    end: int


class PoolSize(TypedDict):
    step: int
    rubrics: int
    skills: int  # Those that are active.


def pool_changes(scope: Scope) -> list[PoolChange]:
    """The changes to rubrics and their skills, oldest first. One that nobody added joins before its first verdict."""
    toggled = f"rubric IS NULL AND ends_with(skill, '{SKILL_SUFFIX}') AND action IN ('activate', 'hide')"
    started_active = "actor = 'config' AND rubric IS NOT NULL AND action = 'activate'"
    rows = scope.rows(f"""
        SELECT step, rubric, rubric AS subject, action, actor, commit, row
        FROM {live("rubric_decisions", scope.known)} WHERE action NOT IN {NO_CHANGE}
        UNION ALL SELECT step, skill[:-{len(SKILL_SUFFIX) + 1}], skill, action, actor, commit, row
        FROM {live("skill_decisions", f"{scope.known} AND ({toggled} OR {started_active})")} ORDER BY commit, row""")
    overridden = overridden_decisions(scope)
    changes = [row for row in rows if (row["commit"], row["subject"]) not in overridden]
    if scope.run["driven"]:
        return changes
    first_judged = scope.rows(f"""
        SELECT greatest(min(step) - 1, 0) AS step, rubric, 'add' AS action, NULL AS actor
        FROM verdict_tallies WHERE {scope.in_split} GROUP BY rubric ORDER BY ALL""")
    return first_judged + changes


def with_other_reviews(changes: Iterable[PoolChange], reviews: Iterable[PoolChange]) -> list[PoolChange]:
    """The pool's changes, had the rules made these `reviews` in place of theirs."""
    kept = [row for row in changes if row["action"] == "add" or not is_rule(row["actor"])]
    made = [row for row in reviews if row["action"] not in NO_CHANGE]
    # A task's own rubric can be added and retired in one step.
    return sorted(made + kept, key=lambda row: (row["step"], row["action"] != "add"))


def periods(changes: Iterable[PoolChange], last_step: int) -> list[Period]:
    """The periods between each rubric's changes. A decision takes effect after its step."""
    found: list[Period] = []
    current: dict[str, Period] = {}
    for change in (change for change in changes if change["action"] in _BECOMES):
        id_ = change["rubric"]
        step = min(change["step"], last_step)
        if id_ in current:
            current.pop(id_)["end"] = step
        elif change["action"] not in ("add", "reinstate"):
            continue
        if state := _BECOMES[change["action"]]:
            current[id_] = {"rubric": id_, "state": state, "start": step, "end": last_step}
            found.append(current[id_])
    return found


def pool_sizes(changes: Iterable[PoolChange], last_step: int) -> list[PoolSize]:
    """The size of the pool at each step where it changed."""
    rubrics = Counter({0: 0, last_step: 0})
    skills: Counter[int] = Counter()
    for period in periods(changes, last_step + 1):
        for deltas in (rubrics, skills) if period["state"] == SKILL_ACTIVE else (rubrics,):
            deltas[period["start"]] += 1
            deltas[period["end"]] -= 1
    steps = sorted(step for step in rubrics if step <= last_step)
    sizes = zip(steps, accumulate(rubrics[n] for n in steps), accumulate(skills[n] for n in steps), strict=True)
    return [{"step": step, "rubrics": in_pool, "skills": active} for step, in_pool, active in sizes]
