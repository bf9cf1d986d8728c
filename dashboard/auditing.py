"""The audits of a ledger's runs. They are made in the background, so that they hold up no page."""

import logging
import threading
import time
from collections import OrderedDict
from contextlib import closing
from typing import NamedTuple

from ..ledger import Ledger
from ..ledger.audit.results import AuditWarning

logger = logging.getLogger("rubricdb")

_AUDITS_KEPT = 8
_LARGE_LEDGER = 300_000  # Events. Its audit would slow a browser on the same machine, so the charts go first.
_CHARTS_FIRST_S = 1.5
_REST_AFTER_AN_AUDIT = 5  # Times as long as it took, so that a large live run is not audited without a pause.


class Audit(NamedTuple):
    head: int
    step: int
    warnings: list[AuditWarning]
    error: str | None
    stale_from: float


class Auditor:
    """Audits one run at a time, on a ledger handle of its own, and keeps the last results."""

    def __init__(self, location: str, events: int) -> None:
        self._location = location
        self._delay_s = _CHARTS_FIRST_S if events > _LARGE_LEDGER else 0
        self._audits: OrderedDict[tuple[str, int | None], Audit] = OrderedDict()
        self._busy = threading.Lock()

    def finished(self, run: str, at_step: int | None) -> Audit | None:
        return self._audits.get((run, at_step))

    def latest(self, run: str, at_step: int | None, head: int, wait_s: float = 0) -> Audit | None:
        """The latest finished audit. If that has not seen the commit `head`, another is started once it is due."""
        known = self.finished(run, at_step)
        is_due = known is None or (known.head < head and time.monotonic() >= known.stale_from)
        if is_due and self._busy.acquire(blocking=False):
            thread = threading.Thread(target=self._audit, args=(run, at_step, head), daemon=True)
            thread.start()
            thread.join(wait_s)
        return self.finished(run, at_step)

    def _audit(self, run: str, at_step: int | None, head: int) -> None:
        time.sleep(self._delay_s)
        began = time.monotonic()
        step = 0
        warnings = []
        error = None
        try:
            with closing(Ledger.open(self._location)) as own:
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
            self._busy.release()
