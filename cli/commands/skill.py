"""The commands `rubricdb skill …`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import render
from ..render.output import note
from .options import AtStepFlag, EditFlags, ForceFlag, RetiredFlag, RunFlags, command_group

IdArgument = Annotated[str, Argument(metavar="ID", help="The skill, or the rubric that it belongs to.")]
TextFlag = Annotated[str, Option("--text", metavar="TEXT", help="What the policy is shown.", show_default=False)]


def add(
    flags: EditFlags,
    id_: IdArgument,
    text: TextFlag = "",
    active: Annotated[bool, Option("--active", help="Show it from the next batch on.")] = False,
) -> None:
    """Add a skill: to a rubric that has none, or else on its own. It starts hidden."""
    flags.edit(lambda run: run.add_skill(id_, text, **flags.signed, active=active))


def revise(flags: EditFlags, id_: IdArgument, text: TextFlag = "") -> None:
    """Start a new version of a skill."""
    flags.edit(lambda run: run.revise_skill(id_, text, **flags.signed))


def activate(flags: EditFlags, id_: IdArgument) -> None:
    """Show a skill to the policy."""
    flags.edit(lambda run: run.activate_skill(id_, **flags.signed))


def hide(flags: EditFlags, id_: IdArgument) -> None:
    """Stop showing a skill."""
    flags.edit(lambda run: run.hide_skill(id_, **flags.signed))


def export(
    flags: RunFlags,
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Gets a folder with a SKILL.md for each skill.")],
    retired: RetiredFlag = False,
    force: ForceFlag = False,
    at_step: AtStepFlag = None,
) -> None:
    """Write the skills as SKILL.md folders. `rubric export` writes them as TOML."""
    with flags.open_run() as run:
        result = run.export_skills(folder, retired=retired, force=force, at_step=at_step)
    for file in result["stale"]:
        note(f"Note: {file} is from an earlier export, and is not one of these skills. It was left alone.")
    flags.show(result, render.edits.skill_export)


app = command_group(
    "skill", "Change the skills that the policy is shown, or export them.", add, revise, activate, hide, export
)
