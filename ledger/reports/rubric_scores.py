"""Rollouts scored on their tasks' own rubrics, as ECR-Bench and ResearchRubrics do it."""

from collections.abc import Callable
from typing import Any, TypedDict

from ...schemas.values import CONFIG_ACTOR
from ..projections.views import live, person


class RubricScores(TypedDict):
    rollouts: int
    mean_share: float
    all_passed: float
    weighted: float | None


def own_rubrics() -> str:
    """SQL for the rubrics that a task came with. Those that a reflector proposed differ from step to step."""
    written = "SELECT id FROM tasks WHERE run = $run AND parent IS NOT NULL"
    given = f"actor IS NULL OR actor = '{CONFIG_ACTOR}' OR {person('actor')} OR task IN ({written})"
    return live("rubrics", f"run = $run AND task IS NOT NULL AND ({given})")


def rubric_scores(
    rows: Callable[[str], list[Any]], verdicts: str, where: str, key: str = "NULL", join: str = "", *, per: str = "NULL"
) -> dict[Any, RubricScores]:
    """The scores of the rollouts that meet `where`, grouped by `key`. `rows` runs a query, and the rest is SQL.

    A rollout with an `error` among these `verdicts` has no score. `per` is a column of the verdicts: a rollout is
    scored once for each of its values, which `key` knows as `part`.
    """
    own = own_rubrics()
    if not rows(f"SELECT 1 FROM {own} LIMIT 1"):
        return {}
    found = rows(f"""
        WITH own AS (SELECT id AS rubric, version, arg_max(weight, commit) AS weight FROM {own} GROUP BY ALL),
        scored AS (
            SELECT rollout AS id, {per} AS part, avg((outcome = 'pass')::INTEGER) AS share,
                sum(if((outcome = 'pass') = (weight >= 0), weight, 0)) / nullif(sum(greatest(weight, 0)), 0) AS weighted
            FROM {verdicts} JOIN own USING (rubric, version) WHERE outcome != 'not_applicable'
            GROUP BY rollout, part HAVING NOT bool_or(outcome = 'error')
        )
        SELECT {key} AS key, count(*) AS rollouts, round(avg(share), 12) AS mean_share,
            round(avg((share = 1)::INTEGER), 12) AS all_passed, round(avg(weighted), 12) AS weighted
        FROM {live("rollouts", where)} JOIN scored USING (id) {join} GROUP BY ALL""")
    return {row.pop("key"): row for row in found if row["rollouts"]}
