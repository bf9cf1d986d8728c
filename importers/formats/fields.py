"""Field types for other tools' records, which may hold more than is read, and numbers that cannot be stored."""

import json
import math
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from ...schemas.secrets import secrets_in
from ...schemas.values import LARGEST_COUNT

_LONGEST_EXTRA = 2000


class Loose(BaseModel):
    """The base of models for other tools' records, which ignores unknown fields."""

    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True, defer_build=True, protected_namespaces=())


def as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def finite(value: Any) -> float | None:
    """The value as a float, or None for NaN, infinity and whatever is no number."""
    try:
        return float(value) if isinstance(value, int | float) and math.isfinite(value) else None
    except OverflowError:
        return None


def from_text(value: Any) -> Any:
    """The flag or the number that a text spells, as JSON writers leave NumPy's values. Any other stays as it is."""
    if not isinstance(value, str):
        return value
    word = value.strip().lower()
    try:
        return word == "true" if word in ("true", "false") else float(word)
    except ValueError:
        return value


def as_count(value: Any) -> int | None:
    return int(value) if finite(value) is not None and 0 <= value <= LARGEST_COUNT else None


def dig(value: Any, *names: str) -> Any:
    """What lies under these names, or None."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def first_of(value: Any, *names: str) -> Any:
    """What lies under the first of these names that has a value, or None."""
    found = (dig(value, name) for name in names)
    return next((one for one in found if one is not None), None)


def listed(value: Any) -> list[Any]:
    """A list as it is, None as an empty list, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def numbers_in(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: number for name, value in values.items() if (number := finite(value)) is not None}


def _is_worth_keeping(name: str, value: Any) -> bool:
    if isinstance(value, str):
        return 0 < len(value) <= _LONGEST_EXTRA and not secrets_in(value, name)
    return finite(value) is not None


def scalars_in(values: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, the flags, and the short texts that are no keys."""
    return {name: value for name, value in values.items() if _is_worth_keeping(name, value)}


AnyText = Annotated[str | None, BeforeValidator(as_text)]
Object = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
NoneIsEmpty = BeforeValidator(lambda value: [] if value is None else value)
Objects = Annotated[list[dict[str, Any]], NoneIsEmpty]
