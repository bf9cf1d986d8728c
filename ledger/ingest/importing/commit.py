"""Turns what is new on a stage into one commit."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ....schemas.columns import columns_of
from ....schemas.event import Event
from ....schemas.facts import PathImported, Rollout, RunStarted, Task, Verdict
from ....schemas.release import VERSION
from ....schemas.values import to_json
from ...log.base import Overtaken
from ...log.blob import Part, seal_part
from ...log.blocks import arrow_type, conform, to_tables, with_columns
from ...log.compute import pc
from ...log.disk import temporary_path, write_durably
from ...projections.database import Database
from .deduplication import Sifting
from .stage import CONTENT, KEYS, Piece, Stage

PART_BYTES = 16 * 2**20  # Unpacked. Showing one rollout reads one part.
_SIFTING_SHARE = 0.3

Share = Callable[[float], None]  # Is told how much of the work is done, from 0 to 1.


class Landed(NamedTuple):
    """Of rollouts and verdicts together."""

    added: int
    skipped: int
    warnings: list[str]
    is_large: bool = False


def _with_defaults(event_type: type[Event], table: pa.Table) -> pa.Table:
    filled = {"task": pc.coalesce(table["task"], table["id"])} if event_type is Rollout else {}
    for column in columns_of(event_type, bulk=True):
        field = event_type.model_fields[column.name]
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        if default is not None and table[column.name].null_count:
            stored = pa.scalar(to_json(default) if column.kind == "json" else default, arrow_type(column))
            filled[column.name] = pc.coalesce(table[column.name], stored)
    return with_columns(table, filled)


def _over_recorded_tasks(stage: Stage, tasks: pa.Table) -> pa.Table:
    merged = ", ".join(f'coalesce(old."{name}", new."{name}") AS "{name}"' for name in CONTENT[Task])
    query = f"SELECT new.* REPLACE ({merged}) FROM given new LEFT JOIN newest_tasks old USING (run, id) ORDER BY seq"
    return stage.query(query, given=tasks)


def _new_in(stage: Stage, event_type: type[Event], piece: Piece) -> pa.Table | None:
    within = f"seq >= {piece.first:d} AND seq < {piece.first + piece.rows:d}"
    stamps = stage.query(f"FROM new_{event_type.table} WHERE {within} ORDER BY seq")
    if not stamps.num_rows:
        return None
    table = piece.read()
    if stamps.num_rows < piece.rows:
        table = table.take(pc.subtract(stamps["seq"], piece.first))
    if event_type is Task and True in stamps["is_changed"].unique().to_pylist():
        table = _over_recorded_tasks(stage, table)
    stamped = with_columns(table, dict(zip(stamps.column_names, stamps.columns, strict=True)))
    return _with_defaults(event_type, conform(event_type, stamped, bulk=True))


def _new_tables(stage: Stage, share: Share) -> Iterator[tuple[type[Event], pa.Table]]:
    """In the commit's order, each about the size of a part, or the last of its type."""
    done, total = 0, sum(map(len, stage.pieces.values()))
    for event_type in KEYS:
        waiting: list[pa.Table] = []
        for piece in stage.pieces[event_type]:
            if (table := _new_in(stage, event_type, piece)) is not None:
                waiting.append(table)
            if waiting and (piece is stage.pieces[event_type][-1] or sum(one.nbytes for one in waiting) >= PART_BYTES):
                yield event_type, pa.concat_tables(waiting)
                waiting = []
            share((done := done + 1) / total)


class _Commit:
    """Held in memory while it is small, and from then on as parts in the stage's folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.tables: dict[type[Event], pa.Table] = {}
        self.parts: dict[Part, Path] = {}
        self.runs: set[str] = set()

    def add(self, event_type: type[Event], table: pa.Table) -> None:
        self.runs.update(table["run"].unique().to_pylist())
        self.tables[event_type] = table
        if self.parts or sum(one.nbytes for one in self.tables.values()) >= PART_BYTES:
            for held in self.tables.items():
                part, data = seal_part(*held)
                self.parts[part] = temporary_path(self._folder)
                write_durably(self.parts[part], data)
            self.tables.clear()


def land(stage: Stage, database: Database, paths: Sequence[PathImported], *, dry_run: bool, share: Share) -> Landed:
    """All of it, or an error and none."""
    while True:
        head = database.refresh()
        sifting = Sifting(stage, database)
        for done, step in enumerate(steps := sifting.steps(), 1):
            step()
            share(_SIFTING_SHARE * done / len(steps))
        counts = [stage.size(f"new_{kind.table}") for kind in (Rollout, Verdict)]
        landed = Landed(sum(counts), stage.count(Rollout) + stage.count(Verdict) - sum(counts), sifting.warnings)
        if dry_run:
            return landed
        commit = _Commit(stage.folder)
        for event_type, table in _new_tables(stage, lambda done: share(_SIFTING_SHARE + (1 - _SIFTING_SHARE) * done)):
            commit.add(event_type, table)
        if not commit.runs:
            database.log.sync()
            return landed
        started = {row["run"] for row in database.rows("SELECT run FROM runs")}
        new_runs = (run for run in stage.runs if run in commit.runs and run not in started)
        opening: list[Event] = [RunStarted(run=run, source="import", package_version=VERSION) for run in new_runs]
        tables = to_tables([*opening, *(path for path in paths if path.run in commit.runs)]) | commit.tables
        try:
            database.log.append(tables, f"import/{uuid.uuid4().hex}", checked_to=head, parts=commit.parts)
        except Overtaken:
            database.log.forget_parts(commit.parts)
        else:
            return landed._replace(is_large=bool(commit.parts))
