"""The commands that change which verdicts count: verdict set, judge distrust and trust, and rejudge."""

from contextlib import suppress
from typing import Annotated

from typer import Argument, Option

from .. import render
from ..render.output import say_notes
from .options import EditFlags, StepsFlag, command_group, step_range
from .training import ConfigArgument, ConfigFlags

JudgeArgument = Annotated[str, Argument(metavar="NAME", help="The judge.")]


def set_(
    flags: EditFlags,
    rollout: Annotated[str, Argument(metavar="ROLLOUT")],
    rubric: Annotated[str, Argument(metavar="RUBRIC")],
    outcome: Annotated[str, Argument(metavar="OUTCOME", help="pass, fail or not_applicable.")],
) -> None:
    """Give your own verdict, which counts before any judge's."""
    from ...importers.table.cells import outcome_of

    with suppress(ValueError):
        outcome = outcome_of(outcome)
    with flags.open_run() as run:
        result = run.set_verdict(rollout, rubric, outcome, **flags.signed)
    say_notes(result["notes"])
    flags.show(result, render.edits.verdict, flags.again)


def distrust(
    flags: EditFlags,
    name: JudgeArgument,
    steps: StepsFlag = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what rested on those verdicts.")] = False,
) -> None:
    """Make a judge's verdicts count for nothing, and list the retirements, updates and checkpoints that used them."""
    with flags.open_run() as run:
        result = run.distrust_judge(name, step_range(steps), **flags.signed, dry_run=dry_run)
    say_notes(result["notes"])
    flags.show(result, render.audit.impact, flags.again)


def trust(flags: EditFlags, name: JudgeArgument, steps: StepsFlag = None) -> None:
    """Make a distrusted judge's verdicts count again."""
    with flags.open_run() as run:
        result = run.trust_judge(name, step_range(steps), **flags.signed)
    flags.show(result, render.edits.trust)


def rejudge(
    flags: ConfigFlags,
    config: ConfigArgument,
    judge: Annotated[str | None, Option(metavar="NAME", help="One of the config's judges.")] = None,
    steps: StepsFlag = None,
    split: Annotated[str | None, Option(metavar="S", help="train, eval or probe. Default: all.")] = None,
    new_wordings: Annotated[bool, Option("--new-wordings", help="Ask revised rubrics as they are worded now.")] = False,
) -> None:
    """Add another judge's verdicts to recorded rollouts. If it is stopped, running it again goes on from there."""
    from ...trainers.config import read_judge

    within = step_range(steps)
    with render.progress.stdout_to_stderr():
        read, name, asked = read_judge(config, flags.overrides, judge)
        style = read.settings.judging if read.settings.judging.model_fields_set else None
        with flags.open_ledger() as ledger, render.progress.meter("rejudging") as progress:
            result = ledger.run(read.run).rejudge(
                asked, name, steps=within, split=split, style=style, progress=progress, new_wordings=new_wordings
            )
    say_notes([note for note in result["notes"] if "--new-wordings" not in note])  # That one came before the calls.
    flags.show(result, render.edits.rejudging, name, flags.repeated(read.run))


verdict_app = command_group("verdict", "Give a verdict of your own.", set_)
judge_app = command_group("judge", "Say whether a judge's verdicts count.", distrust, trust)
