"""Queries over the whole log: the published file, plus the newer commits in memory."""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ...schemas.columns import Column, database_tables
from ...schemas.errors import BadInput
from ..log.base import Log
from ..log.chain import Chain
from . import stored
from .backlog import Backlog
from .damage import is_damaged, may_be_damage
from .loading import load
from .spool import spooled
from .views import BASE_VIEWS, USER_VIEWS, without_branches

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection
Rows = list[dict[str, Any]]
_MANY_EVENTS = 200_000  # Further behind than this, a writer looks whether the file has been replaced.
_SQL_TYPES = {
    "text": "VARCHAR",
    "json": "VARCHAR",
    "integer": "BIGINT",
    "float": "DOUBLE",
    "boolean": "BOOLEAN",
    "time": "TIMESTAMP",
}


def _definition(columns: tuple[Column, ...]) -> str:
    return ", ".join(f'"{c.name}" {_SQL_TYPES[c.kind]}{"[]" if c.is_list else ""}' for c in columns)


def _used(sql: str, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (parameters or {}).items() if re.search(rf"\${name}\b", sql)}


def _fetched(connection: Connection, sql: str, parameters: dict[str, Any]) -> Rows:
    """A query's rows as dicts. It does not go through Arrow, for which DuckDB binds a query twice."""
    result = connection.execute(sql, parameters)
    names = [column[0] for column in result.description]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


class Database:
    """A DuckDB view of the log, as far as the log has been read. `refresh` reads on.

    Threads may share it. Queries that must see the same commits go inside `snapshot`.
    """

    def __init__(self, log: Log) -> None:
        self.log = log
        self._lock = threading.RLock()
        self._process = os.getpid()
        self.closed = False
        self._user_views = False
        self._connection = stored.connect()
        self._has_failed_to_publish = False
        self._written = Backlog()  # All of this process's commits.
        self._remembered_at = 0
        self._remembered: dict[Any, Rows] = {}
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        log = self.log
        self._file = stored.stat(log.folder)
        links = stored.attach(self._connection, log.folder)
        self._length_at_opening = stored.checked_length(log, len(links))
        if stored.is_of(log, links):
            log.chain = Chain(links)
        elif links:
            log.length()  # Nothing vouches for the earlier commits, so all are listed.
        self._use(log.chain.head)
        # A long backlog is published as it is read. How many events a shorter one holds shows only after reading it.
        self._publish_if_due(self._backlog(), at_once=True)
        self.refresh()
        self._publish_if_due(self._backlog(), at_once=True)

    @property
    def published(self) -> int:
        """How many commits the attached file holds."""
        return self._stored

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the database."""
        return os.getpid() != self._process

    def exclusive(self) -> threading.RLock:
        """Keeps this process's other threads from the log and the connection, for the length of a `with` block."""
        # A fork has none of DuckDB's threads, nor the thread that may have held this lock.
        if self.is_inherited:
            raise BadInput(
                "This ledger was opened before the process forked, and only the parent can use or close it. "
                "Open the ledger in the child, with Ledger.open()."
            )
        return self._lock

    @contextmanager
    def snapshot(self) -> Iterator[int]:
        """Reads on to the log's head, and stays there for the length of a block of queries. Yields that head."""
        with self.exclusive():
            self.refresh()
            self._publish_if_due(self._backlog())
            yield self.log.chain.head

    def refresh(self) -> int:
        """Reads on to the log's head, and returns it. Nothing is loaded or published, so it suits a writer."""
        with self.exclusive():
            if self.closed:
                raise BadInput("The ledger is closed. Use it inside its `with` block.")
            self.log.catch_up()
            if self.log.chain.events_after(self._backlog_after) > _MANY_EVENTS:
                self._take_newer_file()
            return self.log.chain.head

    def take_own_commit(self, number: int) -> None:
        """Counts a commit that this process has made. A writer publishes for its own commits, and not for others'."""
        commit = Backlog(1, self.log.chain.link(number).events, self.log.store.size(number))
        self._written = self._written.plus(commit)
        self._own_backlog = self._own_backlog.plus(commit)
        self._publish_if_due(self._own_backlog)

    def _backlog(self) -> Backlog:
        """The commits that the file lacks."""
        head = self._newest_known()
        self._backlog_size += sum(map(self.log.store.size, range(self._sized_to + 1, head + 1)))
        self._sized_to = head
        events = self.log.chain.events_after(min(self._backlog_after, self.log.chain.head))
        return Backlog(head - self._backlog_after, events, self._backlog_size)

    def _newest_known(self) -> int:
        return max(self.log.chain.head, self._length_at_opening)

    def _is_due(self, backlog: Backlog, *, at_once: bool = False) -> bool:
        return backlog.is_due(self._file.size, math.inf if at_once else time.monotonic() - self._backlog_since)

    def _publish_if_due(self, backlog: Backlog, *, at_once: bool = False) -> None:
        if self._is_due(backlog, at_once=at_once):
            self._take_newer_file()
            if self._is_due(self._backlog(), at_once=at_once):  # Unless another process has just published.
                self.publish()

    def publish(self, *, frugally: bool = False) -> None:
        """Brings the database file up to date. This is best effort, since a reader can always do without the file."""
        with self.exclusive():
            self._take_newer_file()
            self._try_to_publish(frugally)
            self._take_newer_file()

    def current_file(self) -> Path:
        """As `publish`, but a failure is an error. Returns the file's path."""
        with self.exclusive():
            head = self.refresh()
            if stored.stat(self.log.folder) != self._file:
                self._reconnect(may_read_on=True)
            if not head:
                raise BadInput(f"The ledger at {self.log.location} has no runs yet.")
            path = self.log.folder / stored.FILE_NAME
            try:
                self._publish(frugally=False)
            except duckdb.Error as error:
                raise OSError(f"{path} could not be written. {error}") from None
            self._take_newer_file()
            return path

    def query_file(self, sql: str, parameters: Mapping[str, Any]) -> pa.Table | None:
        """A query on the tables `stored.*`, which hold the `published` commits alone. None if there are none."""
        return self._mending(
            lambda: self._connection.sql(sql, params=parameters).to_arrow_table() if self._stored else None
        )

    def query(self, sql: str, parameters: Mapping[str, Any] | None = None) -> pa.Table:
        return self._trying(sql, parameters, lambda on, text, used: on.sql(text, params=used).to_arrow_table())

    def batches(self, sql: str, parameters: Mapping[str, Any] | None = None) -> pa.RecordBatchReader:
        """Streams a result of any size."""
        return self._trying(sql, parameters, lambda on, text, used: spooled(on.sql(text, params=used)))

    def rows(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Rows:
        return self._trying(sql, parameters, _fetched)

    def value(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Any:
        """The result of a query that gives one row and one column."""
        (row,) = self.rows(sql, parameters)
        return next(iter(row.values()))

    def remembered(self, sql: str, parameters: Mapping[str, str] | None = None) -> Rows:
        """As `rows`, cached until the log's head moves. It is for what every report asks."""
        key = (sql, *(parameters or {}).items())
        with self.exclusive():
            if self._remembered_at != self.log.chain.head:
                self._remembered = {}
                self._remembered_at = self.log.chain.head
            if key not in self._remembered:
                self._remembered[key] = self.rows(sql, parameters)
            return deepcopy(self._remembered[key])

    def _trying(
        self, sql: str, parameters: Mapping[str, Any] | None, ask: Callable[[Connection, str, dict[str, Any]], T]
    ) -> T:
        def attempt(connection: Connection) -> T:
            text = sql if self._has_branches else without_branches(sql)
            return ask(connection, text, _used(text, parameters))

        return self._mending(lambda: attempt(self._ready()))

    def _mending(self, attempt: Callable[[], T]) -> T:
        """Runs a query, and again if the file may have failed it. A file that proves to be damaged is rebuilt."""
        with self.exclusive():
            try:
                return attempt()
            except duckdb.Error as error:
                if not (self._stored and may_be_damage(error)):
                    raise
            # The query itself may be at fault, or another process may have rebuilt the file already.
            if is_damaged(self.log.folder):
                self._rebuild()
            else:
                self._reconnect(may_read_on=False)
            return attempt()

    def _rebuild(self) -> None:
        with suppress(OSError):  # It may hold more commits than this process has read, and would then not be replaced.
            (self.log.folder / stored.FILE_NAME).unlink()
        self._connection.close()
        self._connection = stored.connect()
        self._use(0)
        if self._try_to_publish(frugally=False):
            self._reconnect(may_read_on=False)

    def add_user_views(self) -> None:
        """Adds the views of `rubricdb sql`, which take long to bind."""
        if not self._user_views:
            self._user_views = True
            self._views_made = False

    def sandboxed(self, ask: Callable[[Connection], T]) -> T:
        """Calls `ask` with the connection, which is cut off for good from every file but the ledger's."""

        def attempt() -> T:
            connection = self._ready()
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            return ask(connection)

        self.add_user_views()
        return self._mending(attempt)

    def close(self, *, publish: bool = False) -> None:
        """Closes the log too. With `publish`, a writer updates the file if it pays, and anyone makes a missing one."""
        self._connection.interrupt()  # After a Ctrl-C, a query runs on in DuckDB's threads, and closing waits for it.
        if publish and self._is_due_at_close():
            self.publish()
        self.closed = True
        self._connection.close()
        self.log.close()

    def _is_due_at_close(self) -> bool:
        if not self._stored:
            return self.log.has_written or not self._has_failed_to_publish
        return self.log.has_written and self._written.is_due_at_close(self._file.size)

    def _try_to_publish(self, frugally: bool) -> bool:
        try:
            self._publish(frugally)
        except (OSError, duckdb.Error) as error:
            self._has_failed_to_publish = True
            self._start_backlog(self._newest_known())
            logger.debug("%s was not brought up to date: %s", stored.FILE_NAME, error)
            return False
        return True

    def _publish(self, frugally: bool) -> None:
        head = self._newest_known()
        if head <= self._stored:
            return
        try:
            stored.publish(self.log, head, afresh=not self._stored, frugally=frugally)
        except (FileNotFoundError, duckdb.Error):
            if not self._stored:
                raise
            stored.publish(self.log, head, afresh=True, frugally=frugally)

    def _take_newer_file(self) -> None:
        """Attaches the file anew, if it has been replaced. The log may be read on, as far as the file goes."""
        found = stored.stat(self.log.folder)
        if found.size and found != self._file:
            self._reconnect(may_read_on=True)

    def _reconnect(self, *, may_read_on: bool) -> None:
        """Attaches the file anew, or does without it. In the middle of a check or a report, the head must stay put."""
        chain = self.log.chain
        self._connection.close()
        self._connection = stored.connect()
        self._use(0)
        found = stored.stat(self.log.folder)
        links = stored.attach(self._connection, self.log.folder)
        if len(links) > chain.head:
            if not may_read_on:
                self._file = stored.FileStat()  # It is looked at again later.
                return
            self.log.catch_up()
        self._file = found
        if 0 < len(links) <= chain.head and chain.hash_at(len(links)) == links["chain"][-1].as_py():
            self._use(len(links))

    def _start_backlog(self, after: int) -> None:
        self._backlog_after = self._sized_to = after
        self._backlog_size = 0
        self._backlog_since = time.monotonic()
        self._own_backlog = Backlog()

    def _use(self, commits: int) -> None:
        self._stored = self._loaded = commits
        self._has_tail = self._views_made = False
        self._has_branches: bool | None = None
        self._start_backlog(commits)

    def _ready(self) -> Connection:
        """The connection, with the commits that the file lacks loaded into memory."""
        connection = self._connection
        head = self.log.chain.head
        tables = database_tables()
        if not self._has_tail and (head > self._loaded or not self._stored):
            definitions = (f"CREATE TABLE tail.{name} ({_definition(columns)})" for name, columns in tables.items())
            connection.execute(";".join(["CREATE SCHEMA tail", *definitions]))
            self._has_tail = True
            self._views_made = False
        if not self._views_made:
            connection.execute(";".join(self._view_statements()))
            self._views_made = True
        if head > self._loaded:
            load(connection, "tail", self.log, range(self._loaded + 1, head + 1))
            self._loaded = head
            self._has_branches = None
        if self._has_branches is None:
            self._has_branches = bool(connection.execute("SELECT 1 FROM branches LIMIT 1").fetchall())
        return connection

    def _view_statements(self) -> list[str]:
        views = BASE_VIEWS | (USER_VIEWS if self._user_views else {})
        sources = [name for name, exists in (("stored", self._stored), ("tail", self._has_tail)) if exists]
        if len(sources) > 1 or self._user_views:
            unions = {name: " UNION ALL ".join(f"FROM {one}.{name}" for one in sources) for name in database_tables()}
            views = unions | views
            path = "memory.main"
        else:  # The tables of a single source need no views of their own.
            path = "memory.main,stored.main" if self._stored else "memory.main,memory.tail"
        return [f"SET search_path = '{path}'", *(f"CREATE OR REPLACE VIEW {n} AS {sql}" for n, sql in views.items())]
