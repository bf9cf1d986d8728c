"""Buffers what `Run.record` is given, and commits it idempotently: sending a fact again adds nothing."""

import time

import pyarrow as pa

from ....schemas.columns import EVENT_TYPES
from ...projections.database import Database
from ...writer import Commit, RunWriter, transact, unique_key
from .buffer import RunBuffer
from .facts import Facts

_FULL_AT_FACTS = 20_000
_FULL_AT_ROLLOUTS = 1_000
_FULL_AT_BYTES = 16 * 2**20
_FULL_AFTER_S = 5.0


class Recorder:
    """A ledger's buffers, one for each run. A flush commits them all as one."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._writers: dict[str, RunWriter] = {}
        self._buffers: dict[str, RunBuffer] = {}
        self._oldest = 0.0

    def add(self, run: str, facts: Facts) -> None:
        """Takes all of the facts, or raises and takes none."""
        with self._database.exclusive():
            self._database.refresh()
            if run not in self._writers:
                self._writers[run] = RunWriter(self._database, run)
            buffer = self._buffers.get(run) or RunBuffer(self._writers[run])
            buffer.add(facts)
            if not self._buffers:
                self._oldest = time.monotonic()
            self._buffers[run] = buffer
            if self._is_full():
                self.flush()

    def _is_full(self) -> bool:
        return (
            sum(buffer.size for buffer in self._buffers.values()) >= _FULL_AT_FACTS
            or sum(buffer.rollouts for buffer in self._buffers.values()) >= _FULL_AT_ROLLOUTS
            or sum(buffer.bulk_bytes for buffer in self._buffers.values()) >= _FULL_AT_BYTES
            or time.monotonic() - self._oldest >= _FULL_AFTER_S
        )

    def flush(self) -> None:
        """Commits the buffers. If another process's write has since made a fact wrong, that is raised afterwards."""
        with self._database.exclusive():
            if not self._buffers:
                return
            transact(self._database, self._prepare, self._writers.values())
            refusals = [refusal for buffer in self._buffers.values() for refusal in buffer.refusals]
            self._buffers = {}
        if refusals:
            raise refusals[0]

    def close(self) -> None:
        """Flushes and closes the database, with no `add` in between."""
        with self._database.exclusive():
            if not self._database.closed:
                self.flush()
                self._database.close(publish=True)

    def _prepare(self) -> Commit | None:
        of_runs = [buffer.tables() for buffer in self._buffers.values()]
        by_type = {kind: [tables[kind] for tables in of_runs if kind in tables] for kind in EVENT_TYPES}
        joined = {kind: pa.concat_tables(own, promote_options="permissive") for kind, own in by_type.items() if own}
        return Commit(joined, unique_key("facts"), by_ids=True) if joined else None
