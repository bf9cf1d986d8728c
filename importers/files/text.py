"""Text and TOML files, however they were saved."""

import codecs
import io
import logging
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from ...schemas.errors import BadInput
from .limits import MAX_WHOLE_BYTES, in_units

logger = logging.getLogger("rubricdb")

_CHUNK_BYTES = 2**20
_CURE = "save it as UTF-8, or name its encoding with --encoding (tasks.encoding for a run's task files)"
_HTML_META = re.compile(rb"<meta\b", re.IGNORECASE)
_LINE_END = re.compile(r"\r\n?")


class NotText(BadInput):
    """The file holds binary data."""


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes]]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise BadInput(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder, and a file is needed.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    with file:
        yield file


def checked_encoding(name: str | None) -> str | None:
    """The name that a user gave, if Python knows it as a text encoding."""
    try:
        if name is not None:
            io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, ValueError):
        raise BadInput(f"There is no text encoding {name!r}. Some are utf-8, utf-16, cp1252 and shift_jis.") from None
    return name


@lru_cache(maxsize=2)  # Telling a file's format and then reading it opens it several times.
def _detected_encoding(start: bytes) -> str | None:
    """The encoding of a file that starts with these bytes, or None if it is not text."""
    import chardet

    # chardet obeys an HTML page's charset, with no option against it. Here such a page is only ever quoted.
    sample = _HTML_META.sub(b" meta", start)
    # UTF-7 and HZ are written in ASCII, so that a formula or a program can pass for them.
    found = chardet.detect(sample, max_bytes=_CHUNK_BYTES, prefer_superset=False, exclude_encodings=["utf-7", "hz"])
    return found["encoding"]


def _codec(start: bytes, name: Path | str, encoding: str | None, *, quietly: bool) -> str:
    codec = checked_encoding(encoding) or _detected_encoding(start)
    if codec is None:
        raise NotText(f"{name} is not a text file. If it is packed or compressed, unpack it first. If not, {_CURE}.")
    codec = codecs.lookup(codec).name
    if codec in ("ascii", "utf-8"):
        codec = "utf-8-sig"  # It reads both, with or without a byte order mark.
    if not quietly and encoding is None and not codec.startswith("utf"):
        logger.warning("%s is not UTF-8, and was read as %s. If its letters look wrong, %s.", name, codec, _CURE)
    return codec


@contextmanager
def text_file(
    file: IO[bytes], name: Path, encoding: str | None, newline: str | None, *, quietly: bool
) -> Iterator[io.TextIOWrapper]:
    """A file that can seek, as text. `newline` is as for `open`."""
    codec = _codec(file.read(_CHUNK_BYTES), name, encoding, quietly=quietly)
    file.seek(0)
    with io.TextIOWrapper(file, codec, newline=newline) as text:
        try:
            yield text
        except UnicodeError:
            file.seek(0)
            for _ in text_chunks(file, name, encoding, quietly=True):  # Its error has the line.
                pass
            raise


def text_chunks(
    file: IO[bytes], name: Path | str, encoding: str | None = None, *, quietly: bool = False
) -> Iterator[str]:
    """The file's text, about a mebibyte at a time. With no `encoding`, the first mebibyte decides it."""
    first = file.read(_CHUNK_BYTES)
    codec = _codec(first, name, encoding, quietly=quietly)
    decoder = codecs.getincrementaldecoder(codec)()
    lines = 0
    for data in chain([first], iter(partial(file.read, _CHUNK_BYTES), b""), [b""]):
        try:
            text = decoder.decode(data, final=not data)
        except UnicodeError as error:
            line = lines + data.count(b"\n", 0, getattr(error, "start", 0)) + 1
            problem = f"this is not valid {codec.upper().removesuffix('-SIG')}"
            cure = f"To read it, {_CURE}." if data else "The file seems to be cut off."
            raise BadInput(f"{name}, line {line}: {problem}. {cure}") from None
        lines += text.count("\n")
        if text:
            yield text


def require_holdable(path: Path, size: int) -> None:
    """Refuses a file that is too large to hold in memory."""
    if size > MAX_WHOLE_BYTES:
        raise BadInput(f"{path} holds {in_units(size)} or more, and the limit is {in_units(MAX_WHOLE_BYTES)}.")


def whole_bytes(path: Path) -> bytes:
    with opened(path) as file:
        require_holdable(path, path.stat().st_size)
        data = file.read(MAX_WHOLE_BYTES + 1)
    require_holdable(path, len(data))  # A pipe or a device states no size.
    return data


def read_text(path: Path, encoding: str | None = None) -> str:
    """The whole file, with its line ends as on Unix."""
    text = "".join(text_chunks(io.BytesIO(whole_bytes(path)), path, encoding))
    return _LINE_END.sub("\n", text.removeprefix("\ufeff"))


def read_toml(path: Path, encoding: str | None = None) -> dict[str, Any]:
    text = read_text(path, encoding)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = re.search("[\u00a0\u201c\u201d]", text)
        hint = " The file has no-break spaces or curly quotes, which TOML allows only inside text." if pasted else ""
        if text.lstrip().startswith("```"):
            hint += " Remove the ``` lines around it."
        raise BadInput(f"{path} is not valid TOML: {error}.{hint}") from None
