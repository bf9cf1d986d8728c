"""A query's result as a stream that the database can no longer fail."""

from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import duckdb
import pyarrow as pa

_ROWS_PER_BATCH = 100_000
_MOST_BYTES_IN_MEMORY = 16 << 20


def _batches(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except OSError as error:  # Arrow passes on only the text of DuckDB's errors.
        if "INTERRUPT" in str(error):
            raise KeyboardInterrupt from None
        raise duckdb.IOException(str(error)) from None


def spooled(result: duckdb.DuckDBPyRelation) -> pa.RecordBatchReader:
    """Runs a query to its end, into a temporary file. Once rows had been handed out, it could not be run again."""
    source = result.to_arrow_reader(_ROWS_PER_BATCH)
    with ExitStack() as on_failure:
        file = on_failure.enter_context(SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY))
        with pa.ipc.new_stream(file, source.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for batch in _batches(source):
                writer.write_batch(batch)
        file.seek(0)
        reader = pa.ipc.open_stream(file)  # It closes the file when it is freed.
        on_failure.pop_all()
    return reader
