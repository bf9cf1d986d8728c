"""Delimited text, with whichever separator fits its header.

PyArrow splits it into columns, a block of lines at a time. It is lax about quotes and knows no line numbers, so a block
that is not strictly regular goes to Python's csv module, which can say what is wrong and where.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain

from ...schemas.errors import BadInput
from ..files import limits
from ..files.source import Source
from . import grid
from .csv_blocks import END_OF_FILE, split_block
from .grid import Grid, Header, Rows, best_match

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_CHARACTERS = 100_000


def _separator(source: Source, required: Sequence[str]) -> str:
    with source.text_file(newline="") as file:
        start = io.StringIO(file.read(_HEADER_WITHIN_CHARACTERS), newline="").readlines()

    def fit(separator: str) -> tuple[int, int]:
        return best_match(enumerate(csv.reader(start, delimiter=separator, skipinitialspace=True)), required)

    return max(_SEPARATORS, key=fit)


def _mended(lines: list[str], separator: str) -> list[str] | None:
    """A row that breaks the rules of quoting, if it can have only one meaning."""
    unpadded = [re.sub(f'" +(?=[{separator}\r\n]|$)', '"', line) for line in lines]
    with suppress(csv.Error, ValueError):
        (row,) = csv.reader(unpadded, delimiter=separator, skipinitialspace=True, strict=True)
        return row
    # Many who write tabs quote nothing.
    return lines[0].rstrip("\r\n").split("\t") if separator == "\t" and len(lines) == 1 else None


class _Reader:
    def __init__(self, source: Source, file: io.TextIOWrapper, separator: str) -> None:
        self._source = source
        self._file = file
        self._separator = separator
        self._lines = iter(partial(file.readline, limits.MAX_RECORD_CHARS + 1), "")
        self._line = 1  # Where the next row starts.

    def batches(self, required: Sequence[str]) -> Iterator[Rows]:
        header = Header(self._rows(), f"{self._source.path}, line ", self._source, required)
        while block := self._block():
            split = split_block(block, self._separator, len(header.names))
            if split is not None and header.are_all_rows(split.columns):
                yield header.rows(split.starts + self._line, split.columns)
                self._line += split.lines
            else:
                yield from header.batches(self._rows(block), ragged=False)

    def _block(self) -> str:
        """The next lines. They end outside quotes, unless a stray one makes that too far to go."""
        lines = [self._file.read(grid.BLOCK_CHARACTERS) + next(self._lines, "")]
        quotes = lines[0].count('"')
        spare = grid.BLOCK_CHARACTERS
        while quotes % 2 and spare > 0 and (line := next(self._lines, "")):
            lines.append(line)
            quotes += line.count('"')
            spare -= len(line)
        self._source.advance_in(self._file)
        return "".join(lines)

    def _rows(self, block: str | None = None) -> Grid:
        """The rows that start in a block, or else the file's next ones. Strict, or a stray quote would swallow rows."""
        own = io.StringIO(block, newline="").readlines()
        end = None if block is None else self._line + len(own)
        taken: list[str] = []

        def take(line: str) -> str:
            if len(line) > limits.MAX_RECORD_CHARS:
                raise self._too_long(self._line + len(taken))
            taken.append(line.rstrip(END_OF_FILE))
            return taken[-1]

        lines = map(take, chain(own, self._lines))
        reader = csv.reader(lines, delimiter=self._separator, skipinitialspace=True, strict=True)
        while end is None or self._line < end:
            try:
                row = next(reader, None)
            except csv.Error as error:
                row = self._mended_or_refused(taken, str(error))
            if row is None:
                return
            start = self._line
            self._line += len(taken)
            taken.clear()
            yield start, row

    def _mended_or_refused(self, lines: list[str], problem: str) -> list[str]:
        place = f"{self._source.path}, line {self._line}"
        if "field limit" in problem:
            raise self._too_long(self._line, " Is a quote never closed?") from None
        if "end of data" in problem:
            raise BadInput(f"{place}: a quote is never closed. Is the file cut off?") from None
        row = _mended(lines, self._separator)
        if row is None:
            raise BadInput(
                f"{place}: a cell starts with a quote, and goes on after the quote that ends it in line "
                f"{self._line + len(lines) - 1}. Put the whole cell in quotes, and double those inside it."
            ) from None
        return row

    def _too_long(self, line: int, hint: str = "") -> BadInput:
        limit = limits.in_units(limits.MAX_RECORD_CHARS)
        return BadInput(f"{self._source.path}, line {line}: this is too long: the limit for one row is {limit}.{hint}")


def csv_rows(source: Source, required: Sequence[str]) -> Iterator[Rows]:
    csv.field_size_limit(limits.MAX_RECORD_CHARS)
    source.separator = _separator(source, required)
    with source.text_file(newline="") as file:
        yield from _Reader(source, file, source.separator).batches(required)
