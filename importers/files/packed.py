"""Zip archives and Parquet files, refused from their tables of contents if they would unpack to too much."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from ...ledger.log.compute import without_nanoseconds
from ...schemas.errors import BadInput, describe
from . import limits
from .source import Source

_BATCH_BYTES = 16 * 2**20
_BATCH_ROWS = 50_000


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
            yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise BadInput(f"{source.path} cannot be read as Parquet. Is it cut off? {error}") from None


def parquet_schema(source: Source) -> pa.Schema:
    with _parquet_file(source) as file:
        return file.schema_arrow


def parquet_batches(source: Source) -> Iterator[pa.RecordBatch]:
    with _parquet_file(source) as file:
        groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
        for number, group in enumerate(groups, 1):
            _require_size(f"{source.path}: row group {number}", group.total_byte_size, limits.MAX_MEMBER_BYTES)
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        done = 0
        for batch in file.iter_batches(max(1, min(_BATCH_ROWS, _BATCH_BYTES // (row_bytes + 1))), use_threads=False):
            batch.validate(full=True)
            done += batch.num_rows
            source.advance(done / file.metadata.num_rows)
            yield without_nanoseconds(batch)
