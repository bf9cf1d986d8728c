"""What all the methods of a run build on."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypedDict

from .ingest.recording.recorder import Recorder
from .projections.database import Database
from .reports.scope import Scope, make_scope


class Within(TypedDict, total=False):
    """Narrows a report: to what was known when a step ended, to a first and last step, or to a split."""

    at_step: int | None
    steps: tuple[int, int] | None
    split: str | None


class RunHandle:
    def __init__(self, name: str, database: Database, recorder: Recorder) -> None:
        self.name = name
        self._database = database
        self._recorder = recorder

    def flush(self) -> None:
        with self._database.exclusive():
            self._recorder.flush()

    @contextmanager
    def _scope(self, within: Within) -> Iterator[Scope]:
        with self._database.exclusive():
            self._recorder.flush()
            self._database.refresh()
            yield make_scope(self._database, self.name, **within)
