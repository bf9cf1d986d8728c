"""Where the facts of an import wait. Nothing here is part of the ledger."""

import logging
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from ....schemas.columns import COMMON_FIELDS, columns_of
from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Rollout, Rubric, Task, Verdict
from ...log.blocks import conform, with_columns
from ...log.compute import pc
from ...log.disk import naming, private_folder, sweep, temporary_path
from ...projections.stored import connect_frugally
from ...writer import checked_name
from .overlapping import WriteBehind

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
_ROWS_PER_BATCH = 50_000
_LARGER_LIMITS = ("480MB", "1GB", "4GB")


def _content(event_type: type[Event], *besides: str) -> tuple[str, ...]:
    names = (column.name for column in columns_of(event_type, bulk=True))
    return tuple(name for name in names if name not in (*COMMON_FIELDS, "id", *besides))


# What is compared when an id comes again.
CONTENT: dict[type[Event], tuple[str, ...]] = {
    Task: _content(Task),
    Rubric: _content(Rubric, "version", "actor", "tags"),
    Rollout: ("step", *_content(Rollout, "imported_from", "generated_chars")),
}


def digests(names: tuple[str, ...]) -> str:
    return ", ".join(f'if("{name}" IS NULL, NULL, hash("{name}")) AS "{name}"' for name in names)


# What SQL sees of each type, in the order in which a commit holds them. The rest stays in the pieces.
KEYS: dict[type[Event], str] = {
    Task: f"run, id, {digests(CONTENT[Task])}",
    Rubric: f"run, id, version, {digests(CONTENT[Rubric])}",
    Rollout: "run, id, coalesce(step, 1) AS step, coalesce(split, 'train') AS split",
    Verdict: """run, rollout, rubric, version, judge, outcome, coalesce(second_opinion, false) AS second_opinion, score,
        if(coalesce(reason, cause) IS NULL, NULL, hash(coalesce(reason, cause))) AS reason""",
}


# Equal for verdicts that may be the same one.
VERDICT_HASH = "hash(run, rollout, rubric, judge)"


class Piece(NamedTuple):
    """Facts of one type, numbered from `first`. The file holds only the columns that have values."""

    event_type: type[Event]
    run: str
    file: Path
    first: int
    rows: int

    def write(self, table: pa.Table) -> None:
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with naming(self.file), pa.ipc.new_file(str(self.file), table.schema, options=options) as file:
            file.write_table(table)

    def read(self) -> pa.Table:
        with pa.OSFile(str(self.file)) as file:
            return self.completed(pa.ipc.open_file(file).read_all())

    def completed(self, table: pa.Table) -> pa.Table:
        """The piece's rows with every column of their type, `place` and `seq`."""
        whole = conform(self.event_type, table, bulk=True).append_column("place", table["place"])
        return numbered(with_columns(whole, {"run": pa.repeat(self.run, self.rows)}), self.first)


def _spans(verdicts: pa.Table) -> pa.Table:
    """The first of each stretch of verdicts on one rollout and version, with the stretch's length in `rows`."""
    rollouts = verdicts["rollout"]
    versions = verdicts["version"].fill_null(1)
    differs = pc.or_(pc.not_equal(rollouts[1:], rollouts[:-1]), pc.not_equal(versions[1:], versions[:-1]))
    starts = np.append(0, np.flatnonzero(differs.to_numpy()) + 1)
    firsts = verdicts.select(["seq", "run", "rollout", "version"]).take(starts)
    return firsts.append_column("rows", pa.array(np.diff(starts, append=verdicts.num_rows)))


def numbered(table: pa.Table, first: int) -> pa.Table:
    return table.append_column("seq", pa.arange(first, first + table.num_rows))


class Stage:
    """An import's facts on disk, with a scratch database of their keys.

    A null is a value that the file leaves out: it agrees with whatever is recorded, and else takes the default.
    Verdicts are many, so the database has at first only their hashes and spans. `load_verdicts` adds their keys.
    """

    def __init__(self, folder: Path, connection: duckdb.DuckDBPyConnection, writes: WriteBehind) -> None:
        self.folder = folder
        self.writes = writes  # Of files in the folder. Wait for them before reading a piece.
        self._connection = connection
        self.pieces: dict[type[Event], list[Piece]] = defaultdict(list)
        self.runs: dict[str, None] = {}
        self.runs_with_step_files: set[str] = set()  # Those that are given a trainer's file for each step.
        self.former_ids: dict[str, dict[str, str]] = defaultdict(dict)  # By run: ids it must not have, with places.
        self._larger_limits = iter(_LARGER_LIMITS)
        for event_type, keys in KEYS.items():
            nothing = numbered(conform(event_type, pa.table({}), bulk=True), 0)
            self.execute(f"CREATE TABLE {event_type.table} AS SELECT seq, {keys} FROM given", given=nothing)
        self.execute(
            """CREATE TABLE verdict_hashes (key UBIGINT);
            CREATE TABLE verdict_spans AS SELECT seq, run, rollout, version, seq AS rows FROM verdicts"""
        )

    def count(self, event_type: type[Event]) -> int:
        return sum(piece.first + piece.rows for piece in self.pieces[event_type][-1:])

    def add(self, run: str, event_type: type[Event], table: pa.Table) -> None:
        """Stages a table that has some of the type's columns, already validated, and `place`, for messages."""
        self.runs[checked_name(run)] = None
        if not table.num_rows:
            return
        piece = Piece(event_type, run, temporary_path(self.folder), self.count(event_type), table.num_rows)
        self._store(piece, table)
        self.pieces[event_type].append(piece)

    def _store(self, piece: Piece, table: pa.Table) -> None:
        whole = piece.completed(table)
        filled = (name for name in whole.column_names if whole[name].null_count < piece.rows)
        stored = whole.select([*(name for name in filled if name not in ("run", "seq", "place")), "place"])
        self.writes.start(lambda: piece.write(stored), stored.get_total_buffer_size())
        if piece.event_type is Verdict:
            self.execute(f"INSERT INTO verdict_hashes SELECT {VERDICT_HASH} FROM given", given=whole)
            self.execute("INSERT INTO verdict_spans FROM given", given=_spans(whole))
        else:
            self._add_keys(piece.event_type, whole)

    def rewrite(self, changed: Callable[[type[Event], pa.Table], pa.Table | None]) -> None:
        """Replaces each piece for which `changed` gives other rows, as many as before. Call it before any check."""
        self.writes.wait()
        for event_type, pieces in self.pieces.items():
            for piece in pieces:
                table = changed(event_type, piece.read().drop_columns("seq"))
                if table is not None:
                    self._forget(piece)
                    self._store(piece, table)

    def _forget(self, piece: Piece) -> None:
        keys = "verdict_spans" if piece.event_type is Verdict else piece.event_type.table
        # A verdict's old hash stays. It can only make the verdict look like one to compare more closely.
        self.execute(f"DELETE FROM {keys} WHERE seq >= {piece.first:d} AND seq < {piece.first + piece.rows:d}")

    def _add_keys(self, event_type: type[Event], table: pa.Table) -> None:
        self.execute(f"INSERT INTO {event_type.table} SELECT seq, {KEYS[event_type]} FROM given", given=table)

    def load_verdicts(self) -> None:
        """Fills the table `verdicts`, unless an earlier attempt has."""
        if not self.size("verdicts"):
            for piece in self.pieces[Verdict]:
                self._add_keys(Verdict, piece.read())

    def fact(self, event_type: type[Event], seq: int) -> dict[str, Any]:
        piece = next(piece for piece in reversed(self.pieces[event_type]) if piece.first <= seq)
        return piece.read().slice(seq - piece.first, 1).to_pylist()[0]

    @contextmanager
    def _given(self, table: pa.Table | pa.RecordBatch | None) -> Iterator[None]:
        if table is not None:
            self._connection.register("given", table)
        yield
        if table is not None:
            self._connection.unregister("given")

    def _with_room(self, statement: Callable[[], T]) -> T:
        """Runs a statement, raising the memory limit if it must: not all that DuckDB does can spill to disk."""
        while True:
            try:
                return statement()
            except duckdb.OutOfMemoryException:
                limit = next(self._larger_limits, None)
                if limit is None:
                    raise
                logger.debug("The import's memory limit is now %s.", limit)
                self._connection.execute(f"SET memory_limit = '{limit}'")

    def execute(self, sql: str, given: pa.Table | pa.RecordBatch | None = None) -> None:
        """Runs a statement. Here and in `query`, the SQL sees `given` under that name."""
        with self._given(given):
            self._with_room(lambda: self._connection.execute(sql))

    def query(self, sql: str, given: pa.Table | None = None) -> pa.Table:
        with self._given(given):
            return self._with_room(lambda: self._connection.sql(sql).to_arrow_table())

    def size(self, table: str) -> int:
        return self.query(f"SELECT count(*) FROM {table}")[0][0].as_py()

    def group(self, into: str, rows: str, keys: str, aggregates: str) -> None:
        """Makes the table `into`, a share of the groups at a time: DuckDB cannot spill an aggregate that holds text."""
        shares = self.size(f"({rows})") // _ROWS_PER_BATCH + 1
        self.execute(
            f"CREATE OR REPLACE TABLE shared AS SELECT *, hash({keys}) % {shares} AS share FROM ({rows}) ORDER BY share"
        )
        for share in range(shares):
            target = f"INSERT INTO {into}" if share else f"CREATE OR REPLACE TABLE {into} AS"
            self.execute(f"{target} SELECT {keys}, {aggregates} FROM shared WHERE share = {share} GROUP BY {keys}")
        self.execute("DROP TABLE shared")

    def first(self, sql: str) -> dict[str, Any] | None:
        return next(iter(self.query(f"{sql} LIMIT 1").to_pylist()), None)

    def batches(self, sql: str) -> Iterator[pa.RecordBatch]:
        """Streams a query's result. Other statements may run meanwhile."""
        with self._connection.cursor() as cursor:
            yield from cursor.sql(sql).to_arrow_reader(_ROWS_PER_BATCH)


@contextmanager
def staging(ledger_folder: Path | None) -> Iterator[Stage]:
    """Opens a stage in the ledger's folder, whose disk the commit's parts must be on; with none, in the system's."""
    parent = ledger_folder or Path(tempfile.gettempdir())
    try:
        with private_folder(parent) as folder, closing(connect_frugally(folder / "spill")) as connection:
            if ledger_folder:
                sweep(ledger_folder)
            try:
                with closing(WriteBehind()) as writes:
                    yield Stage(folder, connection, writes)
            finally:
                connection.interrupt()  # After a Ctrl-C, closing would wait for the query.
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise BadInput(f"There is too little room for the import in {parent}. Nothing was imported. {error}") from None
