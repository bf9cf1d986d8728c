"""What a lifecycle would have decided on the verdicts that count today, beside what was decided."""

from collections.abc import Mapping, Sequence
from typing import Any

from ....schemas.decisions import RubricDecided
from ....schemas.errors import BadInput
from ....schemas.parts import LifecyclePart
from ...reports.runs import Row
from ...reports.scope import Scope
from ..provenance import reviews
from .by_counts import decide_from_counts
from .by_state import decide_from_state
from .scenario import Choice

_NO_CHANGE = (None, "keep", "watch")


def _row(decision: RubricDecided, recorded: str | None) -> Row:
    about = decision.model_dump(include={"step", "rubric", "action", "version", "cause", "first_step", "passed"})
    applicable = None if decision.passed is None else decision.passed + (decision.failed or 0)
    return about | {"applicable": applicable, "recorded": recorded}


def _differences(decisions: Sequence[Row], recorded: Mapping[tuple[int, str], str]) -> list[Row]:
    """To keep a rubric is to do nothing, so a window that only one side has is no difference in itself."""
    would_be = {(row["step"], row["rubric"]): row for row in decisions}
    differences = []
    for step, rubric in sorted(would_be.keys() | recorded.keys()):
        undecided = {"step": step, "rubric": rubric, "action": None, "recorded": recorded.get((step, rubric))}
        row = would_be.get((step, rubric), undecided | {"passed": None, "applicable": None, "cause": None})
        if row["action"] != row["recorded"] and not (row["action"] in _NO_CHANGE and row["recorded"] in _NO_CHANGE):
            differences.append(row)
    return differences


def _notes(scope: Scope, choice: Choice, decisions: Sequence[Row]) -> list[str]:
    part, every = choice.lifecycle, getattr(choice.lifecycle, "every", 1)
    if not choice.reviews_rubrics:
        return [f"The lifecycle {part.name!r} reviews no rubric."]
    shared = "SELECT bool_or(task IS NULL) AS any FROM rubrics WHERE run = $run"
    if not decisions and part.reviews_pass_rates and scope.run["driven"] and scope.rows(shared)[0]["any"] is False:
        return ["ARISE's lifecycle reviews the rubrics that all tasks share, and each of this run's belongs to a task."]
    if not decisions and part.reviews_pass_rates and scope.last_step < every:
        return [
            f"No window has closed by step {scope.last_step}: the first closes at step {every}. "
            f"Try --set lifecycle.every={max(scope.last_step, 1)}."
        ]
    if not decisions:
        return [f"No window has closed on a rubric that the lifecycle {part.name!r} reviews."]
    return ["No such lifecycle ran here. Each rubric is taken to have a skill, which starts hidden."] * choice.pretends


def chosen_lifecycle(scope: Scope) -> LifecyclePart:
    """The settings that a what-if with no changes would run."""
    return Choice(scope, {}, None).lifecycle


def what_if(scope: Scope, changes: Mapping[str, Any], recipe: str | None) -> Row:
    if scope.run["driven"] and scope.split != "train":
        raise BadInput(f"A lifecycle reviews training rollouts, so what-if cannot take the split {scope.split!r} here.")
    choice = Choice(scope, changes, recipe)
    made = decide_from_counts(scope, choice) if choice.needs_only_counts else decide_from_state(scope, choice)
    recorded = {(row["step"], row["rubric"]): row["action"] for row in reviews(scope, scope.known, with_counts=False)}
    decisions = [_row(one, recorded.get((one.step, one.rubric))) for one in made]
    decisions.sort(key=lambda row: (row["step"], row["rubric"]))
    differences = _differences(decisions, recorded) if recorded else []
    diverges = differences[0]["step"] if differences else None
    for row in (*decisions, *differences):
        row["estimate"] = diverges is not None and row["step"] > diverges
    first, last = scope.steps or (0, scope.last_step)
    return {
        "run": scope.name,
        "lifecycle": choice.lifecycle.model_dump(),
        "decisions": [row for row in decisions if first <= row["step"] <= last],
        "diverges_at_step": diverges,
        "differences": [row for row in differences if first <= row["step"] <= last],
        "recorded_decisions": len(recorded),
        "notes": _notes(scope, choice, decisions),
    }
