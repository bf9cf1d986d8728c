"""An in-memory DuckDB connection that shows the whole log: the file's tables, and the newer commits beside them."""

import duckdb
import pyarrow as pa

from ...schemas.columns import EVENT_TYPES, Column, database_tables
from ..log.base import Log
from . import stored
from .loading import load
from .views import BASE_VIEWS, USER_VIEWS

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


class Session:
    """A connection, which is replaced whenever the file is. The schema `tail` holds the commits that the file lacks."""

    def __init__(self, log: Log) -> None:
        self.connection = stored.connect()
        self.file = stored.FileStat()
        self.published = 0  # How many commits are read from the file.
        self.has_branches: bool | None = None
        self._log = log
        self._loaded = 0
        self._tail_tables: set[str] = set()
        self._has_user_views = self._has_views = False

    def attach(self) -> pa.Table:
        """Attaches the file and returns its commits. None of them is read from it before `use_file`."""
        self.file = stored.stat(self._log.folder)
        return stored.attach(self.connection, self._log.folder)

    def use_file(self, commits: int) -> None:
        self.published = self._loaded = commits

    def ready(self, *, user_views: bool = False) -> duckdb.DuckDBPyConnection:
        """The connection, with every commit that has been read."""
        numbers = range(self._loaded + 1, self._log.chain.head + 1)
        if numbers or not (self.published or self._tail_tables):
            self._add_tail_tables(numbers)
        if user_views and not self._has_user_views:
            self._has_views = False
            self._has_user_views = True
        if not self._has_views:
            self._make_views()
        if numbers:
            load(self.connection, "tail", self._log, numbers)
            self._loaded = numbers[-1]
            self.has_branches = None
        if self.has_branches is None:
            self.has_branches = bool(self.connection.execute("SELECT 1 FROM branches LIMIT 1").fetchall())
        return self.connection

    def _add_tail_tables(self, numbers: range) -> None:
        """Makes the tables that these commits have rows for, or all of them if there is no file."""
        tables = database_tables()
        missing = tables.keys() - self._tail_tables
        if self.published:
            may_hold = self._log.chain.may_hold
            missing -= {kind.table for kind in EVENT_TYPES if not any(may_hold(one, kind.tag) for one in numbers)}
        if missing:
            creating = (f"CREATE TABLE IF NOT EXISTS tail.{name} ({_definition(tables[name])})" for name in missing)
            self.connection.execute(";".join(["CREATE SCHEMA IF NOT EXISTS tail", *creating]))
            self._has_views = False
            self._tail_tables |= missing

    def _make_views(self) -> None:
        views = {}
        for name in database_tables():
            sources = [one for one, has in (("stored", self.published), ("tail", name in self._tail_tables)) if has]
            if len(sources) > 1 or self._has_user_views:  # A table with a single source is found by the search path.
                views[name] = " UNION ALL ".join(f"FROM {source}.{name}" for source in sources)
        views |= BASE_VIEWS
        if self._has_user_views:
            views |= USER_VIEWS
            path = "memory.main"
        else:
            path = "memory.main,stored.main" if self.published else "memory.main,memory.tail"
        creating = (f"CREATE OR REPLACE VIEW {name} AS {sql}" for name, sql in views.items())
        self.connection.execute(";".join([f"SET search_path = '{path}'", *creating]))
        self._has_views = True
