"""One figure for a whole import, in percent."""

import threading
from collections.abc import Sequence
from pathlib import Path

from ..ledger.log.base import Progress
from ..ledger.log.disk import files_in

_READ = 70  # The percentage once every file is read.
_COMMITTED = 90


def _size(path: Path) -> int:
    return sum(file.stat().st_size for file in files_in(path).values())


class ImportProgress:
    """Reports a percentage that never goes back, though a file may be read twice and a commit retried."""

    def __init__(self, progress: Progress | None, paths: Sequence[Path]) -> None:
        self._progress = progress
        self._total = sum(map(_size, paths)) if progress else 0
        self._thread = threading.get_ident()
        self._read: dict[Path, int] = {}
        self._bytes = self._percent = 0

    def read(self, file: Path, done: int) -> None:
        before = self._read.get(file, 0)
        self._read[file] = max(before, done)
        self._bytes = self._bytes + max(0, done - before)
        self._show(_READ * min(1, self._bytes / max(self._total, 1)))

    def committing(self, share: float) -> None:
        self._show(_READ + (_COMMITTED - _READ) * share)

    def finished(self) -> None:
        self._show(100)

    def _show(self, percent: float) -> None:
        self._percent = max(self._percent, int(percent))
        if threading.get_ident() == self._thread:
            self.show()

    def show(self) -> None:
        """Tells the caller, always on its own thread. What was read ahead on another waits for this."""
        if self._progress:
            self._progress(self._percent, 100)
