"""Finds the JSON in a reply as models really write it: after thinking, in fences, amid prose, a little broken."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .prompting import CAPABILITIES

_THINKING = re.compile(
    r"\s*(<(think|thinking|reasoning)>.*?(</\2>|\Z)|\[THINK\].*?(\[/THINK\]|\Z)"
    r"|<\|channel\|>analysis.*?(<\|channel\|>final.*?<\|message\|>|\Z))",
    re.DOTALL,
)
_END_OF_THINKING = re.compile(r"^[ \t]*</think>|</think>[ \t]*$", re.MULTILINE)
_OPENING = re.compile(r"""\{\s*["'}\w/]|\[\s*[{"'\]]""")
_BEFORE_AN_ANSWER = re.compile(r"[\s,]*(`+\s*(json)?|<\w+>)?\s*", re.IGNORECASE)
_AFTER_AN_ANSWER = re.compile(r"[\s`.]*(</\w+>)?\s*")
_DECIDING_VALUE = re.compile(r"""["'](?:pass|fail)(?:ed)?["'](?!\s*:)|:\s*(?:true|false)\b""", re.IGNORECASE)
_LONGEST_TO_REPAIR = 100_000


def _without_contradictions(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in pairs:
        values[name] = value if values.get(name, value) == value else ""
    return values


_DECODER = json.JSONDecoder(strict=False, object_pairs_hook=_without_contradictions)


def answer_part(reply: str) -> str:
    """Some chat templates open the thinking themselves, so that the reply has only its end."""
    thinking = _THINKING.match(reply) or _END_OF_THINKING.search(reply)
    return reply[thinking.end() :] if thinking else reply


def begins_with_json(reply: str) -> bool:
    text = answer_part(reply)
    opening = _OPENING.search(text)
    return bool(opening and _BEFORE_AN_ANSWER.fullmatch(text[: opening.start()]))


def _repaired(text: str) -> Any:
    """None if the repair loses a word that could decide a verdict, as it does of a key that is there twice."""
    from json_repair import loads

    # Whatever follows the last bracket may be half a word, and half of "not_applicable" is "no".
    whole = text[: max(text.rfind("}"), text.rfind("]")) + 1]
    try:
        value = loads(whole, skip_json_loads=True) if len(whole) <= _LONGEST_TO_REPAIR else None
        kept = len(_DECIDING_VALUE.findall(json.dumps(value)))
    except (ValueError, RecursionError):
        return None
    return value if kept >= len(_DECIDING_VALUE.findall(whole)) else None


def json_values(reply: str) -> Iterator[Any]:
    """Those that start a line, or that end the reply after a sentence. JSON within a sentence is a quotation."""
    text, position, follows_an_answer = answer_part(reply), 0, True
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
            position, follows_an_answer = opening.end(), False
            continue
        follows_an_answer = bool(stands_alone or (is_announced and _AFTER_AN_ANSWER.fullmatch(text, position)))
        if follows_an_answer:
            yield value


def lowered(value: Any) -> dict[str, Any]:
    """An object with its keys in one spelling; nothing, if it is no object."""
    items = value.items() if isinstance(value, Mapping) else ()
    return {re.sub(r"[\s/-]+", "_", str(name).strip().casefold()): item for name, item in items}


def first_of(record: Mapping[str, Any], *names: str) -> Any:
    return next((record[name] for name in names if name in record), None)


def text_of(value: Any) -> str:
    return value.strip() if isinstance(value, str) else ""


def texts_of(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return [text for item in listed if isinstance(item, str | int) and (text := str(item).strip())]


def capability_of(value: Any) -> str | None:
    return next((name for name in CAPABILITIES if name.casefold() == text_of(value).casefold()), None)


def last_with(reply: str, *names: str) -> dict[str, Any] | None:
    """The last object that has one of these keys, since a model that corrects itself does so at the end."""
    values = (item for value in json_values(reply) for item in (value if isinstance(value, list) else [value]))
    return next((record for record in reversed([*map(lowered, values)]) if record.keys() & names), None)


def last_value(reply: str, name: str) -> Any:
    return (last_with(reply, name) or {}).get(name)
