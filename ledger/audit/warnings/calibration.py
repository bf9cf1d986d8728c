"""Judges whose errors, as people's labels show them, explain a retirement or prevent one."""

from collections.abc import Iterator, Sequence

from ....schemas.parts import AriseLifecycle
from ...projections.views import person
from ...reports.figures import counted, percent, span
from ...reports.names import rubric_versions
from ...reports.pool import events_about, folded_pool
from ...reports.runs import Row
from ...reports.scope import Scope
from ...reports.settings import settings_by_step
from ..corrected_windows import LabelCounts, corrected_windows, in_words
from ..labels import in_steps, labelled_steps, strata_of
from ..results import AuditWarning
from .retirements import about, in_force

MIN_LABELS = 10
_MIN_CHANCE = 0.8


def _labelled_windows(scope: Scope, counts: LabelCounts) -> Iterator[Row]:
    """Each rubric's labelled steps, as if they had retired it, for a run that has no windows of its own."""
    for (rubric, version), by_judge in counts.items():
        rows = [row for own in by_judge.values() for row in own]
        steps = labelled_steps(in_steps(rows, scope.steps) if scope.steps else rows)
        if steps:
            strata = strata_of(in_steps(rows, steps))
            window = {"rubric": rubric, "version": version, "first_step": steps[0], "step": steps[1], "until": None}
            window |= {"passed": strata.passed.verdicts, "applicable": strata.verdicts}
            yield window | {"verb": "would have retired", "evidence": {"retire_at": _threshold(scope)}}


def lenient(scope: Scope, retirements: Sequence[Row], counts: LabelCounts) -> Iterator[AuditWarning]:
    """Retirements where the corrected rate is below the threshold, and surely below the judge's."""
    warnings = list(_explained_by_errors(scope, retirements, counts))
    yield from warnings
    if not scope.run["driven"]:
        warned = {warning["subject"] for warning in warnings}
        windows = [window for window in _labelled_windows(scope, counts) if window["rubric"] not in warned]
        yield from _explained_by_errors(scope, windows, counts)


def _explained_by_errors(scope: Scope, retirements: Sequence[Row], counts: LabelCounts) -> Iterator[AuditWarning]:
    for retirement, one in corrected_windows(scope, in_force(scope, retirements), counts):
        threshold = retirement["evidence"]["retire_at"]
        if one["rate"] is None or one["high"] is None or one["labels"] < MIN_LABELS:
            continue
        if one["rate"] < threshold <= one["judged_rate"] and one["high"] < one["judged_rate"]:
            message = f"on a judge's errors, at a threshold of {100 * threshold:g}%: {in_words(one)}"
            yield about("judge-too-lenient", retirement, message, **one, threshold=threshold)


def _threshold(scope: Scope) -> float | None:
    """The pass rate at which rubrics retire: ARISE's own for a run that no recipe drives, or None if none do."""
    if not scope.run["driven"]:
        return AriseLifecycle().retire_at
    settings = settings_by_step(scope)
    lifecycle = settings[max(settings)].lifecycle if settings else None
    return lifecycle.retire_at if isinstance(lifecycle, AriseLifecycle) and lifecycle.retires else None


def _still_in_use(scope: Scope, warnings: Sequence[AuditWarning]) -> Iterator[AuditWarning]:
    """The warnings on the newest version of an active rubric, and on the judge whose verdicts count."""
    ids = [warning["subject"] for warning in warnings]
    pool = folded_pool(events_about(scope, *ids))
    among = "rubric IN (SELECT unnest($ids))"
    query = f"SELECT rubric, max(version) AS version FROM {rubric_versions(scope, among)} GROUP BY rubric"
    newest = {row["rubric"]: row["version"] for row in scope.rows(query, ids=ids)}
    query = f"""SELECT rubric, arg_max(judge, (step, passed + failed)) AS judge
        FROM {scope.tallies(f"{scope.in_split} AND {among}")} WHERE NOT {person("judge")} GROUP BY rubric"""
    counting = {row["rubric"]: row["judge"] for row in scope.rows(query, ids=ids)}
    for id_, warning in zip(ids, warnings, strict=True):
        judge = warning["evidence"]["judge"]
        is_retired = id_ in pool.rubrics and pool.rubrics[id_].status == "retired"
        if not is_retired and warning["evidence"]["version"] == newest[id_] and counting.get(id_, judge) == judge:
            yield warning


def _too_strict(rows: Sequence[Row], threshold: float) -> AuditWarning | None:
    steps = labelled_steps(rows)
    if steps is None:
        return None
    strata = strata_of(in_steps(rows, steps))
    sensitivity = strata.sensitivity
    if sensitivity is None or sensitivity >= threshold or strata.labels < MIN_LABELS:
        return None
    chance = strata.chance_of_sensitivity_below(threshold)
    if chance < _MIN_CHANCE:
        return None
    rubric = rows[0]["rubric"]
    message = (
        f"{rubric} may never reach its threshold of {100 * threshold:g}%: {rows[0]['judge']} passes only "
        f"{percent(sensitivity)} of what people pass, so a perfect policy would show that rate. "
        f"That is from {counted(strata.labels, 'label')} of {span(*steps)}."
    )
    evidence = {name: rows[0][name] for name in ("version", "judge")}
    evidence |= {"labels": strata.labels, "label_steps": steps, "sensitivity": sensitivity}
    evidence |= {"threshold": threshold, "chance": chance}
    return AuditWarning(kind="judge-too-strict", subject=rubric, message=message, evidence=evidence)


def strict(scope: Scope, counts: LabelCounts) -> Iterator[AuditWarning]:
    """Active rubrics whose judge probably has a sensitivity below the threshold."""
    threshold = _threshold(scope) if counts else None
    if threshold is None:
        return
    by_step = (rows for by_judge in counts.values() for rows in by_judge.values())
    found = (_too_strict(in_steps(rows, scope.steps) if scope.steps else rows, threshold) for rows in by_step)
    warnings = [warning for warning in found if warning]
    if warnings:
        yield from _still_in_use(scope, warnings)
