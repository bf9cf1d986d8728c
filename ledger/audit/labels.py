"""Judges' verdicts beside people's labels on the same rollouts."""

from collections.abc import Sequence

from ...schemas.values import NO_JUDGE
from ..projections.views import live, person, standing_verdicts
from ..reports.pool import distrusted_steps
from ..reports.runs import Row
from ..reports.scope import Scope
from .correction import Strata, Stratum

_COUNTS = {
    "passed": "trusted AND outcome = 'pass'",
    "failed": "trusted AND outcome = 'fail'",
    "passed_labels": "trusted AND outcome = 'pass' AND label NOTNULL",
    "passed_passes": "trusted AND outcome = 'pass' AND label",
    "failed_labels": "trusted AND outcome = 'fail' AND label NOTNULL",
    "failed_passes": "trusted AND outcome = 'fail' AND label",
    "disputed": "trusted AND outcome IN ('pass', 'fail') AND label NOTNULL AND disputed",
    "older_labels": "trusted AND outcome IN ('pass', 'fail') AND has_older_label",
    "distrusted": "NOT trusted",
    "errors": "trusted AND outcome = 'error'",
    "not_applicable": "trusted AND outcome = 'not_applicable'",
}
LABEL_COUNTS = ", ".join(f"count(*) FILTER ({condition}) AS {name}" for name, condition in _COUNTS.items())
# The same, over a judge's tallies where no rollout has a second verdict, and so none has a label.
_TALLIED = {
    "passed": "if(trusted, passed, 0)",
    "failed": "if(trusted, failed, 0)",
    "distrusted": "if(trusted, 0, passed + failed + not_applicable + errors)",
    "errors": "if(trusted, errors, 0)",
    "not_applicable": "if(trusted, not_applicable, 0)",
}
SUMMED_LABEL_COUNTS = ", ".join(f"sum({name})::BIGINT AS {name}" for name in _COUNTS)


def trusted(scope: Scope) -> str:
    """An SQL condition that holds unless a verdict's judge is distrusted on its step."""
    steps: dict[str, list[int]] = {}
    for judge, step in distrusted_steps(scope):
        steps.setdefault(judge.replace("'", "''"), []).append(step)
    cases = [f"(judge = '{judge}' AND list_contains({own}, step))" for judge, own in steps.items()]
    return f"NOT ({' OR '.join(cases) or 'false'})"


def peoples_labels(where: str) -> str:
    """SQL for each person's latest verdict on each rollout and rubric version, unless they withdrew it."""
    in_range = "judge >= 'human' AND judge < 'human;'"  # By this DuckDB skips the blocks that hold no label.
    by_people = f"{where} AND {in_range} AND {person('judge')} AND outcome != 'error'"
    return f"""(FROM {standing_verdicts(by_people)}
        QUALIFY 1 = row_number() OVER (PARTITION BY rollout, rubric, version, judge ORDER BY commit DESC, row DESC))"""


def labelled_verdicts(scope: Scope, where: str, *, older_labels: bool = False) -> str:
    """SQL for each judge's latest verdict on each rollout and rubric version, with people's `label` or null.

    A label is true for a pass. It is the majority of each person's latest verdict, and of a tie the latest.
    With `older_labels`, a verdict with no label on its own version takes that on the nearest older one.
    """
    older = "coalesce(own.label, older.label)" if older_labels else "own.label"
    subject = "hash(rollout, rubric, version, judge)"  # Few are repeated, and only those need to be sorted.
    return f"""(
    WITH given AS MATERIALIZED (
        SELECT rollout, rubric, version, judge, step, outcome, commit, row, {trusted(scope)} AS trusted
        FROM {live("verdicts", f"{where} AND judge != '{NO_JUDGE}'")}
    ),
    repeated AS (SELECT {subject} FROM given GROUP BY ALL HAVING count(*) > 1),
    latest AS (
        FROM given WHERE {subject} NOT IN (FROM repeated)
        UNION ALL FROM given WHERE {subject} IN (FROM repeated) QUALIFY 1 = row_number() OVER (
            PARTITION BY rollout, rubric, version, judge ORDER BY outcome = 'error', commit DESC, row DESC)
    ),
    labels AS (
        SELECT rollout, rubric, version, avg((outcome = 'pass')::INTEGER) AS share, share NOT IN (0, 1) AS disputed,
            if(share = 0.5, arg_max(outcome, (commit, row)) = 'pass', share > 0.5) AS label
        FROM latest WHERE {person("judge")} AND trusted AND outcome IN ('pass', 'fail')
        GROUP BY rollout, rubric, version
    ),
    judged AS (FROM latest WHERE NOT {person("judge")}),
    older AS (
        SELECT rollout, rubric, later.version, arg_max(label, labels.version) AS label
        FROM (SELECT DISTINCT rollout, rubric, version FROM judged WHERE version > 1) later
        JOIN labels USING (rollout, rubric) WHERE labels.version < later.version GROUP BY ALL
    )
    SELECT judged.*, {older} AS label, own.disputed, own.label ISNULL AND older.label NOTNULL AS has_older_label
    FROM judged LEFT JOIN labels own USING (rollout, rubric, version)
    LEFT JOIN older USING (rollout, rubric, version))"""


def label_tallies(scope: Scope, where: str, *, older_labels: bool) -> str:
    """SQL for `LABEL_COUNTS` by rubric, version, judge and step. It reads only verdicts that may have a second."""
    keys = "rubric, version, judge, step"
    cells = f"SELECT (step, rubric) FROM verdict_tallies WHERE {where} AND (repeats OR {person('judge')})"
    is_read = f"(step, rubric) IN ({cells})"
    verdicts = labelled_verdicts(scope, f"{where} AND {is_read}", older_labels=older_labels)
    tallies = live("verdict_tallies", f"{where} AND NOT {is_read} AND judge != '{NO_JUDGE}'")
    return f"""(SELECT {keys}, {LABEL_COUNTS} FROM {verdicts} GROUP BY ALL
        UNION ALL SELECT {keys}, {", ".join(_TALLIED.get(name, "0") for name in _COUNTS)}
        FROM (SELECT *, {trusted(scope)} AS trusted FROM {tallies}))"""


def total(rows: Sequence[Row], name: str) -> int:
    return sum(row[name] for row in rows)


def strata_of(rows: Sequence[Row]) -> Strata:
    """The sum of rows that have `LABEL_COUNTS`."""
    passed, failed = (
        Stratum(total(rows, outcome), total(rows, f"{outcome}_labels"), total(rows, f"{outcome}_passes"))
        for outcome in ("passed", "failed")
    )
    return Strata(passed, failed)


def labelled_steps(rows: Sequence[Row]) -> list[int] | None:
    """The first and last step with a label, of rows that are by step."""
    steps = [row["step"] for row in rows if row["passed_labels"] or row["failed_labels"]]
    return [min(steps), max(steps)] if steps else None


def in_steps(rows: Sequence[Row], steps: Sequence[int]) -> list[Row]:
    return [row for row in rows if steps[0] <= row["step"] <= steps[1]]
