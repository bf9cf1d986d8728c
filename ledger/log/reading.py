"""Reads events back from the log, whole."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import pyarrow as pa

from ...schemas.event import Event
from .base import Log
from .blocks import Block, table_rows, to_events, with_columns

E = TypeVar("E", bound=Event)
Whereabouts = int | tuple[int, int]  # A commit. With a row too, only one part of a large import is read.


def stream_events(
    log: Log, event_type: type[E], places: Iterable[Whereabouts], field: str, ids: Sequence[str]
) -> Iterator[E]:
    """Reads from these places the events whose `field` is one of `ids`, with their bulk."""
    wanted = set(ids)
    rows_by_commit: dict[int, set[int | None]] = defaultdict(set)
    for commit, row in (place if isinstance(place, tuple) else (place, None) for place in places):
        rows_by_commit[commit].add(row)
    for commit, rows in sorted(rows_by_commit.items()):
        blob = log.read(commit)
        for block in blob.blocks(commit, bulk=True, only=event_type):
            matches = _matches(block, field, wanted)
            for whole in log.with_bulk(blob, block, [block.first_row + row for row in matches]):
                yield from _events(event_type, whole, field, wanted)
        known = None if None in rows else sorted(row for row in rows if row is not None)
        for block in log.blocks_of_parts(blob, commit, bulk=True, only=event_type, rows=known):
            yield from _events(event_type, block, field, wanted)


def _matches(block: Block, field: str, wanted: set[str]) -> list[int]:
    return [row for row, (id_,) in enumerate(block.rows(field)) if id_ in wanted]


def _events(event_type: type[E], block: Block, field: str, wanted: set[str]) -> list[E]:
    matches = _matches(block, field, wanted)
    if not matches:
        return []
    return to_events(event_type, block.table if len(matches) == len(block.table) else block.table.take(matches))


def tables_at(log: Log, event_type: type[Event], places: Iterable[tuple[int, int]]) -> Iterator[pa.Table]:
    """The events at these commits and rows, with their bulk, a few megabytes at a time. `places` are sorted."""
    for commit, members in groupby(places, key=itemgetter(0)):
        rows = {row for _, row in members}
        for block in log.blocks(commit, bulk=True, only=event_type, rows=rows):
            is_wanted = [row in rows for row in range(block.first_row, block.first_row + len(block.table))]
            yield block.table if all(is_wanted) else block.table.filter(is_wanted)


def with_bulk_fields(log: Log, event_type: type[Event], events: pa.Table, names: Sequence[str]) -> Iterator[pa.Table]:
    """Adds these bulk fields to rows of the database, a few megabytes at a time, and decodes no others.

    `events` has the columns `commit` and `row`, and is sorted by them.
    """
    done = 0
    for commit, members in groupby(table_rows(events, "commit", "row"), key=itemgetter(0)):
        rows = [row for _, row in members]
        for start, bulk in log.bulk_fields(commit, event_type, rows, names):
            own = rows[bisect_left(rows, start) : bisect_left(rows, start + len(bulk))]
            if len(own) < len(bulk):
                bulk = bulk.take([row - start for row in own])
            yield with_columns(events.slice(done, len(own)), {name: bulk[name] for name in names}, adding=True)
            done += len(own)


def read_events(
    log: Log, event_type: type[E], places: Iterable[Whereabouts], field: str, ids: Sequence[str]
) -> list[E]:
    return list(stream_events(log, event_type, places, field, ids))


def whereabouts(rows: Iterable[Mapping[str, Any]]) -> list[Whereabouts]:
    return [(row["commit"], row["row"]) for row in rows]
