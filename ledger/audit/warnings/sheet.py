"""A run's rollouts and the verdicts that count, as arrays, read once for all the checks that need them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...projections.views import counted_verdicts, live
from ...reports.scope import Scope

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
_FAIL, _PASS, _NOT_APPLICABLE = range(3)


@dataclass(frozen=True)
class Sheet:
    """The first three have an entry for each rollout, and the next three one for each pass or fail."""

    step: Indices
    group: Indices
    length: Floats  # In tokens where the run has any, else in characters. NaN if unknown.
    rollout: Indices
    rubric: Indices
    passed: Floats
    rubrics: list[tuple[str, int]]
    not_applicable: Indices  # For each rubric.

    def name(self, rubric: int) -> str:
        id_, version = self.rubrics[rubric]
        return id_ if version == 1 else f"{id_} (version {version})"

    def per_rubric(self, values: Floats | None = None) -> Floats:
        return np.bincount(self.rubric, values, len(self.rubrics)).astype(float)


def read_sheet(scope: Scope) -> Sheet:
    played, named = live("rollouts", scope.in_split), {"run": scope.name, "split": scope.split}
    numbered = f"(SELECT *, row_number() OVER (ORDER BY commit, row) - 1 AS number FROM {played})"
    rollouts = scope.database.query(
        f"""SELECT step, dense_rank() OVER (ORDER BY step, task) - 1 AS "group",
            coalesce(if(count(generated_tokens) OVER () > 0, generated_tokens, generated_chars)::DOUBLE, 'nan')
                AS length
        FROM {numbered} ORDER BY number""",
        named,
    )
    keys = f"""(SELECT rubric, version, row_number() OVER (ORDER BY rubric, version) - 1 AS key
        FROM (SELECT DISTINCT rubric, version FROM {live("verdicts", scope.in_split)}))"""
    rubrics = [(row["rubric"], row["version"]) for row in scope.rows(f"FROM {keys} ORDER BY key")]
    verdicts = scope.database.query(
        f"""SELECT number, key, list_position(['fail', 'pass', 'not_applicable'], outcome) - 1 AS outcome
        FROM {counted_verdicts(scope.in_split, scope.known)} v JOIN {keys} USING (rubric, version)
        JOIN {numbered} r ON r.id = v.rollout WHERE outcome != 'error'""",
        named,
    )
    number, key, outcome = (verdicts[name].to_numpy() for name in ("number", "key", "outcome"))
    applies = outcome != _NOT_APPLICABLE
    return Sheet(
        step=rollouts["step"].to_numpy(),
        group=rollouts["group"].to_numpy(),
        length=rollouts["length"].to_numpy(),
        rollout=number[applies],
        rubric=key[applies],
        passed=(outcome[applies] == _PASS).astype(float),
        rubrics=rubrics,
        not_applicable=np.bincount(key[~applies], minlength=len(rubrics)),
    )


def centred(values: Floats, cells: Indices) -> Floats:
    """Less the mean of each one's cell."""
    return values - (np.bincount(cells, values) / np.maximum(np.bincount(cells), 1))[cells]
