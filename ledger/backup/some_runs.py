"""Writes a log again with only some of its runs."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from ...schemas.decisions import Decision
from ...schemas.errors import BadInput
from ...schemas.event import Event
from ...schemas.facts import CheckpointSaved
from ..log.base import Log, Progress
from ..log.blocks import with_columns
from ..projections.database import Database
from ..projections.lookups import commits_of_runs
from ..reports.runs import find_run
from .rewriting import Rewriting

_NO_RUN = ""  # That of a redaction's record, which explains the masks in any run.


class SomeRuns(Rewriting):
    """A copy of these runs' events. Commits are numbered anew, and so is whatever names one."""

    def __init__(self, source: Database, runs: Sequence[str]) -> None:
        if not runs:
            raise BadInput("Name a run to copy.")
        self._runs = {_NO_RUN, *(find_run(source, run)["run"] for run in runs)}
        self._numbers_by_head = {link.chain: link.number for link in source.log.chain.links}
        super().__init__(source.log, commits_of_runs(source, sorted(self._runs)))

    def write(self, target: Log, scratch: Path, progress: Progress | None) -> None:
        self._target = target
        super().write(target, scratch, progress)

    def _head_in_copy(self, head: str) -> str:
        number = self._numbers_by_head.get(head)  # After a redaction, it is a head of the ledger before it.
        return head if number is None else self._target.chain.hash_at(self._renumbered(number))

    def _table(self, event_type: type[Event], table: pa.Table) -> pa.Table:
        is_kept = [run in self._runs for run in table["run"].to_pylist()]
        if not all(is_kept):
            table = table.filter(is_kept)
        if issubclass(event_type, Decision):
            bases = map(self._renumbered, table["basis"].to_pylist())
            return with_columns(table, {"basis": pa.array(bases, pa.int64())})
        if event_type is CheckpointSaved:
            heads = map(self._head_in_copy, table["head"].to_pylist())
            return with_columns(table, {"head": pa.array(heads, pa.string())})
        return table
