"""The order in which people label a judge's verdicts: random within each of its outcomes, as `calibrate` needs."""

from typing import NamedTuple

from ..projections.views import BY_A_JUDGE, SUMS, TALLIED_AS, live, of_rubric
from ..reports.lookups import rollout_place, version_to_judge
from ..reports.scope import Scope
from .labels import peoples_labels, trusted

_SUBJECT = "rollout, rubric, version"
_RANDOM = "hash((commit << 32) + row)"  # From 0 to 2 ** 64, and always the same for a verdict.
_FIRST_REACH = 2000


class Wanted(NamedTuple):
    """Which verdicts to label. With no `outcome`, passes and fails."""

    judge: str
    rubric: str | None = None
    outcome: str | None = None


class Target(NamedTuple):
    """A rollout and a version of a rubric to label."""

    rollout: str
    rubric: str
    version: int


class Given(NamedTuple):
    """What a person said of a target."""

    outcome: str
    reason: str | None


def judges_to_review(scope: Scope, rubric: str | None) -> list[str]:
    """The judges that are not people, with the one that gave the most passes and fails first."""
    where = f"{scope.in_split} AND {of_rubric(rubric)} AND {BY_A_JUDGE}"
    query = f"SELECT judge FROM {live('verdict_tallies', where)} GROUP BY judge ORDER BY sum(passed + failed) DESC, 1"
    return [row["judge"] for row in scope.rows(query, rubric=rubric)]


class _Shuffle:
    """A judge's wanted verdicts on each rubric's newest version, in a fixed random order.

    A verdict's place is a random share of the count of its outcome. So each next one is as likely a pass as a fail
    while there are both, and neither its place nor those before it tell which.
    """

    def __init__(self, scope: Scope, wanted: Wanted) -> None:
        self._scope = scope
        self._given = wanted._asdict()
        self._where = f"{scope.in_split} AND {of_rubric(wanted.rubric)} AND judge = $judge AND {trusted(scope)}"
        self._tallies = f"""(FROM {live("verdict_tallies", self._where)} WHERE passed + failed + not_applicable > 0
            QUALIFY version = max(version) OVER (PARTITION BY rubric))"""
        (sums,) = scope.rows(f"SELECT {SUMS} FROM {self._tallies}", **self._given)
        asked = [wanted.outcome] if wanted.outcome else ["pass", "fail"]
        self.counts = {outcome: sums[TALLIED_AS[outcome]] for outcome in asked if sums[TALLIED_AS[outcome]]}
        self.end = max(self.counts.values(), default=0)  # No place is past it.

    def first(self, size: int, narrowing: str, reach: int, **parameters: str) -> list[Target]:
        """The first that the join `narrowing` leaves, of about `reach` of each outcome."""
        if not self.counts:
            return []
        cases = " ".join(f"WHEN '{outcome}' THEN {count:d}" for outcome, count in self.counts.items())
        place = f"({_RANDOM} / 2 ** 64 * CASE outcome {cases} END)"
        bound = 2**64 * reach // min(self.counts.values())  # Quicker to test than the place.
        early = live("verdicts", f"{self._where} AND {_RANDOM} <= {bound:d}::UBIGINT" if bound < 2**64 else self._where)
        repeated = f"(step, rubric) IN (SELECT (step, rubric) FROM {self._tallies} WHERE repeats)"
        later = live("verdicts", f"{self._where} AND outcome != 'error' AND {repeated}")
        same = " AND ".join(f"v.{key} = w.{key}" for key in ("rollout", "rubric", "version"))
        rows = self._scope.rows(
            f"""WITH narrowed AS MATERIALIZED (FROM {early} {narrowing}),
            drawn AS (FROM narrowed SEMI JOIN {self._tallies} USING (rubric, version) WHERE {place} <= {reach:d})
            SELECT {_SUBJECT} FROM drawn v ANTI JOIN {later} w ON {same} AND (w.commit, w.row) > (v.commit, v.row)
            ORDER BY {place} LIMIT {size:d}""",
            **self._given,
            **parameters,
        )
        return [Target(**row) for row in rows]


def unlabelled(scope: Scope, wanted: Wanted, size: int) -> list[Target]:
    """The next verdicts that no person has labelled."""
    shuffle = _Shuffle(scope, wanted)
    join = f"ANTI JOIN {peoples_labels(scope.in_split)} USING ({_SUBJECT})"
    reach = size + _FIRST_REACH
    while True:
        targets = shuffle.first(size, join, reach)
        if len(targets) == size or reach >= shuffle.end:
            return targets
        reach *= 32


def labelled_once(scope: Scope, wanted: Wanted, size: int, reviewer: str) -> list[Target]:
    """The next verdicts that one person has labelled, who is not `reviewer`."""
    once = f"""(SELECT step, {_SUBJECT} FROM {peoples_labels(scope.in_split)}
        GROUP BY ALL HAVING count(*) = 1 AND min(judge) != $reviewer)"""
    if not scope.rows(f"FROM {once} LIMIT 1", reviewer=reviewer):
        return []
    shuffle = _Shuffle(scope, wanted)
    return shuffle.first(size, f"SEMI JOIN {once} USING (step, {_SUBJECT})", shuffle.end, reviewer=reviewer)


def target_of(scope: Scope, rollout: str, rubric: str) -> Target:
    """What an override is about: the newest version that the rollout was judged on, else the rubric's newest."""
    version, _ = version_to_judge(scope, rollout, rollout_place(scope, rollout).step, rubric)
    return Target(rollout, rubric, version)


def labels_on(scope: Scope, target: Target) -> dict[str, Given]:
    """Each person's label."""
    own = f"{scope.known} AND rollout = $rollout AND rubric = $rubric AND version = $version"
    rows = scope.rows(f"SELECT judge, outcome, reason FROM {peoples_labels(own)}", **target._asdict())
    return {row.pop("judge"): Given(**row) for row in rows}


def count_labels(scope: Scope, reviewer: str) -> int:
    labels = peoples_labels(f"{scope.known} AND judge = $reviewer")
    return scope.rows(f"SELECT count(*) AS n FROM {labels}", reviewer=reviewer)[0]["n"]
