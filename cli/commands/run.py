"""The commands `rubricdb run …`."""

from dataclasses import dataclass
from typing import Annotated

from typer import Argument, Option

from .. import render
from .options import ByFlag, LedgerFlags, command_group

NameArgument = Annotated[str, Argument(metavar="NAME", help="The run.")]


@dataclass
class LabelFlags(LedgerFlags):
    """Who archives or tags a run, and why."""

    reason: Annotated[str | None, Option(metavar="TEXT", help="Why.")] = None
    by: ByFlag = None


def archive(flags: LabelFlags, name: NameArgument) -> None:
    """Hide a run from lists. Nothing is deleted, and it still works when it is named."""
    with flags.open_ledger() as ledger:
        flags.show(ledger.run(name).archive(reason=flags.reason, by=flags.by), render.reports.run_labels)


def restore(flags: LabelFlags, name: NameArgument) -> None:
    """Bring an archived run back into lists."""
    with flags.open_ledger() as ledger:
        flags.show(ledger.run(name).restore(reason=flags.reason, by=flags.by), render.reports.run_labels)


def tag(
    flags: LabelFlags,
    name: NameArgument,
    tags: Annotated[list[str], Argument(metavar="TAG...", help="Such as baseline.")],
    remove: Annotated[bool, Option("--remove", help="Take these tags off.")] = False,
) -> None:
    """Label a run, for `runs --tag`."""
    with flags.open_ledger() as ledger:
        row = ledger.run(name).tag(*tags, remove=remove, reason=flags.reason, by=flags.by)
        flags.show(row, render.reports.run_labels)


app = command_group("run", "Archive, restore or tag a run.", archive, restore, tag)
