"""The flags that several commands share."""

import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ..render.output import SIMULATED, say

if TYPE_CHECKING:
    from ...ledger.run import Run, Within

_LEDGER_HELP = "A folder, or kafka://HOST:PORT/TOPIC. Default: $RUBRICDB_LEDGER, else ./rubricdb-data."
LedgerFlag = Annotated[str | None, Option("--ledger", metavar="PATH", help=_LEDGER_HELP)]
RunFlag = Annotated[str | None, Option("--run", metavar="NAME", help="The run. May be left out if there is one.")]
JsonFlag = Annotated[bool, Option("--json", help="Print one JSON value, and nothing else.")]
AtStepFlag = Annotated[int | None, Option("--at-step", metavar="N", help="What was known when step N ended.")]
StepsFlag = Annotated[str | None, Option("--steps", metavar="A-B", help="Only the steps from A to B.")]
SplitFlag = Annotated[
    str | None, Option("--split", metavar="SPLIT", help="train, eval or probe. Default: train, if the run has any.")
]
SetFlag = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Change a setting, such as lifecycle.retire_at=0.95.")
]
EncodingFlag = Annotated[
    str | None, Option("--encoding", metavar="NAME", help="That of text files, such as cp1250. Detected if left out.")
]
ReasonFlag = Annotated[str, Option("--reason", metavar="TEXT", help="Why. Required.", show_default=False)]
ByFlag = Annotated[
    str | None, Option("--by", metavar="NAME", help="Your name. Default: $RUBRICDB_USER, else the login name.")
]
AllowImportFlag = Annotated[
    list[str] | None,
    Option("--allow-import", metavar="MODULE:CLASS", help="Import a part of one's own that the ledger names."),
]


def allow_imports(names: list[str] | None, folder: Path = Path()) -> None:
    from ...ledger import allow_import

    for name in names or ():
        allow_import(name, folder)


def step_range(steps: str | None) -> tuple[int, int] | None:
    from ...schemas.errors import BadInput

    if steps is None:
        return None
    match = re.fullmatch(r"\s*(\d{1,10})\s*(?:[-\u2013]\s*(\d{1,10})\s*)?", steps)
    if match is None:
        raise BadInput(f"--steps takes a range such as 40-60, or one step, and not {steps!r}.")
    return int(match[1]), int(match[2] or match[1])


def within(at_step: int | None, steps: str | None, split: str | None) -> "Within":
    return {"at_step": at_step, "steps": step_range(steps), "split": split}


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        return text


def setting_layers(assignments: list[str] | None) -> list[dict[str, Any]]:
    """A value is read as TOML, and is text if it is not valid TOML."""
    from ...schemas.errors import BadInput

    layers = []
    for assignment in assignments or ():
        name, equals, text = (piece.strip() for piece in assignment.partition("="))
        if not equals or not name:
            raise BadInput(f"--set takes NAME=VALUE, such as lifecycle.retire_at=0.95, and not {name or assignment!r}.")
        value = _value(text)
        layers.append({name: text if name == "run" and not isinstance(value, str) else value})
    return layers


def column_map(assignments: list[str] | None, example: str) -> dict[str, str]:
    """The columns by field, from each --map FIELD=COLUMN."""
    from ...schemas.errors import BadInput

    columns: dict[str, str] = {}
    for assignment in assignments or ():
        field, _, column = (piece.strip() for piece in assignment.partition("="))
        if not field or not column:
            raise BadInput(f"--map takes FIELD=COLUMN, such as {example}, and not {assignment!r}.")
        if columns.setdefault(field.casefold(), column) != column:
            raise BadInput(f"--map gives {field!r} two columns: {columns[field.casefold()]!r} and {column!r}.")
    return columns


def flags_to_repeat(ledger: str | None, run: str | None) -> str:
    """What a command that is suggested next must be given too."""
    given = (("--ledger", ledger), ("--run", run))
    return "".join(f" {flag} {shlex.quote(value)}" for flag, value in given if value is not None)


@contextmanager
def opened_run(ledger: str | None, run: str | None, *, labelled: bool = False) -> Iterator["Run"]:
    """With `labelled`, a report on a simulated run ends by saying so."""
    from ...ledger import Ledger

    with Ledger.open(ledger, create=False) as opened:
        found = opened.run(run)
        yield found
        if labelled and any(row["simulated"] for row in opened.runs() if row["run"] == found.name):
            say(SIMULATED)
