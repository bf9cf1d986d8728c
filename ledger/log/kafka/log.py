"""The log of a Kafka topic: a writer sends its commit, and reads the topic to learn what became of it."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from ....schemas.errors import BadInput, DamagedLedger
from ..base import Offer
from ..blob import Part
from ..chain import Chain
from ..mirror import Mirror
from ..mirrored import MirroredLog
from .address import Address
from .chunks import Chunk, decoded
from .failures import TooLarge
from .follower import Follower
from .topic import Topic

_CHUNKS_AT_ONCE = 8


class KafkaLog(MirroredLog):
    """A log in a topic. Its mirror is named by the topic's first attempt, so a topic made again gets another."""

    def __init__(self, address: Address, *, may_be_new: bool) -> None:
        super().__init__(str(address), address.topic)
        self._topic = Topic(address)
        self._own_offsets: set[int] = set()
        with self._topic.patience.opening():
            self._open(may_be_new=may_be_new)

    def create(self) -> None:
        with self._lock:
            if not self._topic.exists():
                self._warn_if_it_once_existed()
                self._topic.create()

    def close(self) -> None:
        with self._lock:
            self._topic.close()

    def forget_parts(self, parts: Collection[Part]) -> None:
        """They stay in the topic, and so in its mirrors."""

    def _exists(self) -> bool:
        return self._topic.exists()

    def _identity(self) -> str | None:
        first = next(self._topic.records(0), None) if self._topic.exists() else None
        if first is None:
            return None
        chunk = decoded(first, f"Offset {first.offset} of {self.location}")
        if chunk is None:
            raise BadInput(f"{self.location} is not a ledger: it holds other records. Name a new topic.")
        return chunk.attempt

    def _follow(self, mirror: Mirror, known: Chain | None) -> Follower:
        if known is None:
            return Follower(self._topic, mirror)
        follower = Follower(self._topic, mirror, self._own_offsets)
        follower.skip_to_bookmark(known)
        return follower

    def _land(self, offer: Offer, admit: Callable[[], int | None]) -> int:
        with self._lock:
            with self._saying_how_to_restore():
                self.create()
                self._topic.require_safe()
                self.has_written = True
                for part, file in offer.parts.items():
                    if not self.store.part_path(part.seal).exists():
                        self._send_part(part, file)
                self._send(offer.blob.data, offer.checked_to, offer.number, by_ids=offer.by_ids)
            self.catch_up()
            self._own_offsets.clear()
            number = self.chain.number_of(offer.blob.footer.key)
            if number is None or self.chain.link(number).seal != offer.blob.footer.seal:
                number = admit()
            if number is None:
                raise DamagedLedger(f"{self.location} acknowledged a commit, and does not hold it.")
            return number

    def _send_part(self, part: Part, file: Path) -> None:
        """Sends a part, and links it into the mirror, which saves reading it back."""
        offsets = self._send(file.read_bytes())
        mirror = self._mirror()
        if mirror is not None:
            mirror.link_parts({part.seal: file})
            self._own_offsets.update(offsets)

    def _send(
        self, data: bytes, checked_to: int | None = None, number: int | None = None, *, by_ids: bool = False
    ) -> list[int]:
        """Sends a blob and returns its offsets. If the topic's limit is lowered meanwhile, it starts again."""
        while True:
            size = self._topic.chunk_bytes
            attempt = uuid.uuid4().hex
            count = -(-len(data) // size)
            *others, last = (Chunk(attempt, at, count, data[at * size : (at + 1) * size]) for at in range(count))
            last = replace(last, checked_to=checked_to, number=number, by_ids=by_ids or None)
            try:
                return self._send_chunks(others, last)
            except TooLarge:
                self._topic.require_safe()
                if self._topic.chunk_bytes >= size:
                    raise

    def _send_chunks(self, others: list[Chunk], last: Chunk) -> list[int]:
        offsets = []
        for at in range(0, len(others), _CHUNKS_AT_ONCE):
            offsets += self._topic.send([chunk.encoded() for chunk in others[at : at + _CHUNKS_AT_ONCE]])
        return offsets + self._topic.send([replace(last, first_offset=min(offsets, default=None)).encoded()])
