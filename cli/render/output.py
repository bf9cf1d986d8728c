"""Printing. Whatever users or models wrote is shown as text, never as markup or terminal codes."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_CELL = 80
SIMULATED = "This run is simulated: no real model or judge took part."

Columns = Mapping[str, str | Callable[[Any], Any]]


def _printable(text: str, stream: Any) -> str:
    shown = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return shown.encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "") -> None:
    print(_printable(text, sys.stdout))


def say_next(command: str, flags: str) -> None:
    from ...ledger.audit.commands import with_flags

    say(f"Next: {with_flags(command, flags)}")


def note(text: str) -> None:
    print(_printable(text, sys.stderr), file=sys.stderr, flush=True)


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


def percent(rate: float | None) -> str:
    return "-" if rate is None else f"{100 * rate:.1f}%"


def cell(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.4g}"
    return " ".join(str(value).split())


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"


def say_table(rows: Sequence[Any], columns: Columns, empty: str, prose: Iterable[str] = ()) -> None:
    """`columns` gives each heading a field's name or a function. Only `prose` is shortened: an id must stay whole."""
    from rich.cells import cell_len

    if not rows:
        say(empty)
        return
    table = [list(columns)]
    for row in rows:
        cells = {heading: cell(get(row) if callable(get) else row[get]) for heading, get in columns.items()}
        cells |= {heading: _shortened(cells[heading]) for heading in prose}
        table.append([_printable(text, sys.stdout) for text in cells.values()])
    by_column = list(zip(*table, strict=True))
    widths = [max(map(cell_len, column)) for column in by_column]
    numeric = [all(re.fullmatch(r"[-+\d.,e%]+", text) for text in column[1:]) for column in by_column]
    for line in table:
        pads = (" " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True))
        padded = (pad + text if right else text + pad for text, pad, right in zip(line, pads, numeric, strict=True))
        say("  ".join(padded).rstrip())
