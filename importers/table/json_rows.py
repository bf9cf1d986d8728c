"""A table in JSON.

PyArrow reads JSON Lines into columns, a block of lines at a time, as long as each line is one flat object and each
field keeps its type. The rest of such a file, and any other JSON, is read record by record.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from types import NoneType

import pyarrow as pa
import pyarrow.json as arrow_json

from ...ledger.log.compute import pc
from ...schemas.errors import BadInput
from ..files import limits
from ..files.source import Source
from . import grid
from .grid import NoHeader, Rows, column_name, missing_columns

_MOST_SHAPES = 100  # A batch has a column for every field of any of its rows.
_EXACT_INTEGERS = 2.0**53  # Beyond this, a float has lost digits of what may be an id.
_ARROW_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.string(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([list]): pa.list_(pa.string()),
}


def _schema_of(lines: str) -> pa.Schema | None:
    """The fields of these lines, if each has one type. PyArrow's own guess would take some ids for dates."""
    kinds: dict[str, set[type]] = defaultdict(set)
    try:
        for line in lines.split("\n"):
            for key, value in json.loads(line).items():
                kinds[key].add(type(value))
        schema = pa.schema((key, _ARROW_TYPES[frozenset(own - {NoneType})]) for key, own in kinds.items())
    except (ValueError, RecursionError, KeyError):
        return None
    return schema if len(set(map(column_name, kinds))) == len(kinds) <= _MOST_SHAPES else None


def _parsed(lines: str, schema: pa.Schema | None) -> pa.Table | None:
    if schema is None:
        return None
    try:
        data = lines.encode()
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(block_size=len(data) + 1, use_threads=False),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except (pa.ArrowException, UnicodeError):
        return None
    for column in (column for column in table.columns if column.type == pa.float64()):
        is_inexact = pc.any(pc.greater_equal(pc.abs(column), _EXACT_INTEGERS)).as_py()
        if is_inexact or (pc.any(pc.is_nan(column)).as_py() and "-NaN" in lines):  # Only PyArrow takes that for JSON.
            return None
    return table


class _Blocks:
    """Reads blocks of JSON Lines, with the last block's types for as long as they fit."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._schema: pa.Schema | None = None

    def table(self, lines: str) -> pa.Table | None:
        """A row for each line, or None unless all are regular and have a value under the key."""
        count = lines.count("\n") + 1
        if lines[:1] + lines[-1:] != "{}" or lines.count("}\n{") != count - 1 or len(lines) > limits.MAX_RECORD_CHARS:
            return None
        table = _parsed(lines, self._schema)
        if table is None:
            self._schema = _schema_of(lines)
            table = _parsed(lines, self._schema)
        if table is None or table.num_rows != count:
            return None
        has_key = any(column_name(key) == self._key and not table[key].null_count for key in table.column_names)
        return table if has_key else None


def _by_record(source: Source, required: Sequence[str], skipped: int) -> Iterator[Rows]:
    records = islice(source.records(), skipped, None)
    where = f"{source.path}, "
    while True:
        names_by_keys: dict[tuple[str, ...], list[str]] = {}
        spots = []
        rows = []
        full_at = source.batch_end()
        for place, value in islice(records, grid.BATCH_ROWS):
            if not isinstance(value, dict):
                raise NoHeader(f"{place}: a row of a plain table is an object, with {', '.join(required)}.")
            keys = tuple(value)
            names = names_by_keys.get(keys)
            if names is None:
                names = names_by_keys[keys] = [column_name(key) for key in keys]
                if required[0] not in names:
                    raise missing_columns(place, names, required)
                if len(set(names)) < len(names):
                    raise BadInput(f"{place}: two fields differ only in their case or spacing.")
            spots.append(place[len(where) :])
            rows.append(dict(zip(names, value.values(), strict=True)))
            if source.characters >= full_at or len(names_by_keys) > _MOST_SHAPES:
                break
        if not rows:
            return
        titles = {name: key for keys, names in names_by_keys.items() for key, name in zip(keys, names, strict=True)}
        yield Rows(where, pa.array(spots), {name: [row.get(name) for row in rows] for name in titles}, titles)


def json_rows(source: Source, required: Sequence[str]) -> Iterator[Rows]:
    blocks = _Blocks(required[0])
    done = 0
    with source.text_file(newline=None) as file:
        # A very long line may be a whole document, which must not be held.
        while block := file.read(grid.BLOCK_CHARACTERS) + file.readline(grid.BLOCK_CHARACTERS):
            is_whole = block.endswith("\n") or not file.read(1)
            table = blocks.table(block.removesuffix("\n")) if is_whole else None
            if table is None:
                break
            titles = {column_name(key): key for key in table.column_names}
            columns = dict(zip(titles, table.combine_chunks().to_batches()[0].columns, strict=True))
            source.advance_in(file)
            yield Rows(f"{source.path}, line ", pa.arange(done + 1, done + table.num_rows + 1), columns, titles)
            done += table.num_rows
    if block:
        yield from _by_record(source, required, done)
