"""How the people who labelled a run agree with a judge and with each other, on passes and fails."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, TypedDict

from ..projections.views import live, of_rubric
from ..reports.figures import cohens_kappa
from ..reports.scope import Scope
from .agreement import revised_rubrics
from .labels import peoples_labels

_COMPARED = ("pass", "fail")


class Label(TypedDict):
    """A person's verdict, beside the judge's on the same rollout and rubric."""

    rollout: str
    rubric: str
    criterion: str | None
    person: str
    outcome: str
    reason: str | None
    judged: str | None
    judges_reason: str | None


class Concord(NamedTuple):
    """Of how many pairs of verdicts how many are alike, and Cohen's kappa."""

    alike: int
    pairs: int
    kappa: float | None


class Reviewer(TypedDict):
    person: str
    labels: int
    with_judge: Concord
    with_people: Concord


class TeamReview(TypedDict):
    reviewers: list[Reviewer]
    with_judge: Concord  # Of the latest label on each verdict, as in `agreement("human", judge)`.
    between_people: Concord
    against_judge: list[Label]
    disputes: list[tuple[Label, Label]]
    outdated: int  # Labels on older versions of rubrics, which are left out.


def _concord(outcomes: Sequence[tuple[str, str | None]]) -> Concord:
    counts = Counter(outcomes)
    cells = [counts[first, second] for first in _COMPARED for second in _COMPARED]
    return Concord(cells[0] + cells[3], sum(cells), cohens_kappa(*cells))


def _differ(first: str, second: str | None) -> bool:
    return {first, second} == set(_COMPARED)


def _with_judge(labels: Sequence[Label]) -> Concord:
    return _concord([(one["outcome"], one["judged"]) for one in labels])


def _between(pairs: Sequence[tuple[Label, Label]]) -> Concord:
    return _concord([(first["outcome"], second["outcome"]) for first, second in pairs])


def _reviewer(name: str, labels: Sequence[Label], pairs: Sequence[tuple[Label, Label]]) -> Reviewer:
    own = [one for one in labels if one["person"] == name]
    beside = [(a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a["person"] == name]
    return Reviewer(person=name, labels=len(own), with_judge=_with_judge(own), with_people=_between(beside))


def team_review(scope: Scope, judge: str | None, rubric: str | None) -> TeamReview:
    """Each person's latest labels on the newest version of each rubric, or of one."""
    where = f"{scope.in_split} AND {of_rubric(rubric)}"
    labelled = "(step, rubric, rollout) IN (SELECT (step, rubric, rollout) FROM labels)"
    rows = scope.rows(
        f"""WITH labels AS MATERIALIZED {peoples_labels(where)},
        judged AS (
            SELECT rollout, rubric, version, outcome AS judged, reason AS judges_reason
            FROM {live("verdicts", f"{where} AND judge = $judge AND outcome != 'error' AND {labelled}")}
            QUALIFY 1 = row_number() OVER (PARTITION BY rollout, rubric, version ORDER BY commit DESC, row DESC)
        ),
        wordings AS (
            SELECT id AS rubric, version, nullif(arg_max(criterion, commit), '') AS criterion
            FROM {live("rubrics", scope.known)} GROUP BY ALL
        )
        SELECT rollout, rubric, criterion, judge AS person, outcome, reason, judged, judges_reason,
            version < coalesce(newest, 1) AS outdated
        FROM labels LEFT JOIN judged USING (rollout, rubric, version)
        LEFT JOIN wordings USING (rubric, version) LEFT JOIN {revised_rubrics(scope)} USING (rubric)
        ORDER BY commit, row""",
        judge=judge or "",
        rubric=rubric,
    )
    labels: list[Label] = [row for row in rows if not row["outdated"]]
    by_verdict: dict[tuple[str, str], list[Label]] = defaultdict(list)
    for label in labels:
        by_verdict[label["rollout"], label["rubric"]].append(label)
    pairs = [pair for given in by_verdict.values() for pair in combinations(given, 2)]
    return TeamReview(
        reviewers=[_reviewer(name, labels, pairs) for name in sorted({one["person"] for one in labels})],
        with_judge=_with_judge([given[-1] for given in by_verdict.values()]),
        between_people=_between(pairs),
        against_judge=[one for one in reversed(labels) if _differ(one["outcome"], one["judged"])],
        disputes=[pair for pair in reversed(pairs) if _differ(pair[0]["outcome"], pair[1]["outcome"])],
        outdated=len(rows) - len(labels),
    )
