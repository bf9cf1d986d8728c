"""The open ledger, which all visitors share, and the reports that were last made from it."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, NamedTuple, TypeVar

from ..ledger import Ledger
from ..ledger.audit.results import AuditWarning
from ..ledger.ledger import database_of
from ..ledger.reports.scope import make_scope
from ..schemas.errors import DamagedLedger

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
_REPORTS_KEPT = 48
_AUDITS_KEPT = 8
_LARGE_LEDGER = 300_000  # Events. Its audit would slow a browser on the same machine, so the charts go first.
_CHARTS_FIRST_S = 1.0
_REST_AFTER_AN_AUDIT = 5  # Times as long as it took, so that a large live run is not audited without a pause.


class Audit(NamedTuple):
    head: int
    step: int
    warnings: list[AuditWarning]
    error: str | None
    stale_from: float


class Source:
    """An open ledger, with an LRU cache of its reports and audits."""

    def __init__(self, location: str) -> None:
        self.ledger = Ledger.open(location)
        self.database = database_of(self.ledger)
        self._is_in_a_moment = False
        self._reports: OrderedDict[Any, Any] = OrderedDict()
        self._audits: OrderedDict[tuple[str, int | None], Audit] = OrderedDict()
        self._auditing = threading.Lock()

    @property
    def head(self) -> int:
        """The last commit that has been read."""
        return self.database.log.chain.head

    def newest_head(self) -> int:
        return self.database.refresh()

    def is_replaced(self) -> bool:
        """Whether the log that was read is gone, as when it has been deleted and another made in its place."""
        log = self.database.log
        with self.database.exclusive():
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
        with self.database.exclusive():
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

    def audit(self, run: str, at_step: int | None, wait_s: float = 0) -> Audit | None:
        """The latest finished audit. A newer one runs in a background thread, so that it holds up no page."""
        known = self._audits.get((run, at_step))
        is_due = known is None or (known.head != self.head and time.monotonic() >= known.stale_from)
        if is_due and self._auditing.acquire(blocking=False):
            thread = threading.Thread(target=self._audit, args=(run, at_step), daemon=True)
            thread.start()
            thread.join(wait_s)
        return self._audits.get((run, at_step))

    def _audit(self, run: str, at_step: int | None) -> None:
        began = time.monotonic()
        head = step = 0
        warnings = []
        error = None
        try:
            with closing(Ledger.open(self.ledger.location)) as own:
                if database_of(own).log.chain.events_after(0) > _LARGE_LEDGER:
                    time.sleep(_CHARTS_FIRST_S)
                head = database_of(own).log.chain.head
                step = at_step or next(row["step"] for row in own.runs(archived=True) if row["run"] == run)
                warnings = own.run(run).audit(at_step=at_step)
        except Exception as failure:
            logger.exception("The audit of run %r failed.", run)
            error = str(failure)
        finally:
            ended = time.monotonic()
            stale_from = ended + _REST_AFTER_AN_AUDIT * (ended - began)
            self._audits[run, at_step] = Audit(head, step, warnings, error, stale_from)
            while len(self._audits) > _AUDITS_KEPT:
                self._audits.popitem(last=False)
            self._auditing.release()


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
