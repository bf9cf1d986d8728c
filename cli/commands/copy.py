"""The command that backs a ledger up, moves it, or masks text in it."""

from typing import Annotated, Any

from typer import Argument, Option

from ..render.output import say, say_json
from .options import JsonFlag, LedgerFlag, flags_to_repeat


def _say_what_was_masked(redacted: dict[str, Any]) -> None:
    from ...ledger.reports.figures import counted

    if redacted["texts"]:
        say(f"Masked {counted(redacted['texts'], 'different text')} in {', '.join(redacted['fields'])}.")
    else:
        say("The pattern matched nothing, so nothing was masked.")
    if redacted["rollouts"]:
        say(f"Dropped the token ids of {counted(redacted['rollouts'], 'rollout')}.")
    if {"tasks.id", "rollouts.id", "rubrics.id", "skills.id"} & set(redacted["fields"]):
        say("Ids were masked too. Rules order things by id, so replay may now find mismatches.")
    if redacted["texts"] or redacted["rollouts"]:
        say("The source still holds the text, and so do its backups, mirrors and exports.")


def copy(
    destination: Annotated[str, Argument(metavar="DEST", help="A new folder, or kafka://HOST:PORT/TOPIC.")],
    ledger: LedgerFlag = None,
    redact: Annotated[
        list[str] | None, Option(metavar="REGEX", help="Mask what this matches. May be given several times.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="DEST is an earlier copy: add what it lacks.")] = False,
    no_checkpoints: Annotated[bool, Option("--no-checkpoints", help="Leave the model's checkpoints behind.")] = False,
    json: JsonFlag = False,
) -> None:
    """Copy the ledger, live or not, into a new one: a backup, a move between files and Kafka, or a redaction."""
    from ...ledger import copy as copy_ledger
    from ...ledger.reports.figures import counted
    from ..render.progress import meter

    with meter("copying") as progress:
        options = {"redact": redact, "resume": resume, "checkpoints": not no_checkpoints}
        result = copy_ledger(ledger, destination, **options, progress=progress)
    if json:
        return say_json(result)
    held = [counted(result["commits"], "commit"), counted(result["events"], "event")]
    held += [counted(len(result["checkpoints"]), "checkpoint")] * bool(result["checkpoints"])
    say(f"Copied {counted(result['added'], 'commit')} to {result['destination']}. It holds {', '.join(held)}.")
    if result["redacted"]:
        _say_what_was_masked(result["redacted"])
        say(f"Head: {result['head']}, from {result['source_head']}")
    else:
        say(f"Head: {result['head']}, the same as the source's.")
    say(f"Next: rubricdb verify{flags_to_repeat(destination, None)}")
