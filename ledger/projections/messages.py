"""The view `messages`, whose rows are streamed from the log's transcripts while a query scans it."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import reduce

import duckdb
import pyarrow as pa
from duckdb import ColumnExpression, ConstantExpression, StarExpression

from ...schemas.facts import Rollout
from ..log.base import Log
from ..log.reading import with_bulk_fields
from .views import live

_MOST_APART = 12  # Each run with a stream of its own adds to the time that planning a query takes.
_TRANSCRIPTS = pa.schema(
    {"run": pa.string(), "branch": pa.int64(), "step": pa.int64(), "id": pa.string(), "messages": pa.string()}
)
_EACH_MESSAGE = """run, branch, step, id AS rollout,
    unnest(range(1, json_array_length(messages)::BIGINT + 1)) AS position,
    unnest(messages::JSON -> '$[*]') AS message"""
# A list of parts is the text of those that have one, a line each. Any other list stays JSON.
_COLUMNS = """run, branch, step, rollout, position, message ->> 'role' AS role,
    coalesce(nullif(array_to_string(message ->> '$.content[*].text', chr(10)), ''), message ->> 'content') AS content,
    nullif(message ->> 'tool_calls', '[]') AS tool_calls"""


class _Transcripts:
    """A source for DuckDB, which opens a stream for each scan. Binding a query reads only the stream's schema."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, log: Log, runs: Sequence[str]) -> None:
        self._connection = connection
        self._log = log
        self._runs = list(runs)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(_TRANSCRIPTS, self._batches()).__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        rollouts = live("rollouts", "run IN (SELECT unnest($runs::VARCHAR[]))")
        query = f"SELECT commit, row, run, branch, step, id FROM {rollouts} ORDER BY commit, row"
        with closing(self._connection.cursor()) as cursor:  # The connection itself is busy with the user's query.
            places = cursor.sql(query, params={"runs": self._runs}).to_arrow_table()
        for table in with_bulk_fields(self._log, Rollout, places, ["messages"]):
            yield from table.select(_TRANSCRIPTS.names).to_batches()


def runs_to_scan(connection: duckdb.DuckDBPyConnection, asked: str = "") -> list[str]:
    """Every run with rollouts: first those that the text `asked` has in quotes, then the largest."""
    rows = connection.sql("SELECT run FROM rollouts GROUP BY run ORDER BY count(*) DESC, run").fetchall()
    return sorted((run for (run,) in rows), key=lambda run: f"'{run}'" not in asked.replace("''", "'"))


def add_messages_view(connection: duckdb.DuckDBPyConnection, log: Log, runs: Sequence[str]) -> None:
    """Adds the view of these runs. A query that does not scan it reads no transcript.

    DuckDB passes no condition to a stream, but it drops a part of a union that a condition rules out. So each of the
    first runs is a part, with `run` as a constant, and the others' part says which runs it lacks.
    """
    apart = runs[:_MOST_APART]
    others = runs[_MOST_APART:]
    parts = []
    for run in apart:
        own = connection.from_arrow(_Transcripts(connection, log, [run]))
        parts.append(own.select(ConstantExpression(run).alias("run"), StarExpression(exclude=["run"])))
    if others or not apart:
        rest = connection.from_arrow(_Transcripts(connection, log, others))
        for run in apart:
            rest = rest.filter(ColumnExpression("run") != ConstantExpression(run))
        parts.append(rest)
    transcripts = reduce(duckdb.DuckDBPyRelation.union, parts)
    transcripts.project(_EACH_MESSAGE).project(_COLUMNS).create_view("messages")
