"""Events of one type as an Arrow table, and back."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from ...schemas.columns import EVENT_TYPES, Column, columns_of
from ...schemas.event import Event
from ...schemas.values import FROM_THE_LOG, to_json

E = TypeVar("E", bound=Event)

_ARROW_TYPES = {
    "text": pa.string(),
    "json": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us"),
}


@dataclass(frozen=True)
class Block:
    """The events of one type in one commit. They take the rows from `first_row` on."""

    commit: int
    first_row: int
    event_type: type[Event]
    table: pa.Table

    def rows(self, *names: str) -> Iterable[tuple[Any, ...]]:
        return zip(*(self.table[name].to_pylist() for name in names), strict=True)


def arrow_type(column: Column) -> pa.DataType:
    item = _ARROW_TYPES[column.kind]
    return pa.list_(item) if column.is_list else item


def _array(column: Column, events: Sequence[Event]) -> pa.Array:
    values = [event.__dict__[column.name] for event in events]
    if column.kind == "json":
        values = [None if value is None else to_json(value) for value in values]
    return pa.array(values, arrow_type(column))


def to_tables(events: Iterable[Event]) -> dict[type[Event], pa.Table]:
    """One table for each type present, in the order in which a commit holds them."""
    by_class: dict[type[Event], list[Event]] = {}
    for event in events:
        by_class.setdefault(type(event), []).append(event)
    tables: dict[type[Event], pa.Table] = {}
    for event_type in EVENT_TYPES:
        if members := [event for kind, group in by_class.items() if issubclass(kind, event_type) for event in group]:
            columns = columns_of(event_type, bulk=True)
            tables[event_type] = pa.table({column.name: _array(column, members) for column in columns})
    return tables


def to_events(event_type: type[E], table: pa.Table) -> list[E]:
    """Fields that the table lacks, such as bulk that was not read, get their defaults."""
    columns = [column for column in columns_of(event_type, bulk=True) if column.name in table.column_names]
    json_names = {column.name for column in columns if column.kind == "json"}
    return [
        event_type.model_validate(
            {
                name: json.loads(value) if name in json_names else value
                for name, value in row.items()
                if value is not None
            },
            context=FROM_THE_LOG,
        )
        for row in table.select([column.name for column in columns]).to_pylist()
    ]


def conform(event_type: type[Event], table: pa.Table, *, bulk: bool) -> pa.Table:
    """Exactly this release's columns for the type; those that the commit left out are null."""
    present = set(table.column_names)
    arrays = {}
    for column in columns_of(event_type, bulk=bulk):
        wanted = arrow_type(column)
        array = table[column.name] if column.name in present else pa.nulls(table.num_rows, wanted)
        arrays[column.name] = array if array.type == wanted else array.cast(wanted)
    return pa.table(arrays)
