"""Writes a log's commits again with their events changed. Every event keeps its time."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyarrow as pa

from ...schemas.event import Event
from ..log.base import Log, Progress
from ..log.blob import Blob, Part, seal, seal_part, seal_piece
from ..log.blocks import Block, conform
from ..log.pieces import set_aside
from .commits import append_with_parts


class Rewriting(ABC):
    """A copy of the commits with these `numbers`, in which a subclass changes or drops rows."""

    def __init__(self, log: Log, numbers: Sequence[int]) -> None:
        self._log = log
        self.numbers = numbers

    @abstractmethod
    def _table(self, event_type: type[Event], table: pa.Table) -> pa.Table:
        """The rows as the copy has them. It is the very same object if none changes."""

    def _key(self, key: str) -> str:
        return key

    def _renumbered(self, number: int) -> int:
        """The copy's head at the moment when this was the source's."""
        return bisect_right(self.numbers, number)

    def write(self, target: Log, scratch: Path, progress: Progress | None) -> None:
        for done, number in enumerate(self.numbers, 1):
            append_with_parts(target, *self._commit(self._log.read(number), target, scratch))
            if progress:
                progress(done, len(self.numbers))

    def _commit(self, blob: Blob, target: Log, scratch: Path) -> tuple[Blob, dict[Part, Path]]:
        """A commit's first blob and its further files. What does not change stays byte for byte."""
        footer = blob.footer
        parts = set_aside(self._parts(blob), scratch)
        pieces: dict[Part, Path] = {}
        tables: dict[type[Event], pa.Table] = {}
        is_changed = False
        for block in blob.blocks(0, bulk=True):
            kind = block.event_type
            if footer.pieces_of(kind):
                small: list[pa.Table] = []
                pieces |= set_aside(self._pieces(blob, block, small), scratch)
                tables[kind] = pa.concat_tables(small)
            else:
                tables[kind] = self._table(kind, block.table)
                is_changed |= tables[kind] is not block.table
        files = pieces | parts
        seen = self._renumbered(footer.seen)
        seen_chain = target.chain.hash_at(seen)
        if not is_changed and seen_chain == footer.seen_chain and list(files) == footer.files:
            return blob, files
        data = seal(
            {kind: table for kind, table in tables.items() if len(table)},
            key=self._key(footer.key),
            driver=footer.driver and self._key(footer.driver),
            seen=seen,
            seen_chain=seen_chain,
            parts=list(parts),
            pieces=list(pieces),
            keep_times=True,
        )
        return Blob(data, "A rewritten commit"), files

    def _pieces(self, blob: Blob, block: Block, small: list[pa.Table]) -> Iterator[tuple[Part, bytes]]:
        """A block's pieces, rewritten one at a time. The new rows, less their bulk, are added to `small`."""
        kind = block.event_type
        for piece, whole in zip(blob.footer.pieces_of(kind), self._log.with_bulk(blob, block), strict=True):
            table = self._table(kind, whole.table)
            small.append(conform(kind, table, bulk=False))
            if table is whole.table:
                yield piece, self._log.read_part(piece).data
            elif len(table):
                yield seal_piece(kind, table)

    def _parts(self, blob: Blob) -> Iterator[tuple[Part, bytes]]:
        for part in blob.footer.parts:
            own = self._log.read_part(part)
            (block,) = own.blocks(0, bulk=True)
            table = self._table(block.event_type, block.table)
            if table is block.table:
                yield part, own.data
            elif len(table):
                yield seal_part(block.event_type, table, keep_times=True)
