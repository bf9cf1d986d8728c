"""rubricdb skill …"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..render.output import note, say, say_json
from .edits import ForceFlag, RetiredFlag, decide, group
from .options import AtStepFlag, ByFlag, JsonFlag, LedgerFlag, ReasonFlag, RunFlag, opened_run

app = group("Change the skills that the policy is shown, or export them.")

IdArgument = Annotated[str, Argument(metavar="ID", help="The skill, or the rubric that it belongs to.")]
TextFlag = Annotated[str, Option("--text", metavar="TEXT", help="What the policy is shown.", show_default=False)]


@app.command()
def add(
    id_: IdArgument,
    text: TextFlag = "",
    active: Annotated[bool, Option("--active", help="Show it from the next batch on.")] = False,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Add a skill: to a rubric that has none, or else on its own. It starts hidden."""
    decide(ledger, run, json, lambda found: found.add_skill(id_, text, reason=reason, by=by, active=active))


@app.command()
def revise(
    id_: IdArgument,
    text: TextFlag = "",
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Start a new version of a skill."""
    decide(ledger, run, json, lambda found: found.revise_skill(id_, text, reason=reason, by=by))


@app.command()
def activate(
    id_: IdArgument,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Show a skill to the policy."""
    decide(ledger, run, json, lambda found: found.activate_skill(id_, reason=reason, by=by))


@app.command()
def hide(
    id_: IdArgument,
    reason: ReasonFlag = "",
    by: ByFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Stop showing a skill."""
    decide(ledger, run, json, lambda found: found.hide_skill(id_, reason=reason, by=by))


@app.command()
def export(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Gets a folder with a SKILL.md for each skill.")],
    retired: RetiredFlag = False,
    force: ForceFlag = False,
    at_step: AtStepFlag = None,
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    json: JsonFlag = False,
) -> None:
    """Write the skills as SKILL.md folders. `rubric export` writes them as TOML."""
    from ...ledger.reports.figures import counted

    with opened_run(ledger, run) as found:
        result = found.export_skills(folder, retired=retired, force=force, at_step=at_step)
    for file in result["stale"]:
        note(f"Note: {file} is from an earlier export, and is not one of these skills. It was left alone.")
    say_json(result) if json else say(f"Wrote {counted(result['skills'], 'skill')} into {result['path']}.")
