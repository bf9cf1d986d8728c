"""Where Inspect keeps a log's header and its samples: in a zip archive (`.eval`), or in one JSON file."""

import copy
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, cast

import pyarrow as pa
from pydantic import Field

from ...schemas.errors import BadInput, describe
from ...schemas.validation import validated
from ..files.json_stream import JsonStream, Record
from ..files.packed import zip_archive
from ..files.source import Source
from ..files.text import text_chunks
from .documents import object_without, pass_over, require_end, whole_object
from .fields import Loose, dig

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
HEADERS = ("header.json", "_journal/start.json")  # The first is written when the evaluation ends.
_UNREAD = ("events_data", "timelines", "error_retries", "store")
_WHOLE_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_CHUNK = re.compile(r"(samples/.*_epoch_\d+/(?:messages|attachments))/(\d{1,12})\.json", re.DOTALL)
_SHELL = re.compile(r"(samples/.*_epoch_\d+)/sample\.json", re.DOTALL)


class _Zstandard:
    """Checks a zip member that is packed with Zstandard, as PyArrow unpacks it.

    Inspect starts a new frame every 200 MiB, and backports.zstd's copy of Python 3.14's `zipfile` reads only the first.
    """

    def __init__(self, packed: IO[bytes], member: zipfile.ZipInfo) -> None:
        self._stream = pa.CompressedInputStream(pa.PythonFile(packed, mode="r"), "zstd")
        self._member = member
        self._size = 0
        self._crc = 0

    def read(self, size: int) -> bytes:
        data = self._stream.read(size)
        self._size = self._size + len(data)
        self._crc = zlib.crc32(data, self._crc)
        if self._size > self._member.file_size or (not data and self._crc != self._member.CRC):
            raise zipfile.BadZipFile("its size or checksum is not as stated")
        return data


def _as_stored(member: zipfile.ZipInfo) -> zipfile.ZipInfo:
    stored = copy.copy(member)
    stored.compress_type = zipfile.ZIP_STORED
    stored.file_size = member.compress_size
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


class Log(NamedTuple):
    header: Any
    samples: Iterator[Record]


class _Shell(Loose):
    message_refs: list[tuple[int, int]] = Field(default_factory=list)


def _sample(stream: JsonStream) -> dict[str, Any]:
    """Reads a sample. Of its events, which may be far larger than the rest, it keeps only the model's tools."""
    sample: dict[str, Any] = {}
    tools = None
    for name in stream.names():
        if name == "events" and stream.peek() == "[":
            for _ in stream.entries():
                event = stream.value()
                tools = tools or (dig(event, "tools") if dig(event, "event") == "model" else None)
        elif name in _UNREAD:
            pass_over(stream)
        else:
            sample[name] = stream.value()
    return sample | {"tools": tools}


def _json_samples(source: Source) -> Iterator[Record]:
    stream = JsonStream(source.text(), source.path)
    if stream.enter("samples"):
        for number in stream.entries():
            yield Record(f"{stream.place()}, sample {number}", _sample(stream))


class _Archive:
    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self._source = source
        self._archive = archive
        # A sample that is logged again is appended under the same name.
        self._members = {member.filename: member for member in archive.infolist()}
        self._chunks: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for name in self._members:
            chunk = _CHUNK.fullmatch(name)
            if chunk:
                self._chunks[chunk[1]].append((int(chunk[2]), name))

    def header(self) -> Any:
        name = next((name for name in HEADERS if name in self._members), None)
        if not name:
            raise BadInput(f"{self._source.path} is no Inspect log: it holds no {' and no '.join(HEADERS)}.")
        with self._json(name) as stream:
            return object_without(stream, ("reductions",)) if stream.peek() == "{" else stream.value()

    def samples(self) -> Iterator[Record]:
        names = [name for name in self._members if _WHOLE_SAMPLE.fullmatch(name) or _SHELL.fullmatch(name)]
        for number, name in enumerate(names, 1):
            with self._json(name) as stream:
                sample = _sample(stream)
            shell = _SHELL.fullmatch(name)
            if shell:
                sample |= self._chunked_parts(shell[1], validated(_Shell, sample, self._place(name)))
            self._source.advance(number / len(names))
            yield Record(self._place(name), sample)

    def _chunked_parts(self, folder: str, shell: _Shell) -> dict[str, Any]:
        """A large sample may be stored in pieces, with its conversation as ranges of a pool of messages."""
        pool = list(self._sequence(f"{folder}/messages"))
        if any(not 0 <= start <= end <= len(pool) for start, end in shell.message_refs):
            raise BadInput(f"{self._place(folder)}: some of its messages are missing.")
        attachments = {str(number): text for number, text in enumerate(self._sequence(f"{folder}/attachments"))}
        messages = [message for start, end in shell.message_refs for message in pool[start:end]]
        return {"messages": messages, "attachments": attachments}

    def _sequence(self, folder: str) -> Iterator[Any]:
        for _, name in sorted(self._chunks[folder]):
            with self._json(name) as stream:
                yield from (stream.value() for _ in stream.entries())

    @contextmanager
    def _json(self, name: str) -> Iterator[JsonStream]:
        """A stream over a member's one JSON value. The checksum is compared at the end."""
        place = self._place(name)
        stream = JsonStream(_text(self._archive, self._members[name], place), place)
        yield stream
        require_end(stream)

    def _place(self, name: str) -> str:
        return f"{self._source.path}, {name}"


@contextmanager
def opened_log(source: Source) -> Iterator[Log]:
    if not source.is_zip:
        yield Log(whole_object(source, without=("samples", "reductions", "logging")), _json_samples(source))
        return
    with zip_archive(source) as file:
        archive = _Archive(source, file)
        yield Log(archive.header(), archive.samples())
