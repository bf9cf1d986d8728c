"""Queries over the whole log: the published file, plus the newer commits in memory."""

import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ...schemas.columns import Column, database_tables
from ...schemas.errors import BadInput
from ..log.base import Log
from ..log.chain import Link
from . import stored
from .damage import is_damaged, may_be_damage
from .spool import spooled
from .views import BASE_VIEWS, USER_VIEWS, without_branches

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection
Rows = list[dict[str, Any]]
_MIN_TAIL_TO_PUBLISH = 50
_WRITERS_PAUSE_S = 300.0  # A publish takes tenths of a second, and a reader that needs one makes it itself.
_MOST_IN_MEMORY = 1_000_000  # Events. More than that go into the file.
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
        self._failed_at = self._remembered_at = 0
        self._remembered: dict[Any, Rows] = {}
        try:
            links = stored.attach(self._connection, log.folder)
            stored.require_commits(log, len(links))
            usable = bool(links) and log.store.stated_seal(len(links)) == links[-1].seal
            for link in links if usable else ():
                log.chain.add(link)
            self._use(len(links) if usable else 0)
            self.refresh()
        except BaseException:
            self.close()
            raise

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
        """Reads on to the log's head, and stays there for the length of the block. Yields that head."""
        with self.exclusive():
            yield self.refresh()

    def refresh(self) -> int:
        """Reads on to the log's head, and returns it."""
        with self.exclusive():
            if self.closed:
                raise BadInput("The ledger is closed. Use it inside its `with` block.")
            head = self.log.catch_up()
            if self._is_due_to_publish(head):
                self.publish()
            return head

    def _is_due_to_publish(self, head: int) -> bool:
        tail = head - max(self._stored, self._failed_at)
        if tail > 0 and self.log.chain.links[-1].events >= _MOST_IN_MEMORY:
            return True
        return tail >= max(_MIN_TAIL_TO_PUBLISH, self._stored // 10) and not self._is_pausing()

    def _is_pausing(self) -> bool:
        is_soon = time.monotonic() - self._attached_at < _WRITERS_PAUSE_S
        return self.log.has_written and is_soon and self.log.chain.events_after(self._stored) < _MOST_IN_MEMORY

    def publish(self, *, frugally: bool = False) -> None:
        """Brings the database file up to date. This is best effort, since a reader can always do without the file."""
        with self.exclusive():
            if self.log.chain.head <= self._stored:
                return
            try:
                self._publish(frugally)
            except (OSError, duckdb.Error) as error:
                self._failed_at = self.log.chain.head
                logger.debug("%s was not brought up to date: %s", stored.FILE_NAME, error)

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
            self._reconnect(trust_file=not is_damaged(self.log.folder))
            if not self._stored:
                self.log.catch_up()  # A damaged file is replaced only by one that holds as much.
                self.publish()
            return attempt()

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
        """Closes the log too. With `publish`, a writer updates the file, and anyone makes a missing one."""
        self._connection.interrupt()  # After a Ctrl-C, a query runs on in DuckDB's threads, and closing waits for it.
        if publish and (self.log.has_written or not (self._stored or self._failed_at)):
            self.publish()
        self.closed = True
        self._connection.close()
        self.log.close()

    def _publish(self, frugally: bool) -> None:
        try:
            stored.publish(self.log, afresh=not self._stored, frugally=frugally)
        except (FileNotFoundError, duckdb.Error):
            if not self._stored:
                raise
            stored.publish(self.log, afresh=True, frugally=frugally)
        self._reconnect(trust_file=True)

    def _reconnect(self, *, trust_file: bool) -> None:
        self._connection.close()
        self._connection = stored.connect()
        links: list[Link] = stored.attach(self._connection, self.log.folder) if trust_file else []
        if len(links) > self.log.chain.head:
            self.log.catch_up()
        agrees = bool(links) and self.log.chain.links[len(links) - 1 : len(links)] == links[-1:]
        self._use(len(links) if agrees else 0)

    def _use(self, commits: int) -> None:
        self._stored = self._loaded = commits
        self._has_tail = self._views_made = False
        self._has_branches: bool | None = None
        self._attached_at = time.monotonic()

    def _ready(self) -> Connection:
        """The connection, with the commits that the file lacks loaded into memory."""
        connection = self._connection
        links = self.log.chain.links
        tables = database_tables()
        if not self._has_tail and (len(links) > self._loaded or not self._stored):
            definitions = (f"CREATE TABLE tail.{name} ({_definition(columns)})" for name, columns in tables.items())
            connection.execute(";".join(["CREATE SCHEMA tail", *definitions]))
            self._has_tail = True
            self._views_made = False
        if not self._views_made:
            connection.execute(";".join(self._view_statements()))
            self._views_made = True
        if len(links) > self._loaded:
            stored.load(connection, "tail", self.log, links[self._loaded :])
            self._loaded = len(links)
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
