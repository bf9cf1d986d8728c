"""One topic: making it, reading and sending its records, and noticing a loss."""

import math
import time
from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import TypeVar

from ....schemas.errors import DamagedLedger, LedgerUnreachable
from .. import mirrored
from ..patience import Doubt, Patience
from .address import Address
from .chunks import Record
from .cluster import Cluster, Found, seems_lost
from .environment import PATIENCE
from .safety import NEW_TOPICS, SETTINGS, safe_chunk_bytes, warn_of_few_copies

T = TypeVar("T")


class Topic:
    """A topic of one partition. Each request is repeated while the brokers are away."""

    def __init__(self, address: Address) -> None:
        self.address = address
        self.chunk_bytes = 0  # Known once the topic has been found.
        self.patience = Patience(address, PATIENCE)
        self._cluster = Cluster(address, self.patience.seconds)
        self._found: Found | None = None
        self._known_end = 0
        self._newest: tuple[int, bytes] | None = None  # The offset and key of the last record that was read or sent.
        self._checked_at = -math.inf

    def close(self) -> None:
        self._cluster.close()

    def exists(self) -> bool:
        return self._found is not None or self.patience.ask(self._adopt)

    def create(self) -> None:
        def create() -> None:
            if not self._adopt():
                self._cluster.create(NEW_TOPICS)
                if not self._adopt():  # The news has yet to reach this broker.
                    raise Doubt(LedgerUnreachable(f"{self.address} was made, and its brokers do not know it."))

        if self._found is None:
            self.patience.ask(create)

    def require_safe(self) -> None:
        """Raises if the topic has lost records, or now has settings with which it can."""
        self._checked_at = -math.inf
        self.patience.ask(self._end)

    def records(self, start: int, end: int | None = None, *, skipping: Container[int] = ()) -> Iterator[Record]:
        """Reads up to `end`, or else all that had been acknowledged at the first call. Offsets may have gaps."""
        end = self._ask(self._end) if end is None else end
        while start < end:
            if start in skipping:
                start += 1
                continue
            found, start = self._ask(partial(self._cluster.fetch, start))
            if found:
                self._note(found[-1].offset, found[-1].key)
            yield from (record for record in found if record.offset < end and record.offset not in skipping)

    def send(self, records: Sequence[tuple[bytes, bytes]]) -> list[int]:
        """Produces keys and values in any order, and returns their offsets. A retry may add one twice."""
        offsets = self._ask(partial(self._cluster.produce, records))
        for offset, (key, _) in zip(offsets, records, strict=True):
            self._note(offset, key)
        return offsets

    def _note(self, offset: int, key: bytes) -> None:
        self._known_end = max(self._known_end, offset + 1)
        self._newest = max(self._newest or (offset, key), (offset, key))

    def _adopt(self) -> bool:
        found = self._cluster.find()
        if found is None:
            return False
        settings = self._check(found)
        if found.copies > 1 or not self._cluster.has_one_broker():
            warn_of_few_copies(self.address, found, settings)
        self._found = found
        return True

    def _ask(self, request: Callable[[], T]) -> T:
        """Makes a request. After a failure the topic is checked first: a broker may come back from an old backup."""

        def attempt() -> T:
            try:
                if self._checked_at == -math.inf:
                    self._end()
                return request()
            except Exception:
                self._checked_at = -math.inf
                raise

        return self.patience.ask(attempt)

    def _end(self) -> int:
        """The end offset. Requests name the topic, so only its id tells if the name has passed to another."""
        found = self._cluster.find()
        if found is None:
            raise seems_lost(self.address, "has been deleted")
        if self._found and None not in (found.id, self._found.id) and found.id != self._found.id:
            raise seems_lost(self.address, "has been deleted, and made again")
        end = self._cluster.end_offset()
        if end < self._known_end:
            reached = f"it ends at offset {end:,}, and had reached {self._known_end:,}"
            raise seems_lost(self.address, f"has lost records: {reached}")
        self._known_end = end
        if time.monotonic() - self._checked_at >= mirrored.CHECK_EVERY_S:
            self._check(found)
        return end

    def _check(self, found: Found) -> dict[str, str]:
        """Checks that the first and the newest record are still there, and returns the settings if they are safe."""
        start = self._cluster.first_offset()
        if start > 0:
            raise DamagedLedger(
                f"{self.address} has lost its first {start:,} records: they expired, or were deleted. "
                "No new host can open it."
            )
        settings = self._cluster.settings(SETTINGS)
        self.chunk_bytes = safe_chunk_bytes(self.address, found, settings)
        if self._newest:
            records, _ = self._cluster.fetch(self._newest[0])
            if not records or (records[0].offset, records[0].key) != self._newest:
                raise seems_lost(
                    self.address, f"has lost records: offset {self._newest[0]:,} holds another than it did"
                )
        self._checked_at = time.monotonic()
        return settings
