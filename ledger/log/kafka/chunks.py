"""A sealed blob as Kafka records. A record's key describes the chunk that is its value."""

import json
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ....migrations.upcast import FIRST_FORMAT, FORMAT_VERSION, require_known_format
from ....schemas.errors import DamagedLedger

_MARK = "rubricdb"
_ATTEMPT = re.compile(r"[0-9a-f]{32}")
_BYTES_HELD = 64 * 2**20


class Record(NamedTuple):
    offset: int
    key: bytes
    value: bytes


@dataclass(frozen=True)
class Chunk:
    """One record of an attempt. The last is sent once the others are acknowledged, and has the last four fields."""

    attempt: str
    index: int
    count: int
    data: bytes
    first_offset: int | None = None  # No other chunk need be looked for before it.
    checked_to: int | None = None
    number: int | None = None
    by_ids: bool | None = None  # It clashes only by its ids, which a reader of format 1 cannot decide.

    def encoded(self) -> tuple[bytes, bytes]:
        fields = {name: value for name, value in vars(self).items() if name != "data" and value is not None}
        key = {_MARK: FORMAT_VERSION if self.by_ids else FIRST_FORMAT, **fields, "crc32": zlib.crc32(self.data)}
        return json.dumps(key, separators=(",", ":")).encode(), self.data


def _is_sound(chunk: Chunk) -> bool:
    optional = (chunk.first_offset, chunk.checked_to, chunk.number)
    numbers = [chunk.index, chunk.count, *(value for value in optional if value is not None)]
    return (
        all(type(value) is int and value >= 0 for value in numbers)
        and chunk.by_ids in (None, True)
        and chunk.index < chunk.count
        and _ATTEMPT.fullmatch(chunk.attempt) is not None
    )


def decoded(record: Record, where: str) -> Chunk | None:
    """The chunk that a record holds, or None if some other program wrote it."""
    if not record.key.startswith(f'{{"{_MARK}":'.encode()):
        return None
    try:
        fields = json.loads(record.key)
        require_known_format(fields.pop(_MARK), where)
        checksum = fields.pop("crc32")
        chunk = Chunk(**fields, data=record.value)
        if _is_sound(chunk) and checksum == zlib.crc32(record.value):
            return chunk
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        pass
    raise DamagedLedger(f"{where} is damaged: it does not match its checksum.")


def joined(last: Chunk, others: Iterable[Chunk]) -> bytes | None:
    """An attempt's bytes, or None while a chunk is lacking. One that a retry sent twice does no harm."""
    found = {chunk.index: chunk.data for chunk in (*others, last) if chunk.attempt == last.attempt}
    is_whole = len(found) == last.count == max(found) + 1
    return b"".join(found[index] for index in range(last.count)) if is_whole else None


class Waiting:
    """The chunks of attempts under way. Killed writers never finish theirs, so the oldest are dropped."""

    def __init__(self) -> None:
        self._by_attempt: dict[str, list[Chunk]] = {}
        self._bytes = 0

    def hold(self, chunk: Chunk) -> None:
        self._by_attempt.setdefault(chunk.attempt, []).append(chunk)
        self._bytes += len(chunk.data)
        while self._bytes > _BYTES_HELD:
            self.take(next(iter(self._by_attempt)))

    def take(self, attempt: str) -> list[Chunk]:
        chunks = self._by_attempt.pop(attempt, [])
        self._bytes -= sum(len(chunk.data) for chunk in chunks)
        return chunks
