"""Printing. Whatever users or models wrote is shown as text, never as markup or terminal codes."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeVar

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_CELL = 80
ROWS_IN_TEXT = 50

R = TypeVar("R")
Columns = dict[str, str | Callable[[R], Any]]  # For each heading, a field's name or a function of the row.


def _printable(text: str, stream: Any) -> str:
    """Escapes control characters, and those that the stream cannot encode."""
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(_printable(text, sys.stdout))


def say_next(command: str, flags: str) -> None:
    from ...ledger.audit.commands import with_flags

    say(f"Next: {with_flags(command, flags)}")


def note(text: str) -> None:
    """Prints on standard error, which is for all but the result."""
    print(_printable(text, sys.stderr), file=sys.stderr, flush=True)


def say_notes(notes: Iterable[str]) -> None:
    for text in notes:
        note(f"Note: {text}")


def _jsonable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, date | time):
        return value.isoformat()
    return value if value is None or isinstance(value, str | int) else str(value)


def say_json(value: Any) -> None:
    print(json.dumps(_jsonable(value), indent=2 if sys.stdout.isatty() else None, allow_nan=False))


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    return " ".join(str(value).split())


def shortened(text: str, limit: int = _LONGEST_CELL) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def start_of(text: str, limit: int) -> str:
    """A text on a line of its own, which past `limit` says how much more there is."""
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters, in --json)"


def fields(*names: str) -> dict[str, str]:
    """Columns that show these fields under their own names."""
    return {name.replace("_", " "): name for name in names}


def say_table(
    rows: Sequence[R],
    columns: Mapping[str, str | Callable[[R], Any]],
    empty: str = "",
    prose: Iterable[str] = (),
    limit: int | None = None,
    more: str = "And {rest:,} more, which --json lists.",
) -> None:
    """Prints aligned columns, or `empty`. Only the `prose` columns are shortened, since an id must stay whole.

    Past `limit` rows it prints `more`, a template that may name the `limit`, the `total` and the `rest`.
    """
    shown: Sequence[Any] = rows[:limit]
    if shown:
        _say_aligned(shown, columns, prose)
    else:
        say("" if rows else empty)
    if len(shown) < len(rows):
        say(more.format(limit=limit, total=len(rows), rest=len(rows) - len(shown)))


def _say_aligned(rows: Sequence[Any], columns: Mapping[str, Any], prose: Iterable[str]) -> None:
    from rich.cells import cell_len

    table = [list(columns)]
    cut = 0
    for row in rows:
        cells = {heading: cell(get(row) if callable(get) else row[get]) for heading, get in columns.items()}
        cut += sum(len(cells[heading]) > _LONGEST_CELL for heading in prose)
        cells |= {heading: shortened(cells[heading]) for heading in prose}
        table.append([_printable(text, sys.stdout) for text in cells.values()])
    by_column = list(zip(*table, strict=True))
    widths = [max(map(cell_len, column)) for column in by_column]
    numeric = [all(re.fullmatch(r"[-+\d.,e%]+", text) for text in column[1:]) for column in by_column]
    for line in table:
        pads = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        padded = (pad + text if right else text + pad for text, pad, right in zip(line, pads, numeric, strict=True))
        say("  ".join(padded).rstrip())
    if cut:
        say(f"Texts cut short: {cut:,}. --json has them whole.")
