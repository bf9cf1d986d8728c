"""Keeps `ledger.duckdb` close to the log, and this process attached to the newest one."""

import logging
import math
import time
from contextlib import suppress

import duckdb

from ..log.base import Log
from ..log.chain import Chain
from . import stored
from .backlog import Backlog
from .damage import is_damaged
from .session import Session

logger = logging.getLogger("rubricdb")

_MANY_EVENTS = 200_000  # Further behind than this, even a writer looks whether the file has been replaced.
_MANY_COMMITS = 10_000  # So many are published in a fixed amount of DuckDB's memory.


class Publisher:
    """Weighs the commits that the file lacks, writes a new file, and replaces the `session` to match."""

    def __init__(self, log: Log) -> None:
        self.session = Session(log)
        self._log = log
        self._length_at_opening = 0
        self._has_failed = False
        self._written = Backlog()  # All of this process's commits.
        self._start_backlog(0)

    def open(self) -> None:
        """Attaches the file, and starts the log's chain from it, so that none of its commits is read."""
        links = self.session.attach()
        self._length_at_opening = stored.checked_length(self._log, len(links))
        if stored.is_of(self._log, links):
            self._log.chain = Chain(links)
            self._use_file(len(links))
        elif links:
            self._log.length()  # Nothing vouches for the earlier commits, so all are listed.

    def count_own_commit(self, number: int) -> None:
        commit = Backlog(1, self._log.chain.link(number).events, self._log.store.size(number))
        self._written = self._written.plus(commit)
        self._own_backlog = self._own_backlog.plus(commit)

    def is_due(self, *, own_only: bool = False, at_once: bool = False) -> bool:
        """Whether to publish now: for all commits or for this process's alone, after a pause or without one."""

        def weigh() -> bool:
            backlog = self._own_backlog if own_only else self._backlog()
            paused_s = math.inf if at_once else time.monotonic() - self._backlog_since
            return backlog.is_due(self.session.file.size, paused_s)

        if not weigh():
            return False
        self._take_newer_file()  # Another process may have published meanwhile.
        return weigh()

    def is_due_at_close(self) -> bool:
        """A writer updates the file if that pays, and anyone makes a missing one."""
        found = stored.stat(self._log.folder)
        if self._log.has_written and self._written.is_due_at_close(found.size):
            return True
        is_replaced = found.size and found != self.session.file
        return not (self.session.published or is_replaced or self._has_failed)

    def publish(self) -> None:
        """Brings the file up to date, or raises. The log may be read on."""
        if stored.stat(self._log.folder) != self.session.file:
            self._reconnect(may_read_on=True)
        self._write(frugally=False)
        self._take_newer_file()

    def try_to_publish(self, *, frugally: bool = False) -> None:
        try:
            self._take_newer_file()
            self._write(frugally)
            self._take_newer_file()
        except (OSError, duckdb.Error) as error:
            self._give_up(error)

    def keep_up(self) -> None:
        """Takes a newer file in place of many events that would else be read from the log, such as an import's.

        It also notices a file that was overwritten in place, as by a restore, under the open connection.
        """
        found = stored.stat(self._log.folder)
        if found.inode == self.session.file.inode and found != self.session.file:
            self._reconnect(may_read_on=True)
        elif self._unpublished_events() > _MANY_EVENTS:
            self._take_newer_file()

    def mend(self) -> None:
        """Starts a new session after a query has failed, and rebuilds the file if it is damaged. The head stays put."""
        if is_damaged(self._log.folder):
            with suppress(OSError):  # It may hold more than this process has read, and would then not be replaced.
                (self._log.folder / stored.FILE_NAME).unlink()
            self._disconnect()
            try:
                self._write(frugally=False)
            except (OSError, duckdb.Error) as error:
                self.session.file = stored.stat(self._log.folder)  # So that it is not attached again.
                self._give_up(error)
                return
        self._reconnect(may_read_on=False)

    def _give_up(self, error: Exception) -> None:
        """Readers can do without the file. The next try waits for a new backlog."""
        self._has_failed = True
        self._start_backlog(self._newest_known())
        logger.debug("%s was not brought up to date: %s", stored.FILE_NAME, error)

    def _write(self, frugally: bool) -> None:
        head = self._newest_known()
        published = self.session.published
        if head <= published:
            return
        frugally = frugally or head - published >= _MANY_COMMITS
        try:
            stored.publish(self._log, head, afresh=not published, frugally=frugally)
        except (FileNotFoundError, duckdb.Error):
            if not published:
                raise
            stored.publish(self._log, head, afresh=True, frugally=frugally)

    def _newest_known(self) -> int:
        return max(self._log.chain.head, self._length_at_opening)

    def _unpublished_events(self) -> int:
        """Of the commits that have been read."""
        chain = self._log.chain
        return chain.events_after(min(self._backlog_after, chain.head))

    def _backlog(self) -> Backlog:
        head = self._newest_known()
        self._backlog_size += sum(map(self._log.store.size, range(self._sized_to + 1, head + 1)))
        self._sized_to = head
        return Backlog(head - self._backlog_after, self._unpublished_events(), self._backlog_size)

    def _start_backlog(self, after: int) -> None:
        self._backlog_after = self._sized_to = after
        self._backlog_size = 0
        self._backlog_since = time.monotonic()
        self._own_backlog = Backlog()

    def _use_file(self, commits: int) -> None:
        self.session.use_file(commits)
        self._start_backlog(commits)

    def _take_newer_file(self) -> None:
        found = stored.stat(self._log.folder)
        if found.size and found != self.session.file:
            self._reconnect(may_read_on=True)

    def _disconnect(self) -> None:
        self.session.connection.close()
        self.session = Session(self._log)
        self._start_backlog(0)

    def _reconnect(self, *, may_read_on: bool) -> None:
        """Attaches the file anew, or does without it. In the middle of a check or a report, the head must stay put."""
        chain = self._log.chain
        self._disconnect()
        links = self.session.attach()
        if len(links) > chain.head:
            if may_read_on:
                self._log.catch_up()
            else:
                self.session.file = stored.FileStat()  # So that it is looked at again.
        if 0 < len(links) <= chain.head and chain.hash_at(len(links)) == links["chain"][-1].as_py():
            self._use_file(len(links))
