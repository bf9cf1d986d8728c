"""The evidence for warnings about judges."""

from collections.abc import Sequence
from dataclasses import replace

from ...projections.views import live
from ...reports.figures import span
from ...reports.scope import Scope
from ...reports.searching import Search, count_matches
from ..labels import peoples_labels
from ..results import AuditWarning
from .parts import (
    OWN_VERSION,
    PASS_RATE,
    Curve,
    Evidence,
    Examples,
    Point,
    Steps,
    by_step,
    named,
    recorded_verdicts,
)

_ERROR_RATE = "sum(errors) / sum(passed + failed + not_applicable + errors)"
_STEPS_BESIDE = 5  # How many before and after a change give examples.


def _of_judges(scope: Scope, judges: Sequence[str], value: str) -> list[Point]:
    source = live("verdict_tallies", f"{scope.in_split} AND list_contains($judges, judge)")
    return by_step(scope, "judge", value, source, judges=list(judges))


def _judged_by(scope: Scope, title: str, judge: str, outcome: str | None, steps: Steps) -> Examples:
    title = f"{title} in {span(*steps)}"
    search = Search(outcome=outcome, judge=judge, first_step=steps[0], last_step=steps[1])
    if count_matches(scope, search):
        return Examples(title, search)
    # A search finds no verdict that is distrusted, or that the judge has since replaced.
    source = recorded_verdicts(scope, steps, f"judge = $judge AND {'outcome = $outcome' if outcome else 'true'}")
    return named(scope, title, source, judge=judge, outcome=outcome)


def _before(step: int) -> Steps:
    return max(step - _STEPS_BESIDE, 0), max(step - 1, 0)


def _against_people(scope: Scope, warning: AuditWarning, marked: Steps, title: str, outcome: str) -> Evidence:
    """A judge's pass rate beside people's, and the rollouts on which it said `outcome` and a person the opposite."""
    found = warning["evidence"]
    own = {"rubric": warning["subject"], "version": found["version"], "judge": found["judge"]}
    where = f"{scope.in_split} AND {OWN_VERSION}"
    labels = f"(FROM {peoples_labels(where)} WHERE outcome IN ('pass', 'fail'))"
    points = by_step(scope, "judge", PASS_RATE, live("verdict_tallies", f"{where} AND judge = $judge"), **own)
    points += by_step(scope, "'people'", "avg((outcome = 'pass')::INTEGER)", labels, **own)
    verdicts = live("verdicts", f"{where} AND judge = $judge AND outcome IN ('pass', 'fail')")

    def latest(source: str) -> str:
        return f"(SELECT rollout, step, arg_max(outcome, (commit, row)) AS outcome FROM {source} GROUP BY ALL)"

    differing = f"""(SELECT rollout, step FROM {latest(verdicts)} judged
        JOIN {latest(labels)} labelled USING (rollout, step)
        WHERE judged.outcome = '{outcome}' AND labelled.outcome != '{outcome}')"""
    curve = Curve("Pass rate, by the judge and by people", points, [marked], found["threshold"])
    return Evidence([curve], [named(scope, title, differing, **own)], [warning["subject"]])


def too_lenient(scope: Scope, warning: AuditWarning) -> Evidence:
    window = warning["evidence"]["first_step"], warning["evidence"]["step"]
    return _against_people(scope, warning, window, "The judge passed, and a person failed", "pass")


def too_strict(scope: Scope, warning: AuditWarning) -> Evidence:
    first, last = warning["evidence"]["label_steps"]
    return _against_people(scope, warning, (first, last), "The judge failed, and a person passed", "fail")


def changed(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    judge = warning["subject"]
    tallies = live("verdict_tallies", f"{scope.in_steps} AND judge = $judge")
    splits = [row["split"] for row in scope.rows(f"SELECT DISTINCT split FROM {tallies} ORDER BY split", judge=judge)]
    if splits and scope.split not in splits:  # As for a judge of held-out rollouts alone.
        scope = replace(scope, split=splits[0])
    earlier = found.get("before", judge)
    changes = [found["step"]] if "before" in found else sorted({one["first_step"] for one in found["versions"][1:]})
    points = _of_judges(scope, [earlier, judge], PASS_RATE)
    step = changes[0]
    last_before = max((one["step"] for one in points if one["series"] == earlier and one["step"] < step), default=0)
    after = step, min(step + _STEPS_BESIDE - 1, max(scope.last_step, step))
    examples = [
        _judged_by(scope, "After the change,", judge, None, after),
        _judged_by(scope, "Before it,", earlier, None, _before(last_before + 1)),
    ]
    curve = Curve("The judge's pass rate", points, [(one, one) for one in changes])
    return Evidence([curve], [one._replace(split=scope.split) for one in examples])


def errors(scope: Scope, warning: AuditWarning) -> Evidence:
    found = warning["evidence"]
    judge = warning["subject"]
    points = _of_judges(scope, [judge], _ERROR_RATE)
    judged = [point["step"] for point in points] or [scope.last_step]
    steps = found.get("first_step", judged[0]), found.get("last_step", judged[-1])
    examples = _judged_by(scope, "The judge failed", judge, "error", steps)
    return Evidence([Curve("The judge's error rate", points, [steps])], [examples])


def passes_everything(scope: Scope, warning: AuditWarning) -> Evidence:
    judge = warning["subject"]
    steps = warning["evidence"]["first_step"], warning["evidence"]["last_step"]
    examples = [
        _judged_by(scope, "Passed", judge, "pass", steps),
        _judged_by(scope, "Failed just before,", judge, "fail", _before(steps[0])),
    ]
    return Evidence([Curve("The judge's pass rate", _of_judges(scope, [judge], PASS_RATE), [steps])], examples)
