"""Reads a topic in order and decides which attempts are commits. Every reader decides alike."""

import logging
from collections.abc import Container

from ....schemas.errors import DamagedLedger
from ..blob import Blob
from ..chain import Chain
from ..clashes import Clashes, Footprint, IdFootprint, footprint
from ..mirror import Mirror
from .bookmark import Bookmark, keep_bookmark, read_bookmark
from .chunks import Chunk, Record, Waiting, decoded, joined
from .topic import Topic

logger = logging.getLogger("rubricdb")


class Follower:
    """A consumer of the topic that keeps each commit in the mirror.

    It does not fetch the offsets in `own_offsets`: chunks of parts that this process sent, and has put in the mirror.
    """

    def __init__(self, topic: Topic, mirror: Mirror, own_offsets: Container[int] = ()) -> None:
        self.chain = Chain()
        self._topic = topic
        self._mirror = mirror
        self._own_offsets = own_offsets
        self._next_offset = 0
        self._waiting = Waiting()
        self._clashes = Clashes(mirror.read)
        self._mirrored = max(mirror.listed(), default=0)
        self._has_met_a_stranger = False

    def skip_to_bookmark(self, known: Chain) -> None:
        """Goes on from the bookmark, if mirror and topic both bear it out. `known` saves reading commits."""
        bookmark = read_bookmark(self._mirror)
        if bookmark is None:
            return
        chain = Chain()
        for link in known.links[: bookmark.commits]:
            chain.add(link)
        for number in range(chain.head + 1, bookmark.commits + 1):
            chain.extend(self._mirror.read(number).footer, str(self._mirror.path(number)))
        record = next(self._topic.records(bookmark.offset), None)
        if record and _bookmark(record, chain) == bookmark:
            self.chain = chain
            self._next_offset = record.offset + 1

    def catch_up(self) -> None:
        bookmark = None
        try:
            for record in self._topic.records(self._next_offset, skipping=self._own_offsets):
                self._take(record)
                self._next_offset = record.offset + 1
                bookmark = _bookmark(record, self.chain)
        finally:
            if bookmark:
                keep_bookmark(self._mirror, bookmark)
        if self.chain.head < self._mirrored:
            raise DamagedLedger(
                f"{self._topic.address} has lost commits: it holds {self.chain.head}, and once held {self._mirrored}."
            )

    def _where(self, record: Record) -> str:
        return f"Offset {record.offset} of {self._topic.address}"

    def _take(self, record: Record) -> None:
        where = self._where(record)
        chunk = decoded(record, where)
        if chunk is None:
            if not self._has_met_a_stranger:
                logger.warning("%s was not written by rubricdb. Such records are passed over.", where)
            self._has_met_a_stranger = True
        elif chunk.index < chunk.count - 1:
            self._waiting.hold(chunk)
        elif not (blob := Blob(self._whole(chunk, record), where)).footer.key:
            self._mirror.keep_part(blob)
        elif self._admits(blob, chunk):
            self.chain.require_fit(blob.footer, where)
            if not all(self._mirror.part_path(part.seal).exists() for part in blob.footer.files):
                raise DamagedLedger(f"{where} is a commit in parts, and not all of them came before it.")
            self._mirror.keep(self.chain.head + 1, blob)
            self.chain.extend(blob.footer, where)

    def _whole(self, last: Chunk, record: Record) -> bytes:
        data = joined(last, self._waiting.take(last.attempt))
        if data is None:
            earlier = self._topic.records(min(last.first_offset or 0, record.offset), record.offset)
            chunks = (decoded(one, self._where(one)) for one in earlier if last.attempt.encode() in one.key)
            data = joined(last, filter(None, chunks))
        if data is None:
            raise DamagedLedger(f"{self._where(record)} ends a commit whose other chunks are not all there.")
        return data

    def _admits(self, blob: Blob, last: Chunk) -> bool:
        """Whether an attempt is a commit. A refusal is final, so a record that was sent twice changes nothing."""
        head = self.chain.head
        return (
            last.number in (None, head + 1)
            and self.chain.number_of(blob.footer.key) is None
            and self.chain.is_current(blob.footer.driver)
            and not self._clashes.between(lambda: self._footprint(blob, last), last.checked_to, head)
        )

    def _footprint(self, blob: Blob, last: Chunk) -> Footprint | IdFootprint:
        if last.by_ids:
            return IdFootprint(blob.tables(), blob.footer.parts, self._mirror.read_part)
        return footprint(blob.tables())


def _bookmark(record: Record, chain: Chain) -> Bookmark:
    return Bookmark(record.offset, record.key[:500].decode("latin-1"), chain.head, chain.hash_at(chain.head))
