"""Ids that depend on what a log holds, and not on its name, its place or its layout."""

import json
import re
from hashlib import sha256
from typing import Any

from ...schemas.values import clean_text

_CANONICAL = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
_DIGITS = 12
_LONGEST = 400
_SLUG_CHARS = 48
_WORD = re.compile(r"[^\W_]+")


def digest(*values: Any) -> str:
    return sha256(_CANONICAL(values).encode()).hexdigest()[:_DIGITS]


def bounded(name: str) -> str:
    """A name of any length as an id."""
    return clean_text(name if len(name) <= _LONGEST else f"{name[:_LONGEST]}-{digest(name)}")


def named_after(text: str, *more: Any) -> str:
    """An id for what has only its wording: the first words, and a digest of all of it."""
    start = "-".join(_WORD.findall(text[: 4 * _SLUG_CHARS].lower()))
    words = start if len(start) <= _SLUG_CHARS else start[: _SLUG_CHARS + 1].rsplit("-", 1)[0]
    return f"{words}-{digest(text, *more)[:8]}".lstrip("-")


class Serial:
    """Makes ids for records that have none: a record's number, and a digest of the log up to it.

    Appending changes no id. Identical records stay apart, in one log and in two that differ before them.
    """

    def __init__(self, *seed: Any) -> None:
        self._so_far = sha256(_CANONICAL(seed).encode())
        self._number = 0

    def next(self, record: Any) -> str:
        self._number += 1
        self._so_far.update(_CANONICAL(record).encode())
        return f"{self._number}-{self._so_far.hexdigest()[:_DIGITS]}"
