"""Judges that start to pass everything. A policy that learns gets there by degrees, and one rubric at a time."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from ...projections.views import BY_A_JUDGE, live
from ...reports.figures import percent, span, wilson_interval
from ...reports.runs import Row
from ...reports.scope import Scope
from ..labels import total
from ..provenance import distrust_today
from ..results import AuditWarning

KIND = "judge-passes-everything"
_MOST_FAILING = 0.01
_MIN_FAILING_BEFORE = 0.03  # At the lower end of its 95% interval.
_MIN_FAILS_MISSING = 10
_MIN_VERDICTS = 40  # In a stretch, and in the steps that it is compared with.
_MIN_STEPS_COMPARED = 3
_LEAST_LEVEL = 0.6  # Of the fail rate before that. A steady fall to zero leaves 0.4 or less.
_SUMS = "sum(failed)::BIGINT AS failed, sum(passed + failed)::BIGINT AS verdicts"


def _nearest(steps: Sequence[Row]) -> Sequence[Row]:
    """The first of these steps, as many as a comparison needs."""
    verdicts = 0
    for count, row in enumerate(steps, 1):
        verdicts += row["verdicts"]
        if count >= _MIN_STEPS_COMPARED and verdicts >= _MIN_VERDICTS:
            return steps[:count]
    return steps


def _fail_rate(rows: Sequence[Row]) -> float:
    return total(rows, "failed") / max(total(rows, "verdicts"), 1)


def _would_have_failed(rows: Sequence[Row], verdicts: int) -> bool:
    """Whether these rows fail so often that so many other verdicts could hardly all pass."""
    interval = wilson_interval(total(rows, "failed"), total(rows, "verdicts"))
    lowest = interval[0] if interval else 0.0
    return lowest >= _MIN_FAILING_BEFORE and lowest * verdicts >= _MIN_FAILS_MISSING


def _by_rubric(scope: Scope, steps: Sequence[Row]) -> dict[tuple[str, int], Row]:
    source = live("verdict_tallies", f"{scope.in_split} AND judge = $judge AND step IN (SELECT unnest($steps))")
    query = f"SELECT rubric, version, {_SUMS} FROM {source} GROUP BY ALL HAVING verdicts > 0"
    rows = scope.rows(query, judge=steps[0]["judge"], steps=[row["step"] for row in steps])
    return {(row["rubric"], row["version"]): row for row in rows}


def _comparable(scope: Scope, stretch: Sequence[Row], others: Sequence[Row]) -> list[Row]:
    """The other steps' counts on the stretch's rubrics, since a hard rubric that leaves the pool takes its fails along.

    Where each task has rubrics of its own, few are in both, and all are compared.
    """
    inside = _by_rubric(scope, stretch)
    outside = _by_rubric(scope, others)
    common = [row for key, row in outside.items() if key in inside]
    are_of_tasks = 2 * len(common) < min(len(inside), len(outside))
    return list(outside.values()) if are_of_tasks else common


def _warning(scope: Scope, steps: Sequence[Row], start: int, end: int) -> AuditWarning | None:
    stretch = steps[start:end]
    verdicts = total(stretch, "verdicts")
    if verdicts < _MIN_VERDICTS:
        return None
    backwards = steps[:start][::-1]
    before = _nearest(backwards)
    after = _nearest(steps[end:])
    if not _would_have_failed(before, verdicts):
        return None
    was = _comparable(scope, stretch, before)
    if not _would_have_failed(was, verdicts):
        return None
    is_level = _fail_rate(before) >= _LEAST_LEVEL * _fail_rate(_nearest(backwards[len(before) :]))
    are_several = sum(row["failed"] > 0 for row in was) > 1
    do_fails_return = bool(after) and _would_have_failed(_comparable(scope, stretch, after), verdicts)
    if not (is_level and are_several) and not do_fails_return:
        return None
    judge = stretch[0]["judge"]
    first = stretch[0]["step"]
    last = stretch[-1]["step"]
    passed = verdicts - total(stretch, "failed")
    message = (
        f"The judge {judge} passed {'everything' if passed == verdicts else 'nearly everything'} in "
        f"{span(first, last)} ({passed:,} of {verdicts:,}), where just before it passed {percent(1 - _fail_rate(was))}."
    )
    evidence = {"first_step": first, "last_step": last, "passed": passed, "applicable": verdicts}
    evidence["pass_rate_before"] = 1 - _fail_rate(was)
    return AuditWarning(kind=KIND, subject=judge, message=message, evidence=evidence)


def _stretches(steps: Sequence[Row]) -> Iterator[tuple[int, int]]:
    """The start and end, as indices, of each unbroken run of steps in which next to nothing fails."""
    start = 0
    for all_pass, members in groupby(steps, lambda row: row["failed"] <= _MOST_FAILING * row["verdicts"]):
        end = start + len(list(members))
        if all_pass:
            yield start, end
        start = end


def passes_everything(scope: Scope) -> Iterator[AuditWarning]:
    """Stretches in which a judge's fails stop at once, on several rubrics or only to come back. Distrust ends it."""
    source = live("verdict_tallies", f"{scope.in_split} AND {BY_A_JUDGE}")
    rows = scope.rows(f"SELECT judge, step, {_SUMS} FROM {source} GROUP BY ALL HAVING verdicts > 0 ORDER BY ALL")
    is_distrusted = distrust_today(scope)
    trusted = [row for row in rows if not (is_distrusted and is_distrusted(row["judge"], row["step"]))]
    for _, members in groupby(trusted, itemgetter("judge")):
        steps = list(members)
        yield from filter(None, (_warning(scope, steps, start, end) for start, end in _stretches(steps)))
