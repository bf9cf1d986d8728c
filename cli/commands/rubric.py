"""rubricdb rubric …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..render.output import say, say_json
from .edits import ForceFlag, RetiredFlag, decide, group
from .options import AtStepFlag, ByFlag, EncodingFlag, JsonFlag, LedgerFlag, ReasonFlag, RunFlag, opened_run

app = group("Change the pool of rubrics, or move it between runs.")

IdArgument = Annotated[str, Argument(metavar="ID", help="The rubric.")]
FileArgument = Annotated[Path, Argument(metavar="FILE", help="A TOML file of rubrics and skills.")]
CriterionFlag = Annotated[str | None, Option("--criterion", "--text", metavar="TEXT", help="What a judge looks for.")]
CapabilityFlag = Annotated[str | None, Option("--capability", metavar="NAME", help="What it is a case of.")]
WeightFlag = Annotated[float | None, Option("--weight", metavar="W", help="Below 0, the criterion describes a fault.")]
ConditionFlag = Annotated[str | None, Option("--condition", metavar="TEXT", help="When it applies.")]
RuleFlag = Annotated[str | None, Option("--rule", metavar="TEXT", help="How to tell a pass from a fail.")]
TitleFlag = Annotated[str | None, Option("--title", metavar="TEXT", help="A short name.")]


@app.command()
def add(
    id_: IdArgument,
    criterion: CriterionFlag = None,
    skill: Annotated[str | None, Option(metavar="TEXT", help="Its skill, which starts hidden.")] = None,
    task: Annotated[str | None, Option(metavar="T", help="For this task alone.")] = None,
    capability: CapabilityFlag = None,
    weight: WeightFlag = None,
    condition: ConditionFlag = None,
    rule: RuleFlag = None,
    title: TitleFlag = None,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add a rubric."""
    fields = {"capability": capability, "weight": weight, "condition": condition, "rule": rule, "title": title}
    fields |= {"skill": skill, "task": task}
    decide(ledger, run, json, lambda found: found.add_rubric(id_, criterion or "", reason=reason, by=by, **fields))


@app.command()
def revise(
    id_: IdArgument,
    criterion: CriterionFlag = None,
    capability: CapabilityFlag = None,
    weight: WeightFlag = None,
    condition: ConditionFlag = None,
    rule: RuleFlag = None,
    title: TitleFlag = None,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Start a new version of a rubric. Its verdicts are never mixed with the old one's."""
    fields = {"capability": capability, "weight": weight, "condition": condition, "rule": rule, "title": title}
    decide(ledger, run, json, lambda found: found.revise_rubric(id_, criterion, reason=reason, by=by, **fields))


@app.command()
def retire(
    id_: IdArgument,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Take a rubric, and its skill, out of the pool."""
    decide(ledger, run, json, lambda found: found.retire_rubric(id_, reason=reason, by=by))


@app.command()
def reinstate(
    id_: IdArgument,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Put a retired rubric back, with its skill hidden."""
    decide(ledger, run, json, lambda found: found.reinstate_rubric(id_, reason=reason, by=by))


@app.command()
def load(
    file: FileArgument,
    reason: ReasonFlag = "",
    encoding: EncodingFlag = None,
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add a file's new rubrics and skills to a run, and revise those that read otherwise.

    FILE is TOML, or SKILL.md files. To start a run from the file, name it as the setting `rubrics`.
    """
    from ...importers import read_pool

    pool = read_pool(file, encoding=encoding)
    decide(ledger, run, json, lambda found: found.load_pool(*pool, reason=reason, by=by))


@app.command()
def export(
    file: FileArgument,
    retired: RetiredFlag = False,
    force: ForceFlag = False,
    at_step: AtStepFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the pool, with its skills, as a file that another run can start from."""
    from ...ledger.reports.figures import counted

    with opened_run(ledger, run) as found:
        result = found.export_pool(file, retired=retired, force=force, at_step=at_step)
    lone = f", and {counted(result['skills'], 'other skill')}," * bool(result["skills"])
    text = (
        f"Wrote {counted(result['rubrics'], 'rubric')}{lone} to {result['path']}. Name it as a run's setting `rubrics`."
    )
    say_json(result) if json else say(text)
