"""What the commands share by which a person decides."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from ..render.output import note, say, say_json, say_next
from .options import flags_to_repeat, opened_run

if TYPE_CHECKING:
    from ...ledger import Run

RetiredFlag = Annotated[bool, Option("--retired", help="Also those that have retired.")]
ForceFlag = Annotated[bool, Option("--force", help="Replace a file that is not an unchanged export.")]
_PAST = {"add": "Added", "hide": "Hid"}
_CHANGES_IN_TEXT = 50


def group(help_text: str) -> typer.Typer:
    return typer.Typer(help=help_text, no_args_is_help=True, rich_markup_mode=None)


def say_notes(result: dict[str, Any]) -> None:
    for text in result["notes"]:
        note(f"Note: {text}")


def decide(ledger: str | None, run: str | None, json: bool, make: Callable[["Run"], dict[str, Any]]) -> None:
    from ...ledger.audit.commands import command

    with opened_run(ledger, run) as found:
        result = make(found)
    say_notes(result)
    if json:
        return say_json(result)
    if not (changes := result["changes"]):
        return say(
            "No wording or status changed." if result["notes"] else "Nothing needed changing, so nothing was written."
        )
    for change in changes[:_CHANGES_IN_TEXT]:
        verb = _PAST.get(change["action"], f"{change['action'].title()}d")
        say(
            f"{verb} the {change['kind']} {change['id']}"
            + f", version {change['version']}" * (change["version"] > 1)
            + "."
        )
    if len(changes) > _CHANGES_IN_TEXT:
        say(f"And {len(changes) - _CHANGES_IN_TEXT:,} more changes.")
    say(
        f"Recorded for {result['actor']} at step {result['step']}."
        + " The run takes it up at its next batch." * result["driven"]
    )
    say_next(command("why", changes[0]["id"]), flags_to_repeat(ledger, run))
