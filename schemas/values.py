"""Field types that every model shares, so that nothing enters which cannot be stored and read back."""

import json
import re
from collections.abc import Mapping
from itertools import chain
from typing import Annotated, Any, Literal, TypeGuard

import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

LARGEST_COUNT = 2**31 - 1
LONGEST_NAME = 1000
DEEPEST_JSON = 250  # Pydantic cannot dump a model that nests a little deeper.
FROM_THE_LOG = "from the log"  # As a validation's context: the values were parsed from JSON just now.
_DICT_VALUES = dict[str, object].values
_SURROGATE = re.compile("[\ud800-\udfff]")


class Frozen(BaseModel):
    """The base of every model: immutable, with no unknown fields, NaN or infinity."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    def _derive(self, name: str, value: Any) -> None:
        """Sets a field of the frozen model, for a validator that fills it in from the others."""
        object.__setattr__(self, name, value)


class Bulk:
    """Marks a field that stays in the log: the database and the rules never read it."""


# These narrow users' data to containers of anything, where `isinstance` would leave the items' type unknown.
def is_mapping(value: object) -> TypeGuard[Mapping[Any, Any]]:
    return isinstance(value, Mapping)


def is_dict(value: object) -> TypeGuard[dict[Any, Any]]:
    return isinstance(value, dict)


def is_list(value: object) -> TypeGuard[list[Any]]:
    return isinstance(value, list)


def is_list_or_tuple(value: object) -> TypeGuard[list[Any] | tuple[Any, ...]]:
    return isinstance(value, list | tuple)


def clean_text(value: Any) -> Any:
    """Replaces lone surrogates, which models do write and UTF-8 cannot hold."""
    if isinstance(value, str) and not value.isascii():
        return _SURROGATE.sub("\ufffd", value)
    return value


def plain_number(value: Any) -> Any:
    """A NumPy or torch scalar as Python's own. Anything else stays as it is."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    raise ValueError(f"a {type(value).__name__} cannot be stored as JSON")


_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain)


def parsed(value: Any) -> Any:
    """What a JSON text holds. Any other text or value stays as it is."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def to_json(value: Any) -> str:
    return clean_text(_ENCODER.encode(value))


def stored_json(value: Any) -> str | bytes:
    """The text of `to_json`. Pydantic's encoder is faster, and agrees on a transcript of texts but not on floats."""
    try:
        if is_list(value) and set(map(type, chain.from_iterable(map(_DICT_VALUES, value)))) <= {str}:
            return pydantic_core.to_json(value)
    except (TypeError, ValueError):  # Not a list of objects, or a lone surrogate.
        pass
    return to_json(value)


def _json_copy(value: Any, info: ValidationInfo) -> Any:
    """A deep copy that JSON can hold, so that a caller who goes on changing a list cannot change a buffered event."""
    if info.context == FROM_THE_LOG:
        return value
    try:  # Pydantic's encoder is five times as fast, but takes more than JSON holds. What comes back equal was JSON.
        copy = pydantic_core.from_json(pydantic_core.to_json(value), allow_inf_nan=False)
        if copy == value:
            return copy
    except ValueError:
        pass
    try:
        copy = json.loads(to_json(value))
    except (TypeError, RecursionError) as error:
        raise ValueError(f"cannot be stored as JSON: {error}") from error
    if _depth(copy) > DEEPEST_JSON:
        raise ValueError(f"is nested more than {DEEPEST_JSON} deep")
    return copy


def _depth(value: Any) -> int:
    """How many lists and objects lie inside one another, at the most."""
    depth = 0
    level: list[Any] = [value]
    while containers := [item for item in level if type(item) in (list, dict)]:
        depth += 1
        level = [item for one in containers for item in (one.values() if hasattr(one, "values") else one)]
    return depth


def as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


Name = Annotated[str, Field(min_length=1, max_length=LONGEST_NAME)]
Text = Annotated[str, BeforeValidator(clean_text)]
Count = Annotated[int, Field(ge=0, le=LARGEST_COUNT)]
Version = Annotated[int, Field(ge=1, le=LARGEST_COUNT)]
JsonObject = Annotated[dict[str, Any], BeforeValidator(_json_copy)]
JsonObjects = Annotated[list[dict[str, Any]], BeforeValidator(_json_copy)]

Message = dict[str, Any]
Outcome = Literal["pass", "fail", "not_applicable", "error"]
Split = Literal["train", "eval", "probe"]
# Whose weights answer, and to what end. A "writer" is the policy's weights with no environment.
Role = Literal["policy", "generator", "initial", "writer"]
# Where guidance goes. A "scaffold" is in the system prompt, and a "skill-scaffold" wherever skills go.
Placement = Literal["system", "question", "scaffold", "skill-scaffold"]
SCAFFOLDS = ("scaffold", "skill-scaffold")  # The placements that are taken out again for training.
Source = Literal["train", "collect", "simulate", "drive", "record", "import"]

UNTYPED = "untyped"
GENERAL = "General"
BUILT_IN_JUDGE = "built-in"
VERIFIER_JUDGE = "harbor-verifier"  # Of the verdicts that a task's own tests give.
CONFIG_ACTOR = "config"
DRIVER_ACTOR = "driver"
TRL_ACTOR = "TRL"  # Of the advantages that TRL computed, which no rule of ours can recompute.
NO_JUDGE = "none"  # Of the error that is recorded when every judge passes a rubric on.
SET_BY_HAND = "set by a person"  # The cause of a verdict that is a decision, and so part of the history.
WITHDRAWN = "withdrawn by a person"  # The cause of the verdict by which a person takes back their earlier ones.


def is_person(name: str | None) -> bool:
    """Whether a judge or an actor is a person."""
    return name is not None and (name == "human" or name.startswith("human:"))


def is_rule(actor: str | None) -> bool:
    return actor not in (None, CONFIG_ACTOR, DRIVER_ACTOR, TRL_ACTOR) and not is_person(actor)


def author_of(actor: str | None) -> str:
    """An actor, as a message names it."""
    if is_rule(actor):
        return f"rule {actor}"
    return "the config" if actor == CONFIG_ACTOR else actor or "nobody"
