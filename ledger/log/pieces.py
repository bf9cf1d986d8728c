"""The bulk of a large commit, cut into sealed pieces, so that a reader checks and decodes only those that it needs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import TIMEOUT_MAX
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ...schemas.columns import bulk_columns
from ...schemas.event import Event
from .blob import Part, Tables, seal_piece
from .disk import write_durably

# Both are sizes in memory. Every reader hashes a commit's first blob, and every piece costs an fsync.
MOST_BULK_IN_A_BLOB = 2**20
PIECE_BYTES = 8 * 2**20
_THREADS = 2

T = TypeVar("T")
R = TypeVar("R")


def large_tables(tables: Tables) -> Tables:
    """The tables that have so much bulk that it goes into pieces."""

    def size(event_type: type[Event], table: pa.Table) -> int:
        columns = (table[column.name] for column in bulk_columns(event_type))
        return sum(column.nbytes for column in columns if column.null_count < len(column))

    return {kind: table for kind, table in tables.items() if size(kind, table) > MOST_BULK_IN_A_BLOB}


@contextmanager
def _if_interrupted(then: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        then()
        raise


def in_threads(
    work: Callable[[T], R], items: Iterable[T], at_once: int = _THREADS, on_interrupt: Callable[[], None] = lambda: None
) -> Iterator[R]:
    """As `map`, with a few items under way at once. Arrow, SHA-256 and obstore release the GIL.

    Ctrl-C waits for the items that are under way, which `on_interrupt` may cut short.
    """
    under_way: deque[Callable[[], R]] = deque()
    with ThreadPoolExecutor(at_once) as threads, _if_interrupted(on_interrupt):
        for item in items:
            try:
                # Once Polars is imported, Ctrl-C no longer ends a wait that has no timeout.
                under_way.append(partial(threads.submit(work, item).result, TIMEOUT_MAX))
            except RuntimeError:  # No thread starts at exit, where a ledger is flushed.
                under_way.append(partial(work, item))
            if len(under_way) > at_once:
                yield under_way.popleft()()
        while under_way:
            yield under_way.popleft()()


def _bytes_by_row(event_type: type[Event], table: pa.Table) -> np.ndarray:
    from .compute import pc  # It is slow to import, and readers never need it.

    sizes = np.zeros(table.num_rows, np.int64)
    for column in bulk_columns(event_type):
        values = table[column.name]
        lengths = pc.list_value_length(values) if column.holds_tokens else pc.binary_length(values)
        width = max(values.type.value_type.bit_width // 8, 1) if column.holds_tokens else 1
        sizes += lengths.fill_null(0).to_numpy().astype(np.int64) * width
    return sizes


def sealed_pieces(tables: Tables) -> Iterator[tuple[Part, bytes]]:
    """The tables' bulk, in row order. A piece ends with the row that takes it past its size."""
    return in_threads(lambda rows: seal_piece(*rows), _cut(tables))


def _cut(tables: Tables) -> Iterator[tuple[type[Event], pa.Table]]:
    for event_type, table in tables.items():
        sizes = _bytes_by_row(event_type, table)
        piece_of_row = (sizes.cumsum() - sizes) // PIECE_BYTES
        _, starts, counts = np.unique(piece_of_row, return_index=True, return_counts=True)
        for start, count in zip(starts, counts, strict=True):
            yield event_type, table.slice(start, count)


def set_aside(parts: Iterable[tuple[Part, bytes]], scratch: Path) -> dict[Part, Path]:
    """Writes a commit's further blobs to durable files, since they need not fit in memory together."""
    files: dict[Part, Path] = {}
    for part, data in parts:
        files[part] = scratch / part.seal
        write_durably(files[part], data)
    return files
