"""When each rubric was in the pool, and when its skill was active."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate

from ...schemas.pair import SKILL_SUFFIX
from ...schemas.values import is_rule
from ..projections.views import live
from .pool import overridden_decisions
from .runs import Row
from .scope import Scope

IN_POOL, SKILL_ACTIVE = "in the pool", "skill active"
_BECOMES = {"add": IN_POOL, "reinstate": IN_POOL, "hide": IN_POOL, "activate": SKILL_ACTIVE, "retire": None}


def turning_points(scope: Scope) -> list[Row]:
    """Oldest first. A rubric that nobody added joins before the step of its first verdict."""
    shown = (
        f"{scope.known} AND rubric IS NULL AND ends_with(skill, '{SKILL_SUFFIX}') AND action IN ('activate', 'hide')"
    )
    first_shown = f"{scope.known} AND actor = 'config' AND rubric IS NOT NULL AND action = 'activate'"
    rows = scope.rows(f"""
        SELECT step, rubric, rubric AS subject, action, actor, commit, row
        FROM {live("rubric_decisions", scope.known)} WHERE action NOT IN ('keep', 'watch')
        UNION ALL SELECT step, skill[:-{len(SKILL_SUFFIX) + 1}], skill, action, actor, commit, row
        FROM {live("skill_decisions", f"({shown} OR {first_shown})")} ORDER BY commit, row""")
    overridden = overridden_decisions(scope)
    points = [row for row in rows if (row["commit"], row["subject"]) not in overridden]
    if scope.run["driven"]:
        return points
    judged = (
        f"SELECT greatest(min(step) - 1, 0) AS step, rubric FROM verdict_tallies WHERE {scope.in_split} GROUP BY rubric"
    )
    return [row | {"action": "add", "actor": None} for row in scope.rows(f"{judged} ORDER BY ALL")] + points


def with_other_reviews(points: Sequence[Row], reviews: Iterable[Row]) -> list[Row]:
    """The turning points, had the rules made these decisions in place of theirs."""
    kept = [row for row in points if row["action"] == "add" or not is_rule(row["actor"])]
    return sorted(
        [*(row for row in reviews if row["action"] not in ("keep", "watch")), *kept], key=lambda row: row["step"]
    )


def stretches(points: Iterable[Row], last_step: int) -> list[Row]:
    """`{rubric, state, start, end}`. A decision takes effect after its step."""
    found: list[Row] = []
    current: dict[str, Row] = {}
    for point in (point for point in points if point["action"] in _BECOMES):
        id_, state, step = point["rubric"], _BECOMES[point["action"]], min(point["step"], last_step)
        if id_ not in current and point["action"] not in ("add", "reinstate"):
            continue
        if id_ in current:
            current.pop(id_)["end"] = step
        if state:
            found.append({"rubric": id_, "state": state, "start": step, "end": last_step})
            current[id_] = found[-1]
    return found


def pool_sizes(points: Iterable[Row], last_step: int) -> list[Row]:
    """At each step where it changed: how many rubrics are in the pool, and how many of their skills are active."""
    rubrics, skills = Counter({0: 0, last_step: 0}), Counter()
    for stretch in stretches(points, last_step + 1):
        for sizes in (rubrics, skills) if stretch["state"] == SKILL_ACTIVE else (rubrics,):
            sizes[stretch["start"]] += 1
            sizes[stretch["end"]] -= 1
    steps = sorted(step for step in rubrics if step <= last_step)
    totals = [accumulate([sizes[step] for step in steps]) for sizes in (rubrics, skills)]
    return [dict(zip(("step", "rubrics", "skills"), row, strict=True)) for row in zip(steps, *totals, strict=True)]
