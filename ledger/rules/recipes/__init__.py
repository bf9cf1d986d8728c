"""A recipe is a preset that picks one of each part. Users' settings are laid over it."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from typing import Any

from ....schemas.dotted import nest
from ....schemas.errors import BadInput, suggest
from ....schemas.parts import PART_KINDS
from ....schemas.settings import Settings
from ....schemas.validation import validated
from ..parts import parts_of

DEFAULT_RECIPE = "arise"


def recipe_names() -> list[str]:
    return sorted(file.name.removesuffix(".toml") for file in files(__name__).iterdir() if file.name.endswith(".toml"))


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in over.items():
        below = merged.get(name)
        merged[name] = _merged(below, value) if isinstance(below, Mapping) and isinstance(value, Mapping) else value
    return merged


def _laid_over(values: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    if name in (*PART_KINDS, "env", "model") and isinstance(value, str):
        value = {"name": value}
    layer = nest(name, value)
    for kind in PART_KINDS:
        # Another part has other settings, so those of the part that it replaces go.
        chosen, current = layer.get(kind), values.get(kind)
        if isinstance(chosen, Mapping) and "name" in chosen and isinstance(current, Mapping):
            values = values | {kind: current if current.get("name") == chosen["name"] else {}}
    return _merged(values, layer)


def resolve_settings(*layers: Mapping[str, Any], where: str = "") -> Settings:
    """Later layers win. A layer's names may be dotted, and a part may be given by its name alone."""
    recipe = next((layer["recipe"] for layer in reversed(layers) if "recipe" in layer), DEFAULT_RECIPE)
    if recipe not in (names := recipe_names()):
        hint = suggest(str(recipe), names) or f" Choose from {', '.join(names)}."
        raise BadInput(f"{where + ': ' if where else ''}there is no recipe {recipe!r}.{hint}")
    values: dict[str, Any] = {"recipe": recipe}
    for layer in (tomllib.loads(files(__name__).joinpath(f"{recipe}.toml").read_text("utf-8")), *layers):
        for name, value in layer.items():
            values = _laid_over(values, name, value)
    settings = validated(Settings, values, where, noun="setting")
    parts_of(settings)
    return settings
