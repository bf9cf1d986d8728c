"""Events of one type as an Arrow table, and back."""

import json
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from operator import itemgetter
from types import NoneType
from typing import Any, Literal, TypeVar, get_args, get_origin

import numpy as np
import pyarrow as pa

from ...schemas.columns import EVENT_TYPES, Column, columns_of
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.tokens import stored_array
from ...schemas.values import FROM_THE_LOG, stored_json

E = TypeVar("E", bound=Event)
EventTypes = type[Event] | tuple[type[Event], ...]

_JSON_ROWS_AT_ONCE = 32
_ARROW_TYPES = {
    "text": pa.string(),
    "json": pa.string(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "boolean": pa.bool_(),
    "time": pa.timestamp("us"),
}


class Unstorable(BadInput):
    """An event holds a value that validation would have refused, as `model_copy` or a changed list allows."""


@dataclass(frozen=True)
class Block:
    """The events of one type in one commit. They take the rows from `first_row` on."""

    commit: int
    first_row: int
    event_type: type[Event]
    table: pa.Table

    def rows(self, *names: str) -> Iterable[tuple[Any, ...]]:
        return table_rows(self.table, *names)

    def slice(self, start: int, rows: int) -> "Block":
        return Block(self.commit, self.first_row + start, self.event_type, self.table.slice(start, rows))


def table_rows(table: pa.Table, *names: str) -> Iterable[tuple[Any, ...]]:
    """A table's rows as tuples, of these columns or of all."""
    return zip(*(column.to_pylist() for column in (table.select(names) if names else table).columns), strict=True)


def with_columns(table: pa.Table, columns: Mapping[str, Any], *, adding: bool = False) -> pa.Table:
    """A table with columns replaced. Those that it lacks are left out, unless `adding`."""
    own = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(own | {name: column for name, column in columns.items() if adding or name in own})


def arrow_type(column: Column) -> pa.DataType:
    item = _ARROW_TYPES[column.kind]
    return pa.list_(item) if column.is_list else item


@cache
def _allowed(event_type: type[Event], name: str) -> tuple[bool, set[Any]]:
    """Whether a field may be None, and its choices, if it has any."""
    annotation = event_type.model_fields[name].annotation
    return NoneType in get_args(annotation), set(get_args(annotation) if get_origin(annotation) is Literal else ())


def _token_column(column: Column, values: Sequence[Any]) -> pa.ChunkedArray:
    """A token field's values as a column that shares their memory, with one chunk for each row."""
    arrays = [stored_array(value, column.name) for value in values]
    dtype = np.result_type(*{array.dtype for array in arrays if array is not None})
    kind = pa.list_(pa.from_numpy_dtype(dtype))

    def row(array: np.ndarray | None) -> pa.Array:
        if array is None:
            return pa.nulls(1, kind)
        return pa.ListArray.from_arrays(np.array([0, len(array)], np.int32), array.astype(dtype, copy=False), kind)

    return pa.chunked_array(map(row, arrays), kind)


def _json_column(values: Sequence[Any]) -> pa.ChunkedArray:
    """Values as JSON, a few rows at a time, since a step's transcripts would otherwise be held twice more."""
    batches = (values[start : start + _JSON_ROWS_AT_ONCE] for start in range(0, len(values), _JSON_ROWS_AT_ONCE))
    texts = ([None if value is None else stored_json(value) for value in batch] for batch in batches)
    arrays = (pa.array(own, pa.string()) for own in texts)  # One of over 2 GB comes in chunks itself.
    return pa.chunked_array([chunk for array in arrays for chunk in getattr(array, "chunks", [array])], pa.string())


def _token_rows(column: pa.ChunkedArray) -> list[np.ndarray | None]:
    return [row.values.to_numpy(zero_copy_only=False) if row.is_valid else None for row in column]


def _array(event_type: type[Event], column: Column, values: Sequence[Any]) -> pa.Array | pa.ChunkedArray:
    """A field's values as a column. The checks are those cheap enough to repeat on what was validated once."""
    may_be_none, choices = _allowed(event_type, column.name)
    if may_be_none and values and values[0] is None and set(map(type, values)) == {NoneType}:
        return pa.nulls(len(values), arrow_type(column))
    try:
        if column.holds_tokens and values:
            return _token_column(column, values)
        array = _json_column(values) if column.kind == "json" else pa.array(values, arrow_type(column))
        if (array.null_count and not may_be_none) or (choices and not choices.issuperset(values)):
            raise ValueError("the field does not allow it")
        if column.kind == "float" and not column.is_list and not all(map(math.isfinite, filter(None, values))):
            raise ValueError("it is not finite")
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise Unstorable(f"An event's {column.name} was changed into what cannot be stored: {error!s:.200}.") from None
    return array


def to_table(event_type: type[E], events: Sequence[E], varying: Container[str] | None = None) -> pa.Table:
    """Events as a table. If only the `varying` fields can differ between them, the others are read from the first."""
    fields = [event.__dict__ for event in events]
    arrays = {}
    for column in columns_of(event_type, bulk=True):
        if varying is None or column.name in varying:
            arrays[column.name] = _array(event_type, column, list(map(itemgetter(column.name), fields)))
        else:
            arrays[column.name] = pa.repeat(_array(event_type, column, [fields[0][column.name]])[0], len(fields))
    return pa.table(arrays)


def to_tables(events: Iterable[Event]) -> dict[type[Event], pa.Table]:
    """One table for each type present, in the order in which a commit holds them."""
    by_class: dict[type[Event], list[Event]] = {}
    for event in events:
        by_class.setdefault(type(event), []).append(event)
    tables: dict[type[Event], pa.Table] = {}
    for event_type in EVENT_TYPES:
        if members := [event for kind, group in by_class.items() if issubclass(kind, event_type) for event in group]:
            tables[event_type] = to_table(event_type, members)
    return tables


def from_row(event_type: type[E], row: Mapping[str, Any]) -> E:
    """The event that a row holds. Fields that it lacks, such as bulk that was not read, get their defaults."""
    fields = {
        column.name: json.loads(value) if column.kind == "json" else value
        for column in columns_of(event_type, bulk=True)
        if (value := row.get(column.name)) is not None
    }
    return event_type.model_validate(fields, context=FROM_THE_LOG)


def to_events(event_type: type[E], table: pa.Table) -> list[E]:
    filled = [name for name in table.column_names if table[name].null_count < table.num_rows]
    tokens = {column.name for column in columns_of(event_type, bulk=True) if column.holds_tokens}
    columns = [_token_rows(table[name]) if name in tokens else table[name].to_pylist() for name in filled]
    return [from_row(event_type, dict(zip(filled, row, strict=True))) for row in zip(*columns, strict=True)]


def conform(event_type: type[Event], table: pa.Table, *, bulk: bool, narrow_tokens: bool = False) -> pa.Table:
    """Exactly this release's columns for the type; those that the commit left out are null.

    With `narrow_tokens`, token arrays of 32 bits are not widened to 64.
    """
    present = set(table.column_names)
    arrays = {}
    for column in columns_of(event_type, bulk=bulk):
        wanted = arrow_type(column)
        array = table[column.name] if column.name in present else pa.nulls(table.num_rows, wanted)
        is_fit = array.type == wanted or (narrow_tokens and column.holds_tokens)
        arrays[column.name] = array if is_fit else array.cast(wanted)
    return pa.table(arrays)
