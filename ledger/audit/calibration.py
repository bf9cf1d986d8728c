"""How each judge errs on each rubric, by people's labels, and the pass rate corrected for that."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from ...schemas.errors import BadInput
from ...schemas.values import is_person
from ..projections.views import live, of_rubric
from ..reports.figures import counted, span
from ..reports.names import RUBRICS_NAMED_IN, require_judge, require_known
from ..reports.runs import Row
from ..reports.scope import Scope
from .labels import SUMMED_LABEL_COUNTS, in_steps, label_tallies, labelled_steps, strata_of, total
from .results import Calibration

_LEFT_OUT = {
    "distrusted": "on distrusted steps",
    "errors": "that ended in an error",
    "not_applicable": "not applicable",
}
FEW_LABELS = 20


def narrowed(scope: Scope, rubric: str | None, judge: str | None) -> tuple[str, str]:
    """Checks both names, and gives an SQL condition for each, on `$rubric` and `$judge`."""
    if rubric is not None:
        require_known(scope, "rubric", rubric, *RUBRICS_NAMED_IN)
    if judge is not None and is_person(judge):
        raise BadInput(f"{judge} is a person, and people give the labels. Name a judge, or use agreement.")
    if judge is not None:
        require_judge(scope, judge)
    return of_rubric(rubric), "true" if judge is None else "judge = $judge"


def rubrics_of_one_task(scope: Scope) -> str:
    """SQL for the rubrics that are each judged on one task only, if the run has several such and several tasks."""
    rollouts = f"(SELECT id AS rollout, task FROM {live('rollouts', scope.known)})"
    # One that was judged on more rollouts in a step than any task has there is of several tasks, and need not be read.
    most = f"SELECT max(n) FROM (SELECT count(*) AS n FROM {live('rollouts', scope.known)} GROUP BY step, task)"
    few = f"""SELECT rubric FROM {live("verdict_tallies", scope.known)}
        GROUP BY rubric HAVING max(if(repeats, 0, passed + failed)) <= ({most})"""
    verdicts = live("verdicts", f"{scope.known} AND rubric IN ({few})")
    return f"""SELECT rubric FROM {verdicts} JOIN {rollouts} USING (rollout)
        WHERE (SELECT min(task) != max(task) FROM {rollouts})
        GROUP BY rubric HAVING min(task) = max(task) QUALIFY count(*) OVER () > 1"""


def _notes_on_labels(rows: Sequence[Row], *, older_labels: bool) -> Iterator[str]:
    strata = strata_of(rows)
    older = counted(total(rows, "older_labels"), "label")
    if total(rows, "older_labels") and older_labels:
        yield f"This uses {older} given on an older wording, and assumes that people would say the same of this one."
    elif total(rows, "older_labels"):
        yield f"This leaves out {older} given on an older version. --older-labels carries them to this wording."
    steps = labelled_steps(rows)
    if steps is None:
        yield "No verdict has a label, so there is no corrected rate."
        return
    if not strata.is_covered:
        outcomes = "fails" if strata.passed.labels else "passes"
        yield f"None of the judge's {outcomes} has a label, so there is an interval but no rate. Label some."
    elif not (strata.passed.verdicts and strata.failed.verdicts):
        verb = "passed" if strata.passed.verdicts else "failed"
        yield f"The judge {verb} everything, so the rate is the labels' own."
    if strata.labels < min(FEW_LABELS, strata.verdicts):
        yield f"With fewer than {FEW_LABELS} labels, these figures are rough."
    if 2 * strata_of(in_steps(rows, steps)).verdicts < strata.verdicts:
        yield f"The labels are all of {span(*steps)}, and may not hold for the other steps. Narrow it with --steps."
    if total(rows, "disputed"):
        yield f"People disagree on {counted(total(rows, 'disputed'), 'label')}: the majority counts, then the latest."


def _calibration(rows: Sequence[Row], *, older_labels: bool) -> Calibration:
    strata = strata_of(rows)
    estimate = strata.corrected()
    left_out = {name: total(rows, name) for name in _LEFT_OUT}
    notes = list(_notes_on_labels(rows, older_labels=older_labels))
    is_of_interest = strata.labels or left_out["distrusted"] or not strata.verdicts
    if is_of_interest and any(left_out.values()):
        kinds = (f"{counted(number, 'verdict')} {_LEFT_OUT[name]}" for name, number in left_out.items() if number)
        notes.append(f"Left out: {', '.join(kinds)}.")
    return {
        "rubric": rows[0]["rubric"],
        "version": rows[0]["version"],
        "judge": rows[0]["judge"],
        "labels": strata.labels,
        "sensitivity": strata.sensitivity,
        "specificity": strata.specificity,
        "judged_rate": strata.judged_rate,
        "rate": estimate.rate,
        "low": estimate.low,
        "high": estimate.high,
        "verdicts": strata.verdicts,
        "labelled_passes": strata.passed.labels,
        "labelled_fails": strata.failed.labels,
        "label_steps": labelled_steps(rows),
        "left_out": left_out,
        "notes": notes,
    }


def calibrate(scope: Scope, rubric: str | None, judge: str | None, *, older_labels: bool) -> list[Calibration]:
    """A row for each version and judge of a rubric. With no `rubric`, those of one task share a row for each judge."""
    own, of_judge = narrowed(scope, rubric, judge)
    source = label_tallies(scope, f"{scope.in_split} AND {own}", older_labels=older_labels)
    is_pooled = f"rubric IN ({rubrics_of_one_task(scope)})" if rubric is None else "false"
    # Of the steps, only the first and last with a label matter. So those between stand as the last, and the rest as -1.
    rows = scope.rows(
        f"""WITH tallies AS MATERIALIZED {source},
        counts AS MATERIALIZED (
            SELECT * REPLACE (if(pooled, NULL, rubric) AS rubric, if(pooled, NULL, version) AS version)
            FROM (SELECT *, {is_pooled} AS pooled FROM tallies WHERE {of_judge})
        ),
        labelled AS (
            SELECT (rubric, version, judge) AS key, min(step) AS first_step, max(step) AS last_step
            FROM counts WHERE passed_labels + failed_labels > 0 GROUP BY key
        )
        SELECT rubric, version, judge,
            CASE WHEN step = first_step THEN step WHEN step BETWEEN first_step AND last_step THEN last_step ELSE -1 END
                AS step,
            {SUMMED_LABEL_COUNTS}
        FROM counts LEFT JOIN labelled ON key IS NOT DISTINCT FROM (rubric, version, judge)
        GROUP BY 1, 2, 3, 4 ORDER BY 1 NULLS FIRST, 2, 3""",
        rubric=rubric,
        judge=judge,
    )
    groups = groupby(rows, itemgetter("rubric", "version", "judge"))
    return [_calibration(list(members), older_labels=older_labels) for _, members in groups]
