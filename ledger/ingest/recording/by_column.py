"""Validates many facts a column at a time. Pydantic sees each distinct value once, and no object is made."""

from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from itertools import repeat
from types import GenericAlias, NoneType
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from pydantic import TypeAdapter, ValidationError

from ....schemas.columns import Column, columns_of
from ....schemas.event import Event
from ....schemas.facts import Rollout, Verdict
from ....schemas.values import Text, to_json
from ...log.blocks import arrow_type, with_columns

_WORTH_IT_AT_ROWS = 64
_COLUMNS_REMEMBERED = 64  # Those of one call, as the next is often as long.
_PLAIN_TYPES = {str: pa.large_string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), NoneType: pa.null()}
_IS_PLAIN = (
    *(pa.types.is_string, pa.types.is_large_string, pa.types.is_dictionary),
    *(pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null),
)
# A rollout's fields that are checked one by one, and from which no other is derived.
_ROLLOUT_SCALARS = {
    *("id", "task", "step", "group", "split", "arm", "role", "parent", "policy", "policy_version"),
    *("reward", "error", "truncated", "generated_tokens", "guidance", "placement"),
}


class _Unusual(Exception):
    """Raised for input that is left to validation row by row, which says what is wrong and where."""


_LEFT_TO_ROWS = (_Unusual, ValidationError, UnicodeEncodeError, OverflowError, pa.ArrowException)


def is_frame(given: Any) -> bool:
    return hasattr(given, "iter_rows") and hasattr(given, "get_column")


def verdicts_by_column(given: Any) -> pa.Table | None:
    """A frame or a list of dicts as valid verdicts, or None if they must be validated row by row."""
    if not (is_frame(given) or isinstance(given, list)) or len(given) < _WORTH_IT_AT_ROWS:
        return None
    try:
        if isinstance(given, list):
            return _valid_table(Verdict, _of_dicts(given), len(given))
        _require_verdict_fields(given.columns)
        return _valid_table(Verdict, _of_frame(given), len(given))
    except _LEFT_TO_ROWS:
        return None


def rollouts_by_column(given: Any) -> pa.Table | None:
    """A frame as valid rollouts, or None if they must be validated row by row."""
    if not is_frame(given) or len(given) < _WORTH_IT_AT_ROWS:
        return None
    try:
        if not set(given.columns) <= {*_ROLLOUT_SCALARS, "messages"}:
            raise _Unusual
        table = _valid_table(Rollout, _of_frame(given.drop("messages", strict=False)), len(given))
        if not table["step"].to_numpy().all():  # Only some rollouts may have step 0.
            raise _Unusual
        return with_columns(table, _transcripts(given.get_column("messages"))) if "messages" in given.columns else table
    except _LEFT_TO_ROWS:
        return None


def _transcripts(messages: Any) -> dict[str, pa.Array]:
    """The columns `messages` and `generated_chars`, of a Polars series of messages that hold only text."""
    import polars as pl  # The caller has it already. A trainer may not.

    from ...log.compute import pc

    message = messages.dtype.inner if isinstance(messages.dtype, pl.List) else None
    fields = dict(message.to_schema()) if isinstance(message, pl.Struct) else {}
    if set(fields.values()) != {pl.String} or "tool_calls" in fields or not {"role", "content"} <= fields.keys():
        raise _Unusual
    lists = messages.to_arrow()
    flat = lists.flatten()
    if lists.null_count or flat.null_count:
        raise _Unusual
    is_reply = pc.equal(flat.field("role"), "assistant").fill_null(False)
    rows = pc.list_parent_indices(lists).filter(is_reply).to_numpy()
    lengths = pc.utf8_length(flat.field("content")).filter(is_reply).fill_null(0).to_numpy()
    chars = np.bincount(rows, lengths, len(lists)).astype(np.int64)
    has_no_reply = np.bincount(rows, minlength=len(lists)) == 0
    texts = "[" + messages.list.eval(pl.element().struct.json_encode()).list.join(",") + "]"
    return {"messages": texts.to_arrow().cast(pa.string()), "generated_chars": pa.array(chars, mask=has_no_reply)}


def _require_verdict_fields(names: Collection[str]) -> None:
    # Whether a verdict names its branch is told from the fields that its object was given.
    if "outcome" not in names or "branch" in names or not set(names) <= Verdict.model_fields.keys():
        raise _Unusual


def _of_frame(frame: Any) -> Mapping[str, pa.Array]:
    if any(dtype.is_object() for dtype in frame.dtypes):
        raise _Unusual
    return {name: frame.get_column(name).to_arrow() for name in frame.columns}


def _of_dicts(rows: list[Any]) -> Mapping[str, pa.Array]:
    if set(map(type, rows)) != {dict}:
        raise _Unusual
    names = set().union(*rows)
    _require_verdict_fields(names)
    return {name: _of_one_type(list(map(dict.get, rows, repeat(name)))) for name in names}


def _of_one_type(values: list[Any]) -> pa.Array:
    """Values of one type as an array. Arrow would make a float of the 1 in `[1, 2.5]`, which is another id."""
    kind, *others = set(map(type, values)) - {NoneType} or {NoneType}
    if others or kind not in _PLAIN_TYPES:
        raise _Unusual
    return pa.array(values, _PLAIN_TYPES[kind])


@cache
def _validator(kind: type[Event], name: str) -> TypeAdapter[list[Any]]:
    annotation: Any = GenericAlias(list, kind.model_fields[name].rebuild_annotation())
    return TypeAdapter(annotation, config=kind.model_config)


def _valid_table(kind: type[Event], arrays: Mapping[str, pa.Array], rows: int) -> pa.Table:
    columns = columns_of(kind, bulk=True)
    return pa.table({column.name: _valid(kind, column, arrays.get(column.name), rows) for column in columns})


@lru_cache(_COLUMNS_REMEMBERED)
def _defaults(kind: type[Event], column: Column, rows: int) -> pa.Array:
    default = kind.model_fields[column.name].get_default(call_default_factory=True)
    if default is None:
        return pa.nulls(rows, arrow_type(column))
    return pa.repeat(pa.scalar(to_json(default) if column.kind == "json" else default, arrow_type(column)), rows)


def _valid(kind: type[Event], column: Column, given: pa.Array | None, rows: int) -> pa.Array:
    """Validates one column. A null is a value that is left out."""
    field = kind.model_fields[column.name]
    stored = arrow_type(column)
    if field.is_required() and (given is None or given.null_count):
        raise _Unusual
    if given is None or given.null_count == rows:
        return _defaults(kind, column, rows)
    if Text in get_args(field.annotation) and pa.types.is_large_string(given.type):
        return given.cast(stored)  # Any text will do, and Arrow's holds no lone surrogate.
    if not any(is_plain(given.type) for is_plain in _IS_PLAIN):
        raise _Unusual
    coded = given.dictionary_encode()
    distinct = _validator(kind, column.name).validate_python(coded.dictionary.to_pylist())
    values = pa.array(distinct, stored).take(coded.indices)
    return values.fill_null(field.default) if values.null_count and field.default is not None else values
