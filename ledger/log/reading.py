"""Reads events back from the log, whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from ...schemas.event import Event
from .base import Log
from .blocks import to_events

E = TypeVar("E", bound=Event)
Whereabouts = int | tuple[int, int]  # A commit. With a row too, only one part of a large commit is read.


def stream_events(
    log: Log, event_type: type[E], places: Iterable[Whereabouts], field: str, ids: Sequence[str]
) -> Iterator[E]:
    """Reads from these places the events whose `field` is one of `ids`, with their bulk."""
    wanted = set(ids)
    rows_by_commit: dict[int, set[int | None]] = defaultdict(set)
    for commit, row in (place if isinstance(place, tuple) else (place, None) for place in places):
        rows_by_commit[commit].add(row)
    for commit, rows in sorted(rows_by_commit.items()):
        known = None if None in rows else [row for row in rows if row is not None]
        for block in log.blocks(commit, bulk=True, only=event_type, rows=known):
            yield from to_events(event_type, block.table.filter([id_ in wanted for (id_,) in block.rows(field)]))


def read_events(
    log: Log, event_type: type[E], places: Iterable[Whereabouts], field: str, ids: Sequence[str]
) -> list[E]:
    return list(stream_events(log, event_type, places, field, ids))


def whereabouts(rows: Iterable[Mapping[str, Any]]) -> list[Whereabouts]:
    return [(row["commit"], row["row"]) for row in rows]
