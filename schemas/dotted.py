"""Nested settings under dotted names, such as `lifecycle.retire_at`."""

from collections.abc import Mapping
from typing import Any

from .errors import BadInput
from .values import is_mapping


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if is_mapping(value):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nest(name: str, value: Any) -> dict[str, Any]:
    first, _, rest = name.partition(".")
    if not first:
        raise BadInput(f"A setting's name is missing before {name!r}.")
    return {first: nest(rest, value) if rest else value}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The old and the new value of each dotted name that differs."""
    before = flatten(old)
    after = flatten(new)
    names = sorted(before.keys() | after.keys())
    return {name: [before.get(name), after.get(name)] for name in names if before.get(name) != after.get(name)}
