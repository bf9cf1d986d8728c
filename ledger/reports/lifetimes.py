"""When each rubric was in the pool, and when its skill was active."""

from collections.abc import Iterable
from typing import Any, TypedDict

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


def _changes(scope: Scope) -> str:
    """SQL for `pool_changes`, with each one's `commit` and `row`. It takes the parameters that `_overridden` gives."""
    toggled = f"rubric IS NULL AND ends_with(skill, '{SKILL_SUFFIX}') AND action IN ('activate', 'hide')"
    started_active = "actor = 'config' AND rubric IS NOT NULL AND action = 'activate'"
    decided = f"""SELECT step, rubric, action, actor, commit, row FROM (
            SELECT step, rubric, rubric AS subject, action, actor, commit, row
            FROM {live("rubric_decisions", scope.known)} WHERE action NOT IN {NO_CHANGE}
            UNION ALL SELECT step, skill[:-{len(SKILL_SUFFIX) + 1}], skill, action, actor, commit, row
            FROM {live("skill_decisions", f"{scope.known} AND ({toggled} OR {started_active})")})
        ANTI JOIN (SELECT unnest($commits::BIGINT[]) AS commit, unnest($subjects::VARCHAR[]) AS subject)
        USING (commit, subject)"""
    if scope.run["driven"]:
        return f"({decided})"
    return f"""({decided} UNION ALL SELECT greatest(min(step) - 1, 0), rubric, 'add', NULL, 0, greatest(min(step), 1)
        FROM verdict_tallies WHERE {scope.in_split} GROUP BY rubric)"""


def _overridden(scope: Scope) -> dict[str, list[Any]]:
    decisions = sorted(overridden_decisions(scope))
    return {"commits": [commit for commit, _ in decisions], "subjects": [subject for _, subject in decisions]}


def pool_changes(scope: Scope) -> list[PoolChange]:
    """The changes to rubrics and their skills, oldest first. One that nobody added joins before its first verdict."""
    query = f"SELECT step, rubric, action, actor FROM {_changes(scope)} ORDER BY commit, row, rubric"
    return scope.rows(query, **_overridden(scope))


def latest_changes(scope: Scope, limit: int) -> list[PoolChange]:
    """The last changes to the pool other than additions, newest first."""
    query = f"SELECT step, rubric, action, actor FROM {_changes(scope)} WHERE action != 'add'"
    return scope.rows(f"{query} ORDER BY commit DESC, row DESC LIMIT {limit:d}", **_overridden(scope))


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


def pool_sizes(scope: Scope) -> list[PoolSize]:
    """The size of the pool at each step where it changed: the sum of `periods`, without fetching each rubric's."""
    return scope.rows(
        f"""WITH states AS (
            SELECT step, rubric, commit, row,
                coalesce(last_value(CASE WHEN action = 'retire' THEN 0 WHEN action IN ('add', 'reinstate') THEN 1 END
                    IGNORE NULLS) OVER life, 0) AS is_in,
                is_in * (action = 'activate')::INTEGER AS is_active
            FROM {_changes(scope)} WHERE action IN {tuple(_BECOMES)} AND step <= {scope.last_step:d}
            WINDOW life AS (PARTITION BY rubric ORDER BY commit, row)),
        deltas AS (
            SELECT step, is_in - lag(is_in, 1, 0) OVER life AS joined,
                is_active - lag(is_active, 1, 0) OVER life AS activated
            FROM states WINDOW life AS (PARTITION BY rubric ORDER BY commit, row)
            UNION ALL VALUES (0, 0, 0), ({scope.last_step:d}, 0, 0))
        SELECT step, (sum(sum(joined)) OVER so_far)::BIGINT AS rubrics,
            (sum(sum(activated)) OVER so_far)::BIGINT AS skills
        FROM deltas GROUP BY step WINDOW so_far AS (ORDER BY step) ORDER BY step""",
        **_overridden(scope),
    )
