"""What a person might label next."""

from ..projections.views import live, person
from .runs import Row
from .scope import Scope

_STEPS_AT_ONCE = 40


def next_to_label(scope: Scope, rubric: str | None, outcome: str | None, skip: int) -> Row | None:
    """In a fixed, shuffled order, so that agreement is measured on a fair sample. No person has labelled it."""
    own = f"{scope.in_split} AND {'true' if rubric is None else 'rubric = $rubric'}"
    wanted = "outcome IN ('pass', 'fail')" if outcome is None else "outcome = $outcome"
    shuffled = f"SELECT DISTINCT step FROM {live('verdict_tallies', own)} ORDER BY md5(step::VARCHAR)"
    steps = [row["step"] for row in scope.rows(shuffled, rubric=rubric)]
    for first in range(0, len(steps), _STEPS_AT_ONCE):
        within = f"{own} AND step IN ({', '.join(map(str, steps[first : first + _STEPS_AT_ONCE]))})"
        rows = scope.rows(
            f"""SELECT rollout, rubric FROM {scope.verdicts(within)}
            WHERE {wanted} AND NOT {person("judge")} ORDER BY hash(rollout, rubric) LIMIT {skip + 1:d}""",
            rubric=rubric,
            outcome=outcome,
        )
        if len(rows) > skip:
            return rows[skip]
        skip -= len(rows)
    return None
