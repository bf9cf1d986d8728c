"""Which lifecycle a what-if runs at each step."""

from collections.abc import Mapping
from typing import Any

from ....schemas.dotted import flatten
from ....schemas.errors import BadInput, suggest
from ....schemas.parts import AriseLifecycle, LifecyclePart
from ...reports.scope import Scope
from ...reports.settings import recorded_settings, settings_by_step
from ...rules.recipes import resolve_settings


def _require_of_the_lifecycle(changes: Mapping[str, Any]) -> None:
    for name in flatten(changes):
        if name.partition(".")[0] != "lifecycle":
            known = [f"lifecycle.{field}" for field in AriseLifecycle.model_fields]
            hint = f" Did you mean 'lifecycle.{name}'?" if f"lifecycle.{name}" in known else suggest(name, known)
            raise BadInput(
                f"what-if changes the lifecycle's settings alone, or a distilling gate's, and {name!r} is not one: it "
                f"would have needed other rollouts.{hint}"
            )


class Scenario:
    """The lifecycle to run at each step: a recipe's, else the run's own as it was then, else ARISE's, with changes."""

    def __init__(self, scope: Scope, changes: Mapping[str, Any], recipe: str | None) -> None:
        self._changes = {name: value for name, value in changes.items() if name != "recipe"}
        _require_of_the_lifecycle(self._changes)
        recipe = changes.get("recipe", recipe)
        self.recorded = settings_by_step(scope)
        now = recorded_settings(scope.database, scope.name)
        had = [settings.lifecycle for settings in (*self.recorded.values(), *filter(None, [now]))]
        own = [part for part in had if part.reviews_rubrics]
        is_another = recipe is not None and recipe != scope.run["recipe"]
        self._base = own[-1] if own else AriseLifecycle()
        if is_another:
            self._base = resolve_settings({"recipe": recipe}).lifecycle
        self._is_everywhere = is_another or not own
        self._made: dict[str, LifecyclePart] = {}  # Resolving settings is slow, and a run has many steps.
        self.lifecycle = self._changed(self._base)
        self.assumes_skills = self.lifecycle.reviews_pass_rates and not any(part.reviews_pass_rates for part in had)
        used = [self.lifecycle, *map(self.at, self.recorded)]
        self.needs_only_counts = all(part.reviews_pass_rates for part in used if part.reviews_rubrics)
        if not self.needs_only_counts and not scope.run["driven"]:
            raise BadInput(
                f"The lifecycle {self.lifecycle.name!r} needs the batches of a run that a recipe drove. On a recorded "
                "or imported run, use ARISE's."
            )

    def _changed(self, part: LifecyclePart) -> LifecyclePart:
        key = part.model_dump_json()
        if key not in self._made:
            layers = {"lifecycle": part.model_dump()}, self._changes
            self._made[key] = resolve_settings(*layers).lifecycle if self._changes else part
        return self._made[key]

    def at(self, step: int) -> LifecyclePart:
        if self._is_everywhere or step not in self.recorded:
            return self.lifecycle
        part = self.recorded[step].lifecycle
        return self._changed(part) if type(part) is type(self._base) else part
