"""What a warning's evidence is made of, and the queries that several kinds share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from ...projections.views import standing_verdicts
from ...reports.scope import Scope
from ...reports.searching import Search

Steps = tuple[int, int]  # The first and the last.
MOST_NAMED = 100  # Rollouts that are picked by their ids, which must fit in an address.
PASS_RATE = "sum(passed) / nullif(sum(passed + failed), 0)"
OWN_VERSION = "rubric = $rubric AND version = $version"


class Point(TypedDict):
    step: int
    series: str
    value: float


class Curve(NamedTuple):
    """One chart. `marked` are the steps in question."""

    title: str
    points: list[Point]
    marked: Sequence[Steps] = ()
    threshold: float | None = None
    is_share: bool = True


class Examples(NamedTuple):
    """Rollouts that show a warning. Where the search names only some of them, `of` is how many there are."""

    title: str
    search: Search
    split: str | None = None
    of: int | None = None


class Evidence(NamedTuple):
    curves: list[Curve]
    examples: list[Examples]
    rubrics: Sequence[str] = ()


def by_step(scope: Scope, series: str, value: str, source: str, **parameters: Any) -> list[Point]:
    """The points of an aggregate `value` for each step and `series`. All three are SQL."""
    query = f"SELECT step, {series} AS series, {value} AS value FROM {source} GROUP BY step, series"
    return scope.rows(f"FROM ({query}) WHERE value IS NOT NULL ORDER BY series, step", **parameters)


def pass_rates(scope: Scope, keys: Sequence[tuple[str, int]], where: str | None = None) -> list[Point]:
    """The pass rate of each of these rubric versions."""
    return rubric_curves(scope, keys, PASS_RATE, where)


def rubric_curves(scope: Scope, keys: Sequence[tuple[str, int]], value: str, where: str | None = None) -> list[Point]:
    """For each of these rubric versions, a `value`, which is SQL over its counts of verdicts."""
    points = []
    source = scope.tallies(f"{where or scope.in_split} AND {OWN_VERSION}")
    for rubric, version in keys:
        name = rubric if version == 1 else f"{rubric} (version {version})"
        points += by_step(scope, "$name", value, source, name=name, rubric=rubric, version=version)
    return points


def recorded_verdicts(scope: Scope, steps: Steps, where: str) -> str:
    """SQL for the verdicts of these steps, whether they count or not, less those that were withdrawn."""
    return standing_verdicts(f"{scope.in_split} AND step BETWEEN {steps[0]:d} AND {steps[1]:d} AND {where}")


def named(scope: Scope, title: str, source: str, **parameters: Any) -> Examples:
    """The newest of the rollouts in `source`, which is SQL with a `rollout` and a `step`."""
    rows = scope.rows(
        f"""SELECT rollout, count(*) OVER () AS total FROM {source} GROUP BY rollout, step
        ORDER BY step DESC, rollout LIMIT {MOST_NAMED}""",
        **parameters,
    )
    total = rows[0]["total"] if rows else 0
    return Examples(title, Search(ids=tuple(row["rollout"] for row in rows)), of=total if total > len(rows) else None)
