"""`ledger.duckdb`: a copy of the log's events for querying. It is replaced whole, never written in place."""

import ctypes
import os
import shutil
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

import duckdb
import pyarrow as pa

from ...schemas.columns import TALLY_TABLE, database_tables
from ...schemas.errors import DamagedLedger
from ...schemas.release import VERSION
from ..log.base import Log
from ..log.disk import sweep, sync, temporary_path
from .loading import load
from .views import BASE_VIEWS, USER_VIEWS

FILE_NAME = "ledger.duckdb"
_FRUGAL_MEMORY = "320MB"


class FileStat(NamedTuple):
    """Enough of the file to tell that it was replaced."""

    size: int = 0
    inode: int = 0
    modified_ns: int = 0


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


def attach(connection: duckdb.DuckDBPyConnection, folder: Path) -> pa.Table:
    """Attaches the file as `stored` and returns its commits. If it is of no use, attaches nothing and returns none."""
    path = folder / FILE_NAME
    if not path.is_file() or _wal(path).exists():
        return pa.table({})
    with suppress(duckdb.Error):
        connection.execute(f"ATTACH {quoted(path)} AS stored (TYPE duckdb, READ_ONLY)")
        if connection.execute("SELECT layout FROM stored.about").fetchall() == [(layout(),)] and _is_whole(connection):
            return connection.sql("FROM stored.commits").to_arrow_table()
    with suppress(duckdb.Error):
        connection.execute("DETACH DATABASE IF EXISTS stored")
    return pa.table({})


def _is_whole(connection: duckdb.DuckDBPyConnection) -> bool:
    """Whether the file's commits are in order with no gap, and it has a row for each of them and of their events."""
    tables = (name for name in database_tables() if name != TALLY_TABLE)
    counts = " UNION ALL ".join(f"SELECT count(*) AS n FROM stored.{name}" for name in tables)
    query = f"""SELECT bool_and(number = position) AND sum(events + 1) = (SELECT sum(n) FROM ({counts}))
        FROM (SELECT number, events, row_number() OVER () AS position FROM stored.commits)"""
    return connection.execute(query).fetchall() == [(True,)]


def is_of(log: Log, links: pa.Table) -> bool:
    """Whether a file's commits are this log's."""
    return bool(links) and log.store.stated_seal(len(links)) == links["seal"][-1].as_py()


def stat(folder: Path) -> FileStat:
    try:
        found = (folder / FILE_NAME).stat()
    except OSError:
        return FileStat()
    return FileStat(found.st_size, found.st_ino, found.st_mtime_ns)


def checked_length(log: Log, held: int) -> int:
    """The log's length, which must reach the file's. Read the file first, or a live writer could make it look short."""
    length = log.length(held)
    if length < held:
        raise DamagedLedger(
            f"{log.store.path(length + 1)} is missing: {FILE_NAME} holds {held} commits, and the log only {length}. "
            f"Restore it from a backup, or delete {FILE_NAME} to accept the loss."
        )
    return length


def _held_commits(log: Log) -> int:
    """How many commits the published file holds, if they are this log's."""
    with connect() as connection:
        links = attach(connection, log.folder)
    return len(links) if is_of(log, links) else 0


def _create(connection: duckdb.DuckDBPyConnection) -> None:
    from ...migrations.database import create_table_statements  # SQLModel is slow to import, and readers never need it.

    for statement in create_table_statements():
        connection.execute(statement)
    for name, query in (BASE_VIEWS | USER_VIEWS).items():
        connection.execute(f"CREATE VIEW {name} AS {query}")
    connection.execute(f"CREATE TABLE about AS SELECT '{VERSION}' AS package_version, '{layout()}' AS layout")


def publish(log: Log, head: int, *, afresh: bool, frugally: bool = False) -> None:
    """Brings the file up to the commit `head`, through a private copy. `afresh` trusts nothing of the old one."""
    path = log.folder / FILE_NAME
    private = temporary_path(log.folder)
    sweep(log.folder)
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
            if log.chain.head < held < head:  # A newer file than this process has looked at.
                log.catch_up()
            load(connection, "next", log, range(held + 1, head + 1))
            connection.execute("CHECKPOINT next; USE memory; DETACH next")
        sync(private)
        log.sync()  # The database must never outlive a commit that it holds.
        newest = _held_commits(log)
        if newest < head or (afresh and newest == head):
            _wal(path).unlink(missing_ok=True)
            private.replace(path)
            sync(log.folder)
    finally:
        private.unlink(missing_ok=True)
        _wal(private).unlink(missing_ok=True)
