"""Tables that sort and page over all their rows, of which the browser gets one page.

`st.dataframe` draws its cells as plain text, so they may hold anything from a ledger. Its own sorting would reach only
the page that it was sent, so a click on a heading selects that column, and the order goes into the address.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

import pyarrow as pa
import streamlit as st

from ..ledger.reports.paging import Page
from . import html, url

R = TypeVar("R")
Kind = Literal["text", "count", "number", "percent", "share", "badge"]
ROWS = 25
_LONGEST_CELL = 2000
_ROW_HEIGHTS = {1: 35, 2: 65}  # By lines of text. Streamlit wraps it only in rows above 64 pixels.
_CHARACTER_WIDTH = 6.6
_CELL_PADDING = 16
_PAGER_WIDTH = 360  # At the width of its content, it hides pages for which there is room.
_HINTED = "tables-hinted"  # A key of the session's state.
_TYPES = {"text": pa.string(), "count": pa.int64(), "badge": pa.list_(pa.string())}
_WIDTHS = {"text": 160, "count": 80, "number": 90, "percent": 90, "share": 130, "badge": 110}
_BADGE_COLOURS = {"good": "#B5DCF4", "bad": "#F9C89B", "plain": "#DDDDDD"}


@dataclass(frozen=True)
class Column(Generic[R]):
    """A table's column. `value` is a field's name, or a function of the row. Widths should sum to 900 at most."""

    label: str
    value: str | Callable[[R], Any]
    kind: Kind = "text"
    width: int | None = None
    sort: str | None = None  # The field by which a report sorts it, where `value` is a function.

    @property
    def key(self) -> str:
        """Its name in the address."""
        return self.sort or (self.value if isinstance(self.value, str) else self.label.lower().replace(" ", "_"))

    @property
    def pixels(self) -> int:
        """Its width, which by default is that of its kind."""
        return self.width or _WIDTHS[self.kind]

    def of(self, row: Any) -> Any:
        return row[self.value] if isinstance(self.value, str) else self.value(row)


def pass_rate(row: Mapping[str, Any]) -> float | None:
    """The value of a "share" column, for a row that has `passed` and `failed`."""
    applicable = row["passed"] + row["failed"]
    return row["passed"] / applicable if applicable else None


def begin() -> None:
    """Starts a page, on which only the first table says what a click does."""
    st.session_state.pop(_HINTED, None)


def _cell(kind: Kind, value: Any) -> Any:
    if value is None:
        return None
    if kind == "badge":
        return [word.replace("_", " ") for word in ([value] if isinstance(value, str) else value) if word]
    if kind == "text":
        return html.shortened(str(value), _LONGEST_CELL)
    return float(f"{value:.4g}") if kind == "number" else value


def _told_apart(column: Column[Any], cells: list[Any]) -> list[Any]:
    """Shows long ids by their ends, where different ones would look the same when cut to the column's width."""
    if column.kind != "text":
        return cells
    room = int((column.pixels - _CELL_PADDING) / _CHARACTER_WIDTH)
    long_ids = {cell for cell in cells if cell and len(cell) > room and " " not in cell}
    starts = {id_[:room] for id_ in long_ids}
    ends = {id_: f"…{id_[-room + 2 :]}" for id_ in long_ids}
    if len(set(ends.values())) <= len(starts):
        return cells
    return [ends.get(cell, cell) for cell in cells]


def _settings(column: Column[Any], label: str, cells: list[Any]) -> Any:
    width = column.pixels
    config = st.column_config
    if column.kind == "badge":
        words = sorted({word for cell in cells for word in cell or ()})
        colours = [_BADGE_COLOURS[html.tone(word)] for word in words]
        return config.MultiselectColumn(label, width=width, options=words, color=colours or None)
    if column.kind == "share":
        return config.ProgressColumn(label, width=width, min_value=0, max_value=1, format="percent", step=0.001)
    if column.kind == "percent":
        return config.NumberColumn(label, width=width, format="percent", step=0.0001)
    if column.kind == "text":
        return config.TextColumn(label, width=width)
    return config.NumberColumn(label, width=width, format="localized" if column.kind == "count" else "plain")


def _lines_needed(column: Column[Any], cells: list[Any]) -> int:
    wrapping = [cell for cell in cells if cell and " " in cell] if column.kind == "text" else []
    return math.ceil(max(map(len, wrapping), default=1) * _CHARACTER_WIDTH / column.pixels)


def _sort_name(name: str) -> str:
    return "sort" if name == "skip" else f"{name}-sort"


def _page(total: int, columns: Sequence[Column[Any]], name: str, size: int, order: str | None) -> Page:
    """The page that the address asks for, or the last one where it asks for more than there is."""
    skip = url.number(name, 0, 0, max(total - 1, 0)) // size * size
    keys = [column.key for column in columns]
    asked = url.get(_sort_name(name)) or ""
    if asked.removeprefix("-") in keys:
        order = asked
    else:
        url.leave_unused(_sort_name(name))
    if order is None:
        return Page(size, skip)
    return Page(size, skip, order.removeprefix("-"), order.startswith("-"))


def _clicked(key: str, name: str, page: Page, columns: Sequence[Column[Any]], addresses: list[str | None]) -> None:
    selection = st.session_state[key]["selection"]
    st.session_state[f"clicks-{name}"] = st.session_state.get(f"clicks-{name}", 0) + 1
    if selection["columns"]:
        column = next(column for column in columns if column.key == selection["columns"][0])
        largest_first = column.kind in ("count", "number", "percent")
        descending = not page.descending if column.key == page.sort else largest_first
        url.put(**{_sort_name(name): f"-{column.key}" if descending else column.key, name: None})
    elif selection["cells"]:
        address = addresses[selection["cells"][0][0]]
        if address:
            url.go(address)


def _pager(total: int, page: Page, name: str, opens_rows: bool) -> None:
    pages = math.ceil(total / page.size)
    words = [f"Rows {page.skip + 1:,} to {min(page.skip + page.size, total):,} of {total:,}."] if pages > 1 else []
    if opens_rows and _HINTED not in st.session_state:
        st.session_state[_HINTED] = True
        words.append("Click a row to open it, or a heading to sort.")
    if not words:
        return
    with st.container(horizontal=True, vertical_alignment="center", horizontal_alignment="distribute"):
        st.caption(" ".join(words), width="content")
        if pages > 1:
            chosen = url.bound(name, page.skip // page.size + 1, 1, write=lambda number: (number - 1) * page.size)
            st.pagination(pages, width=_PAGER_WIDTH, **chosen)


def paged(
    fetch: Callable[[Page], Sequence[R]],
    total: int,
    columns: Sequence[Column[R]],
    name: str = "skip",
    *,
    opens: Callable[[R], str | None] | None = None,
    order: str | None = None,
    size: int = ROWS,
    lines: int = 1,
) -> Sequence[R]:
    """A table of `total` rows, of which `fetch` gives one page. Returns that page.

    `name` is where the address keeps its place, and differs between the tables of a page. `opens` gives the address
    to which a row leads. `order` is the key of the column that it starts sorted by, after a "-" for descending.
    Text wraps to at most `lines` lines, which is 1 or 2.
    """
    page = _page(total, columns, name, size, order)
    rows = fetch(page)
    arrays = {}
    settings = {}
    needed = 1
    for column in columns:
        cells = _told_apart(column, [_cell(column.kind, column.of(row)) for row in rows])
        needed = max(needed, _lines_needed(column, cells))
        arrow = (" ↓" if page.descending else " ↑") if column.key == page.sort else ""
        arrays[column.key] = pa.array(cells, _TYPES.get(column.kind, pa.float64()))
        settings[column.key] = _settings(column, column.label + arrow, cells)
    # A new key after each click clears the selection, so that the same heading or row can be clicked again.
    key = f"table-{name}-{st.session_state.get(f'clicks-{name}', 0)}"
    addresses = [opens(row) for row in rows] if opens else []
    st.dataframe(
        pa.table(arrays),
        column_config=settings,
        hide_index=True,
        height="content",
        row_height=_ROW_HEIGHTS[min(lines, needed)],
        placeholder="",
        key=key,
        selection_mode=["single-column", "single-cell"] if opens else "single-column",
        on_select=partial(_clicked, key, name, page, columns, addresses),
    )
    _pager(total, page, name, any(addresses))
    return rows


def show(rows: Sequence[R], columns: Sequence[Column[R]], name: str = "skip", **options: Any) -> None:
    """As `paged`, for rows that are all at hand."""

    def fetch(page: Page) -> Sequence[R]:
        ordered = rows
        for column in (column for column in columns if column.key == page.sort):
            valued = [row for row in rows if column.of(row) is not None]
            blank = [row for row in rows if column.of(row) is None]
            ordered = sorted(valued, key=column.of, reverse=page.descending) + blank
        return ordered[page.skip : page.skip + page.size]

    paged(fetch, len(rows), columns, name, **options)
