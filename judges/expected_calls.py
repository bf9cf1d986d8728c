"""Which of a task's expected tool calls a rollout made."""

import re
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..schemas.facts import Rollout, is_policys_reply
from ..schemas.pair import read_call

Call = tuple[str, Mapping[str, Any]]

_COORDINATES = re.compile(r"\s*(-?\d{1,3}\.\d+)\s*,\s*(-?\d{1,3}\.\d+)\s*")
_NEARBY_DEGREES = Decimal("0.1")
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no spaces between words.
_MARKS = "\u0300-\u036f\u0900-\u0963\u0966-\u0dff"  # Accents, and Indic scripts, whose vowels are no letters to \w.
_WORD = re.compile(
    rf"""[/~.]*[a-z][\w-]*(?:[./@]+[\w-]+)+  # A path, a file name or an address is one word.
       | (?:(?<!\w)-)?\d+(?:[-/:.,]\d+)*      # So is a number, a date or a time.
       | [{_UNSPACED}]
       | (?:[^\W{_UNSPACED}]|[{_MARKS}])+
       | [-+*/^%=<>#@&|]                     # 2+2 is not 2*2.
    """,
    re.VERBOSE,
)


def calls_made(rollout: Rollout) -> list[Call]:
    """The name and arguments of each tool call that the policy made, in order."""
    listed = (message.get("tool_calls") for message in rollout.played if is_policys_reply(message))
    read = (read_call(call) for calls in listed if isinstance(calls, list) for call in calls)
    return [call for call in read if call]


def which_were_made(expected: Sequence[Mapping[str, Any]], made: Sequence[Call]) -> list[bool]:
    """For each expected call, whether it was made. A call meets one expected call at most."""
    return _paired(expected, made, _call_matches)


def _paired(expected: Sequence[Any], actual: Sequence[Any], matches: Callable[[Any, Any], bool]) -> list[bool]:
    """Whether each expected item gets an actual one of its own, in a maximum matching that favours the earlier."""
    fitting = [[place for place, given in enumerate(actual) if matches(wanted, given)] for wanted in expected]
    holders: dict[int, int] = {}

    def assign(item: int, tried: set[int]) -> bool:
        for place in sorted(fitting[item], key=holders.__contains__):
            if place not in tried:
                tried.add(place)
                if place not in holders or assign(holders[place], tried):
                    holders[place] = item
                    return True
        return False

    return [assign(item, set()) for item in range(len(expected))]


def _call_matches(expected: Mapping[str, Any], call: Call) -> bool:
    name, arguments = call
    return name == expected.get("name") and _value_matches(expected.get("arguments") or {}, arguments)


def _value_matches(expected: Any, actual: Any) -> bool:
    if isinstance(expected, str) and isinstance(actual, str):
        return _text_matches(expected, actual)
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        return all(key in actual and _value_matches(value, actual[key]) for key, value in expected.items())
    wanted = _as_texts(expected)
    given = _as_texts(actual)
    if wanted and given:
        return all(_paired(wanted, given, _text_matches))
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(map(_value_matches, expected, actual))
    return expected == actual and isinstance(expected, bool) == isinstance(actual, bool)


def _as_texts(value: Any) -> list[str]:
    """A string or a list of strings, as a list. Empty for anything else."""
    items = value if isinstance(value, list) else [value]
    return items if all(isinstance(item, str) for item in items) else []


def _words(text: str) -> str:
    """The text's words with a space on each side, so that a search within it finds whole words alone."""
    return "".join(f" {word} " for word in _WORD.findall(text.casefold()))


def _text_matches(expected: str, actual: str) -> bool:
    here = _COORDINATES.fullmatch(expected)
    there = _COORDINATES.fullmatch(actual)
    if here and there:
        return all(abs(Decimal(here[axis]) - Decimal(there[axis])) < _NEARBY_DEGREES for axis in (1, 2))
    wanted = _words(expected)
    given = _words(actual)
    if not wanted or not given:
        return expected.strip() == actual.strip()
    lacks_only_the_region = not re.search(r"\d", expected) and given == _words(expected.partition(",")[0])
    is_unspaced = re.fullmatch(f"[{_UNSPACED}]+", expected.strip()) is not None
    is_most_of_the_name = is_unspaced and given in wanted and 2 * len(given) > len(wanted)
    return wanted in given or lacks_only_the_region or is_most_of_the_name
