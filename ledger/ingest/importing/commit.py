"""Turns what is new on a stage into one commit."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ....schemas.columns import columns_of
from ....schemas.event import Event
from ....schemas.facts import PathImported, Rollout, Task, Verdict
from ....schemas.values import to_json
from ...log.blob import Part, seal_part
from ...log.blocks import arrow_type, conform, to_tables, with_columns
from ...log.compute import pc
from ...log.disk import temporary_path, write_durably
from ...projections.database import Database
from ...writer import Commit, RunWriter, transact, unique_key
from .deduplication import Deduplication
from .stage import CONTENT, KEYS, Piece, Stage

PART_BYTES = 16 * 2**20  # Unpacked. Showing one rollout reads one part.
_CHECKS_SHARE = 0.3

Share = Callable[[float], None]  # Is told how much of the work is done, from 0 to 1.


class Imported(NamedTuple):
    """What an import did. Its counts are of rollouts and verdicts together."""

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


def _one_to_a_row(spans: pa.Table) -> pa.Table:
    """Repeats each span's row for every verdict in it, under that verdict's `seq`."""
    lengths = spans["rows"].to_numpy()
    owners = np.repeat(np.arange(spans.num_rows), lengths)
    places_within = np.arange(len(owners)) - (lengths.cumsum() - lengths)[owners]
    repeated = spans.take(owners)
    return with_columns(repeated, {"seq": pc.add(repeated["seq"], places_within)})


def _new_in(stage: Stage, event_type: type[Event], piece: Piece) -> pa.Table | None:
    within = f"seq >= {piece.first:d} AND seq < {piece.first + piece.rows:d}"
    stamps = stage.query(f"FROM new_{event_type.table} WHERE {within} ORDER BY seq")
    if not stamps.num_rows:
        return None
    if event_type is Verdict:
        stamps = _one_to_a_row(stamps)
    table = piece.read()
    if stamps.num_rows < piece.rows:
        table = table.take(pc.subtract(stamps["seq"], piece.first))
    if event_type is Task and True in stamps["is_changed"].unique().to_pylist():
        table = _over_recorded_tasks(stage, table)
    stamped = with_columns(table, dict(zip(stamps.column_names, stamps.columns, strict=True)))
    return _with_defaults(event_type, conform(event_type, stamped, bulk=True))


def _new_tables(stage: Stage, share: Share) -> Iterator[tuple[type[Event], pa.Table]]:
    """The new facts in the commit's order. Each table is about the size of a part, or the last of its type."""
    done = 0
    total = sum(map(len, stage.pieces.values()))
    for event_type in KEYS:
        waiting: list[pa.Table] = []
        for piece in stage.pieces[event_type]:
            table = _new_in(stage, event_type, piece)
            if table is not None:
                waiting.append(table)
            if waiting and (piece is stage.pieces[event_type][-1] or sum(one.nbytes for one in waiting) >= PART_BYTES):
                yield event_type, pa.concat_tables(waiting)
                waiting = []
            done += 1
            share(done / total)


class _NewRows:
    """The rows of a commit: in memory while they are few, and from then on as parts in the stage's folder."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._is_large = False
        self.tables: dict[type[Event], pa.Table] = {}
        self.parts: dict[Part, Path] = {}
        self.runs: set[str] = set()

    def add(self, event_type: type[Event], table: pa.Table) -> None:
        self.runs.update(table["run"].unique().to_pylist())
        self.tables[event_type] = table
        self._is_large |= sum(one.nbytes for one in self.tables.values()) >= PART_BYTES
        if self._is_large:
            for held_type, held in self.tables.items():
                self._stage.writes.start(partial(self._set_aside, held_type, held), held.nbytes)
            self.tables.clear()

    def _set_aside(self, event_type: type[Event], table: pa.Table) -> None:
        part, data = seal_part(event_type, table)
        self.parts[part] = temporary_path(self._stage.folder)
        write_durably(self.parts[part], data)


def commit_stage(
    stage: Stage, database: Database, paths: Sequence[PathImported], *, dry_run: bool, share: Share
) -> Imported:
    """Commits what is new on a stage: all of it, or an error and none."""
    imported = Imported(0, 0, [])
    stage.writes.wait()

    def prepare() -> Commit | None:
        nonlocal imported
        imported = _deduplicate(stage, database, share)
        if dry_run:
            return None
        rows = _NewRows(stage)
        for event_type, table in _new_tables(stage, lambda done: share(_CHECKS_SHARE + (1 - _CHECKS_SHARE) * done)):
            rows.add(event_type, table)
        stage.writes.wait()
        if not rows.runs:
            return None
        imported = imported._replace(is_large=bool(rows.parts))
        writers = [RunWriter(database, run) for run in stage.runs if run in rows.runs]
        starts = [event for writer in writers for event in writer.start_of_run("import")]
        tables = to_tables([*starts, *(path for path in paths if path.run in rows.runs)])
        return Commit(tables | rows.tables, unique_key("import"), rows.parts, by_ids=True)

    transact(database, prepare)
    return imported


def _deduplicate(stage: Stage, database: Database, share: Share) -> Imported:
    deduplication = Deduplication(stage, database)
    steps = deduplication.steps()
    for done, step in enumerate(steps, 1):
        step()
        share(_CHECKS_SHARE * done / len(steps))
    verdicts = stage.query("SELECT coalesce(sum(rows), 0)::BIGINT FROM new_verdicts")[0][0].as_py()
    added = stage.size("new_rollouts") + verdicts
    return Imported(added, stage.count(Rollout) + stage.count(Verdict) - added, deduplication.warnings)
