"""Queries over the whole log: the published file, plus the newer commits in memory."""

import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, TypeVar

import duckdb
import pyarrow as pa

from ...schemas.errors import BadInput
from ..log.base import CLOSED, Log
from . import stored
from .damage import may_be_damage
from .publisher import Publisher
from .session import Session
from .spool import spooled
from .views import without_branches

T = TypeVar("T")
Connection = duckdb.DuckDBPyConnection
Rows = list[dict[str, Any]]


def used_parameters(sql: str, parameters: Mapping[str, Any] | None) -> dict[str, Any]:
    """Those that the query names, since DuckDB refuses any other."""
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
        self._publisher = Publisher(log)
        self._remembered_at = 0
        self._remembered: dict[Any, Rows] = {}
        try:
            self._publisher.open()
            # A long backlog is published as it is read. A shorter one's events are counted only once it has been.
            self._publish_if_due(at_once=True)
            self.refresh()
            self._publish_if_due(at_once=True)
        except BaseException:
            self.close()
            raise

    @property
    def published(self) -> int:
        """How many commits the attached file holds."""
        return self._publisher.session.published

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
            self._publish_if_due()
            yield self.log.chain.head

    def refresh(self) -> int:
        """Reads on to the log's head, and returns it. Nothing is loaded or published, so it suits a writer."""
        with self.exclusive():
            if self.closed:
                raise BadInput(CLOSED)
            self.log.catch_up()
            self._publisher.keep_up()
            return self.log.chain.head

    def take_own_commit(self, number: int) -> None:
        """Counts a commit that this process has made. A writer publishes for its own commits, and not for others'."""
        self._publisher.count_own_commit(number)
        self._publish_if_due(own_only=True)

    def _publish_if_due(self, *, own_only: bool = False, at_once: bool = False) -> None:
        if self._publisher.is_due(own_only=own_only, at_once=at_once):
            self.publish()

    def publish(self, *, frugally: bool = False) -> None:
        """Brings the database file up to date. This is best effort, since a reader can always do without the file."""
        with self.exclusive():
            self._publisher.try_to_publish(frugally=frugally)

    def current_file(self) -> Path:
        """As `publish`, but a failure is an error. Returns the file's path."""
        with self.exclusive():
            if not self.refresh():
                raise BadInput(f"The ledger at {self.log.location} has no runs yet.")
            path = self.log.folder / stored.FILE_NAME
            try:
                self._publisher.publish()
            except duckdb.Error as error:
                raise OSError(f"{path} could not be written. {error}") from None
            return path

    def query_file(self, sql: str, parameters: Mapping[str, Any]) -> pa.Table | None:
        """A query on the tables `stored.*`, which hold the `published` commits alone. None if there are none."""

        def attempt(session: Session) -> pa.Table | None:
            return session.connection.sql(sql, params=parameters).to_arrow_table() if session.published else None

        return self._mending(attempt)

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
        def attempt(session: Session) -> T:
            connection = session.ready(user_views=self._user_views)
            text = sql if session.has_branches else without_branches(sql)
            return ask(connection, text, used_parameters(text, parameters))

        return self._mending(attempt)

    def add_user_views(self) -> None:
        """Adds the views of `rubricdb sql`, which take long to bind."""
        self._user_views = True

    def sandboxed(self, ask: Callable[[Connection], T]) -> T:
        """Calls `ask` with the connection and the users' views, cut off for good from every file but the ledger's."""

        def attempt(session: Session) -> T:
            connection = session.ready(user_views=True)
            connection.execute("SET enable_external_access = false; SET lock_configuration = true")
            return ask(connection)

        return self._mending(attempt)

    def _mending(self, attempt: Callable[[Session], T]) -> T:
        """Runs a query, and once more if the file may have failed it."""
        with self.exclusive():
            try:
                return attempt(self._publisher.session)
            except duckdb.Error as error:
                if not (self.published and may_be_damage(error)):
                    raise
            self._publisher.mend()
            return attempt(self._publisher.session)

    def close(self, *, publish: bool = False) -> None:
        """Closes the log too. With `publish`, a writer updates the file if it pays, and anyone makes a missing one."""
        # After a Ctrl-C, a query runs on in DuckDB's threads, and closing waits for it.
        self._publisher.session.connection.interrupt()
        if publish and self._publisher.is_due_at_close():
            self.publish()
        self.closed = True
        self._publisher.session.connection.close()
        self.log.close()
