"""Gathers the entries of a log into tables for the stage, with its secrets masked."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from ..ledger.log.blocks import arrow_type, with_columns
from ..ledger.log.compute import pc
from ..schemas.columns import columns_of
from ..schemas.event import Event
from ..schemas.facts import Rollout, Rubric, Task, Verdict
from ..schemas.secrets import masked, spellings
from ..schemas.values import clean_text, stored_json
from .files.source import BATCH_CHARACTERS
from .formats.protocol import Entry

_BATCH_ROWS = 20_000
_TEXTS = (str, bytes)


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _every_spelling(secrets: Iterable[str]) -> list[str]:
    return sorted((one for secret in secrets for one in spellings(secret)), key=len, reverse=True)


def _holds_any(values: pa.ChunkedArray, secrets: list[str]) -> bool:
    texts = pc.list_flatten(values) if pa.types.is_list(values.type) else values
    if not pa.types.is_string(texts.type):
        return False
    data = b"".join(chunk.buffers()[2] or b"" for chunk in texts.chunks)  # Far faster than Arrow's search by row.
    return any(clean_text(secret).encode() in data for secret in secrets)


def with_secrets_masked(secrets: set[str], event_type: type[Event], table: pa.Table) -> pa.Table | None:
    """A staged table without the secrets that only a later record showed to be such. None if it has none."""
    hidden = _every_spelling(secrets)

    def masked_json(text: str | None) -> str | bytes | None:
        return text and stored_json(masked(json.loads(text), hidden))

    changed: dict[str, pa.Array] = {}
    for column in columns_of(event_type, bulk=True):
        if _holds_any(table[column.name], hidden):
            values = table[column.name].to_pylist()
            values = list(map(masked_json, values)) if column.kind == "json" else masked(values, hidden)
            changed[column.name] = pa.array(values, arrow_type(column))
    return with_columns(table, changed) if changed else None


class _Batch:
    def __init__(self, event_type: type[Event]) -> None:
        self._columns = columns_of(event_type, bulk=True)
        self._json = [column.name for column in self._columns if column.kind == "json"]
        self._rows: list[dict[str, Any]] = []
        self._size = 0

    def add(self, fact: Event, place: str, secrets: list[str]) -> None:
        # What a file does not say of a task or a rubric must not count against what is known of it.
        names = {"id", *fact.model_fields_set} if isinstance(fact, Task | Rubric) else fact.__dict__
        values = {name: value for name in names if (value := fact.__dict__[name]) is not None}
        row = self._stored(values)
        if secrets and any(secret in _text(value) for value in row.values() for secret in secrets):
            row = self._stored(masked(values, secrets))
        self._size += sum([len(value) for value in row.values() if type(value) in _TEXTS])
        self._rows.append(row | {"place": clean_text(place)})

    def _stored(self, values: dict[str, Any]) -> dict[str, Any]:
        return values | {name: stored_json(values[name]) for name in self._json if name in values}

    @property
    def is_full(self) -> bool:
        return self._size >= BATCH_CHARACTERS or len(self._rows) >= _BATCH_ROWS

    def take(self) -> pa.Table:
        schema = pa.schema([*((column.name, arrow_type(column)) for column in self._columns), ("place", pa.string())])
        rows = self._rows
        self._rows = []
        self._size = 0
        return pa.Table.from_pylist(rows, schema)


def tables_of(entries: Iterable[Entry], secrets: set[str]) -> Iterator[tuple[type[Event], pa.Table]]:
    """The entries' facts as Arrow tables, a batch at a time. `secrets` grows as the log is read."""
    batches = {event_type: _Batch(event_type) for event_type in (Task, Rubric, Rollout, Verdict)}
    known = 0
    hidden = []
    for place, facts in entries:
        if known < len(secrets):
            known = len(secrets)
            hidden = _every_spelling(secrets)
        for fact in facts:
            batch = batches[type(fact)]
            batch.add(fact, place, hidden)
            if batch.is_full:
                yield type(fact), batch.take()
    yield from ((event_type, batch.take()) for event_type, batch in batches.items())
