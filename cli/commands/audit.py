"""The commands that explain and check a ledger."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from .. import render
from ..render.output import note, say, say_notes
from .options import AllowImportFlag, LedgerFlags, ReportFlags, SetFlag, VersionFlag, allow_imports, setting_layers


def why(
    flags: ReportFlags,
    id_: Annotated[
        str, Argument(metavar="ID", help="A rubric, skill, task or rollout; a gate, as 12-0003; or checkpoint-20.")
    ],
    kind: Annotated[str | None, Option(metavar="K", help="Which is meant, where two kinds have the id.")] = None,
    version: VersionFlag = None,
) -> None:
    """What was decided about a rubric, skill, task, rollout, gate or checkpoint, by which rule, on what evidence."""
    with flags.open_run() as run:
        explanation = run.why(id_, kind, version=version, **flags.within)
    flags.show(explanation.model_dump(), lambda _: say(explanation.to_text(flags.again)))


def what_if(
    flags: ReportFlags,
    recipe: Annotated[str | None, Option(metavar="R", help="Run this recipe's lifecycle, not the run's.")] = None,
    set_: SetFlag = None,
    allow_import: AllowImportFlag = None,
) -> None:
    """What the lifecycle or gate would decide with other settings, or on today's verdicts. Writes nothing."""
    allow_imports(allow_import)
    changes = {name: value for layer in setting_layers(set_) for name, value in layer.items()}
    with flags.report() as run:
        flags.show(run.what_if(changes, recipe=recipe, **flags.within), render.audit.what_if)


def audit(
    flags: ReportFlags, strict: Annotated[bool, Option("--strict", help="Exit 1 if there is a warning.")] = False
) -> None:
    """Every warning about a run: its retirements, rubrics, reward and judges."""
    from ...ledger.audit.results import LEFT_OUT

    with flags.report() as run:
        warnings = run.audit(**flags.within)
        flags.show(warnings, render.audit.audit, flags.again)
    raise typer.Exit(1 if strict and any(row["kind"] != LEFT_OUT for row in warnings) else 0)


def diff(
    flags: LedgerFlags,
    first: Annotated[str, Argument(metavar="A", help="RUN, RUN:40-60, or 40-60.")],
    second: Annotated[str, Argument(metavar="B", help="The same.")],
    run: Annotated[str | None, Option(metavar="NAME", help="The run of a side that names only steps.")] = None,
) -> None:
    """Compare two runs or ranges of steps, on the tasks and rubrics that both have."""
    with flags.open_ledger() as ledger:
        flags.show(ledger.diff(first, second, run=run), render.comparisons.diff)


def agreement(
    flags: ReportFlags,
    first: Annotated[str, Argument(metavar="JUDGE", help="A judge. 'human' is any person.")],
    second: Annotated[str, Argument(metavar="OTHER", help="Another judge.")],
    by: Annotated[str | None, Option(metavar="WHAT", help="rubric or step.")] = None,
) -> None:
    """How often two judges agree, with Cohen's kappa and the rollouts where they differ."""
    with flags.report() as run:
        if by is None:
            result = run.agreement(first, second, **flags.within)
            say_notes(result["notes"])
            flags.show(result, render.comparisons.agreement, flags.again)
        else:
            rows = run.agreement_by(by, first, second, **flags.within)
            flags.show(rows, render.comparisons.agreement_by, by, first, second)


def calibrate(
    flags: ReportFlags,
    rubric: Annotated[str | None, Argument(metavar="[RUBRIC]", help="Default: every rubric.")] = None,
    judge: Annotated[str | None, Option(metavar="J", help="Default: every judge.")] = None,
    older_labels: Annotated[bool, Option("--older-labels", help="Carry labels to a rubric's newer wordings.")] = False,
    sample: Annotated[int | None, Option(metavar="N", help="Write N random verdicts for a person to label.")] = None,
    to: Annotated[Path | None, Option(metavar="FILE", help="The sheet that --sample writes.")] = None,
) -> None:
    """How a judge errs, by people's labels, and the pass rate corrected for it."""
    from ...schemas.errors import BadInput

    if (sample is None) != (to is None):
        raise BadInput("--sample and --to go together, as in --sample 50 --to labels.csv.")
    if sample is not None and older_labels:
        raise BadInput("--older-labels has no effect on --sample, which is of the newest wording. Leave one out.")
    with flags.report() as run:
        if sample is None or to is None:
            rows = run.calibrate(rubric, judge, older_labels=older_labels, **flags.within)
            flags.show(rows, render.calibration.calibration, rubric, flags.again)
        else:
            written = run.sample_to_label(to, sample, rubric, judge, **flags.within)
            flags.show(written, render.calibration.sample, flags.repeated(run.name))


def replay(
    flags: LedgerFlags,
    run: Annotated[str | None, Option(metavar="NAME", help="Default: every run.")] = None,
    allow_import: AllowImportFlag = None,
) -> None:
    """Recompute every decision that a rule made, and compare. Exits 1 on a mismatch."""
    from ...ledger.audit.results import Replay
    from ...schemas.errors import DamagedLedger

    allow_imports(allow_import)
    total: Replay = {"decisions": 0, "mismatches": []}
    try:
        with flags.open_ledger() as ledger, render.progress.meter("replaying") as progress:
            for name in [row["run"] for row in ledger.runs(archived=True)] if run is None else [run]:
                result = ledger.run(name).replay(progress)
                total["decisions"] += result["decisions"]
                total["mismatches"] += result["mismatches"]
    except DamagedLedger as error:
        note(f"Error: {error}")
        raise typer.Exit(1) from None
    flags.show(total, render.audit.replay)
    raise typer.Exit(1 if total["mismatches"] else 0)


def verify(
    flags: LedgerFlags,
    head: Annotated[str | None, Option(metavar="HASH", help="A head kept elsewhere; any earlier one will do.")] = None,
) -> None:
    """Check every commit's seal, and the chain. Exits 1 on damage."""
    from ...ledger import verify as verify_log

    with render.progress.meter("verifying") as progress:
        result = verify_log(flags.ledger, head, progress)
    flags.show(result, render.audit.verification)
    if flags.json:
        for problem in result["problems"]:
            note(problem)
    raise typer.Exit(0 if result["ok"] else 1)
