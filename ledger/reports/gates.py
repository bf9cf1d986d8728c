"""What a run's gate kept, dropped and distilled, and why."""

from typing import NamedTuple, TypedDict

from ..projections.views import live
from .paging import Page
from .scope import Scope

KEPT = "kept"
DISTILLED = "kept and distilled"
DROPPED = "dropped"
_MOST_GAPS = 2000


class GateRow(TypedDict):
    step: int
    group: str
    task: str
    weight: float
    cause: str
    result: str
    gap: float | None  # This and the threshold are None where the gate compares no rewards.
    threshold: float | None


class CauseCount(TypedDict):
    result: str
    cause: str
    groups: int
    gaps: int  # How many of the groups have a reward gap.


class StepCount(TypedDict):
    step: int
    result: str
    cause: str | None
    groups: int


class GateFilter(NamedTuple):
    """`text` is looked for in the ids of groups and tasks."""

    result: str | None = None
    cause: str | None = None
    text: str = ""


def _gates(scope: Scope) -> str:
    # The profile gate's cause ends in the group's rank, which would make as many causes as a batch has groups.
    cause = r"regexp_replace(coalesce(cause, reason, 'no cause given'), '^picked as number \d+$', 'picked')"
    is_cold = "try_cast(evidence->>'opening' AS DOUBLE) > 0 AND try_cast(evidence->>'warmup' AS DOUBLE) = 0"
    return f"""(
        SELECT step, "group", task, weight,
            {cause} || if(weight = 0 AND {is_cold}, ', but distilling has yet to warm up', '') AS cause,
            CASE WHEN action = 'drop' THEN '{DROPPED}' WHEN weight > 0 THEN '{DISTILLED}' ELSE '{KEPT}' END AS result,
            try_cast(evidence->>'gap' AS DOUBLE) AS gap, try_cast(evidence->>'threshold' AS DOUBLE) AS threshold,
            commit, row
        FROM {live("gates", scope.in_steps)})"""


def _matching(scope: Scope, wanted: GateFilter) -> str:
    conditions = {
        "result = $result": wanted.result,
        "cause = $cause": wanted.cause,
        """contains(lower("group" || ' ' || task), lower($text))""": wanted.text,
    }
    where = " AND ".join(condition for condition, value in conditions.items() if value)
    return f"(FROM {_gates(scope)} WHERE {where or 'true'})"


def cause_counts(scope: Scope) -> list[CauseCount]:
    """How many groups had each result for each cause, the most first."""
    return scope.rows(f"""
        SELECT result, cause, count(*) AS groups, count(gap) AS gaps
        FROM {_gates(scope)} GROUP BY result, cause ORDER BY groups DESC, result, cause""")


def step_counts(scope: Scope, causes: list[str]) -> list[StepCount]:
    """Each step's groups by result, and those that were dropped for one of these `causes` by that as well."""
    named = f"if(result = '{DROPPED}' AND list_contains($causes::VARCHAR[], cause), cause, NULL)"
    source = f"(SELECT step, result, {named} AS cause FROM {_gates(scope)})"
    return scope.rows(f"SELECT *, count(*) AS groups FROM {source} GROUP BY ALL ORDER BY ALL", causes=causes)


def count_groups(scope: Scope, wanted: GateFilter) -> int:
    return scope.rows(f"SELECT count(*) AS groups FROM {_matching(scope, wanted)}", **wanted._asdict())[0]["groups"]


def groups_page(scope: Scope, wanted: GateFilter, page: Page) -> list[GateRow]:
    """A page of the groups that pass a filter, by default newest first."""
    by_place = page._replace(sort="place") if page.sort == "group" else page  # As text, 10-0000 is before 9-0000.
    order = by_place.order_by((*GateRow.__annotations__, "place"), "commit DESC, row DESC")
    source = f"""(SELECT *, (step, "group") AS place FROM {_matching(scope, wanted)})"""
    return scope.rows(f"SELECT * EXCLUDE (commit, row, place) FROM {source} {order} {page.limit}", **wanted._asdict())


def reward_gaps(scope: Scope) -> list[GateRow]:
    """The groups that have a reward gap, oldest first. Of many, an evenly spaced sample that a chart has room for."""
    return scope.rows(f"""
        SELECT * EXCLUDE (commit, row) FROM {_gates(scope)} WHERE gap IS NOT NULL AND threshold IS NOT NULL
        QUALIFY (row_number() OVER (ORDER BY commit, row) - 1) % ceil(count(*) OVER () / {_MOST_GAPS}) = 0
        ORDER BY commit, row""")


def rollouts_of_group(scope: Scope, group: str) -> tuple[str, ...]:
    """The ids of a group's rollouts in the scope's split."""
    source = live("rollouts", f'{scope.in_split} AND "group" = $group')
    return tuple(row["id"] for row in scope.rows(f"SELECT id FROM {source} ORDER BY id", group=group))
