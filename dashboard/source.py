"""The open ledger, which all visitors share, and the reports that were last made from it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from ..ledger import Ledger
from ..ledger.ledger import database_of
from ..ledger.reports.scope import make_scope
from ..schemas.errors import DamagedLedger
from .auditing import Auditor

T = TypeVar("T")
_REPORTS_KEPT = 48


class Source:
    """An open ledger, with an LRU cache of its reports."""

    def __init__(self, location: str) -> None:
        self.ledger = Ledger.open(location)
        self.database = database_of(self.ledger)
        self._turn = threading.RLock()  # Of one visitor's page.
        self._is_in_a_moment = False
        self._reports: OrderedDict[Any, Any] = OrderedDict()
        self.auditor = Auditor(location, self.database.log.chain.events_after(0))

    @property
    def head(self) -> int:
        """The last commit that has been read."""
        return self.database.log.chain.head

    def newest_head(self) -> int:
        return self.database.refresh()

    def is_replaced(self) -> bool:
        """Whether the log that was read is gone, as when it has been deleted and another made in its place."""
        log = self.database.log
        with self._turn:
            if self.head and log.store.stated_seal(self.head) != log.chain.link(self.head).seal:
                return True
            try:
                self.newest_head()
            except DamagedLedger:
                return True
        return False

    @contextmanager
    def moment(self) -> Iterator[None]:
        """Reads on to the log's head, and keeps all reports in the block there. Other visitors wait meanwhile."""
        with self._turn:
            if self._is_in_a_moment:
                yield
                return
            with self.database.snapshot():
                self._is_in_a_moment = True
                try:
                    yield
                finally:
                    self._is_in_a_moment = False

    def report(self, make: Callable[..., T], run: str, at_step: int | None, split: str | None, *arguments: Any) -> T:
        """A report, cached for each head of the log. Callers must not change what they get."""
        with self.moment():
            key = self.head, make, run, at_step, split, repr(arguments)
            if key not in self._reports:
                self._reports[key] = make(make_scope(self.database, run, at_step, split=split), *arguments)
            self._reports.move_to_end(key)
            while len(self._reports) > _REPORTS_KEPT:
                self._reports.popitem(last=False)
            return self._reports[key]


_OPENING = threading.Lock()
_opened: dict[str, Source] = {}


def source_of(location: str) -> Source:
    """The ledger that is at `location` now."""
    with _OPENING:
        if location in _opened and _opened[location].is_replaced():
            _opened.pop(location).database.close()  # Closing its `Ledger` would write its database into the new one.
        if location not in _opened:
            _opened[location] = Source(location)
        return _opened[location]
