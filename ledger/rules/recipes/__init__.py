"""A recipe is a preset that picks one of each part. Users' settings are laid over it."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from ....schemas.dotted import nest
from ....schemas.errors import BadInput, suggest
from ....schemas.parts import PART_KINDS, DrGrpoLoss, OwnPart, Standardised
from ....schemas.settings import DEFAULT_RECIPE, MAX_ROLLOUTS_PER_STEP, Settings
from ....schemas.validation import validated
from ....schemas.values import is_mapping
from ..parts import Parts


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in files(__name__).iterdir() if file.name.endswith(".toml"))


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in over.items():
        below = merged.get(name)
        merged[name] = _merged(below, value) if is_mapping(below) and is_mapping(value) else value
    return merged


def _laid_over(values: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """The settings with one more, under its dotted name."""
    if name in (*PART_KINDS, "env", "model", "teacher") and isinstance(value, str):
        value = {"name": value}
    layer = nest(name, value)
    for kind in layer.keys() & PART_KINDS:
        chosen = layer[kind]
        if not is_mapping(chosen) or "name" not in chosen:
            continue
        if isinstance(chosen["name"], str) and ":" in chosen["name"]:
            layer[kind] = {**chosen, "name": "own", "source": chosen["name"]}
        current = values.get(kind)
        # Another part has other settings, so those of the part that it replaces go.
        if is_mapping(current) and any(current.get(key) != layer[kind].get(key) for key in ("name", "source")):
            values = {**values, kind: {}}
    return _merged(values, layer)


def _preset(recipe: str, *, simulated: bool) -> list[dict[str, Any]]:
    preset = tomllib.loads(files(__name__).joinpath(f"{recipe}.toml").read_text("utf-8"))
    when_simulated = preset.pop("simulated", {})
    return [preset, when_simulated] if simulated else [preset]


def _with_dr_grpo_defaults(settings: Settings) -> Settings:
    """Dr. GRPO is also a change to the advantage, and its loss needs the token limit. Neither overrides a user."""
    loss = settings.loss
    advantage = settings.advantage
    if not isinstance(loss, DrGrpoLoss):
        return settings
    if "max_tokens" not in loss.model_fields_set:
        loss = loss.model_copy(update={"max_tokens": settings.rollout.max_tokens})
    if isinstance(advantage, Standardised) and "divide_by_std" not in advantage.model_fields_set:
        advantage = advantage.model_copy(update={"divide_by_std": False})
    return settings.model_copy(update={"loss": loss, "advantage": advantage})


def resolve_settings(*layers: Mapping[str, Any], where: str = "", simulated: bool = False) -> Settings:
    """A recipe's settings with these layers over them, of which later ones win.

    A layer's names may be dotted, and a part may be given by its name alone.
    """
    recipe = next((layer["recipe"] for layer in reversed(layers) if "recipe" in layer), DEFAULT_RECIPE)
    place = f"{where}: " if where else ""
    names = recipe_names()
    if recipe not in names:
        hint = suggest(str(recipe), names) or f" Choose from {', '.join(names)}."
        raise BadInput(f"{place}there is no recipe {recipe!r}.{hint}")
    values: dict[str, Any] = {"recipe": recipe}
    for layer in (*_preset(recipe, simulated=simulated), *layers):
        for name, value in layer.items():
            values = _laid_over(values, name, value)
    settings = _with_dr_grpo_defaults(validated(Settings, values, where, noun="setting"))
    for kind in PART_KINDS:
        if not isinstance(getattr(settings, kind), OwnPart):
            getattr(Parts(settings), kind)  # Refuses a version that this release does not have.
    misfit = _misfit(settings)
    if misfit:
        raise BadInput(f"{place}{misfit}.")
    return settings


def _misfit(settings: Settings) -> str | None:
    """Why these parts cannot work together, or None if they can."""
    parts = Parts(settings)
    lifecycle = settings.lifecycle
    guidance = settings.guidance
    gate = settings.gate
    has_generator_steps = lifecycle.trains_generator and "generator" in parts.lifecycle.requires
    if has_generator_steps and not settings.reward.rewards_generator:
        return f'the lifecycle {lifecycle.name!r} needs reward = "roles", which alone rewards the Generator'
    ignores_rubrics = settings.reward.never_reads_verdicts and settings.advantage.never_reads_verdicts
    if lifecycle.adds_task_rubrics and ignores_rubrics:
        return f'nothing would read the rubrics of the lifecycle {lifecycle.name!r}. Set reward = "weighted"'
    if gate.compares_with_unguided and not guidance.is_off:
        return f'the gate {gate.name!r} compares guided rollouts with plain ones, so it needs guidance = "none"'
    if guidance.is_taken_out and gate.distils_from_teacher:
        scaffold = f"the guidance {guidance.name!r}" if guidance.is_scaffolding else "with guidance.as_scaffold a skill"
        return f"{scaffold} is taken out for training, but the gate {gate.name!r} would teach with it"
    if guidance.is_scaffolding and settings.steps < 2:
        return f"the guidance {guidance.name!r} fades over the run, so steps must be 2 or more"
    is_divided = isinstance(settings.advantage, Standardised) and settings.advantage.divide_by_std
    if isinstance(settings.loss, DrGrpoLoss) and is_divided:
        return (
            "Dr. GRPO does not divide advantages by their standard deviation, so its loss needs "
            "advantage.divide_by_std = false. Advantages that are already recorded keep their scale"
        )
    rounds = 1 if isinstance(gate, OwnPart) else parts.gate.oversample
    if rounds * settings.rollout.batch * settings.rollout.group > MAX_ROLLOUTS_PER_STEP:
        return f"gate.oversample times rollout.batch times rollout.group must be at most {MAX_ROLLOUTS_PER_STEP:,}"
    return None
