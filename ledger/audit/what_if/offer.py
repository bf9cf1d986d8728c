"""The settings that a what-if can vary on one run, with the run's own values."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ....schemas.parts import AriseLifecycle, LifecyclePart, OwnPart, Part, SpreadLifecycle
from ...projections.views import SHARED_RUBRICS, live
from ...reports.scope import Scope
from ...reports.settings import settings_of
from .distilling import variable_settings
from .scenario import Scenario

_OF_ARISE = ("activate_at", "retire_at", "every", "min_applicable")
_SWITCHES_OF_ARISE = ("retire_on_lower_bound", "retire_on_unguided", "retires")
# About what a second allows: reviews made from counts, or events folded into a state.
_FEW_REVIEWS = 6000
_FEW_EVENTS = 50_000


class Setting(NamedTuple):
    """A setting, with the bounds or the choices that its model gives it."""

    name: str
    value: Any
    low: float | None = None
    high: float | None = None
    choices: tuple[str, ...] = ()


class LifecycleOffer(NamedTuple):
    """The lifecycle that a what-if would run. It is ARISE's where the run's own reviews no rubric."""

    name: str
    is_the_runs: bool
    settings: list[Setting]


def _settings(part: Part, names: Sequence[str]) -> list[Setting]:
    described = type(part).model_json_schema()["properties"]
    settings = []
    for name in names:
        schema = described.get(name, {})
        schema = schema.get("anyOf", [schema])[0]
        low = schema.get("minimum", schema.get("exclusiveMinimum"))
        settings.append(Setting(name, getattr(part, name), low, schema.get("maximum"), tuple(schema.get("enum", ()))))
    return settings


def _read_by_reviews(part: LifecyclePart) -> Sequence[str]:
    """The other settings say what is proposed or judged, which a what-if keeps as it was recorded."""
    if isinstance(part, AriseLifecycle):
        return (*_OF_ARISE, *(["reinstate_below"] if part.watch_retired else []), *_SWITCHES_OF_ARISE)
    if isinstance(part, OwnPart):
        return [name for name, value in (part.model_extra or {}).items() if isinstance(value, int | float)]
    return ["keep"] if isinstance(part, SpreadLifecycle) else []


def _reviewed_by_arise(scope: Scope) -> str:
    """SQL for the tallies that ARISE's lifecycle reads. In a driven run, it reviews no task's own rubrics."""
    shared = f"rubric IN ({SHARED_RUBRICS})" if scope.run["driven"] else "true"
    return live("verdict_tallies", f"{scope.in_split} AND {shared}")


def lifecycle_offer(scope: Scope) -> LifecycleOffer | None:
    """None where the lifecycle would have no rubric to review."""
    part = Scenario(scope, {}, None).lifecycle
    settings = settings_of(scope)
    is_the_runs = settings is not None and settings.lifecycle.name == part.name
    reviewed = _reviewed_by_arise(scope) if part.reviews_pass_rates else live("rubrics", scope.known)
    if not scope.rows(f"SELECT 1 FROM {reviewed} LIMIT 1"):
        return None
    return LifecycleOffer(part.name, is_the_runs, _settings(part, _read_by_reviews(part)))


def gate_offer(scope: Scope) -> list[Setting]:
    """Empty unless the run's gate distils, and has decided on a group."""
    settings = settings_of(scope)
    if settings is None or not scope.rows(f"SELECT 1 FROM {live('gates', scope.in_steps)} LIMIT 1"):
        return []
    return _settings(settings.gate, variable_settings(settings.gate))


def is_quick(scope: Scope, changes: dict[str, Any]) -> bool:
    """Whether running the lifecycle with these changes takes about a second at most."""
    scenario = Scenario(scope, changes, None)
    if not scenario.needs_only_counts or not isinstance(scenario.lifecycle, AriseLifecycle):
        return scope.database.log.chain.events_after(0) <= _FEW_EVENTS
    # In a run that no recipe drove, a rubric is reviewed until the end, with verdicts or without.
    last = "max(step)" if scope.run["driven"] else scope.last_step
    windows = f"SELECT ({last} - min(step)) // {scenario.lifecycle.every:d} + 1 AS windows"
    by_rubric = f"{windows} FROM {_reviewed_by_arise(scope)} GROUP BY rubric"
    query = f"SELECT coalesce(sum(windows), 0) AS reviews FROM ({by_rubric})"
    return scope.rows(query)[0]["reviews"] <= _FEW_REVIEWS
