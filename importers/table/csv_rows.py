"""Delimited text, with whichever separator fits its header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain

from ...schemas.errors import BadInput
from ..files import limits
from ..files.source import Source
from .grid import Grid, best_match

_SEPARATORS = ",;\t|"
_END_OF_FILE = chr(26)  # As DOS marked it.


def _too_long(source: Source, line: int, hint: str = "") -> BadInput:
    limit = limits.in_units(limits.MAX_RECORD_CHARS)
    return BadInput(f"{source.path}, line {line}: this is too long: the limit for one row is {limit}.{hint}")


def _lines(chunks: Iterable[str], source: Source) -> Iterator[list[str]]:
    begun: list[str] = []
    done = 0
    for chunk in chunks:
        # A last "\r" may be half of a line's end.
        end = max(chunk.rfind("\n"), chunk.rfind("\r", 0, -1)) + 1
        lines = io.StringIO("".join([*begun, chunk[:end]]), newline="").readlines() if end else []
        begun = [chunk[end:]] if end else [*begun, chunk]
        if sum(map(len, lines[:1] or begun)) > limits.MAX_RECORD_CHARS:
            raise _too_long(source, done + 1)
        done += len(lines)
        yield lines
    yield io.StringIO("".join(begun).rstrip(_END_OF_FILE), newline="").readlines()


def _mended(lines: list[str], separator: str) -> list[str] | None:
    """A row that breaks the rules of quoting, if it can have only one meaning."""
    unpadded = [re.sub(f'" +(?=[{separator}\r\n]|$)', '"', line) for line in lines]
    with suppress(csv.Error, ValueError):
        (row,) = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
        return row
    # Many who write tabs quote nothing.
    return lines[0].rstrip("\r\n").split("\t") if separator == "\t" and len(lines) == 1 else None


def _rows(batches: Iterable[list[str]], separator: str, source: Source) -> Grid:
    """Parses the rows strictly, since a stray quote would otherwise swallow every row up to the next one."""
    held: list[str] = []
    line = first_held = 1

    def holding(lines: list[str]) -> list[str]:
        nonlocal first_held
        del held[: line - first_held]
        first_held = line
        held.extend(lines)
        return lines

    lines = chain.from_iterable(map(holding, batches))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
            return
        except csv.Error as error:
            if "field limit" in str(error):
                raise _too_long(source, line, " Is a quote never closed?") from None
            if "end of data" in str(error):
                raise BadInput(f"{source.path}, line {line}: a quote is never closed. Is the file cut off?") from None
            row = _mended(held[line - first_held : reader.line_num + 1 - first_held], separator)
            if row is None:
                raise BadInput(
                    f"{source.path}, line {line}: a cell starts with a quote, and goes on after the quote that ends it "
                    f"in line {reader.line_num}. Put the whole cell in quotes, and double those inside it."
                ) from None
        yield line, row
        line = reader.line_num + 1


def csv_grid(source: Source, required: Sequence[str]) -> Grid:
    csv.field_size_limit(limits.MAX_RECORD_CHARS)
    chunks = source.text()
    first = next(chunks, "")
    start = io.StringIO(first[:100_000], newline="").readlines()

    def fit(separator: str) -> tuple[int, int]:
        return best_match(enumerate(csv.reader(start, delimiter=separator, skipinitialspace=True)), required)

    source.separator = max(_SEPARATORS, key=fit)
    return _rows(_lines(chain([first], chunks), source), source.separator, source)
