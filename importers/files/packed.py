"""Zip archives and Parquet files, refused from their tables of contents if they would unpack to too much."""

import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from ...ledger.log.compute import without_nanoseconds
from ...schemas.errors import BadInput, describe
from . import limits
from .source import Source

_BATCH_BYTES = 16 * 2**20
_BATCH_ROWS = 50_000
# The footer does not say how large rows are once decoded, where one long text fills many of them.
_ROWS_READ_AT_ONCE = 256
_BYTES_READ_AT_ONCE = 2**20
_LONG_ROW_BYTES = 2**16  # PyArrow writes 1,024 rows to a page however long they are, and reads a page whole.


def _require_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadInput(f"{what} unpacks to {limits.in_units(size)}, and the limit is {limits.in_units(limit)}.")


@contextmanager
def zip_archive(source: Source) -> Iterator[zipfile.ZipFile]:
    with source.open() as file:
        try:
            archive = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError) as error:
            raise BadInput(f"{source.path} is a zip archive that is cut off or damaged. {describe(error)}") from None
        with archive:
            # zipfile reads no more of a member than its stated size.
            for member in archive.infolist():
                _require_size(f"{source.path}: {member.filename!r:.80}", member.file_size, limits.MAX_MEMBER_BYTES)
            _require_size(str(source.path), sum(one.file_size for one in archive.infolist()), limits.MAX_ARCHIVE_BYTES)
            yield archive


@contextmanager
def _parquet_file(source: Source) -> Iterator[pq.ParquetFile]:
    with source.open() as file:
        try:
            with pa.OSFile(os.fsencode(file.name)) as native:  # Through Python's file, each page is copied once more.
                yield pq.ParquetFile(native, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise BadInput(f"{source.path} cannot be read as Parquet. Is it cut off? {error}") from None


def parquet_schema(source: Source) -> pa.Schema:
    with _parquet_file(source) as file:
        return file.schema_arrow


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small batches into ones that are worth a pass."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        held.append(batch)
        rows += batch.num_rows
        size += batch.get_total_buffer_size()
        if rows >= _BATCH_ROWS or size >= _BATCH_BYTES:
            yield pa.concat_batches(held)
            held = []
            rows = size = 0
    if held:
        yield pa.concat_batches(held)


def _through_disk(batches: Iterable[pa.RecordBatch], schema: pa.Schema, source: Source) -> Iterator[pa.RecordBatch]:
    """Unpacks all batches to a file before giving any, so that huge pages never share memory with the work on them."""
    with tempfile.TemporaryFile(dir=source.reading.scratch) as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                pa.default_memory_pool().release_unused()
        pa.default_memory_pool().release_unused()
        file.seek(0)
        yield from pa.ipc.open_stream(file)


def parquet_batches(source: Source) -> Iterator[pa.RecordBatch]:
    with _parquet_file(source) as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        for number, group in enumerate(groups, 1):
            _require_size(f"{source.path}: row group {number}", group.total_byte_size, limits.MAX_MEMBER_BYTES)
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        rows_at_once = max(1, min(_ROWS_READ_AT_ONCE, _BYTES_READ_AT_ONCE // (row_bytes + 1)))
        batches = file.iter_batches(rows_at_once, use_threads=False)
        if row_bytes >= _LONG_ROW_BYTES:
            batches = _through_disk(batches, file.schema_arrow, source)
        done = 0
        for batch in _gathered(batches):
            batch.validate(full=True)
            done += batch.num_rows
            source.advance(done / file.metadata.num_rows)
            yield without_nanoseconds(batch)
