"""What all logs do alike: read commits from a folder, and apply the rules for what may follow them."""

import uuid
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ...schemas.columns import EVENT_TYPE_BY_TAG
from ...schemas.errors import Conflict, DriverReplaced
from ...schemas.event import Event
from ...schemas.facts import DriverClaimed
from .blob import Blob, Part, Tables, seal
from .blocks import Block, EventTypes, conform, to_tables, with_columns
from .chain import Chain
from .clashes import Clashes, Footprint, IdFootprint, footprint
from .disk import private_folder
from .keys import claim_key
from .pieces import in_threads, large_tables, sealed_pieces, set_aside
from .store import CommitStore

Progress = Callable[[int, int], None]  # Done so far, and the total.
CLOSED = "The ledger is closed. Use it inside its `with` block."
_VARIES_ON_RETRY = ("time", "basis", "head")


class WriteConflict(Exception):
    """Another writer has committed something that bears on these events since they were checked."""


class Offer(NamedTuple):
    """A commit that has no number yet. `parts` are its parts and pieces, as durable files."""

    blob: Blob
    parts: Mapping[Part, Path]
    checked_to: int | None = None
    number: int | None = None  # Of a copy, which takes this number or none.
    by_ids: bool = False


def no_ledger(location: object) -> str:
    return f"There is no ledger at {location}. Name one with --ledger, or make one with train, simulate or import."


def _holding(files: Sequence[Part], start: int, rows: Sequence[int] | None) -> Iterator[tuple[int, Part]]:
    """Of files whose rows run on from `start`, those that hold one of the sorted `rows`, each with its first row."""
    for file in files:
        if rows is None or bisect_left(rows, start) < bisect_left(rows, start + file.events):
            yield start, file
        start += file.events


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

    @property
    def home(self) -> str:
        """Where the files that go with the ledger are kept, such as checkpoints: a folder, or a bucket's address."""
        return str(self.folder)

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
        """The number of commits. Gaps long before `expected`, which the database holds, are not looked for."""
        return self.store.length(expected)

    def read(self, number: int) -> Blob:
        """The commit's first blob, which for most is all of it."""
        return self.store.read(number)

    def read_part(self, part: Part) -> Blob:
        return self.store.read_part(part)

    def blocks(
        self, number: int, *, bulk: bool = False, only: EventTypes = Event, rows: Collection[int] | None = None
    ) -> Iterator[Block]:
        """A commit's events, a file at a time. With `rows`, parts and pieces that hold none of them are passed over."""
        blob = self.read(number)
        wanted = None if rows is None else sorted(rows)
        for block in blob.blocks(number, bulk=bulk, only=only):
            yield from self.with_bulk(blob, block, wanted) if bulk else [block]
        yield from self.blocks_of_parts(blob, number, bulk=bulk, only=only, rows=wanted)

    def with_bulk(self, blob: Blob, block: Block, rows: Sequence[int] | None = None) -> Iterator[Block]:
        """A block of a commit's first blob, joined to each of its pieces that holds one of the sorted `rows`."""
        pieces = blob.footer.pieces_of(block.event_type)
        if not pieces:
            yield block
            return
        wanted = list(_holding(pieces, block.first_row, rows))
        decoded = in_threads(Blob.bulk, (self.read_part(piece) for _, piece in wanted))
        for (start, piece), bulk in zip(wanted, decoded, strict=True):
            own = block.slice(start - block.first_row, piece.events)
            yield replace(own, table=with_columns(own.table, bulk))

    def blocks_of_parts(
        self, blob: Blob, number: int, *, bulk: bool, only: EventTypes, rows: Sequence[int] | None
    ) -> Iterator[Block]:
        """The events in those of an import's parts that hold one of the sorted `rows`."""
        for start, part in _holding(blob.footer.parts, blob.footer.own_events, rows):
            if issubclass(EVENT_TYPE_BY_TAG.get(part.tag, Event), only):
                yield from self.read_part(part).blocks(number, bulk=bulk, first_row=start)

    def bulk_fields(
        self, number: int, event_type: type[Event], rows: Sequence[int], names: Sequence[str]
    ) -> Iterator[tuple[int, pa.Table]]:
        """Some bulk fields of a commit's events, from each file that holds one of the sorted `rows`, with its first."""
        blob = self.read(number)
        footer = blob.footer
        files = list(_holding(footer.parts, footer.own_events, rows))
        if rows[0] < footer.own_events:
            start, table = blob.bulk_fields(event_type, names)
            pieces = footer.pieces_of(event_type)
            files = [*_holding(pieces, start, rows), *files]
            if not pieces:
                yield start, table
        for start, file in files:
            yield start, self.read_part(file).bulk_fields(event_type, names)[1]

    def holds(self, number: int, tables: Tables) -> bool:
        """Whether a commit's own events are these, apart from when they were sent and what had been read by then."""

        def lasting(block: Block) -> pa.Table:
            table = conform(block.event_type, block.table, bulk=True)
            return table.select([name for name in table.column_names if name not in _VARIES_ON_RETRY])

        blob = self.read(number)
        stored = blob.blocks(number, bulk=True)
        if {block.event_type: len(block.table) for block in stored} != {kind: len(one) for kind, one in tables.items()}:
            return False
        for block in stored:
            sent = replace(block, table=tables[block.event_type])
            for own in self.with_bulk(blob, block):
                if lasting(own) != lasting(sent.slice(own.first_row - block.first_row, len(own.table))):
                    return False
        return True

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
        by_ids: bool = False,
    ) -> int:
        """Commit durably and return the commit's number, which for a retry is that of the first try.

        `driver` is a fencing token. `checked_to` is the head that the caller checked the events against. `parts` are
        durable files on the log's disk, which no reader looks at until the commit has its number. `by_ids` is for
        facts whose checks looked only at the ids that they name, so that other commits to the run do not upset them.
        """
        files = parts or {}

        @cache
        def own_footprint() -> Footprint | IdFootprint:
            if not by_ids:
                return footprint(tables)
            return IdFootprint(tables, list(files), lambda part: Blob(files[part].read_bytes(), "A new part"))

        def admit() -> int | None:
            nonlocal checked_to
            head = self.catch_up()
            self.chain.require_current(driver)
            if self._clashes.between(own_footprint, checked_to, head):
                raise WriteConflict
            if checked_to is not None:  # After a lost race, only the newer commits are looked at.
                checked_to = head
            earlier = self.chain.number_of(key)
            if earlier is not None:
                if not self.holds(earlier, tables):
                    raise Conflict(f"Commit {earlier} already has the key {key!r}, with other events.")
                self.store.sync(earlier)
            return earlier

        earlier = admit()
        if earlier is not None:
            return earlier
        head = self.chain.head
        with self._pieces_of(tables) as pieces:
            place = {"key": key, "driver": driver, "seen": head, "seen_chain": self.chain.hash_at(head)}
            data = seal(tables, **place, parts=list(files), pieces=list(pieces))
            offer = Offer(Blob(data, "A new commit"), {**pieces, **files}, checked_to, by_ids=by_ids)
            return self._land(offer, admit)

    @contextmanager
    def _pieces_of(self, tables: Tables) -> Iterator[dict[Part, Path]]:
        """The bulk of the large tables as durable files, which are forgotten if the commit is refused."""
        large = large_tables(tables)
        if not large:
            yield {}
            return
        with private_folder(self.folder) as scratch:
            pieces = set_aside(sealed_pieces(large), scratch)
            try:
                yield pieces
            except (WriteConflict, Conflict, DriverReplaced):
                self.forget_parts(pieces)
                raise

    def append_sealed(self, blob: Blob, parts: Mapping[Part, Path]) -> None:
        """Take another log's commit byte for byte, as the one that follows the chain as far as it has been read."""
        number = self.chain.head + 1
        self.chain.require_fit(blob.footer, f"Commit {number}")

        def admit() -> int | None:
            if self.catch_up() >= number:
                raise Conflict(f"Another process is writing to {self.location}, so it cannot be a copy.")
            return None

        self._land(Offer(blob, parts, number=number), admit)
