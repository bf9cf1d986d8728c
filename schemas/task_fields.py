"""Finds a task's fields in a row by dotted paths, and tells which fields were left unread."""

import ast
import json
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from .values import is_list, is_mapping

_SEPARATOR = re.compile(r"[\s_-]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ITEM_NUMBER = re.compile(r"\.\d+(?=\.|$)")
_LIKE_CRITERIA = re.compile(r"rubric|criteri|checklist|check_list|assertions|requirements|(^|_)(checks|grading)(_|$)")
_LIKE_AN_ANSWER = re.compile(
    r"(^|_)(answers?|solutions?|gold|golden|ideal|ground_?truth|gt)(_|$)"
    r"|^(reference|target|label|expected|correct)s?(_(output|response|result|text|completion))?$"
)
_WITHOUT_COMMAS = re.compile(r"""['"]\s+['"]""")  # As NumPy prints an array. Python would join its texts into one.
_DEEPEST_SEARCH = 3
_LONGEST_PYTHON_LITERAL = 1_000_000


class Found(NamedTuple):
    """A value, and the path in the row that led to it."""

    path: str
    value: Any


@lru_cache(maxsize=4096)
def plain_name(key: Any) -> str:
    """A field's name without the differences that do not count: `Task ID` is `task_id`."""
    return _SEPARATOR.sub("_", str(key).strip().casefold())


def _has_brackets(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith(("[", "{"))


def parsed_json(value: Any) -> Any:
    """The list or object that a text spells as JSON. Else the value itself."""
    if _has_brackets(value):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def parsed(value: Any) -> Any:
    """As `parsed_json`, and also for Python's spelling, which is how pandas writes a list into a cell."""
    value = parsed_json(value)
    if not _has_brackets(value) or len(value) > _LONGEST_PYTHON_LITERAL or _WITHOUT_COMMAS.search(value):
        return value
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        with warnings.catch_warnings(action="ignore"):
            literal = ast.literal_eval(value.strip())
        return json.loads(json.dumps(literal))
    return value


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str | list | Mapping) and not value)


def key_named(row: Mapping[str, Any], name: str) -> str | None:
    if name in row:
        return name
    wanted = plain_name(name)
    return next((key for key in row if plain_name(key) == wanted), None)


def value_at(value: Any, path: str) -> Any:
    """The value under a dotted path, or None. A number picks an item of a list, and a name is taken from each item."""
    value = parsed(value)
    first, _, rest = path.partition(".")
    if is_mapping(value):
        whole = key_named(value, path)  # A flattened table has the dots in its columns' names.
        if whole is not None:
            return value[whole]
        key = key_named(value, first) if rest else None
        return None if key is None else value_at(value[key], rest)
    if not is_list(value):
        return None
    if first.isdecimal():
        item = value[int(first)] if int(first) < len(value) else None
        return value_at(item, rest) if rest else item
    gathered: list[Any] = []
    for item in value:
        inner = value_at(item, path)
        if inner is not None:
            gathered += inner if is_list(inner) else [inner]
    return gathered or None


def first_found(row: Mapping[str, Any], paths: Collection[str]) -> Found | None:
    for path in paths:
        value = value_at(row, path)
        if not is_blank(value):
            return Found(path, value)
    return None


def field_of(path: str) -> str:
    """A path as `unread_fields` knows it: with plain names, and without the numbers that pick a list's items."""
    return _ITEM_NUMBER.sub("", plain_name(path))


def _members(value: Any) -> Iterator[tuple[str, Any]]:
    value = parsed(value)
    for item in value if is_list(value) else [value]:
        if is_mapping(item):
            yield from item.items()


def unread_fields(value: Any, read: Collection[str], prefix: str = "") -> Iterator[Found]:
    """The fields that none of the `read` paths leads to. Those are as `field_of` gives them."""
    for key, member in _members(value):
        path = f"{prefix}{key}"
        plain = field_of(path)
        if plain in read or is_blank(member):
            continue
        if any(one.startswith(f"{plain}.") for one in read):
            yield from unread_fields(member, read, f"{path}.")
        else:
            yield Found(path, member)


def _resembles(found: Found) -> str | None:
    name = plain_name(_CAMEL_HUMP.sub("_", found.path.rpartition(".")[2]))
    if _LIKE_CRITERIA.search(name) or any(plain_name(key) == "criterion" for key, _ in _members(found.value)):
        return "rubrics"
    return "answer" if _LIKE_AN_ANSWER.search(name) else None


def suspects_in(found: Found, taken: Collection[Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    """The paths in an unread field that look like "rubrics" or an "answer". A copy of a `taken` value is neither."""
    if is_blank(found.value) or found.value in taken:
        return
    kind = _resembles(found)
    if kind is not None:
        yield found.path, kind
    elif depth < _DEEPEST_SEARCH:
        for key, member in _members(found.value):
            yield from suspects_in(Found(f"{found.path}.{key}", member), taken, depth + 1)
