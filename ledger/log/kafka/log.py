"""The log of a Kafka topic: a writer sends its commit, and reads the topic to learn what became of it."""

import logging
import threading
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from ....schemas.errors import BadInput, DamagedLedger
from ..base import Log, Offer, no_ledger
from ..blob import Blob, Part
from ..store import CommitStore
from .address import Address
from .chunks import Chunk, decoded
from .follower import Follower
from .mirror import Mirror, mirrors_of
from .topic import Topic

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
_BEFORE_THE_FIRST_RECORD = ".empty"


class KafkaLog(Log):
    """A log in a topic. Its mirror is named by the topic's first attempt, so a topic made again gets another."""

    def __init__(self, address: Address, *, may_be_new: bool) -> None:
        self._mirrors = mirrors_of(address.topic)
        super().__init__(str(address), CommitStore(self._mirrors / _BEFORE_THE_FIRST_RECORD))
        self._lock = threading.RLock()
        self._follower: Follower | None = None
        self._topic = Topic(address)
        try:
            if not self._topic.exists() and not may_be_new:
                raise BadInput(no_ledger(address) + self._what_is_mirrored())
            self._mirror()
        except DamagedLedger as error:
            self.close()
            raise DamagedLedger(f"{error}{self._what_is_mirrored()}") from None
        except BaseException:
            self.close()
            raise
        self._topic.be_patient()

    def create(self) -> None:
        with self._lock:
            if not self._topic.exists() and (mirrored := self._what_is_mirrored()):
                logger.warning("%s does not exist, and starts as a new ledger.%s", self.location, mirrored)
            self._topic.create()

    def close(self) -> None:
        with self._lock:
            self._topic.close()

    def catch_up(self) -> int:
        with self._lock:
            mirror = self._mirror()
            if mirror is None:
                return 0
            try:
                if self._follower is None:
                    follower = Follower(self._topic, mirror)
                    follower.skip_to_bookmark(self.chain)
                    self._follower = follower
                mirror.require(self._follower.chain.head)
                self._follower.catch_up()
            except DamagedLedger:  # It may be the mirror that is damaged.
                self.read_again()
            assert self._follower
            found = self._follower.chain
            head = self.chain.head
            if found.head < head or found.hash_at(head) != self.chain.hash_at(head):
                raise DamagedLedger(f"{self.location} no longer holds commit {head}.{self._what_is_mirrored()}")
            for link in found.links_after(head):
                self.chain.add(link, found.tags(link.number))
            return self.chain.head

    def read_again(self) -> None:
        with self._lock:
            mirror = self._mirror()
            if mirror is None:
                return
            mirror.create()
            self._follower = Follower(self._topic, mirror)
            try:
                self._follower.catch_up()
            except DamagedLedger as error:
                raise DamagedLedger(f"{error}{self._what_is_mirrored()}") from None

    def length(self, expected: int = 0) -> int:
        with suppress(DamagedLedger):
            length = self.store.length()
            if length >= expected:
                return length
        self.read_again()
        return self.store.length()

    def read(self, number: int) -> Blob:
        if number > self.chain.head and not self.store.path(number).exists():
            self.catch_up()
        return self._mending(lambda: self.store.read(number))

    def read_part(self, part: Part) -> Blob:
        return self._mending(lambda: self.store.read_part(part))

    def sync(self) -> None:
        """A commit is durable in the topic before anyone can read it."""

    def forget_parts(self, parts: Collection[Part]) -> None:
        """They stay in the topic, and so in its mirrors."""

    def _mending(self, read: Callable[[], T]) -> T:
        try:
            return read()
        except DamagedLedger:
            self.read_again()
            return read()

    def _mirror(self) -> Mirror | None:
        """This host's mirror, or None while the topic is absent or empty."""
        if not isinstance(self.store, Mirror):
            first = next(self._topic.records(0), None) if self._topic.exists() else None
            if first is None:
                return None
            chunk = decoded(first, f"Offset {first.offset} of {self.location}")
            if chunk is None:
                raise BadInput(f"{self.location} is not a ledger: it holds other records. Name a new topic.")
            mirror = Mirror(self._mirrors / chunk.attempt)
            mirror.create()
            self.store = mirror
        return self.store

    def _what_is_mirrored(self) -> str:
        stores = [self.store] if isinstance(self.store, Mirror) else map(CommitStore, self._mirrors.glob("[!.]*/"))
        folders = [str(store.folder) for store in stores if store.path(1).exists()]
        kept = f" What this host has read of the topic is in {' and '.join(folders)}, which rubricdb copy can restore."
        return kept if folders else ""

    def _land(self, offer: Offer, admit: Callable[[], int | None]) -> int:
        with self._lock:
            self.create()
            self.has_written = True
            for part, file in offer.parts.items():
                if not self.store.part_path(part.seal).exists():
                    self._send(file.read_bytes())
            self._send(offer.blob.data, offer.checked_to, offer.number, by_ids=offer.by_ids)
            self.catch_up()
            number = self.chain.number_of(offer.blob.footer.key)
            if number is None or self.chain.link(number).seal != offer.blob.footer.seal:
                number = admit()
            if number is None:
                raise DamagedLedger(f"{self.location} acknowledged a commit, and does not hold it.")
            return number

    def _send(
        self, data: bytes, checked_to: int | None = None, number: int | None = None, *, by_ids: bool = False
    ) -> None:
        attempt = uuid.uuid4().hex
        size = self._topic.chunk_bytes
        count = -(-len(data) // size)
        others = (Chunk(attempt, index, count, data[index * size : (index + 1) * size]) for index in range(count - 1))
        first_offset = min((self._topic.send(*chunk.encoded()) for chunk in others), default=None)
        last = Chunk(
            attempt, count - 1, count, data[(count - 1) * size :], first_offset, checked_to, number, by_ids or None
        )
        self._topic.send(*last.encoded())
