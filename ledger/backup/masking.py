"""Replaces what a pattern matches, in text and inside JSON."""

import json
import re
from collections.abc import Sequence
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.values import to_json

_MASK = re.compile(r"\[redacted-\d+\]")
_JSON_STRING = re.compile(r'(?<!\\)"(?:[^"\\]++|\\.)*+"')


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"--redact is not a regular expression: {error}.") from None
    if compiled.search(""):
        raise BadInput("--redact matches even an empty text. Make it match the secret alone.")
    return compiled


class Mask:
    """Each different text gets a number of its own, so that ids which held one stay apart and still refer."""

    def __init__(self, patterns: Sequence[str]) -> None:
        if not patterns:
            raise BadInput("Give a pattern to redact.")
        self._patterns = [_compiled(pattern) for pattern in patterns]
        self.first_number = 1
        self._masks: dict[str, str] = {}

    @property
    def texts(self) -> int:
        return len(self._masks)

    def text(self, text: str) -> str:
        """Also behind the escapes of JSON that is held as text, as a tool call's arguments are."""
        masked = self._as_written(text)
        return _JSON_STRING.sub(self._unescaped, masked) if "\\" in masked else masked

    def _unescaped(self, literal: re.Match[str]) -> str:
        try:
            value = json.loads(literal[0])
        except ValueError:
            return literal[0]
        return literal[0] if (masked := self.text(value)) == value else json.dumps(masked)

    def _as_written(self, text: str) -> str:
        """Matches that overlap become one mask, so that no pattern hides a part of a secret from another."""
        spans = sorted(match.span() for pattern in self._patterns for match in pattern.finditer(text) if match[0])
        in_masks = {place for mask in _MASK.finditer(text) for place in range(*mask.span())} if spans else set[int]()
        joined: list[list[int]] = []
        for start, end in (span for span in spans if not in_masks.issuperset(range(*span))):
            if joined and start < joined[-1][1]:
                joined[-1][1] = max(end, joined[-1][1])
            else:
                joined.append([start, end])
        pieces, done = [], 0
        for start, end in joined:
            pieces += [text[done:start], self._mask_of(text[start:end])]
            done = end
        return "".join(pieces) + text[done:]

    def json(self, stored: str, *, numbers_too: bool) -> str:
        """By its values, since JSON's escapes would hide a secret from the pattern."""
        value = json.loads(stored)
        masked = self._value(value, numbers_too)
        return stored if masked == value else to_json(masked)

    def _mask_of(self, secret: str) -> str:
        return self._masks.setdefault(secret, f"[redacted-{self.first_number + len(self._masks)}]")

    def _value(self, value: Any, numbers_too: bool) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self._value(item, numbers_too) for item in value]
        if isinstance(value, dict):
            return {self.text(key): self._value(item, numbers_too) for key, item in value.items()}
        if numbers_too and type(value) in (int, float) and (masked := self.text(str(value))) != str(value):
            return masked
        return value
