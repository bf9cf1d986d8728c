"""Writes a log again with text masked. Every event keeps its position and its time."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from pydantic import ValidationError

from ...schemas.columns import Column, columns_of
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import LedgerRedacted, Rollout, RunStarted, SettingsChanged, Skill, Task
from ...schemas.release import VERSION
from ...schemas.secrets import MASK
from ...schemas.settings import Settings
from ...schemas.tokens import TOKEN_FIELDS
from ...schemas.values import to_json
from ..log.base import Log, Progress
from ..log.blocks import to_events, to_tables
from ..log.compute import pc
from ..log.keys import run_key
from ..projections.database import Database
from ..projections.lookups import distinct_texts, redacted_texts, run_names
from ..reports.results import Redacted
from .rewriting import Rewriting

_MASK = re.compile(r"\[redacted-\d+\]")
_JSON_STRING = re.compile(r'(?<!\\)"(?:[^"\\]++|\\.)*+"')
# Words and hashes that only this package writes. A pattern for keys would match the hashes.
_OWN_FIELDS = {
    *("source", "split", "arm", "role", "placement", "outcome", "action", "tier", "purpose", "paths", "format"),
    *("recipe", "package_version", "nonce", "head", "weights_sha256", "source_head", "fields"),
}
_OWN_FINGERPRINT = re.compile(r"[0-9a-f]{1,16}")


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"--redact is not a regular expression: {error}.") from None
    if compiled.search(""):
        raise BadInput("--redact matches even an empty text. Make it match the secret alone.")
    return compiled


class Mask:
    """Replaces what patterns match. Each text gets its own number, so that ids which held one stay apart."""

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
        """Masks a text, also behind the escapes of JSON that it holds, as a tool call's arguments do."""
        masked = self._as_written(text)
        return _JSON_STRING.sub(self._unescaped, masked) if "\\" in masked else masked

    def _unescaped(self, literal: re.Match[str]) -> str:
        try:
            value = json.loads(literal[0])
        except ValueError:
            return literal[0]
        return literal[0] if (masked := self.text(value)) == value else json.dumps(masked)

    def _as_written(self, text: str) -> str:
        """Masks the matches. Those that overlap become one, so that no pattern hides part of a secret from another."""
        spans = sorted(match.span() for pattern in self._patterns for match in pattern.finditer(text) if match[0])
        in_masks = {place for mask in _MASK.finditer(text) for place in range(*mask.span())} if spans else set[int]()
        joined: list[list[int]] = []
        for start, end in (span for span in spans if not in_masks.issuperset(range(*span))):
            if joined and start < joined[-1][1]:
                joined[-1][1] = max(end, joined[-1][1])
            else:
                joined.append([start, end])
        pieces = []
        done = 0
        for start, end in joined:
            pieces += [text[done:start], self._mask_of(text[start:end])]
            done = end
        return "".join(pieces) + text[done:]

    def json(self, stored: str, *, numbers_too: bool) -> str:
        """Masks stored JSON by its values, since its escapes would hide a secret from the pattern."""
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


class Redaction(Rewriting):
    """A copy of a log with a mask applied to every text that users or models wrote."""

    def __init__(self, source: Database, mask: Mask) -> None:
        super().__init__(source.log, range(1, source.log.chain.head + 1))
        self._mask = mask
        self._runs = run_names(source)
        mask.first_number += redacted_texts(source)
        self._rollouts = 0
        self._fields: set[str] = set()
        self._tasks = self._matching(source, Task, "prompt", "messages", "data")
        self._skills = self._matching(source, Skill, "text")

    def _matching(self, source: Database, event_type: type[Task | Skill], *fields: str) -> set[tuple[str, str]]:
        table = distinct_texts(source, event_type, fields)
        keys = list(zip(table["run"].to_pylist(), table["id"].to_pylist(), strict=True))
        found: set[tuple[str, str]] = set()
        for column in (column for column in columns_of(event_type, bulk=False) if column.name in fields):
            old = table[column.name].to_pylist()
            new = self._values(event_type, column, old)
            found.update(key for row, key in enumerate(keys) if new[row] != old[row])
        return found

    def _may_spell_a_secret(self, rollouts: pa.Table) -> set[int]:
        """The rollouts whose token ids may hold a secret that their transcript leaves out, or has masked."""
        names = ("run", "task", "skills", "messages", "guidance")
        described = zip(*(rollouts[name].to_pylist() for name in names), strict=True)
        has_tokens = pc.or_(rollouts["token_ids"].is_valid(), rollouts["plain_prompt_ids"].is_valid()).to_pylist()
        return {
            row
            for row, (run, task, skills, *texts) in enumerate(described)
            if has_tokens[row]
            and (
                (run, task) in self._tasks
                or any((run, skill) in self._skills for skill in skills or ())
                or any(MASK in text for text in texts if text)
            )
        }

    def summary(self) -> Redacted:
        return {"texts": self._mask.texts, "rollouts": self._rollouts, "fields": sorted(self._fields)}

    def write(self, target: Log, scratch: Path, progress: Progress | None) -> None:
        super().write(target, scratch, progress)
        head = self._log.chain.head
        source = {"source_head": self._log.chain.hash_at(head), "source_commits": head, "package_version": VERSION}
        target.append(to_tables([LedgerRedacted(**source, **self.summary())]), f"redaction/{head + 1}")

    def _key(self, key: str) -> str:
        first, slash, rest = key.partition("/")
        return run_key(self._mask.text(unquote(first))) + slash + rest if unquote(first) in self._runs else key

    def _table(self, event_type: type[Event], table: pa.Table) -> pa.Table:
        """The table, masked. It is the very same object if nothing in it matches."""
        changed = self._may_spell_a_secret(table) if event_type is Rollout else set[int]()
        for position, column in enumerate(columns_of(event_type, bulk=True)):
            if column.kind not in ("text", "json") or column.name in _OWN_FIELDS:
                continue
            old = table[column.name].to_pylist()
            new = self._values(event_type, column, old)
            if new != old:
                changed.update(row for row, value in enumerate(new) if value != old[row])
                table = table.set_column(position, column.name, pa.array(new, table[column.name].type))
                self._fields.add(f"{event_type.table}.{column.name}")
        if changed and event_type is Rollout:
            self._rollouts += len(changed)
            table = _without_tokens(table, changed)
        if changed:
            _require_valid(event_type, table.take(sorted(changed)))
        return table

    def _values(self, event_type: type[Event], column: Column, values: list[Any]) -> list[Any]:
        if column.is_list:
            return [value and [self._mask.text(item) for item in value] for value in values]
        is_users = event_type in (Rollout, Task) and column.name != "terms"
        masks = {
            value: self._mask.json(value, numbers_too=is_users) if column.kind == "json" else self._mask.text(value)
            for value in dict.fromkeys(values)
            if value is not None and not (column.name == "fingerprint" and _OWN_FINGERPRINT.fullmatch(value))
        }
        return [masks.get(value, value) for value in values]


def _without_tokens(table: pa.Table, rows: set[int]) -> pa.Table:
    """Drops these rollouts' token ids, which the tokenizer would turn back into the text."""
    is_changed = pa.array([row in rows for row in range(table.num_rows)])
    for name in TOKEN_FIELDS:
        kept = pc.if_else(is_changed, pa.scalar(None, table[name].type), table[name])
        table = table.set_column(table.column_names.index(name), name, kept)
    return table


def _require_valid(event_type: type[Event], table: pa.Table) -> None:
    try:
        for event in to_events(event_type, table):
            if isinstance(event, RunStarted | SettingsChanged) and event.settings:
                Settings.model_validate(event.settings)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise BadInput(
            f"--redact also matches what the ledger needs in order to be read: {place!r:.80} in {event_type.table}. "
            "Make the pattern narrower. Nothing was copied."
        ) from None
