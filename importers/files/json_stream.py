"""JSON, read one value at a time, so that neither JSON Lines nor a long list is ever held whole.

Python's own decoder parses each value, and this only finds where values start. The streaming libraries cannot read what
Python's `json` writes: ijson refuses NaN and Infinity, and its fast backend and json-stream fail on lone surrogates.
"""

import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...schemas.errors import BadInput
from . import limits

_BLANK = re.compile(r"[\s\ufeff]*")
_ON_ONE_LINE = re.compile(r"\{[ \t]*[^ \t\n]")
_LONGEST_TOKEN = 16  # A fault this near the end of what was read may be a token that the next chunk completes.
_OPENED_LEVELS = 4
_TOO_DEEP = f"it is nested too deeply: the limit is {limits.MAX_NESTING} levels"


class Record(NamedTuple):
    """A parsed value, and its place in the file for messages."""

    place: str
    value: Any


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        name = next((name for name, value in pairs if values[name] != value), None)
        if name:
            raise ValueError(f"the name {name!r:.60} has two values")
    return values


def is_too_deep(value: Any) -> bool:
    level = [[value]]
    for _ in range(limits.MAX_NESTING + 1):
        inner = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        level = [item for item in inner if isinstance(item, dict | list)]
        if not level:
            return False
    return True


class JsonStream:
    """A cursor in a JSON text. Whoever iterates over `names()` or `entries()` must read each value before the next."""

    def __init__(self, chunks: Iterable[str], name: Path | str) -> None:
        self._chunks = iter(chunks)
        self._name = str(name)
        self._line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        self._decode = json.JSONDecoder(object_pairs_hook=_without_repeats).raw_decode
        self._text = ""
        self._at = 0
        self._line = 1
        self._counted = 0
        self._record_line: int | None = None

    def records(self) -> Iterator[Record]:
        """The file's records, which follow one another or are in lists."""
        while first := self._start_record():
            if first == "[":
                yield from self.items()
            else:
                yield Record(self.place(), self.value())

    def items(self) -> Iterator[Record]:
        for number in self.entries():
            yield Record(f"{self.place()}, item {number}", self.value())

    def outline(self) -> Any:
        """The first record, with its lists cut to their first item. Of a list of records, the first whole."""
        if self._start_record() == "[":
            return next((record.value for record in self.items()), None)
        return self._outline(0) if self.peek() else None

    def enter(self, *names: str) -> bool:
        """Move to the value under these names, if there is one and it is not null."""
        for wanted in names:
            if self.peek() != "{":
                return False
            for name in self.names():
                if name == wanted:
                    break
                self._outline(1)
            else:
                return False
        return self.peek() != "n"

    def names(self) -> Iterator[str]:
        for _ in self._members("{", "}"):
            if self.peek() != '"':
                raise self._invalid("Expecting a name in double quotes", self._at)
            name = self.value()
            self._take(":")
            yield name

    def entries(self) -> Iterator[int]:
        if self.peek() != "[":
            raise BadInput(f"{self.place()}: a list is expected here.")
        return self._members("[", "]")

    def value(self) -> Any:
        self.peek()  # The decoder does not skip blanks.
        while True:
            try:
                value, end = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated") or len(self._text) - error.pos < _LONGEST_TOKEN
                if unfinished and self._read_on():
                    continue
                where = len(self._text) if error.msg.startswith("Unterminated") else error.pos
                raise self._invalid(error.msg.removesuffix(" at").removesuffix(" starting"), where) from None
            except (ValueError, RecursionError) as error:
                raise self._unreadable(_TOO_DEEP if isinstance(error, RecursionError) else error) from None
            if not isinstance(value, int | float) or len(self._text) - end >= _LONGEST_TOKEN or not self._read_on():
                break
        if end - self._at > 2 * limits.MAX_NESTING:
            self._require_limits(value, end)
        self._at = end
        return value

    def peek(self) -> str:
        """The next character that is not blank; empty at the end."""
        while True:
            self._at = _BLANK.match(self._text, self._at).end()  # pyright: ignore[reportOptionalMemberAccess]
            if self._at < len(self._text) or not self._read_on():
                return self._text[self._at : self._at + 1]

    def place(self) -> str:
        self.peek()
        return f"{self._name}, line {self._line_at(self._at)}"

    def _start_record(self) -> str:
        first = self.peek()
        # In JSON Lines, a line that is cut off shows as a fault in the next one.
        self._record_line = self._line_at(self._at) if _ON_ONE_LINE.match(self._text, self._at) else None
        return first

    def _outline(self, level: int) -> Any:
        """A value with its lists cut to one item. It streams the upper levels, so only what is below must fit in
        memory.
        """
        first = self.peek() if level < _OPENED_LEVELS else ""
        if first == "{":
            return {name: self._outline(level + 1) for name in self.names()}
        if first != "[":
            return self.value()
        kept: list[Any] = []
        for _ in self.entries():
            item = self._outline(level + 1)
            kept = kept or [item]
        return kept

    def _members(self, opening: str, closing: str) -> Iterator[int]:
        self._take(opening)
        number = 0
        while self.peek() != closing:
            if number:
                self._take(",")
            number += 1
            yield number
        self._at += 1

    def _take(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(f"Expecting {mark!r}", self._at)
        self._at += 1

    def _line_at(self, position: int) -> int:
        self._line = self._line + self._text.count("\n", self._counted, position)
        self._counted = position
        return self._line

    def _read_on(self) -> bool:
        """Reads more text, and says if there was any. It doubles what is held, so a long value is parsed only a few
        times.
        """
        pieces = [self._text[self._at :]]
        held = len(self._text) - self._at
        if held > limits.MAX_RECORD_CHARS:
            raise self._too_long()
        size = held
        for chunk in self._chunks:
            pieces.append(self._line_ends.decode(chunk))
            size += len(pieces[-1])
            if size > min(2 * held, limits.MAX_RECORD_CHARS):
                break
        if size == held:
            return False
        self._line_at(self._at)
        self._text = "".join(pieces)
        self._at = 0
        self._counted = 0
        return True

    def _require_limits(self, value: Any, end: int) -> None:
        if end - self._at > limits.MAX_RECORD_CHARS:
            raise self._too_long()
        opened = self._text.count("[", self._at, end) + self._text.count("{", self._at, end)
        if opened > limits.MAX_NESTING and is_too_deep(value):
            raise self._unreadable(_TOO_DEEP)

    def _too_long(self) -> BadInput:
        return self._unreadable(
            f"it is too long: the limit for one record is {limits.in_units(limits.MAX_RECORD_CHARS)}"
        )

    def _unreadable(self, cause: object) -> BadInput:
        return BadInput(f"{self._name}, line {self._line_at(self._at)}: this cannot be read: {cause}.")

    def _invalid(self, cause: str, position: int) -> BadInput:
        rest = self._text[position:].rstrip()
        at_the_end = len(rest) < _LONGEST_TOKEN and not rest.endswith(("}", "]"))
        line = self._record_line or self._line_at(position)
        hint = " The file seems to be cut off." if at_the_end and next(self._chunks, None) is None else ""
        return BadInput(f"{self._name}, line {line}: this is not valid JSON ({cause}).{hint}")
