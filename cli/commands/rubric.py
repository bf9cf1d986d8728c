"""The commands `rubricdb rubric …`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from .. import render
from ..render.output import say_notes
from .options import AtStepFlag, EditFlags, EncodingFlag, ForceFlag, RetiredFlag, RunFlags, command_group
from .training import ConfigArgument
from .workbench import JudgingFlags

IdArgument = Annotated[str, Argument(metavar="ID", help="The rubric.")]
FileArgument = Annotated[Path, Argument(metavar="FILE", help="A TOML file of rubrics and skills.")]
CriterionFlag = Annotated[str | None, Option("--criterion", "--text", metavar="TEXT", help="What a judge looks for.")]
CapabilityFlag = Annotated[str | None, Option("--capability", metavar="NAME", help="What it is a case of.")]
WeightFlag = Annotated[float | None, Option("--weight", metavar="W", help="Below 0, the criterion describes a fault.")]
ConditionFlag = Annotated[str | None, Option("--condition", metavar="TEXT", help="When it applies.")]
RuleFlag = Annotated[str | None, Option("--rule", metavar="TEXT", help="How to tell a pass from a fail.")]
TitleFlag = Annotated[str | None, Option("--title", metavar="TEXT", help="A short name.")]


def add(
    flags: EditFlags,
    id_: IdArgument,
    criterion: CriterionFlag = None,
    skill: Annotated[str | None, Option(metavar="TEXT", help="Its skill, which starts hidden.")] = None,
    task: Annotated[str | None, Option(metavar="T", help="For this task alone.")] = None,
    capability: CapabilityFlag = None,
    weight: WeightFlag = None,
    condition: ConditionFlag = None,
    rule: RuleFlag = None,
    title: TitleFlag = None,
) -> None:
    """Add a rubric."""
    fields = {"capability": capability, "weight": weight, "condition": condition, "rule": rule, "title": title}
    fields |= {"skill": skill, "task": task}
    flags.edit(lambda run: run.add_rubric(id_, criterion or "", **flags.signed, **fields))


def revise(
    flags: EditFlags,
    id_: IdArgument,
    criterion: CriterionFlag = None,
    capability: CapabilityFlag = None,
    weight: WeightFlag = None,
    condition: ConditionFlag = None,
    rule: RuleFlag = None,
    title: TitleFlag = None,
) -> None:
    """Start a new version of a rubric. Its verdicts are never mixed with the old one's."""
    fields = {"capability": capability, "weight": weight, "condition": condition, "rule": rule, "title": title}
    flags.edit(lambda run: run.revise_rubric(id_, criterion, **flags.signed, **fields))


def try_(
    flags: JudgingFlags,
    id_: IdArgument,
    config: ConfigArgument,
    criterion: CriterionFlag = None,
    condition: ConditionFlag = None,
    rule: RuleFlag = None,
) -> None:
    """Compare a new wording with the current one, on the rollouts that people have labelled. Nothing is revised."""
    from ...trainers.config import read_judge

    wording: dict[str, Any] = {"criterion": criterion, "condition": condition, "rule": rule}
    with render.progress.stdout_to_stderr():
        read, name, judge = read_judge(config, flags.overrides, flags.judge)
        style = read.settings.judging
        with flags.judging("trying") as (ledger, progress):
            run = ledger.run(read.run)
            result = run.try_rubric(id_, judge, **wording, name=name, style=style, progress=progress, **flags.within)
    say_notes(result["notes"])
    flags.show(result, render.workbench.tried, wording, flags.repeated(read.run))


def retire(flags: EditFlags, id_: IdArgument) -> None:
    """Take a rubric, and its skill, out of the pool."""
    flags.edit(lambda run: run.retire_rubric(id_, **flags.signed))


def reinstate(flags: EditFlags, id_: IdArgument) -> None:
    """Put a retired rubric back, with its skill hidden."""
    flags.edit(lambda run: run.reinstate_rubric(id_, **flags.signed))


def reinstate_distrusted(flags: EditFlags) -> None:
    """Put back, in one commit, every rubric that retired on verdicts which are now distrusted."""
    flags.edit(lambda run: run.reinstate_distrusted(**flags.signed))


def load(flags: EditFlags, file: FileArgument, encoding: EncodingFlag = None) -> None:
    """Add a file's new rubrics and skills to a run, and revise those that read otherwise.

    FILE is TOML, or SKILL.md files. To start a run from the file, name it as the setting `rubrics`.
    """
    from ...importers import read_pool

    pool = read_pool(file, encoding=encoding)
    flags.edit(lambda run: run.load_pool(*pool, **flags.signed))


def export(
    flags: RunFlags,
    file: FileArgument,
    retired: RetiredFlag = False,
    force: ForceFlag = False,
    at_step: AtStepFlag = None,
) -> None:
    """Write the pool, with its skills, as a file that another run can start from."""
    with flags.open_run() as run:
        result = run.export_pool(file, retired=retired, force=force, at_step=at_step)
    flags.show(result, render.edits.pool_export)


app = command_group(
    "rubric",
    "Change the pool of rubrics, or move it between runs.",
    add,
    revise,
    try_,
    retire,
    reinstate,
    reinstate_distrusted,
    load,
    export,
)
