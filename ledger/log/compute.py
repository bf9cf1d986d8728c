"""Computing on Arrow's arrays."""

from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute

Columns = TypeVar("Columns", pa.Table, pa.RecordBatch)

pc: Any = pyarrow.compute  # Its functions are made when it is imported, so a type checker sees none of them.


def _in_microseconds(field: pa.Field) -> pa.Field:
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(list(map(_in_microseconds, kind)))
    elif pa.types.is_map(kind):
        kind = pa.map_(_in_microseconds(kind.key_field), _in_microseconds(kind.item_field))
    elif isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        item = _in_microseconds(kind.value_field)
        kind = kind if item == kind.value_field else pa.large_list(item)
    elif getattr(kind, "unit", None) == "ns":
        plain = pa.duration if pa.types.is_duration(kind) else pa.time64
        kind = pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else plain("us")
    return field.with_type(kind)


def without_nanoseconds(columns: Columns) -> Columns:
    """Rounds times to microseconds. PyArrow gives nanoseconds to Python only where pandas is installed."""
    schema = pa.schema(map(_in_microseconds, columns.schema))
    return columns if schema == columns.schema else columns.cast(schema, safe=False)
