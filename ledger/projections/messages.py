"""The view `messages`, whose rows are streamed from the log's transcripts while a query scans it."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import duckdb
import pyarrow as pa

from ...schemas.facts import Rollout
from ..log.base import Log
from ..log.reading import with_bulk_fields
from .views import live

NO_RUN = ""  # No run has this name, so its view is empty.
_TRANSCRIPTS = pa.schema({"branch": pa.int64(), "step": pa.int64(), "id": pa.string(), "messages": pa.string()})
_EACH_MESSAGE = """run, branch, step, id AS rollout,
    unnest(range(1, json_array_length(messages)::BIGINT + 1)) AS position,
    unnest(messages::JSON -> '$[*]') AS message"""
# A list of parts is the text of those that have one, a line each. Any other list stays JSON.
_COLUMNS = """run, branch, step, rollout, position, message ->> 'role' AS role,
    coalesce(nullif(array_to_string(message ->> '$.content[*].text', chr(10)), ''), message ->> 'content') AS content,
    nullif(message ->> 'tool_calls', '[]') AS tool_calls"""


class _Transcripts:
    """One run's transcripts for DuckDB, which opens a stream for each scan. Binding a query reads only a schema."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, log: Log, run: str) -> None:
        self._connection = connection
        self._log = log
        self._run = run

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(_TRANSCRIPTS, self._batches()).__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        rollouts = live("rollouts", "run = $run")
        query = f"SELECT commit, row, branch, step, id FROM {rollouts} ORDER BY commit, row"
        with closing(self._connection.cursor()) as cursor:  # The connection itself is busy with the user's query.
            places = cursor.sql(query, params={"run": self._run}).to_arrow_table()
        for table in with_bulk_fields(self._log, Rollout, places, ["messages"]):
            yield from table.select(_TRANSCRIPTS.names).to_batches()


def _of_runs(connection: duckdb.DuckDBPyConnection, log: Log, runs: Sequence[str]) -> duckdb.DuckDBPyRelation:
    """A stream for each run, with `run` as a constant, so that DuckDB never opens one that a condition rules out."""
    if len(runs) > 1:  # By halves, since DuckDB limits a query's depth.
        half = len(runs) // 2
        return _of_runs(connection, log, runs[:half]).union(_of_runs(connection, log, runs[half:]))
    transcripts = connection.from_arrow(_Transcripts(connection, log, runs[0]))
    return transcripts.select(duckdb.ConstantExpression(runs[0]).alias("run"), duckdb.StarExpression())


def add_messages_view(connection: duckdb.DuckDBPyConnection, log: Log, run: str | None = None) -> None:
    """Adds the view, of one run or of all. A query that does not scan it reads no transcript."""
    if run is None:
        runs = [name for (name,) in connection.sql("SELECT DISTINCT run FROM rollouts ORDER BY run").fetchall()]
    else:
        runs = [run]
    _of_runs(connection, log, runs or [NO_RUN]).project(_EACH_MESSAGE).project(_COLUMNS).create_view("messages")
