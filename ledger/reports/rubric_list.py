"""A run's rubrics for a person to browse, a page at a time. It is SQL alone, since a run can have 60,000."""

from typing import Any, NamedTuple, TypedDict

from ..projections.pool import ADOPTED
from ..projections.views import live, person
from .lifetimes import NO_CHANGE
from .paging import Page
from .pool import overridden_decisions
from .scope import Scope

_SORTABLE = ("criterion", "id", "status", "version", "failed", "passed", "pass_rate")


class RubricSearch(NamedTuple):
    """Filters on rubrics. `text` is looked for in ids and criteria."""

    text: str = ""
    status: str | None = None
    task: str | None = None


class ListedRubric(TypedDict):
    """One version of a rubric, with the verdicts on that version."""

    id: str
    version: int
    status: str
    criterion: str | None
    task: str | None
    passed: int
    failed: int
    pass_rate: float | None


def _versions(scope: Scope, of_rubric: str = "true") -> str:
    """SQL for each version that has a verdict or has been in the pool, as a `ListedRubric`. It takes `$overridden`."""
    standing = "commit || '/' || rubric NOT IN (SELECT unnest($overridden::VARCHAR[]))"
    decisions = live("rubric_decisions", f"{scope.known} AND {of_rubric} AND action NOT IN {NO_CHANGE}")
    return f"""(
    WITH decided AS (FROM {decisions} WHERE {standing}),
    pooled AS (
        SELECT rubric, arg_max(action, (commit, row)) FILTER (action IN ('add', 'retire', 'reinstate')) AS last_action
        FROM decided GROUP BY rubric HAVING bool_or(action = 'add' OR contains(evidence, '"{ADOPTED}"'))
    ),
    tallied AS (
        SELECT rubric, version, passed, failed FROM {scope.tallies(f"{scope.in_split} AND {of_rubric}")}
        UNION ALL SELECT rubric, version, 0, 0 FROM decided SEMI JOIN pooled USING (rubric)
    ),
    worded AS (
        SELECT rubric, version, arg_max(nullif(criterion, ''), ({person("actor")}, commit, row)) AS criterion,
            any_value(task) AS task
        FROM (SELECT *, id AS rubric FROM {live("rubrics", scope.known)}) WHERE {of_rubric} GROUP BY ALL
    )
    SELECT rubric AS id, version, if(last_action = 'retire', 'retired', 'active') AS status, criterion, task,
        passed, failed, passed / nullif(passed + failed, 0) AS pass_rate
    FROM (SELECT rubric, version, sum(passed)::BIGINT AS passed, sum(failed)::BIGINT AS failed
        FROM tallied GROUP BY ALL)
    LEFT JOIN pooled USING (rubric) LEFT JOIN worded USING (rubric, version))"""


def _rows(scope: Scope, sql: str, **parameters: str | None) -> list[Any]:
    overridden = [f"{commit}/{subject}" for commit, subject in overridden_decisions(scope)]
    return scope.rows(sql, overridden=overridden, **parameters)


def _matching(scope: Scope, search: RubricSearch) -> str:
    conditions = [f"{name} = ${name}" for name in ("status", "task") if getattr(search, name)]
    if search.text:
        conditions.append("contains(lower(concat(id, ' ', criterion)), lower($text))")
    newest = f"(FROM {_versions(scope)} QUALIFY version = max(version) OVER (PARTITION BY id))"
    return f"{newest} WHERE {' AND '.join(conditions) or 'true'}"


def count_rubrics(scope: Scope, search: RubricSearch) -> int:
    return _rows(scope, f"SELECT count(*) AS n FROM {_matching(scope, search)}", **search._asdict())[0]["n"]


def list_rubrics(scope: Scope, search: RubricSearch, page: Page) -> list[ListedRubric]:
    """One page of the rubrics that match, each at its newest version."""
    order = page.order_by(_SORTABLE, "failed DESC, pass_rate NULLS LAST, id")
    return _rows(scope, f"FROM {_matching(scope, search)} {order} {page.limit}", **search._asdict())


def rubric_by_version(scope: Scope, id_: str) -> list[ListedRubric]:
    """A rubric's versions, the newest first."""
    return _rows(scope, f"FROM {_versions(scope, 'rubric = $id')} ORDER BY version DESC", id=id_)
