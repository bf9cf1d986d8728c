"""What a distilling gate would have decided with other settings, on the reward gaps that it recorded."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from ....schemas.errors import BadInput
from ....schemas.parts import GatePart, RewardGapGate, ScheduledDistilling
from ....schemas.validation import validated
from ...projections.views import live
from ...reports.runs import Row
from ...reports.scope import Scope
from ...reports.settings import settings_by_step, settings_of
from ...rules.gates.distilling import distilling_weight, opening_at
from ...rules.numbers import exact
from ..results import GateDifference, GateStep, GateWhatIf

_OF_THE_GAP = ("threshold", "shape", "softness")
_OF_THE_SCHEDULE = ("weight", "warmup_steps", "decay_steps", "floor")
_WEIGHTS_ROUNDED_TO = 2e-9


def variable_settings(gate: GatePart) -> tuple[str, ...]:
    """The gate's settings that need no other rollouts. With no weight it asked for no memory, and so has none."""
    if not isinstance(gate, ScheduledDistilling) or not gate.weight:
        return ()
    return (*_OF_THE_GAP, *_OF_THE_SCHEDULE) if isinstance(gate, RewardGapGate) else _OF_THE_SCHEDULE


def _changed(gate: GatePart, changes: Mapping[str, Any]) -> Any:
    return validated(type(gate), gate.model_dump() | dict(changes), "gate", noun="setting")


def _require_variable(gate: GatePart | None, changes: Mapping[str, Any]) -> None:
    variable = variable_settings(gate) if gate else ()
    for name in (name for name in changes if name not in variable):
        names = ", ".join(f"gate.{one}" for one in variable)
        hint = f"Choose from {names}." if variable else "It varies only a gate that distils, and this run has none."
        raise BadInput(f"what-if cannot change 'gate.{name}' on the recorded rollouts. {hint}")


def _recorded_groups(scope: Scope) -> list[Row]:
    turns = f"""(SELECT step, coalesce(steps_in_role, step - 1) AS steps_in_role
        FROM {live("batches", f"{scope.in_steps} AND refill = 0")})"""
    return scope.rows(f"""
        SELECT step, "group", task, weight, steps_in_role, try_cast(evidence->>'gap' AS DOUBLE) AS gap,
            try_cast(evidence->>'opening' AS DOUBLE) AS opening
        FROM {live("gates", scope.in_steps)} JOIN {turns} USING (step) ORDER BY commit, row""")


def gate_what_if(scope: Scope, changes: Mapping[str, Any]) -> GateWhatIf:
    """Weighs each group again under the run's gate as it was at that step, with these changes to its settings."""
    settings = settings_of(scope)
    _require_variable(settings.gate if settings else None, changes)
    assert settings is not None
    had = {step: own.gate for step, own in settings_by_step(scope).items() if type(own.gate) is type(settings.gate)}
    newest = _changed(settings.gate, changes)
    gates = {step: _changed(gate, changes) for step, gate in had.items()}

    @cache
    def weigh(step: int, steps_in_role: int, gap: float | None, opening: float) -> float:
        if gap is not None:
            opening = opening_at(exact(gap), gates[step])
        return distilling_weight(opening, steps_in_role, gates[step])

    steps: dict[int, GateStep] = {}
    differences: list[GateDifference] = []
    for row in _recorded_groups(scope):
        step = row["step"]
        recorded = row["weight"]
        weight = weigh(step, row["steps_in_role"], row["gap"], row["opening"]) if step in gates else recorded
        counts = steps.setdefault(step, {"step": step, "groups": 0, "recorded": 0, "distilled": 0})
        counts["groups"] += 1
        counts["recorded"] += recorded > 0
        counts["distilled"] += weight > 0
        if not math.isclose(weight, recorded, abs_tol=_WEIGHTS_ROUNDED_TO):
            is_estimate = bool(differences) and step > differences[0]["step"]
            differences.append(
                GateDifference(
                    step=step,
                    group=row["group"],
                    task=row["task"],
                    gap=row["gap"],
                    recorded=recorded,
                    weight=weight,
                    estimate=is_estimate,
                )
            )
    return {
        "settings": newest.model_dump(),
        "steps": list(steps.values()),
        "diverges_at_step": differences[0]["step"] if differences else None,
        "differences": differences,
    }
