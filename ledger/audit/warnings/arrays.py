"""A run's rollouts and the verdicts that count, as arrays, read once for all the checks that need them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...projections.views import live
from ...reports.scope import Scope
from ..results import LEFT_OUT, AuditWarning

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
MOST_VERDICTS = 600_000
MIN_G = 20.0  # The statistic from which a likelihood-ratio test warns.


@dataclass(frozen=True)
class RunArrays:
    """A run as columns: the first three have an entry for each rollout, the next three for each pass or fail."""

    step: Indices
    group: Indices
    length: Floats  # In tokens where the run has any, else in characters. NaN if unknown.
    rollout: Indices
    rubric: Indices
    passed: Floats
    rubrics: list[tuple[str, int]]
    one_group_in: int  # Above 1, this is a sample.

    def name(self, rubric: int) -> str:
        id_, version = self.rubrics[rubric]
        return id_ if version == 1 else f"{id_} (version {version})"

    def per_rubric(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.rubric, values, len(self.rubrics)).astype(float)


def read_arrays(scope: Scope) -> RunArrays:
    """Reads the scope's passes and fails; past `MOST_VERDICTS`, those of a fixed sample of the groups."""
    tallies = live("verdict_tallies", scope.in_split)
    total = scope.rows(f"SELECT coalesce(sum(passed + failed), 0)::BIGINT AS n FROM {tallies}")[0]["n"]
    one_group_in = total // MOST_VERDICTS + 1
    played = live("rollouts", f"{scope.in_split} AND hash(step, task) % {one_group_in:d} = 0")
    numbered = f"(SELECT *, row_number() OVER (ORDER BY commit, row) - 1 AS number FROM {played})"
    rollouts = scope.query(
        f"""SELECT step, dense_rank() OVER (ORDER BY step, task) - 1 AS "group",
            coalesce(if(count(generated_tokens) OVER () > 0, generated_tokens, generated_chars)::DOUBLE, 'nan')
                AS length
        FROM {numbered} ORDER BY number"""
    )
    keys = f"""(SELECT rubric, version, row_number() OVER (ORDER BY rubric, version) - 1 AS key
        FROM (SELECT DISTINCT rubric, version FROM {tallies}))"""
    rubrics = [(row["rubric"], row["version"]) for row in scope.rows(f"FROM {keys} ORDER BY key")]
    verdicts = scope.query(
        f"""SELECT number, key, outcome = 'pass' AS passed
        FROM {scope.verdicts(scope.in_split)} v JOIN {keys} USING (rubric, version)
        JOIN {numbered} r ON r.id = v.rollout WHERE outcome IN ('pass', 'fail')"""
    )
    return RunArrays(
        step=rollouts["step"].to_numpy(),
        group=rollouts["group"].to_numpy(),
        length=rollouts["length"].to_numpy(),
        rollout=verdicts["number"].to_numpy(),
        rubric=verdicts["key"].to_numpy(),
        passed=verdicts["passed"].to_numpy().astype(float),
        rubrics=rubrics,
        one_group_in=one_group_in,
    )


def sampled(scope: Scope, arrays: RunArrays) -> Iterator[AuditWarning]:
    """Says how many passes and fails the arrays lack, if they are a sample."""
    if arrays.one_group_in == 1:
        return
    query = f"SELECT coalesce(sum(passed + failed), 0)::BIGINT AS n FROM {scope.tallies(scope.in_split)}"
    total = scope.rows(query)[0]["n"]
    left_out = total - len(arrays.passed)
    message = (
        f"The checks reward-falls, tracks-length and always-agree read one group in {arrays.one_group_in}, and left "
        f"out {left_out:,} of {total:,} passes and fails. They read all of --steps that hold under {MOST_VERDICTS:,}."
    )
    yield AuditWarning(kind=LEFT_OUT, subject="sample", message=message, evidence={"left_out": left_out, "of": total})


def centred(values: Floats, cells: Indices) -> Floats:
    """Subtracts from each value the mean of its cell."""
    return values - (np.bincount(cells, values) / np.maximum(np.bincount(cells), 1))[cells]


def log_likelihood(hits: Floats, trials: Floats) -> Floats:
    """The binomial log-likelihood of these counts at their own rate, for a likelihood-ratio test."""
    rate = np.clip(hits / np.maximum(trials, 1e-9), 1e-12, 1 - 1e-12)
    return hits * np.log(rate) + (trials - hits) * np.log1p(-rate)
