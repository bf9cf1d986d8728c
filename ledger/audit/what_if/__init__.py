"""What a lifecycle would have decided on the verdicts that count today, beside what was decided."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from ....schemas.decisions import RubricDecided
from ....schemas.dotted import flatten
from ....schemas.errors import BadInput
from ....schemas.parts import AriseLifecycle, LifecyclePart
from ...reports.lifetimes import NO_CHANGE
from ...reports.scope import Scope
from ..provenance import reviews
from ..results import WhatIf, WhatIfRow
from .by_counts import decide_from_counts
from .by_state import decide_from_state
from .distilling import gate_what_if
from .scenario import Scenario
from .undriven import MOST_IDLE_REVIEWS, UndrivenRerun


def _row(decision: RubricDecided, recorded: str | None) -> WhatIfRow:
    about = decision.model_dump(include={"step", "rubric", "action", "version", "cause", "first_step", "passed"})
    applicable = None if decision.passed is None else decision.passed + (decision.failed or 0)
    return cast(WhatIfRow, about | {"applicable": applicable, "recorded": recorded, "estimate": False})


def _decide(scope: Scope, scenario: Scenario, recorded: Mapping[tuple[int, str], str]) -> tuple[list[WhatIfRow], int]:
    """The scenario's decisions, and how many more there are that are not listed."""
    if scope.run["driven"]:
        decide = decide_from_counts if scenario.needs_only_counts else decide_from_state
        return [_row(one, recorded.get((one.step, one.rubric))) for one in decide(scope, scenario)], 0
    if not isinstance(scenario.lifecycle, AriseLifecycle):
        return [], 0
    rerun = UndrivenRerun(scope, scenario.lifecycle)
    rows = [_row(one, None) for one in rerun.decisions()]
    return rows + rerun.idle.rows(), 0 if rerun.idle.are_listed else rerun.idle.count


def _differences(decisions: Sequence[WhatIfRow], recorded: Mapping[tuple[int, str], str]) -> list[WhatIfRow]:
    """The reviews whose action differs from the run's. To keep a rubric equals not to review it."""
    would_be = {(row["step"], row["rubric"]): row for row in decisions}
    for (step, rubric), action in recorded.items():
        unreviewed = {"step": step, "rubric": rubric, "action": None, "recorded": action}
        no_evidence = {"passed": None, "applicable": None, "cause": None, "estimate": False}
        would_be.setdefault((step, rubric), cast(WhatIfRow, unreviewed | no_evidence))
    rows = (would_be[key] for key in sorted(would_be))
    changing = (row for row in rows if not {row["action"], row["recorded"]} <= {None, *NO_CHANGE})
    return [row for row in changing if row["action"] != row["recorded"]]


def _why_no_decisions(scope: Scope, part: LifecyclePart) -> str:
    if isinstance(part, AriseLifecycle):
        shared = "SELECT bool_or(task IS NULL) AS any FROM rubrics WHERE run = $run"
        if scope.run["driven"] and scope.rows(shared)[0]["any"] is False:
            return (
                "ARISE's lifecycle reviews the rubrics that all tasks share, and each of this run's belongs to a task."
            )
        if scope.last_step < part.every:
            return (
                f"No window has closed by step {scope.last_step}: the first closes at step {part.every}. "
                f"Try --set lifecycle.every={max(scope.last_step, 1)}."
            )
    return f"No window has closed on a rubric that the lifecycle {part.name!r} reviews."


def _notes(scope: Scope, scenario: Scenario, decisions: Sequence[WhatIfRow]) -> list[str]:
    if not scenario.lifecycle.reviews_rubrics:
        return [f"The lifecycle {scenario.lifecycle.name!r} reviews no rubric."]
    if not decisions:
        return [_why_no_decisions(scope, scenario.lifecycle)]
    if scenario.assumes_skills:
        return ["No such lifecycle ran here. Each rubric is taken to have a skill, which starts hidden."]
    return []


def _left_out_notes(left_out: int) -> list[str]:
    note = (
        f"{left_out:,} more reviews are left out: each is of a rubric with no verdict in its window, and changes "
        f"nothing. They are listed where the steps asked for have at most {MOST_IDLE_REVIEWS:,}."
    )
    return [note] if left_out else []


def _lifecycle_what_if(scope: Scope, changes: Mapping[str, Any], recipe: str | None) -> WhatIf:
    if scope.run["driven"] and scope.split != "train":
        raise BadInput(f"A lifecycle reviews training rollouts, so what-if cannot take the split {scope.split!r} here.")
    scenario = Scenario(scope, changes, recipe)
    recorded = {(row["step"], row["rubric"]): row["action"] for row in reviews(scope, scope.known, with_counts=False)}
    decisions, left_out = _decide(scope, scenario, recorded)
    decisions.sort(key=lambda row: (row["step"], row["rubric"]))
    differences = _differences(decisions, recorded) if recorded else []
    diverges = differences[0]["step"] if differences else None
    for row in (*decisions, *differences):
        row["estimate"] = diverges is not None and row["step"] > diverges
    first, last = scope.steps or (0, scope.last_step)
    return {
        "run": scope.name,
        "lifecycle": scenario.lifecycle.model_dump(),
        "decisions": [row for row in decisions if first <= row["step"] <= last],
        "diverges_at_step": diverges,
        "differences": [row for row in differences if first <= row["step"] <= last],
        "recorded_decisions": len(recorded),
        "left_out": left_out,
        "notes": _notes(scope, scenario, decisions) + _left_out_notes(left_out),
    }


def what_if(scope: Scope, changes: Mapping[str, Any], recipe: str | None) -> WhatIf:
    """Runs the run's lifecycle, or a recipe's, with these changes to its settings or the gate's. It writes nothing."""
    of_gate = {name: value for name, value in changes.items() if name.partition(".")[0] == "gate"}
    result = _lifecycle_what_if(scope, {name: changes[name] for name in changes if name not in of_gate}, recipe)
    if of_gate:
        named = {"name" if name == "gate" else name.removeprefix("gate."): v for name, v in flatten(of_gate).items()}
        result["gate"] = gate_what_if(scope, named)
    return result
