"""`ledger.duckdb`: a copy of the log's events for querying. It is replaced whole, never written in place."""

import ctypes
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from weakref import WeakSet

import duckdb
import pyarrow as pa

from ...schemas.columns import COMMIT_COLUMNS, TALLY_KEYS, TALLY_TABLE, database_tables
from ...schemas.errors import DamagedLedger
from ...schemas.release import VERSION
from ..log.base import Log
from ..log.blocks import Block, arrow_type
from ..log.chain import Link
from ..log.disk import sweep, sync, temporary_path
from .views import BASE_VIEWS, OUTCOME_COUNTS, USER_VIEWS

FILE_NAME = "ledger.duckdb"
_ROWS_PER_LOAD = 200_000
_FRUGAL_MEMORY = "320MB"


_connections: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()


def _keep_inherited_connections() -> None:
    """Keeps a forked process from ever freeing a connection, which would join threads that it lacks, and crash."""
    for connection in _connections:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


os.register_at_fork(after_in_child=_keep_inherited_connections)


def connect() -> duckdb.DuckDBPyConnection:
    """Opens an in-memory database. A connection to the file would lock it, and go on seeing it once replaced."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": ""})
    connection.execute("SET enable_progress_bar = false")
    _connections.add(connection)
    return connection


def connect_frugally(spill: Path) -> duckdb.DuckDBPyConnection:
    """As `connect`, in a fixed amount of memory. What does not fit goes to the folder `spill`."""
    connection = connect()
    connection.execute(f"SET threads = 2; SET memory_limit = '{_FRUGAL_MEMORY}'; SET temp_directory = {quoted(spill)}")
    return connection


def quoted(path: Path) -> str:
    return "'" + str(path.absolute()).replace("'", "''") + "'"


@cache
def layout() -> str:
    return sha256(repr((VERSION, database_tables(), BASE_VIEWS, USER_VIEWS)).encode()).hexdigest()


def _wal(path: Path) -> Path:
    return path.with_name(path.name + ".wal")


def attach(connection: duckdb.DuckDBPyConnection, folder: Path) -> list[Link]:
    """Attach the file as `stored` and return its commits. If it is of no use, attach nothing and return none."""
    path = folder / FILE_NAME
    if not path.is_file() or _wal(path).exists():
        return []
    with suppress(duckdb.Error):
        connection.execute(f"ATTACH {quoted(path)} AS stored (TYPE duckdb, READ_ONLY)")
        if connection.execute("SELECT layout FROM stored.about").fetchall() == [(layout(),)]:
            links = [Link(*row) for row in connection.execute("FROM stored.commits ORDER BY number").fetchall()]
            tables = (name for name in database_tables() if name != TALLY_TABLE)
            counts = " UNION ALL ".join(f"SELECT count(*) AS n FROM stored.{name}" for name in tables)
            complete = [link.number for link in links] == list(range(1, len(links) + 1))
            expected = sum(link.events + 1 for link in links)
            if links and complete and connection.execute(f"SELECT sum(n) FROM ({counts})").fetchall() == [(expected,)]:
                return links
    with suppress(duckdb.Error):
        connection.execute("DETACH DATABASE IF EXISTS stored")
    return []


def require_commits(log: Log, held: int) -> None:
    """Raises if the log is shorter than the file. Read the file first, or a live writer could make it look so."""
    length = log.length(held)
    if length < held:
        raise DamagedLedger(
            f"{log.store.path(length + 1)} is missing: {FILE_NAME} holds {held} commits, and the log only {length}. "
            f"Restore it from a backup, or delete {FILE_NAME} to accept the loss."
        )


def _positioned(block: Block) -> pa.Table:
    rows = block.table.num_rows
    numbers = pa.arange(block.first_row, block.first_row + rows)
    return block.table.add_column(0, "commit", pa.repeat(block.commit, rows)).add_column(1, "row", numbers)


def _append(connection: duckdb.DuckDBPyConnection, target: str, incoming: pa.Table, *also: str) -> None:
    """Inserts `incoming`, which DuckDB finds among the locals. A registered table would be held until the commit."""
    for statement in (f"INSERT INTO {target} FROM incoming", *also):
        connection.execute(statement)


def _tallying(schema: str, source: str, repeats: str) -> str:
    tallies = f"SELECT {', '.join(TALLY_KEYS)}, {OUTCOME_COUNTS}, {repeats} FROM {source}"
    return f"INSERT INTO {schema}.{TALLY_TABLE} {tallies} GROUP BY {', '.join(TALLY_KEYS)} ORDER BY ALL"


def _insert(connection: duckdb.DuckDBPyConnection, schema: str, tables: dict[str, list[pa.Table]]) -> None:
    tallying = _tallying(schema, "incoming", "count(*) != count(DISTINCT rollout)")  # The commits are whole.
    for name, pieces in tables.items():
        table = pa.concat_tables(pieces).combine_chunks()
        _append(connection, f"{schema}.{name}", table, *([tallying] if name == "verdicts" else []))
    tables.clear()


def _insert_parts(connection: duckdb.DuckDBPyConnection, schema: str, log: Log, number: int) -> None:
    """Loads an import, which holds one verdict at most for a rollout, rubric version and judge."""
    for block in log.blocks(number):
        _append(connection, f"{schema}.{block.event_type.table}", _positioned(block))
    connection.execute(_tallying(schema, f"{schema}.verdicts WHERE commit = {number:d}", "false"))


def load(connection: duckdb.DuckDBPyConnection, schema: str, log: Log, links: Iterable[Link]) -> None:
    """Add these commits' events, less their bulk, to the tables of a schema. All of them, or none."""
    waiting: dict[str, list[pa.Table]] = {}
    rows = 0
    commit_schema = pa.schema([(column.name, arrow_type(column)) for column in COMMIT_COLUMNS])
    connection.begin()
    try:
        for link in links:
            blob = log.read(link.number)
            if blob.footer.parts:
                _insert(connection, schema, waiting)
                _insert_parts(connection, schema, log, link.number)
            else:
                for block in blob.blocks(link.number):
                    waiting.setdefault(block.event_type.table, []).append(_positioned(block))
            waiting.setdefault("commits", []).append(pa.Table.from_pylist([link._asdict()], commit_schema))
            rows += link.events
            if rows >= _ROWS_PER_LOAD:
                _insert(connection, schema, waiting)
                rows = 0
        _insert(connection, schema, waiting)
        connection.commit()
    except BaseException:
        with suppress(duckdb.Error):
            connection.rollback()
        raise


def _held_commits(log: Log) -> int:
    """How many commits the published file holds, if they are this log's."""
    with connect() as connection:
        links = attach(connection, log.folder)
    return len(links) if links and log.store.stated_seal(len(links)) == links[-1].seal else 0


def _create(connection: duckdb.DuckDBPyConnection) -> None:
    from ...migrations.database import create_table_statements  # SQLModel is slow to import, and readers never need it.

    for statement in create_table_statements():
        connection.execute(statement)
    for name, query in (BASE_VIEWS | USER_VIEWS).items():
        connection.execute(f"CREATE VIEW {name} AS {query}")
    connection.execute(f"CREATE TABLE about AS SELECT '{VERSION}' AS package_version, '{layout()}' AS layout")


def publish(log: Log, *, afresh: bool, frugally: bool = False) -> None:
    """Bring the file up to the log's head, through a private copy. `afresh` trusts nothing of the old one."""
    path = log.folder / FILE_NAME
    private = temporary_path(log.folder)
    head = log.chain.head
    sweep(log.folder)
    log.sync()  # The database must never outlive a commit that it holds.
    try:
        if not afresh:
            shutil.copyfile(path, private)
        with connect_frugally(temporary_path(log.folder)) if frugally else connect() as connection:
            connection.execute(f"ATTACH {quoted(private)} AS next (TYPE duckdb, STORAGE_VERSION 'v1.2.0'); USE next")
            if afresh:
                _create(connection)
            ((held, built_as),) = connection.execute(
                "SELECT (SELECT count(*) FROM commits), layout FROM about"
            ).fetchall()
            if built_as != layout():  # Another release has just replaced the file.
                return
            load(connection, "next", log, log.chain.links[held:])
            connection.execute("CHECKPOINT next; USE memory; DETACH next")
        sync(private)
        newest = _held_commits(log)
        if newest < head or (afresh and newest == head):
            _wal(path).unlink(missing_ok=True)
            private.replace(path)
            sync(log.folder)
    finally:
        private.unlink(missing_ok=True)
        _wal(private).unlink(missing_ok=True)
