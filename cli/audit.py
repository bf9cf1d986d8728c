"""The commands that explain and check a ledger."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from .options import (
    AllowImportFlag,
    AtStepFlag,
    JsonFlag,
    LedgerFlag,
    RunFlag,
    SplitFlag,
    StepsFlag,
    allow_imports,
    flags_to_repeat,
    opened_run,
    within,
)
from .output import note, say, say_json

_MISMATCHES_IN_TEXT = 20


def why(
    id_: Annotated[
        str, Argument(metavar="ID", help="A rubric, a skill, a task, or a gate by its group, such as 12-0003.")
    ],
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """What was decided about a rubric, skill, task or group, by which rule, on what evidence."""
    with opened_run(ledger, run) as found:
        explanation = found.why(id_, **within(at_step, steps, split))
    say_json(explanation.model_dump()) if json else say(explanation.to_text(flags_to_repeat(ledger, run)))


def _mismatch_line(mismatch: dict[str, Any]) -> str:
    branch = f", branch {mismatch['branch']}" if mismatch["branch"] else ""
    what = " ".join(filter(None, (mismatch["type"].replace("_", " "), mismatch["subject"])))
    recorded, recomputed = (f"{mismatch[side] or 'nothing'!s:.200}" for side in ("recorded", "recomputed"))
    return f"{mismatch['run']}{branch}, step {mismatch['step']}: {what}: recorded {recorded}, recomputed {recomputed}"


def replay(
    ledger: LedgerFlag = None,
    run: Annotated[str | None, Option(metavar="NAME", help="Default: every run.")] = None,
    allow_import: AllowImportFlag = None,
    json: JsonFlag = False,
) -> None:
    """Recompute every decision that a rule made, and compare. Exits 1 on a mismatch."""
    from ..ledger import Ledger
    from ..schemas.errors import DamagedLedger
    from .progress import meter

    allow_imports(allow_import)
    try:
        with Ledger.open(ledger, create=False) as opened, meter("replaying") as progress:
            names = [row["run"] for row in opened.runs()] if run is None else [run]
            results = [opened.run(name).replay(progress) for name in names]
    except DamagedLedger as error:
        note(f"Error: {error}")
        raise typer.Exit(1) from None
    decisions = sum(result["decisions"] for result in results)
    mismatches = [mismatch for result in results for mismatch in result["mismatches"]]
    if json:
        say_json({"decisions": decisions, "mismatches": mismatches})
    else:
        for mismatch in mismatches[:_MISMATCHES_IN_TEXT]:
            say(_mismatch_line(mismatch))
        first = f", the first at step {mismatches[0]['step']}" if mismatches else ""
        say(f"Replayed {decisions:,} decisions: {len(mismatches):,} mismatch{'es' * (len(mismatches) != 1)}{first}.")
    raise typer.Exit(1 if mismatches else 0)


def verify(
    ledger: LedgerFlag = None,
    head: Annotated[str | None, Option(metavar="HASH", help="A head kept elsewhere; any earlier one will do.")] = None,
    json: JsonFlag = False,
) -> None:
    """Check every commit's seal, and the chain. Exits 1 on damage."""
    from ..ledger import verify as verify_log
    from ..ledger.ledger import ledger_folder
    from .progress import meter

    with meter("verifying") as progress:
        result = verify_log(ledger_folder(ledger), head, progress)
    if json:
        say_json(result)
    elif result["ok"]:
        say(f"OK: {result['commits']:,} commits, {result['events']:,} events. Head: {result['head']}")
    for problem in result["problems"]:
        note(problem) if json else say(problem)
    raise typer.Exit(0 if result["ok"] else 1)
