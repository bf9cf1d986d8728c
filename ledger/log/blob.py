"""A commit as one sealed Parquet blob."""

import json
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache, cached_property
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from ...migrations.upcast import FIRST_FORMAT, FORMAT_VERSION, known_event_type, require_known_format, upcast
from ...schemas.columns import COMMON_FIELDS, bulk_columns, columns_of
from ...schemas.errors import DamagedLedger
from ...schemas.event import Event
from ...schemas.facts import Rollout
from .blocks import Block, EventTypes, arrow_type, conform, table_rows

Tables = Mapping[type[Event], pa.Table]

_FOOTER_KEY = "rubricdb"
_LIST_KEY = "rubricdb.rollouts"
_MOST_ROLLOUTS_LISTED = 32
# What other writers must know of a rollout. A small commit lists it in its footer, which saves them decoding columns.
LISTED_FIELDS = ("run", "id", "branch", "step", "split")
_SEAL_MARK = b'"seal":"'
_SELDOM_EQUAL = ("rollout__id", "rollout__messages")  # So a dictionary would only cost time.
_BLANK_SEAL = "0" * 64


class Part(NamedTuple):
    """A further blob of a large commit, named by its seal: some events of one type, or, as a piece, just their bulk."""

    seal: str
    tag: str
    events: int


@dataclass(frozen=True)
class Footer:
    """A commit's metadata. `seen` is the newest commit that its writer had read, and `driver` its fencing token."""

    format: int
    key: str
    driver: str | None
    seen: int
    seen_chain: str
    blocks: list[tuple[str, int, int]]  # Tag, type version and number of rows, in row order.
    parts: Sequence[Part] = ()  # Their rows follow the blob's own.
    pieces: Sequence[Part] = ()  # The bulk of the blob's own rows, in their order.
    seal: str = _BLANK_SEAL

    @property
    def files(self) -> list[Part]:
        """The commit's further blobs."""
        return [*self.pieces, *self.parts]

    def pieces_of(self, event_type: type[Event]) -> list[Part]:
        return [piece for piece in self.pieces if piece.tag == event_type.tag]

    @property
    def tags(self) -> frozenset[str]:
        """The types of the commit's events."""
        return frozenset([block[0] for block in self.blocks] + [part.tag for part in self.parts])

    @property
    def own_events(self) -> int:
        return sum(count for _, _, count in self.blocks)

    @property
    def events(self) -> int:
        return self.own_events + sum(part.events for part in self.parts)


def _stored(event_type: type[Event], table: pa.Table, now: datetime | None) -> pa.Table:
    rows = table.num_rows
    columns = {
        "type": pa.repeat(event_type.tag, rows),
        "type_version": pa.repeat(event_type.type_version, rows),
        **{name: table[name] for name in COMMON_FIELDS},
        "time": pa.repeat(pa.scalar(now, pa.timestamp("us")), rows) if now else table["time"],
    }
    wide = {column.name: arrow_type(column) for column in columns_of(event_type, bulk=True) if column.holds_tokens}
    for name, values in zip(table.column_names, table.columns, strict=True):
        if name not in COMMON_FIELDS and values.null_count < rows:
            columns[f"{event_type.tag}__{name}"] = values.cast(wide[name]) if name in wide else values
    return pa.table(columns)


def _sealed(stored: pa.Table, footer: Footer, rollouts: pa.Table | None = None, **encodings: Any) -> bytes:
    """Encodes a table as Parquet, with the SHA-256 of the whole written into the footer."""
    fields = asdict(footer)
    if footer.format == FIRST_FORMAT:
        del fields["pieces"]
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink, stored.schema, compression="zstd", write_statistics=False, store_schema=False, **encodings
    ) as writer:
        writer.write_table(stored)
        if rollouts is not None and rollouts.num_rows <= _MOST_ROLLOUTS_LISTED:
            listed = {"rollouts": list(table_rows(rollouts, *LISTED_FIELDS))}
            writer.add_key_value_metadata({_LIST_KEY: json.dumps(listed, separators=(",", ":"))})
        writer.add_key_value_metadata({_FOOTER_KEY: json.dumps(fields, separators=(",", ":"))})
    blob = bytearray(sink.getvalue())
    start = blob.rfind(_SEAL_MARK) + len(_SEAL_MARK)
    blob[start : start + len(_BLANK_SEAL)] = sha256(blob).hexdigest().encode()
    return bytes(blob)


def _as_part(event_type: type[Event], rows: int, data: bytes) -> tuple[Part, bytes]:
    start = data.rfind(_SEAL_MARK) + len(_SEAL_MARK)
    return Part(data[start : start + len(_BLANK_SEAL)].decode(), event_type.tag, rows), data


def seal(
    tables: Tables,
    *,
    key: str,
    driver: str | None,
    seen: int,
    seen_chain: str,
    parts: Sequence[Part] = (),
    pieces: Sequence[Part] = (),
    keep_times: bool = False,
) -> bytes:
    """Events as a commit's first blob. It leaves out the bulk of the types that have `pieces`."""
    pieced = {piece.tag for piece in pieces}
    tables = {kind: conform(kind, one, bulk=False) if kind.tag in pieced else one for kind, one in tables.items()}
    now = None if keep_times else datetime.now(UTC).replace(tzinfo=None)
    stored = pa.concat_tables([_stored(kind, table, now) for kind, table in tables.items()], promote_options="default")
    blocks = [(kind.tag, kind.type_version, table.num_rows) for kind, table in tables.items()]
    version = FORMAT_VERSION if pieces else FIRST_FORMAT
    footer = Footer(version, key, driver, seen, seen_chain, blocks, tuple(parts), tuple(pieces))
    with_dictionaries = [name for name in stored.column_names if name not in _SELDOM_EQUAL]
    return _sealed(stored, footer, tables.get(Rollout) if key else None, use_dictionary=with_dictionaries)


def seal_part(event_type: type[Event], table: pa.Table, *, keep_times: bool = False) -> tuple[Part, bytes]:
    data = seal({event_type: table}, key="", driver=None, seen=0, seen_chain="", keep_times=keep_times)
    return _as_part(event_type, table.num_rows, data)


def seal_piece(event_type: type[Event], table: pa.Table) -> tuple[Part, bytes]:
    """The bulk columns of some events as a blob."""
    filled = (column for column in bulk_columns(event_type) if table[column.name].null_count < table.num_rows)
    bulk = {f"{event_type.tag}__{column.name}": column for column in filled}
    # A piece of an attempt that is refused gets deleted, so no other commit may have one with the same seal.
    columns = {"nonce": pa.repeat(uuid.uuid4().hex, table.num_rows)}
    columns |= {name: table[column.name] for name, column in bulk.items()}
    numbers = [f"{name}.list.element" for name, column in bulk.items() if column.kind in ("integer", "float")]
    blocks = [(event_type.tag, event_type.type_version, table.num_rows)]
    footer = Footer(FORMAT_VERSION, "", None, 0, "", blocks)
    data = _sealed(pa.table(columns), footer, use_dictionary=False, use_byte_stream_split=numbers)
    return _as_part(event_type, table.num_rows, data)


def stated_seal(path: Path) -> str | None:
    """The seal in a file's footer, unchecked, without reading the rest. None if there is none to read."""
    try:
        return json.loads(pq.read_metadata(path).metadata[_FOOTER_KEY.encode()])["seal"]
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException):
        return None


def _is_sealed(data: bytes) -> bool:
    mark = data.rfind(_SEAL_MARK)
    start = mark + len(_SEAL_MARK)
    end = start + len(_BLANK_SEAL)
    view = memoryview(data)
    digest = sha256(view[:start])
    digest.update(_BLANK_SEAL.encode())
    digest.update(view[end:])
    return mark >= 0 and digest.hexdigest().encode() == data[start:end]


def _in_footer(data: bytes, first_field: str) -> Any:
    """The footer's JSON object that starts with this field, or None. In a JSON string, the quotes would be escaped.

    Opening the file as Parquet would be most of what a worker spends on another's commit.
    """
    length = int.from_bytes(data[-8:-4], "little")
    footer = data[-8 - length :].decode("latin-1")  # The JSON is ASCII.
    start = footer.find(f'{{"{first_field}":')
    return None if start < 0 else json.JSONDecoder().raw_decode(footer, start)[0]


class StoredRows(NamedTuple):
    """A blob's events of one type, in the columns and the version that they were stored in."""

    event_type: type[Event]
    version: int
    first_row: int
    table: pa.Table


def decoded(runs: Sequence[StoredRows], *, bulk: bool = False) -> pa.Table:
    """Events of one type, from one blob or many, in this release's columns."""
    event_type = runs[0].event_type
    prefix = f"{event_type.tag}__"
    tables = []
    for version, same in groupby(runs, key=lambda rows: rows.version):
        stored = pa.concat_tables([rows.table for rows in same], promote_options="default")
        names = [*COMMON_FIELDS, *(name for name in stored.column_names if name.startswith(prefix))]
        table = stored.select(names).rename_columns([name.removeprefix(prefix) for name in names])
        tables.append(conform(event_type, upcast(event_type, version, table), bulk=bulk))
    return pa.concat_tables(tables)


@cache
def _stored_names(event_type: type[Event], bulk: bool) -> frozenset[str]:
    return frozenset(f"{event_type.tag}__{column.name}" for column in columns_of(event_type, bulk=bulk))


class Blob:
    """A commit's bytes, once their seal has been checked. `where` names them in messages."""

    def __init__(self, data: bytes, where: str) -> None:
        if not _is_sealed(data):
            raise DamagedLedger(f"{where} is damaged: its bytes do not match its seal. Restore it from a backup.")
        self.data = data
        values = _in_footer(data, "format")
        if values is None:
            raise DamagedLedger(f"{where} is no commit: its footer states no format. Restore it from a backup.")
        require_known_format(values["format"], where)
        files = {name: tuple(Part(*part) for part in values.get(name, ())) for name in ("parts", "pieces")}
        self.footer = Footer(**values | files)
        self._types = [known_event_type(tag, version, where) for tag, version, _ in self.footer.blocks]

    @cached_property
    def _file(self) -> pq.ParquetFile:
        return pq.ParquetFile(pa.BufferReader(self.data))

    def blocks(self, commit: int, *, bulk: bool = False, only: EventTypes = Event, first_row: int = 0) -> list[Block]:
        """The events of this blob alone, less any bulk that is in pieces. `first_row` is their place in the commit."""
        return [
            Block(commit, first_row + rows.first_row, rows.event_type, decoded([rows], bulk=bulk))
            for rows in self.stored_rows(bulk=bulk, only=only)
        ]

    def stored_rows(self, *, bulk: bool = False, only: EventTypes = Event) -> list[StoredRows]:
        if not any(issubclass(event_type, only) for event_type in self._types):
            return []
        stored = self._file.read(self._column_names(bulk, only), use_threads=False)
        found = []
        start = 0
        for event_type, (_, version, count) in zip(self._types, self.footer.blocks, strict=True):
            if issubclass(event_type, only):
                found.append(StoredRows(event_type, version, start, stored.slice(start, count)))
            start += count
        return found

    def fields(self, event_type: type[Event], names: tuple[str, ...]) -> tuple[int, Iterable[Sequence[Any]]]:
        """The first row of this blob's events of one type, and these of their fields. No others are decoded."""
        if event_type not in self._types:
            return 0, []
        position = self._types.index(event_type)
        tag, version, count = self.footer.blocks[position]
        start = sum(block[2] for block in self.footer.blocks[:position])
        listed = _in_footer(self.data, "rollouts") if event_type is Rollout and names == LISTED_FIELDS else None
        if listed is not None:
            return start, listed["rollouts"]
        if version < event_type.type_version:
            return start, self.blocks(0, only=event_type)[0].rows(*names)
        stored_names = [name if name in COMMON_FIELDS else f"{tag}__{name}" for name in names]
        columns = self._file.read(stored_names, use_threads=False).slice(start, count).to_pydict()
        return start, zip(*(columns.get(name) or [None] * count for name in stored_names), strict=True)

    def bulk_fields(self, event_type: type[Event], names: Sequence[str]) -> tuple[int, pa.Table]:
        """The first row of the events of one type in this blob or piece, and these bulk fields of theirs alone."""
        position = self._types.index(event_type)
        tag, version, count = self.footer.blocks[position]
        start = sum(block[2] for block in self.footer.blocks[:position])
        held = [name for name in self._file.schema_arrow.names if name.startswith(f"{tag}__")]
        if version == event_type.type_version:  # An upcaster may need any field.
            held = [name for name in held if name.removeprefix(f"{tag}__") in names]
        stored = self._file.read(held, use_threads=False).slice(start, count)
        table = pa.table({"run": pa.nulls(count)} | {name.removeprefix(f"{tag}__"): stored[name] for name in held})
        return start, conform(event_type, upcast(event_type, version, table), bulk=True).select(names)

    def _column_names(self, bulk: bool, only: EventTypes) -> list[str]:
        """The stored columns that these types need. An upcaster may need any field of an older version."""
        stored_names = self._file.schema_arrow.names
        names = list(COMMON_FIELDS)
        for event_type, (tag, version, _) in zip(self._types, self.footer.blocks, strict=True):
            if issubclass(event_type, only):
                is_older = version < event_type.type_version
                wanted = _stored_names(event_type, bulk)
                names += [name for name in stored_names if name in wanted or (is_older and name.startswith(f"{tag}__"))]
        return names

    def tables(self) -> Tables:
        return {block.event_type: block.table for block in self.blocks(0)}

    def bulk(self) -> dict[str, pa.ChunkedArray]:
        """The bulk columns of a piece."""
        (event_type,) = self._types
        ((tag, version, _),) = self.footer.blocks
        stored = self._file.read(use_threads=False)
        table = stored.rename_columns([name.removeprefix(f"{tag}__") for name in stored.column_names])
        table = conform(event_type, upcast(event_type, version, table), bulk=True, narrow_tokens=True)
        return {column.name: table[column.name] for column in bulk_columns(event_type)}
