"""Reads a whole column of cells. Arrow takes those that need no interpreting, and Python each distinct other one."""

from collections.abc import Callable, Sequence
from types import NoneType
from typing import Any

import pyarrow as pa

from ...ledger.log.compute import pc
from ...schemas.spreadsheets import FORMULA_START
from .grid import Column

Read = Callable[[Any], Any]

# What `str.strip` takes off.
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


def each(read: Read, column: Sequence[Any]) -> list[Any]:
    """Reads each distinct cell once, where cells that are equal are alike: True equals 1, and is another id."""
    kinds = set(map(type, column))
    if kinds <= {str, NoneType, int, float} or kinds <= {str, NoneType, bool}:
        return list(map({cell: read(cell) for cell in set(column)}.__getitem__, column))
    return list(map(read, column))


def converted(read: Read, column: Column, kind: pa.DataType, plain: str | None = None) -> pa.Array:
    """The column's values. `plain` is a pattern of cells that `read` would only cast to `kind`."""
    if isinstance(column, Sequence):
        return pa.array(each(read, column), kind)
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if pa.types.is_list(column.type):
        return pa.array(list(map(read, column.to_pylist())), kind)
    encoded = column.dictionary_encode()
    distinct = encoded.dictionary
    if plain is None or not (column.type == pa.string() or kind == pa.float64()):
        return pa.array(list(map(read, distinct.to_pylist())), kind).take(encoded.indices)
    texts = distinct.cast(pa.string())
    is_other = pc.invert(pc.match_substring_regex(texts, f"^(?:{plain})$"))
    others = pa.array(list(map(read, distinct.filter(is_other).to_pylist())), kind)
    values = pc.replace_with_mask(pc.if_else(is_other, None, texts).cast(kind), is_other, others)
    return values.take(encoded.indices)


def free_text(column: pa.Array, *, verbatim: bool, may_be_escaped: bool) -> pa.Array:
    """A column of prose, with nulls for blanks. It is stripped, or if `verbatim` only given Unix's line ends."""
    if may_be_escaped and pc.any(pc.starts_with(column, "'")).as_py():
        column = pc.replace_substring_regex(column, f"^'({FORMULA_START})", r"\1")
    stripped = pc.utf8_trim(column, _WHITESPACE)
    is_blank = pc.equal(stripped, "")
    kept = pc.replace_substring(column, "\r\n", "\n") if verbatim else stripped
    return pc.if_else(is_blank, None, kept) if pc.any(is_blank).as_py() else kept
