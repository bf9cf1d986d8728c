"""How a writer reads its run: from the database file as far as that goes, and from the log after it.

It never loads a commit into DuckDB, and decodes only the fields that it needs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import pyarrow as pa

from ...schemas.event import Event
from ..log.blob import Tables
from ..log.blocks import conform, table_rows, to_events
from .database import Database

E = TypeVar("E", bound=Event)
Values = Sequence[Any]


class Feed:
    """Calls `take(commit, row, *fields)` for each of a run's events of one type.

    After a Ctrl-C, it may pass an event again. With `distinct`, it may pass only the first of those in a commit that
    are alike in these fields.
    """

    def __init__(
        self,
        database: Database,
        run: str,
        event_type: type[Event],
        fields: Sequence[str],
        take: Callable[..., None],
        *,
        distinct: bool = False,
    ) -> None:
        self._database = database
        self._run = run
        self._event_type = event_type
        self._fields = ("run", *fields)
        self._take = take
        self._distinct = distinct
        self._head = 0

    def catch_up(self, needed: str = "true") -> None:
        """Passes on the new events. Those that fail the SQL condition `needed` may be left out."""
        chain = self._database.log.chain
        if self._head == chain.head:
            return
        tag = self._event_type.tag
        if any(chain.may_hold(number, tag) for number in range(self._head + 1, self._database.published + 1)):
            self._take_from_file(needed)
        for number in range(self._head + 1, chain.head + 1):
            if chain.may_hold(number, tag):
                for first_row, rows in self._logged(number):
                    self._take_rows(number, first_row, rows)
            self._head = number

    def take_own_commit(self, number: int, tables: Tables) -> None:
        """Saves reading back a commit that this process has just made, and that has no parts."""
        if self._head != number - 1:
            return
        first_row = 0
        for event_type, table in tables.items():
            if event_type is self._event_type:
                self._take_rows(number, first_row, table_rows(table, *self._fields))
            first_row += table.num_rows
        self._head = number

    def _take_from_file(self, needed: str) -> None:
        row, grouping = ("min(row)", "GROUP BY ALL") if self._distinct else ("row", "")
        query = f"""SELECT commit, {row}, {", ".join(self._fields[1:])} FROM stored.{self._event_type.table}
            WHERE run = $run AND commit > {self._head:d} AND {needed} {grouping}"""
        table = self._database.query_file(query, {"run": self._run})
        if table is not None:
            for values in table_rows(table):
                self._take(*values)
            self._head = max(self._head, self._database.published)

    def _logged(self, number: int) -> Iterator[tuple[int, Iterable[Values]]]:
        log = self._database.log
        blob = log.read(number)
        yield blob.fields(self._event_type, self._fields)
        for block in log.blocks_of_parts(blob, number, bulk=False, only=self._event_type, rows=None):
            yield block.first_row, block.rows(*self._fields)

    def _take_rows(self, number: int, first_row: int, rows: Iterable[Values]) -> None:
        for row, (run, *values) in enumerate(rows, first_row):
            if run == self._run:
                self._take(number, row, *values)


class Finder(Generic[E]):
    """Finds a run's events of one type by an id that they hold. An id that is new to the run costs no query."""

    def __init__(self, database: Database, run: str, event_type: type[E], field: str) -> None:
        self._database = database
        self._run = run
        self._event_type = event_type
        self._field = field
        self._feed = Feed(database, run, event_type, [field], self._take, distinct=True)
        self._commits: dict[str, tuple[int, ...]] = {}  # By id.
        self._events: dict[str, list[E]] = {}  # By id, those that have been asked for.

    def table(self, ids: Collection[str]) -> pa.Table:
        """Their rows on every branch, oldest first, less the bulk."""
        self._feed.catch_up()
        wanted = {id_ for id_ in ids if id_ in self._commits}
        commits = sorted({number for id_ in wanted for number in self._commits[id_]})
        found = []
        if commits and commits[0] <= self._database.published:
            found += self._in_file(wanted, commits)
        published = self._database.published  # It falls to 0 if the file has just proved to be of no use.
        for number in commits:
            if number > published:
                found += self._in_commit(wanted, number)
        return pa.concat_tables(found or [conform(self._event_type, pa.table({}), bulk=False)])

    def events(self, ids: Collection[str]) -> list[E]:
        """As `table`, but each id's are kept until it has another."""
        self._feed.catch_up()
        known = [id_ for id_ in dict.fromkeys(ids) if id_ in self._commits]
        unread = [id_ for id_ in known if id_ not in self._events]
        if unread:
            by_id = defaultdict(list)
            for event in to_events(self._event_type, self.table(unread)):
                by_id[getattr(event, self._field)].append(event)
            self._events |= by_id
        return [event for id_ in known for event in self._events[id_]]

    def _take(self, commit: int, _row: int, id_: str) -> None:
        commits = self._commits.get(id_, ())
        if commit not in commits:
            self._events.pop(id_, None)
            self._commits[id_] = (*commits, commit)

    def _in_file(self, ids: set[str], commits: Sequence[int]) -> list[pa.Table]:
        query = f"""FROM stored.{self._event_type.table}
            WHERE run = $run AND commit BETWEEN {commits[0]:d} AND {commits[-1]:d}
                AND {self._field} IN (SELECT unnest($ids::VARCHAR[]))
            ORDER BY commit, row"""
        table = self._database.query_file(query, {"run": self._run, "ids": sorted(ids)})
        return [] if table is None else [conform(self._event_type, table, bulk=False)]

    def _in_commit(self, ids: set[str], number: int) -> Iterator[pa.Table]:
        for block in self._database.log.blocks(number, only=self._event_type):
            yield block.table.filter([run == self._run and id_ in ids for run, id_ in block.rows("run", self._field)])
