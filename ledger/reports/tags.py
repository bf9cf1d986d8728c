"""A run's results for each tag that its rubrics carry."""

from ..projections.views import SUMS, live
from .rubrics import with_interval
from .runs import Row
from .scope import Scope


def tagged(scope: Scope, verdicts: str) -> str:
    """SQL for these verdicts or tallies, once for each tag of their rubric. `tag` is NULL for a rubric with none."""
    newest = f"""SELECT id AS rubric, version, unnest(list_distinct(arg_max(tags, (commit, row)))) AS tag
        FROM {live("rubrics", scope.known)} GROUP BY id, version"""
    return f"(FROM {verdicts} LEFT JOIN ({newest}) USING (rubric, version))"


def counts_by_tag(scope: Scope) -> dict[str | None, Row]:
    """How many rubrics with each tag were judged, and how they fared."""
    tallies = tagged(scope, scope.tallies(scope.in_split))
    rows = scope.rows(f"SELECT tag, count(DISTINCT rubric) AS rubrics, {SUMS} FROM {tallies} GROUP BY tag")
    return {row.pop("tag"): with_interval(row) for row in rows}
