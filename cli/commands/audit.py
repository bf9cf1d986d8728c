"""The commands that explain and check a ledger."""

from typing import Annotated, Any

import typer
from typer import Argument, Option

from ..render import audit as findings
from ..render import comparisons as comparing
from ..render.output import note, say, say_json
from .options import (
    AllowImportFlag,
    AtStepFlag,
    JsonFlag,
    LedgerFlag,
    RunFlag,
    SetFlag,
    SplitFlag,
    StepsFlag,
    allow_imports,
    flags_to_repeat,
    opened_run,
    setting_layers,
    within,
)

_MISMATCHES_IN_TEXT = 20


def why(
    id_: Annotated[
        str, Argument(metavar="ID", help="A rubric, skill, task or rollout; a gate, as 12-0003; or checkpoint-20.")
    ],
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    kind: Annotated[str | None, Option(metavar="K", help="Which is meant, where two kinds have the id.")] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """What was decided about a rubric, skill, task, rollout, gate or checkpoint, by which rule, on what evidence."""
    with opened_run(ledger, run) as found:
        explanation = found.why(id_, kind, **within(at_step, steps, split))
    say_json(explanation.model_dump()) if json else say(explanation.to_text(flags_to_repeat(ledger, run)))


def what_if(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    recipe: Annotated[str | None, Option(metavar="R", help="Run this recipe's lifecycle, not the run's.")] = None,
    set_: SetFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    allow_import: AllowImportFlag = None,
    json: JsonFlag = False,
) -> None:
    """What the lifecycle would decide with other settings, or on today's verdicts. Writes nothing."""
    allow_imports(allow_import)
    changes = {name: value for layer in setting_layers(set_) for name, value in layer.items()}
    with opened_run(ledger, run, labelled=not json) as found:
        result = found.what_if(changes, recipe=recipe, **within(at_step, steps, split))
        say_json(result) if json else findings.what_if(result)


def audit(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 if there is a warning.")] = False,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """Every warning about a run: its retirements, rubrics, reward and judges."""
    with opened_run(ledger, run, labelled=not json) as found:
        warnings = found.audit(**within(at_step, steps, split))
        say_json(warnings) if json else findings.audit(warnings, flags_to_repeat(ledger, run))
    raise typer.Exit(1 if strict and warnings else 0)


def diff(
    first: Annotated[str, Argument(metavar="A", help="RUN, RUN:40-60, or 40-60.")],
    second: Annotated[str, Argument(metavar="B", help="The same.")],
    ledger: LedgerFlag = None,
    run: Annotated[str | None, Option(metavar="NAME", help="The run of a side that names only steps.")] = None,
    json: JsonFlag = False,
) -> None:
    """Compare two runs or ranges of steps, on the tasks and rubrics that both have."""
    from ...ledger import Ledger

    with Ledger.open(ledger, create=False) as opened:
        result = opened.diff(first, second, run=run)
    say_json(result) if json else comparing.diff(result)


def agreement(
    first: Annotated[str, Argument(metavar="JUDGE", help="A judge. 'human' is any person.")],
    second: Annotated[str, Argument(metavar="OTHER", help="Another judge.")],
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    by: Annotated[str | None, Option(metavar="WHAT", help="rubric or step.")] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """How often two judges agree, with Cohen's kappa and the rollouts where they differ."""
    with opened_run(ledger, run, labelled=not json) as found:
        if by is None:
            result = found.agreement(first, second, **within(at_step, steps, split))
            return say_json(result) if json else comparing.agreement(result, flags_to_repeat(ledger, run))
        rows = found.agreement_by(by, first, second, **within(at_step, steps, split))
        say_json(rows) if json else comparing.agreement_by(rows, by, first, second)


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
    from ...ledger import Ledger
    from ...schemas.errors import DamagedLedger
    from ..render.progress import meter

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
    from ...ledger import verify as verify_log
    from ..render.progress import meter

    with meter("verifying") as progress:
        result = verify_log(ledger, head, progress)
    if json:
        say_json(result)
    elif result["ok"]:
        say(f"OK: {result['commits']:,} commits, {result['events']:,} events. Head: {result['head']}")
    for problem in result["problems"]:
        note(problem) if json else say(problem)
    raise typer.Exit(0 if result["ok"] else 1)
