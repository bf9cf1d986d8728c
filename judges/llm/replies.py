"""Finds the JSON in a reply as models really write it: after thinking, in fences, amid prose, a little broken."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ...schemas.thinking import without_thinking
from .prompting import CAPABILITIES

_OPENING = re.compile(r"""\{\s*["'}\w/]|\[\s*[{"'\]]""")
_BEFORE_AN_ANSWER = re.compile(r"[\s,]*(`+\s*(json)?|<\w+>)?\s*", re.IGNORECASE)
_AFTER_AN_ANSWER = re.compile(r"[\s`.]*(</\w+>)?\s*")
_DECIDING_VALUE = re.compile(
    r"""["'](?:pass|fail)(?:ed)?["'](?!\s*:)"""
    r"""|:\s*["']?(?:(?:pass|fail)(?:ed)?|true|false|yes|no|not|(?:un)?met|n/?a|inapplicable|[012])(?![a-z\d])""",
    re.IGNORECASE,
)
_LONGEST_TO_REPAIR = 100_000


class Conflict(str):
    """Stands for a key that has several values. It reads as empty text, so no reader takes one for the answer."""

    values: tuple[Any, ...] = ()


def every_value(value: Any) -> tuple[Any, ...]:
    return value.values if isinstance(value, Conflict) else (value,)


def _with_conflicts(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, value in pairs:
        if record.setdefault(name, value) != value:
            conflict = Conflict()
            conflict.values = (*every_value(record[name]), *every_value(value))
            record[name] = conflict
    return record


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_with_conflicts)


def begins_with_json(reply: str) -> bool:
    text = without_thinking(reply)
    opening = _OPENING.search(text)
    return bool(opening and _BEFORE_AN_ANSWER.fullmatch(text[: opening.start()]))


def _repaired(text: str) -> Any:
    """Parses broken JSON. It gives a `Conflict` if the repair loses a word that could decide a verdict."""
    from json_repair import loads

    # Whatever follows the last bracket may be half a word, and half of "not_applicable" is "no".
    whole = text[: max(text.rfind("}"), text.rfind("]")) + 1]
    if len(whole) > _LONGEST_TO_REPAIR:
        return None
    try:
        value = loads(whole, skip_json_loads=True)
        kept = len(_DECIDING_VALUE.findall(json.dumps(value)))
    except (ValueError, RecursionError):
        return None
    return value if kept >= len(_DECIDING_VALUE.findall(whole)) else Conflict()


def json_values(reply: str) -> Iterator[Any]:
    """The JSON values that start a line, or end the reply after a sentence. JSON within a sentence is a quotation."""
    text = without_thinking(reply)
    position = 0
    follows_an_answer = True
    while opening := _OPENING.search(text, position):
        _, line_break, before = text[position : opening.start()].rpartition("\n")
        stands_alone = (line_break or follows_an_answer) and _BEFORE_AN_ANSWER.fullmatch(before)
        is_announced = re.search(r"[:.!]\s*(`+\s*(json)?\s*)?$", before[-40:], re.IGNORECASE)
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            if stands_alone or is_announced:
                yield _repaired(text[opening.start() :])
                return
            position = opening.end()
            follows_an_answer = False
            continue
        follows_an_answer = bool(stands_alone or (is_announced and _AFTER_AN_ANSWER.fullmatch(text, position)))
        if follows_an_answer:
            yield value


def unambiguous_values(reply: str) -> list[Any]:
    """The reply's JSON values, or none if one could not be repaired, since it may contradict the others."""
    values = list(json_values(reply))
    return [] if any(isinstance(value, Conflict) for value in values) else values


def lowered(value: Any) -> dict[str, Any]:
    """An object with its keys in one spelling; nothing, if it is no object."""
    items = value.items() if isinstance(value, Mapping) else ()
    return _with_conflicts((re.sub(r"[\s/-]+", "_", str(name).strip().casefold()), item) for name, item in items)


def first_of(record: Mapping[str, Any], *names: str) -> Any:
    return next((record[name] for name in names if name in record), None)


def text_of(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def texts_of(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    texts = (str(item).strip() for item in listed if isinstance(item, str | int))
    return [text for text in texts if text]


def capability_of(value: Any) -> str | None:
    return next((name for name in CAPABILITIES if name.casefold() == text_of(value).casefold()), None)


def last_with(reply: str, *names: str) -> dict[str, Any] | None:
    """The last object that has one of these keys, since a model that corrects itself does so at the end."""
    values = (item for value in json_values(reply) for item in (value if isinstance(value, list) else [value]))
    return next((record for record in reversed([*map(lowered, values)]) if record.keys() & names), None)


def last_value(reply: str, name: str) -> Any:
    return (last_with(reply, name) or {}).get(name)
