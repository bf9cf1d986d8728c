"""Splits whole lines of regular CSV into columns, with PyArrow."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from ..files import limits

END_OF_FILE = chr(26)  # As DOS marked it.
_QUOTE, _SPACE, _CR, _LF = b'" \r\n'


class Split(NamedTuple):
    columns: list[pa.Array]
    starts: np.ndarray  # Each row's line, counted from 0.
    lines: int


def _unpadded(data: np.ndarray, separator: int) -> np.ndarray:
    """The text without the spaces that a cell starts with, outside quotes."""
    edges = np.append(np.flatnonzero(data == separator), np.flatnonzero(data[:-1] == _LF))
    spaces = edges[data[edges + 1] == _SPACE] + 1
    if len(spaces):
        spaces = spaces[np.flatnonzero(data == _QUOTE).searchsorted(spaces) % 2 == 0]
    padding = []
    while len(spaces):
        padding.append(spaces)
        spaces = spaces[data[spaces + 1] == _SPACE] + 1
    return np.delete(data, np.concatenate(padding)) if padding else data


def _is_regular(data: np.ndarray, quotes: np.ndarray, separator: int) -> bool:
    """Whether all parsers agree on this text: quotes enclose whole cells, and no CR ends a line alone."""
    outside = np.append(data[quotes[::2] - 1], data[quotes[1::2] + 1])
    encloses = len(quotes) % 2 == 0 and np.isin(outside, [separator, _CR, _LF, _QUOTE]).all()
    return bool(encloses and (data[np.flatnonzero(data == _CR) + 1] == _LF).all())


def split_block(block: str, separator: str, width: int) -> Split | None:
    """The cells of a block as text, or None unless it is regular and each row has `width` cells."""
    if len(block) > limits.MAX_RECORD_CHARS or block.endswith(END_OF_FILE):
        return None
    # With a line end on both sides, the first cell and the last need no rules of their own.
    text = f"\n{block.removesuffix(chr(10))}\n".encode(errors="surrogatepass")
    data = _unpadded(np.frombuffer(text, np.uint8), ord(separator))
    quotes = np.flatnonzero(data == _QUOTE)
    if not _is_regular(data, quotes, ord(separator)):
        return None
    names = list(map(str, range(width)))
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(pa.py_buffer(data)),
            arrow_csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(text) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=separator, newlines_in_values=True, ignore_empty_lines=False),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    line_ends = np.flatnonzero(data == _LF)[:-1]
    starts = np.flatnonzero(quotes.searchsorted(line_ends) % 2 == 0)
    return Split(table.combine_chunks().to_batches()[0].columns, starts, len(line_ends))
