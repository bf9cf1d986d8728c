"""The view `messages`, whose rows are streamed from the log's transcripts while a query scans it."""

from collections.abc import Iterator
from contextlib import closing

import duckdb
import pyarrow as pa

from ...schemas.facts import Rollout
from ..log.base import Log
from ..log.reading import with_bulk_fields
from .views import live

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

    def __init__(self, connection: duckdb.DuckDBPyConnection, log: Log, run: str | None) -> None:
        self._connection = connection
        self._log = log
        self._run = run

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(_TRANSCRIPTS, self._batches()).__arrow_c_stream__(requested_schema)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        rollouts = live("rollouts", "run = coalesce($run, run)")
        query = f"SELECT commit, row, run, branch, step, id FROM {rollouts} ORDER BY commit, row"
        with closing(self._connection.cursor()) as cursor:  # The connection itself is busy with the user's query.
            places = cursor.sql(query, params={"run": self._run}).to_arrow_table()
        for table in with_bulk_fields(self._log, Rollout, places, ["messages"]):
            yield from table.select(_TRANSCRIPTS.names).to_batches()


def add_messages_view(connection: duckdb.DuckDBPyConnection, log: Log, run: str | None = None) -> None:
    """Adds the view, of one run or of all. A query that does not scan it reads no transcript."""
    transcripts = connection.from_arrow(_Transcripts(connection, log, run))
    transcripts.project(_EACH_MESSAGE).project(_COLUMNS).create_view("messages")
