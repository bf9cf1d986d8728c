"""A run's rubrics, with their pass rates."""

from typing import Any, TypedDict

import pyarrow as pa

from ...schemas.facts import Rubric
from ..projections.views import SUMS, live, of_rubric
from .figures import wilson_interval
from .names import require_known
from .pool import pool_of
from .scope import Scope

NO_COUNTS = {"passed": 0, "failed": 0, "not_applicable": 0, "errors": 0, "pass_rate": None}


class PassRate(TypedDict):
    """Counts of verdicts, with the share of passes and its 95% Wilson interval."""

    passed: int
    failed: int
    not_applicable: int
    errors: int
    pass_rate: float | None
    interval: list[float] | None


class RubricRow(PassRate):
    id: str
    version: int
    status: str
    superseded: bool
    criterion: str | None
    capability: str | None
    task: str | None
    weight: float
    tags: list[str]
    skill_status: str | None


def with_interval(counts: Any) -> PassRate:
    """Completes a row of `SUMS` or `COUNTS`."""
    return counts | {"interval": wilson_interval(counts["passed"], counts["passed"] + counts["failed"])}


def rubrics(scope: Scope, judge: str | None = None) -> list[RubricRow]:
    """A row for each version of each rubric, since the verdicts on two versions are never pooled."""
    where = scope.in_split
    if judge is not None:
        require_known(scope, "judge", judge, ("verdict_tallies", "judge"))
        where += " AND judge = $judge"
    verdicts = scope.tallies(where)
    rows = scope.rows(f"SELECT rubric, version, {SUMS} FROM {verdicts} GROUP BY rubric, version", judge=judge)
    counts = {(row.pop("rubric"), row.pop("version")): row for row in rows}
    pool = pool_of(scope)
    keys = sorted(counts.keys() | {rubric.key for rubric in pool.rubrics.values()})
    newest = dict(keys)
    report: list[RubricRow] = []
    for id_, version in keys:
        wording = pool.wordings.get((id_, version))
        rubric = pool.rubrics.get(id_)
        skill = pool.skill_of(rubric) if rubric else None
        report.append(
            {
                "id": id_,
                "version": version,
                "status": rubric.status if rubric else "active",
                **with_interval(counts.get((id_, version), NO_COUNTS)),
                "superseded": version != newest[id_],
                "criterion": wording.criterion if wording and wording.criterion else None,
                "capability": wording.capability if wording else None,
                "task": wording.task if wording else None,
                "weight": wording.weight if wording else Rubric.model_fields["weight"].default,
                "tags": wording.tags if wording else [],
                "skill_status": skill.status if skill else None,
            }
        )
    return report


def pass_rates(scope: Scope, rubric: str | None = None) -> pa.Table:
    """The counts and the pass rate for each step, rubric and version."""
    where = f"{scope.in_split} AND {of_rubric(rubric)}"
    return scope.query(
        f"""SELECT run, step, rubric, version, {SUMS} FROM {scope.tallies(where)}
        GROUP BY run, step, rubric, version ORDER BY step, rubric, version""",
        rubric=rubric,
    )


def split_of(scope: Scope, rubric: str) -> str:
    """The split to report a rubric on: the scope's, unless it was judged only in another, as a held-out task's is."""
    source = live("verdict_tallies", f"{scope.known} AND rubric = $rubric")
    rows = scope.rows(f"SELECT split FROM {source} ORDER BY split != $split, split LIMIT 1", rubric=rubric)
    return rows[0]["split"] if rows else scope.split
