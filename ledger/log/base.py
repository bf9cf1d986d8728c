"""What both logs do alike: read commits from a folder, and apply the rules for what may follow them."""

import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...schemas.columns import EVENT_TYPE_BY_TAG
from ...schemas.errors import Conflict
from ...schemas.event import Event
from ...schemas.facts import DriverClaimed
from .blob import Blob, Part, Tables, seal
from .blocks import Block, EventTypes, to_tables
from .chain import Chain
from .clashes import Clashes
from .keys import claim_key
from .store import CommitStore

Progress = Callable[[int, int], None]  # Done so far, and the total.


class WriteConflict(Exception):
    """Another writer has committed something that bears on these events since they were checked."""


class Offer(NamedTuple):
    """A commit that has no number yet. `parts` are durable files."""

    blob: Blob
    parts: Mapping[Part, Path]
    checked_to: int | None = None
    number: int | None = None  # Of a copy, which takes this number or none.


def no_ledger(location: object) -> str:
    return f"There is no ledger at {location}. Name one with --ledger, or make one with train, simulate or import."


class Log(ABC):
    """An append-only, hash-chained list of commits. Events go in through `writer.py`."""

    def __init__(self, location: str, store: CommitStore) -> None:
        self.location = location
        self.store = store
        self.chain = Chain()
        self.has_written = False
        self._clashes = Clashes(self.read)

    @property
    def folder(self) -> Path:
        return self.store.folder

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def catch_up(self) -> int:
        """Extend the chain by all that was acknowledged before this call, and return the head."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _land(self, offer: Offer, admit: Callable[[], int | None]) -> int:
        """Gives an offer its number. After a lost race, `admit` raises or names the commit that the offer repeats."""

    @abstractmethod
    def forget_parts(self, parts: Collection[Part]) -> None:
        """Deletes the parts of an append that was refused."""

    @abstractmethod
    def read_again(self) -> None:
        """Bring the folder in line with the record, where the record is kept elsewhere."""

    def length(self, expected: int = 0) -> int:
        return self.store.length()

    def read(self, number: int) -> Blob:
        """The commit's first blob, which for most is all of it."""
        return self.store.read(number)

    def read_part(self, part: Part) -> Blob:
        return self.store.read_part(part)

    def blocks(
        self, number: int, *, bulk: bool = False, only: EventTypes = Event, rows: Collection[int] | None = None
    ) -> Iterator[Block]:
        """A commit's events. With `rows`, parts that hold none of those rows are passed over."""
        blob = self.read(number)
        yield from blob.blocks(number, bulk=bulk, only=only)
        start = blob.footer.own_events
        wanted = sorted(rows or ())
        for part in blob.footer.parts:
            holds_a_row = rows is None or bisect_left(wanted, start) < bisect_left(wanted, start + part.events)
            if holds_a_row and issubclass(EVENT_TYPE_BY_TAG.get(part.tag, Event), only):
                yield from self.read_part(part).blocks(number, bulk=bulk, first_row=start)
            start += part.events

    def sync(self) -> None:
        """Makes sure that all which has been read is durable."""
        if self.chain.head:
            self.store.sync(self.chain.head)

    def claim(self, run: str) -> int:
        """Takes the run's next fencing token, and returns its number. Commits under earlier ones are then refused."""
        while True:
            self.catch_up()
            claim = DriverClaimed(run=run, number=self.chain.newest_claim(run) + 1, nonce=uuid.uuid4().hex)
            with suppress(Conflict):  # A rival took that number first.
                self.append(to_tables([claim]), claim_key(run, claim.number))
                return claim.number

    def append(
        self,
        tables: Tables,
        key: str,
        *,
        driver: str | None = None,
        checked_to: int | None = None,
        parts: Mapping[Part, Path] | None = None,
    ) -> int:
        """Commit durably and return the commit's number, which for a retry is that of the first try.

        `driver` is a fencing token. `checked_to` is the head that the caller checked the events against. `parts` are
        durable files on the log's disk, which no reader looks at until the commit has its number.
        """

        def admit() -> int | None:
            head = self.catch_up()
            self.chain.require_current(driver)
            if self._clashes.between(lambda: tables, checked_to, head):
                raise WriteConflict
            earlier = self.chain.number_of(key)
            if earlier is not None:
                if not self.read(earlier).holds(tables):
                    raise Conflict(f"Commit {earlier} already has the key {key!r}, with other events.")
                self.store.sync(earlier)
            return earlier

        earlier = admit()
        if earlier is not None:
            return earlier
        head = self.chain.head
        data = seal(
            tables, key=key, driver=driver, seen=head, seen_chain=self.chain.hash_at(head), parts=list(parts or ())
        )
        return self._land(Offer(Blob(data, "A new commit"), parts or {}, checked_to), admit)

    def append_sealed(self, blob: Blob, parts: Mapping[Part, Path]) -> None:
        """Take another log's commit byte for byte, as the one that follows the chain as far as it has been read."""
        number = self.chain.head + 1
        self.chain.require_fit(blob.footer, f"Commit {number}")

        def admit() -> int | None:
            if self.catch_up() >= number:
                raise Conflict(f"Another process is writing to {self.location}, so it cannot be a copy.")
            return None

        self._land(Offer(blob, parts, number=number), admit)
