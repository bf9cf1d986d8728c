"""Draws verdicts for people to label, at random within each of a judge's outcomes."""

from ...schemas.errors import BadInput
from ...schemas.values import LARGEST_COUNT
from ..projections.views import live
from ..reports.runs import Row
from ..reports.scope import Scope
from .calibration import narrowed
from .labels import labelled_verdicts, peoples_labels


def unlabelled_sample(scope: Scope, size: int, rubric: str | None, judge: str | None) -> list[Row]:
    """Verdicts that no person has given one beside, half from each outcome where it can, in a fixed shuffled order.

    They are on the newest version that the judge has judged. `commit` and `row` are the rollout's.
    """
    if type(size) is not int or not 1 <= size <= LARGEST_COUNT:
        raise BadInput(f"A sample has 1 or more verdicts, and not {size!r:.60}.")
    of_rubric, of_judge = narrowed(scope, rubric, judge)
    where = f"{scope.in_split} AND {of_rubric}"
    judged = f"(FROM {labelled_verdicts(scope, where)} WHERE {of_judge} AND trusted AND outcome IN ('pass', 'fail'))"
    judges = scope.rows(f"SELECT DISTINCT judge FROM {judged} ORDER BY judge", rubric=rubric, judge=judge)
    if len(judges) > 1:
        names = ", ".join(row["judge"] for row in judges)
        raise BadInput(f"A sample is of one judge's verdicts. Name one with --judge: {names}.")
    rows = scope.rows(
        f"""WITH newest AS (FROM {judged} QUALIFY version = max(version) OVER (PARTITION BY rubric)),
        drawn AS (
            SELECT rollout, rubric, version
            FROM newest ANTI JOIN {peoples_labels(where)} USING (rollout, rubric, version)
            ORDER BY row_number() OVER (PARTITION BY outcome ORDER BY md5(rollout || '/' || rubric)), outcome
            LIMIT {size:d}
        ),
        wordings AS (
            SELECT id AS rubric, version, arg_max(criterion, commit) AS criterion
            FROM {live("rubrics", scope.known)} GROUP BY id, version
        )
        SELECT rollout, rubric, version, criterion, commit, row
        FROM drawn LEFT JOIN wordings USING (rubric, version)
        JOIN (SELECT id AS rollout, commit, row FROM {live("rollouts", scope.in_split)}) USING (rollout)
        ORDER BY md5('shuffled/' || rollout || '/' || rubric)""",
        rubric=rubric,
        judge=judge,
    )
    if not rows:
        cause = "Every pass and fail has a label already" if judges else "No trusted judge has given a pass or a fail"
        raise BadInput(f"{cause}, so there is nothing to sample.")
    return rows
