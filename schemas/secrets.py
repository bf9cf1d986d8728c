"""Finds and masks secrets. The log is immutable, so settings name an environment variable and never hold one."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from .values import is_dict, is_list_or_tuple, is_mapping

_SECRET_NAME = re.compile(r"(key|token|secret|password|passwd|pwd|authorization|credentials?)$", re.IGNORECASE)
_HARMLESS_NAME = re.compile(
    r"(^|[._-])((sort|answer|id|input|output|prompt|text|label|cache|primary)_key|(eos|bos|pad|stop|end|start)_token)$",
    re.IGNORECASE,
)
_KEY_SHAPE = r"\b(?:sk-|hf_|gh[pos]_|glpat-|xox[abp]-|AKIA|AIza)(?=[\w-]*\d)[\w-]{16,}"
_SECRET_VALUE = re.compile(rf"{_KEY_SHAPE}|^Bearer \S")
_SECRET_INSIDE = re.compile(r"(api.?key|secret|password|authorization)[\"']?\s*[=:]\s*[\"']?\S{6}", re.IGNORECASE)
_SECRET_URL = re.compile(r"://[^/\s:@]*:[^/\s]*@|://\S*[?&](api[-_]?key|key|token|access_token)=", re.IGNORECASE)
_SURELY_SECRET = r"api.?keys?|(?:access|private|auth).?(?:key|token)|secrets?|passw(?:or)?d|auth(?:orization)?"
_MAYBE_SECRET = r"keys?|tokens?|credentials?|pwd"
_NAMES_A_SECRET = re.compile(rf"(?:({_SURELY_SECRET})|{_MAYBE_SECRET})(?:_?\d+)?$", re.IGNORECASE)
_ASSIGNMENT = re.compile(
    rf"((?:{_SURELY_SECRET}|{_MAYBE_SECRET})(?:_?\d+)?)[\"']?\s*[=:]\s*[\"']?((?:Bearer |Basic )?[^\s\"'&,]+)",
    re.IGNORECASE,
)
_BY_ITS_SHAPE = re.compile(rf"://[^/\s:@]*:([^/\s]+)@|({_KEY_SHAPE})")
_HOLDS_A_KEY = re.compile(
    r"api.?(key|base)|authorization|(access|auth|api|secret).?(key|token)|client.?secret|headers?\b|url|endpoint",
    re.IGNORECASE,
)
_SETTINGS_NAME = re.compile(r"(metadata|parameters|attributes|config|settings)$", re.IGNORECASE)
SHORTEST_SECRET = 6
MASK = "[secret]"


def _looks_secret(name: str, value: str) -> bool:
    by_name = _SECRET_NAME.search(name) and not _HARMLESS_NAME.search(name) and len(value) >= SHORTEST_SECRET
    return bool(by_name or _SECRET_URL.search(value) or _SECRET_VALUE.search(value) or _SECRET_INSIDE.search(value))


def refuse_secrets(values: Any, name: str = "") -> None:
    """Raises ValueError if any of these nested settings looks like a secret."""
    if is_mapping(values):
        for key, value in values.items():
            refuse_secrets(value, f"{name}.{key}" if name else str(key))
    elif is_list_or_tuple(values):
        for value in values:
            refuse_secrets(value, name)
    elif isinstance(values, str | int) and _looks_secret(name, str(values)):
        raise ValueError(
            f"{name} looks like a secret, and settings are recorded for good. Put it in an environment variable, "
            "and give that variable's name in a setting that ends in _env"
        )


def secrets_in(values: Any, name: str = "") -> set[str]:
    """The keys and passwords in another tool's settings. A dummy such as "ollama" is too common a word to mask."""
    if is_mapping(values):
        return {secret for key, value in values.items() for secret in secrets_in(value, str(key))}
    if is_list_or_tuple(values):
        return {secret for value in values for secret in secrets_in(value, name)}
    if not isinstance(values, str):
        return set()
    found = {match[1] or match[2] for match in _BY_ITS_SHAPE.finditer(values)}
    for own_name, value in [(name, values), *_ASSIGNMENT.findall(values)]:
        named = _NAMES_A_SECRET.search(own_name)
        is_harmless = _HARMLESS_NAME.search(own_name) or "model" in own_name.lower() or not re.search(r"\d", value)
        if named and (named[1] or not is_harmless):
            found.add(re.sub("^(Bearer|Basic) ", "", value.strip()))
    return {one for one in found if len(one) >= 16 or (len(one) >= 8 and any(map(str.isdigit, one)))}


def api_keys_in(values: Any) -> set[str]:
    """The API keys in a log's record or a task's data, where a "secret" may only be the word to guess.

    It looks under the names of keys, headers and addresses at any depth, but not into lists, such as of messages.
    """
    found: set[str] = set()
    for name, value in values.items() if is_mapping(values) else ():
        if _may_hold_a_key(str(name)):
            found |= secrets_in(value, str(name))
        elif is_mapping(value):
            found |= api_keys_in(value)
        elif isinstance(value, str) and value.startswith("{") and _SETTINGS_NAME.search(str(name)):
            with suppress(ValueError, RecursionError):
                found |= api_keys_in(json.loads(value))
    return found


@lru_cache(maxsize=4096)
def _may_hold_a_key(name: str) -> bool:
    return bool(_HOLDS_A_KEY.search(name))


def keys_quoted_in(message: str) -> set[str]:
    """The keys in the addresses and the Authorization headers that an error's message quotes."""
    return secrets_in(re.findall(r"://\S+", message)) | secrets_in(re.findall(r"Bearer [\w.~+/=-]+", message), "token")


def without_keys(message: str) -> str:
    """Masks what has the shape of a key. A server that refuses a key often quotes it."""
    return re.sub(_KEY_SHAPE, MASK, message)


def _named_variables(values: Any, name: str = "") -> list[str]:
    if is_mapping(values):
        return [variable for key, value in values.items() for variable in _named_variables(value, str(key))]
    if is_list_or_tuple(values):
        return [variable for value in values for variable in _named_variables(value, name)]
    return [values] if name.endswith("_env") and isinstance(values, str) else []


def named_secrets(settings: Mapping[str, Any], environment: Mapping[str, str]) -> list[str]:
    """The values of the variables that settings ending in `_env` name, longest first."""
    values = {environment.get(variable, "").strip() for variable in _named_variables(settings)}
    return sorted((value for value in values if len(value) >= SHORTEST_SECRET), key=len, reverse=True)


def spellings(secret: str) -> list[str]:
    """A secret as it stands in plain text, in JSON and in a URL."""
    return list(dict.fromkeys((secret, secret.replace("/", "\\/"), json.dumps(secret)[1:-1], quote(secret, safe=""))))


def masked(value: Any, secrets: list[str]) -> Any:
    """The value with these secrets masked, at any depth."""
    if not secrets:
        return value
    if isinstance(value, str):
        for secret in secrets:
            for spelling in spellings(secret):
                value = value.replace(spelling, MASK)
        return value
    if is_dict(value):
        return {key: masked(item, secrets) for key, item in value.items()}
    return [masked(item, secrets) for item in value] if is_list_or_tuple(value) else value
