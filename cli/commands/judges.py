"""The commands that change which verdicts count: verdict set, judge distrust and trust, and rejudge."""

from typing import Annotated

from typer import Argument, Option

from ..render import audit as findings
from ..render.output import say, say_json, say_next
from .edits import group, say_notes
from .options import (
    ByFlag,
    JsonFlag,
    LedgerFlag,
    ReasonFlag,
    RunFlag,
    SetFlag,
    StepsFlag,
    flags_to_repeat,
    opened_run,
    step_range,
)
from .training import ConfigArgument, OtherRunFlag, config_overrides

verdict_app, judge_app = group("Give a verdict of your own."), group("Say whether a judge's verdicts count.")

JudgeArgument = Annotated[str, Argument(metavar="NAME", help="The judge.")]


@verdict_app.command("set")
def set_verdict(
    rollout: Annotated[str, Argument(metavar="ROLLOUT")],
    rubric: Annotated[str, Argument(metavar="RUBRIC")],
    outcome: Annotated[str, Argument(metavar="OUTCOME", help="pass, fail or not_applicable.")],
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Give your own verdict, which counts before any judge's."""
    from contextlib import suppress

    from ...importers.table.cells import outcome_of
    from ...ledger.audit.commands import command

    with suppress(ValueError):
        outcome = outcome_of(outcome)
    with opened_run(ledger, run) as found:
        result = found.set_verdict(rollout, rubric, outcome, reason=reason, by=by)
    say_notes(result)
    if json:
        return say_json(result)
    before = f", in place of {result['before']['outcome']} by {result['before']['judge']}" if result["before"] else ""
    say(f"{rollout} now has {outcome} on {rubric}, by {result['actor']}{before}.")
    say_next(command("why", rubric), flags_to_repeat(ledger, run))


@judge_app.command()
def distrust(
    name: JudgeArgument,
    steps: StepsFlag = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what rested on those verdicts.")] = False,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Make a judge's verdicts count for nothing, and list the retirements, updates and checkpoints that used them."""
    with opened_run(ledger, run) as found:
        result = found.distrust_judge(name, step_range(steps), reason=reason, by=by, dry_run=dry_run)
    say_notes(result)
    say_json(result) if json else findings.impact(result, flags_to_repeat(ledger, run))


@judge_app.command()
def trust(
    name: JudgeArgument,
    steps: StepsFlag = None,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Make a distrusted judge's verdicts count again."""
    with opened_run(ledger, run) as found:
        result = found.trust_judge(name, step_range(steps), reason=reason, by=by)
    say_json(result) if json else say(f"{name} is trusted again on {findings.steps_of(result)}.")


def rejudge(
    config: ConfigArgument,
    judge: Annotated[str | None, Option(metavar="NAME", help="One of the config's judges.")] = None,
    steps: StepsFlag = None,
    split: Annotated[str | None, Option(metavar="S", help="train, eval or probe. Default: all.")] = None,
    ledger: LedgerFlag = None,
    run: OtherRunFlag = None,
    set_: SetFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add another judge's verdicts to recorded rollouts. If it is stopped, running it again goes on from there."""
    from ...ledger.reports.figures import counted
    from ...trainers.config import read_judge
    from ..render.progress import meter, stdout_to_stderr

    within = step_range(steps)
    with stdout_to_stderr():
        read, name, asked = read_judge(config, config_overrides(set_, run), judge)
        style = read.settings.judging if read.settings.judging.model_fields_set else None
        with opened_run(ledger, read.run) as found, meter("rejudging") as progress:
            result = found.rejudge(asked, name, steps=within, split=split, style=style, progress=progress)
    say_notes(result)
    if json:
        return say_json(result)
    say(
        f"{name} gave {counted(result['verdicts'], 'verdict')} and {counted(result['errors'], 'error')} on "
        f"{counted(result['rollouts'], 'rollout')}; {result['skipped']:,} were there already."
    )
    say_next("rubricdb what-if", flags_to_repeat(ledger, read.run))
