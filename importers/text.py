"""Text, TOML and JSON files, however they were saved."""

import codecs
import json
import logging
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..schemas.errors import BadInput

logger = logging.getLogger("rubricdb")

MAX_FILE_BYTES = 256 * 2**20
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")
_BLANK = re.compile(r"[\s\ufeff]*")
_LINE_END = re.compile(r"\r\n?")


def require_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise BadInput(f"{path} holds {size / 2**20:,.0f} MiB, and the limit is {MAX_FILE_BYTES >> 20} MiB. Split it.")


def read_bytes(path: Path) -> bytes:
    try:
        require_size(path, path.stat().st_size)
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)  # A pipe or a device states no size.
    except FileNotFoundError:
        raise BadInput(f"There is no file {path}.") from None
    except IsADirectoryError:
        raise BadInput(f"{path} is a folder, and a file is needed.") from None
    except OSError as error:
        raise BadInput(f"{path} cannot be read: {error.strerror}.") from None
    require_size(path, len(data))
    return data


def _stated_encoding(data: bytes) -> str:
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    even, odd = data[:400:2], data[1:400:2]
    if odd.count(0) * 2 > len(odd) and 0 not in even:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) * 2 > len(even) and 0 not in odd else "utf-8"


def _legacy_encoding(data: bytes) -> str | None:
    """Windows' Western code page wherever that reads as well as any other."""
    from charset_normalizer import from_bytes

    unusual = b"\n".join(line for line in data.splitlines() if not line.isascii())[:200_000]
    if len(_UTF8_LETTER.findall(unusual)) * 2 > len(re.findall(rb"[\xc0-\xff]", unusual)):
        return None  # UTF-8 with a flaw, not another encoding.
    if not re.search(rb"[\x80-\xff]{3}|[\x81\x8d\x8f\x90\x9d]", unusual):
        return "cp1252"
    best = from_bytes(unusual).best()
    return best.encoding if best else None


def decode(data: bytes, path: Path) -> str:
    encoding = _stated_encoding(data)
    if encoding == "utf-8" and (b"\0" in data[:16] or data.count(0, 0, 4096) > 40):
        raise BadInput(f"{path} is not a text file. If it is packed or compressed, unpack it first.")
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        unreadable = BadInput(f"{path}, line {line}: this is not valid {encoding.upper()}. Save the file as UTF-8.")
    if encoding != "utf-8" or (guess := _legacy_encoding(data)) is None:
        raise unreadable
    try:
        text = data.decode(guess)
    except UnicodeDecodeError:
        raise unreadable from None
    logger.warning("%s is not UTF-8, and was read as %s. If its letters look wrong, save it as UTF-8.", path, guess)
    return text


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_toml(path: Path) -> dict[str, Any]:
    text = _LINE_END.sub("\n", read_text(path))
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = re.search("[\u00a0\u201c\u201d]", text)
        hint = " The file has no-break spaces or curly quotes, which TOML allows only inside text." if pasted else ""
        hint += " Remove the ``` lines around it." * text.lstrip().startswith("```")
        raise BadInput(f"{path} is not valid TOML: {error}.{hint}") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs) and (name := next((name for name, value in pairs if values[name] != value), None)):
        raise ValueError(f"the name {name!r} has two values")
    return values


def json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Each record with its place. The file holds one after another, or a list of them."""
    text = _LINE_END.sub("\n", text)
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    end, counted, line = 0, 0, 1
    while (blank := _BLANK.match(text, end)) and (start := blank.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            # In JSON Lines, a line that is cut off shows as a fault in the next one.
            at = error.lineno if text[start] == "[" else line
            raise BadInput(f"{path}, line {at}: this is not valid JSON ({error.msg.removesuffix(' at')}).") from None
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            raise BadInput(f"{path}, line {line}: this cannot be read: {cause}.") from None
        if isinstance(value, list):
            yield from ((f"{path}, line {line}, item {number}", item) for number, item in enumerate(value, 1))
        else:
            yield f"{path}, line {line}", value


def read_tables(file: Path, noun: str, *other_nouns: str) -> dict[str, list[Any]]:
    """By noun, of a TOML file that holds nothing but `[[NOUNs]]`, or `[[NOUN]]`."""
    tables: dict[str, list[Any]] = {name: [] for name in (noun, *other_nouns)}
    for name, value in read_toml(file).items():
        own = name.removesuffix("s")
        if own not in tables or not isinstance(value, list):
            meant = own if own in tables else noun
            raise BadInput(f"{file}: {name!r} is not expected here. Start each {meant} with a line [[{meant}s]].")
        tables[own] += value
    if not any(tables.values()):
        raise BadInput(f"{file} holds no {noun}s. Start each with a line [[{noun}s]].")
    return tables
