"""Reads a run's events back from the database, in order and without bulk, to fold them into its state."""

from collections.abc import Iterator
from itertools import groupby

from ...schemas.columns import EVENT_TYPES
from ...schemas.event import Event
from ..log.blocks import Block
from .database import Database
from .lineage import current_lineage
from .state import FOLDED_COLUMNS, NOT_FOLDED, RunState

_EVENTS_PER_QUERY = 100_000


def _commit_ranges(database: Database, head: int) -> Iterator[tuple[int, int]]:
    first, events = 1, 0
    for link in database.log.chain.links[:head]:
        events += link.events
        if events >= _EVENTS_PER_QUERY or link.number == head:
            yield first, link.number
            first, events = link.number + 1, 0


def _blocks(database: Database, event_type: type[Event], run: str, first: int, last: int) -> Iterator[Block]:
    columns = ", ".join(("commit", "row", *FOLDED_COLUMNS[event_type])) if event_type in FOLDED_COLUMNS else "*"
    where = f"run = $run AND commit BETWEEN {first} AND {last}"
    table = database.query(f"SELECT {columns} FROM {event_type.table} WHERE {where} ORDER BY commit, row", {"run": run})
    start = 0
    for commit, members in groupby(table["commit"].to_pylist()):
        rows = table.slice(start, sum(1 for _ in members))
        yield Block(commit, rows["row"][0].as_py(), event_type, rows)
        start += rows.num_rows


def folded_blocks(database: Database, run: str, head: int) -> Iterator[Block]:
    folded = [event_type for event_type in EVENT_TYPES if event_type not in NOT_FOLDED]
    for first, last in _commit_ranges(database, head):
        blocks = [block for event_type in folded for block in _blocks(database, event_type, run, first, last)]
        yield from sorted(blocks, key=lambda block: (block.commit, block.first_row))


def rebuild_state(database: Database, run: str, head: int) -> RunState:
    state = RunState(run, current_lineage(database, run))
    for block in folded_blocks(database, run, head):
        state.apply(block)
    return state
