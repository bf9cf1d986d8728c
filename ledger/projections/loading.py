"""Inserts commits into DuckDB's tables, those of the file or those that a reader holds in memory."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby

import duckdb
import numpy as np
import pyarrow as pa

from ...schemas.columns import TALLY_KEYS, TALLY_TABLE
from ...schemas.event import Event
from ...schemas.facts import Verdict
from ..log.base import Log
from ..log.blob import StoredRows, decoded
from ..log.chain import Link
from .views import OUTCOME_COUNTS

Connection = duckdb.DuckDBPyConnection
# What is decoded and inserted at a time.
_MOST_EVENTS = 200_000
_MOST_BYTES = 32 << 20
_MOST_COMMITS = 1_000
_GATHERED_BYTES = 64 << 20
_ROWS_IN_A_GROUP = 122_880  # DuckDB's row group.


def _column(numbers: np.ndarray) -> pa.Array:
    """The numbers as an Arrow array. `pa.array` would import pandas, which takes longer than a report."""
    return pa.Array.from_buffers(pa.int64(), len(numbers), [None, pa.py_buffer(numbers)])


def _positioned(table: pa.Table, runs: list[tuple[int, int, int]]) -> pa.Table:
    """The table with each event's position. `runs` are the commit, first row and length of each run of its rows."""
    commits, first_rows, lengths = np.array(runs, np.int64).T
    starts = np.cumsum(lengths) - lengths
    rows = np.arange(table.num_rows) + np.repeat(first_rows - starts, lengths)
    return table.add_column(0, "commit", _column(np.repeat(commits, lengths))).add_column(1, "row", _column(rows))


def _append(connection: Connection, target: str, table: pa.Table, *also: str) -> None:
    """Inserts a table, which `also` can name as `incoming`."""
    for statement in (f"INSERT INTO {target} FROM incoming", *also):
        # DuckDB finds it among the locals. It would hold a registered table until the commit, and import pandas.
        incoming = table.__arrow_c_stream__()  # noqa: F841
        connection.execute(statement)


def _gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins an import's parts into tables of several batches, which DuckDB compresses on several threads."""
    held: list[pa.RecordBatch] = []
    for table in tables:
        held += table.to_batches(_ROWS_IN_A_GROUP)
        if sum(batch.nbytes for batch in held) >= _GATHERED_BYTES:
            yield pa.Table.from_batches(held)
            held = []
    if held:
        yield pa.Table.from_batches(held)


def _tallying(schema: str, source: str, repeats: str) -> str:
    tallies = f"SELECT {', '.join(TALLY_KEYS)}, {OUTCOME_COUNTS}, {repeats} FROM {source}"
    return f"INSERT INTO {schema}.{TALLY_TABLE} {tallies} GROUP BY {', '.join(TALLY_KEYS)} ORDER BY ALL"


def _marking_repeats(schema: str, first: int) -> str:
    """Sets `repeats` in the tallies from commit `first` on, wherever a rollout has verdicts in several tallies.

    Workers spread a step over many commits. Reports need choose among its verdicts only if two are on one rollout.
    Hashes save memory, and a collision only makes a report choose where it need not.
    """
    keys = "run, branch, step, split, rubric, version"
    return f"""
    WITH touched AS (SELECT DISTINCT {keys} FROM {schema}.{TALLY_TABLE} WHERE commit >= {first:d}),
    spread AS (
        SELECT {keys}, min(judge) != max(judge) OR bool_or(repeats) AS is_assumed
        FROM {TALLY_TABLE} SEMI JOIN touched USING ({keys}) GROUP BY {keys} HAVING count(*) > 1
    ),
    repeating AS (
        SELECT hash({keys}) FROM spread WHERE is_assumed
        UNION ALL
        SELECT hash({keys}) FROM verdicts SEMI JOIN (FROM spread WHERE NOT is_assumed) USING ({keys})
        GROUP BY hash({keys}), hash(rollout) HAVING count(*) > 1
    )
    UPDATE {schema}.{TALLY_TABLE} SET repeats = true WHERE commit >= {first:d} AND hash({keys}) IN (FROM repeating)"""


class _Loader:
    """Gathers commits, and decodes and inserts many at a time, since each call to Arrow or DuckDB has a fixed cost."""

    def __init__(self, connection: Connection, schema: str, log: Log) -> None:
        self.has_verdicts = False
        self._connection = connection
        self._schema = schema
        self._log = log
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._waiting: dict[type[Event], list[tuple[int, StoredRows]]] = defaultdict(list)
        self._numbers: list[int] = []
        self._events = self._bytes = 0

    def add(self, number: int) -> None:
        blob = self._log.read(number)
        if number > self._log.chain.head:  # A long backlog is read once, for the chain and the tables alike.
            self._log.chain.extend(blob.footer, str(self._log.store.path(number)))
        self.has_verdicts |= Verdict.tag in blob.footer.tags
        if blob.footer.parts:
            self.insert()
            self._insert_import(number)
        else:
            for rows in blob.stored_rows():
                self._waiting[rows.event_type].append((number, rows))
        self._numbers.append(number)
        self._events += blob.footer.events
        self._bytes += len(blob.data)
        if self._events >= _MOST_EVENTS or self._bytes >= _MOST_BYTES or len(self._numbers) >= _MOST_COMMITS:
            self.insert()

    def insert(self) -> None:
        tallying = _tallying(self._schema, "incoming", "count(*) != count(DISTINCT rollout)")  # The commits are whole.
        for event_type, waiting in self._waiting.items():
            runs = [(number, rows.first_row, rows.table.num_rows) for number, rows in waiting]
            table = _positioned(decoded([rows for _, rows in waiting]), runs).combine_chunks()
            also = [tallying] if event_type is Verdict else []
            _append(self._connection, f"{self._schema}.{event_type.table}", table, *also)
        if self._numbers:
            links = json.dumps([self._log.chain.link(number) for number in self._numbers])
            rows = "(SELECT unnest($links::JSON::VARCHAR[][]) AS link)"
            fields = ", ".join(f"link[{position}]" for position, _ in enumerate(Link._fields, 1))
            self._connection.execute(
                f"INSERT INTO {self._schema}.commits SELECT {fields} FROM {rows}", {"links": links}
            )
        self._start_afresh()

    def _insert_import(self, number: int) -> None:
        """Inserts a commit in parts. It holds one verdict at most for a rollout, rubric version and judge."""
        for event_type, blocks in groupby(self._log.blocks(number), key=lambda block: block.event_type):
            tables = (_positioned(one.table, [(number, one.first_row, one.table.num_rows)]) for one in blocks)
            for table in _gathered(tables):
                _append(self._connection, f"{self._schema}.{event_type.table}", table)
        verdicts = f"{self._schema}.verdicts WHERE commit = {number:d}"
        self._connection.execute(_tallying(self._schema, verdicts, "false"))


def load(connection: Connection, schema: str, log: Log, numbers: range) -> None:
    """Adds these commits' events, less their bulk, to the tables of a schema. All of them, or none.

    The tables' bare names must reach the earlier commits' rows as well as these.
    """
    loader = _Loader(connection, schema, log)
    connection.begin()
    try:
        for number in numbers:
            loader.add(number)
        loader.insert()
        if loader.has_verdicts:
            connection.execute(_marking_repeats(schema, numbers.start))
        connection.commit()
    except BaseException:
        with suppress(duckdb.Error):
            connection.rollback()
        raise
