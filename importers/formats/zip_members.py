"""JSON inside a zip archive, which may be packed with Zstandard. Python reads that only from 3.14."""

import copy
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import pyarrow as pa

from ...schemas.errors import BadInput, describe
from ..files.json_stream import JsonStream
from ..files.text import text_chunks
from .documents import require_end

_ZSTANDARD = 93
# The others are unpacked with no bound on how much comes out at once.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, _ZSTANDARD)
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    pa.ArrowException,
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
)


class _Zstandard:
    def __init__(self, packed: IO[bytes], member: zipfile.ZipInfo) -> None:
        self._stream = pa.CompressedInputStream(pa.PythonFile(packed, mode="r"), "zstd")
        self._member, self._size, self._crc = member, 0, 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._size, self._crc = self._size + len(data), zlib.crc32(data, self._crc)
        if self._size > self._member.file_size or (not data and self._crc != self._member.CRC):
            raise zipfile.BadZipFile("its size or checksum is not as stated")
        return data


def _as_stored(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    stored = copy.copy(member)
    stored.compress_type, stored.file_size = zipfile.ZIP_STORED, member.compress_size
    del stored.CRC
    return stored


def _text(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[str]:
    if member.compress_type not in _METHODS:
        raise BadInput(f"{name} is packed by method {member.compress_type}. Only Deflate and Zstandard are read.")
    zstandard = member.compress_type == _ZSTANDARD
    try:
        with archive.open(_as_stored(member) if zstandard else member) as file:
            yield from text_chunks(cast(Any, _Zstandard(file, member)) if zstandard else file, name)
    except BadInput:
        raise
    except _DAMAGE as error:
        raise BadInput(f"{name} is damaged. {describe(error)}") from None


@contextmanager
def json_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> Iterator[JsonStream]:
    """For reading its one value. The checksum is compared at the end."""
    stream = JsonStream(_text(archive, member, name), name)
    yield stream
    require_end(stream)
