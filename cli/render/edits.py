"""How the results of a person's edits read as text."""

from ...ledger.audit.commands import command
from ...ledger.reports.figures import counted
from ...ledger.reports.results import Edited, PoolExported, Rejudged, SkillsExported, Trusted, VerdictSet
from .audit import steps_text
from .output import ROWS_IN_TEXT, say, say_next

_PAST = {"add": "Added", "hide": "Hid"}


def pool_edit(result: Edited, flags: str) -> None:
    changes = result["changes"]
    if not changes:
        say("No wording or status changed." if result["notes"] else "Nothing needed changing, so nothing was written.")
        return
    for change in changes[:ROWS_IN_TEXT]:
        verb = _PAST.get(change["action"], f"{change['action'].title()}d")
        version = f", version {change['version']}" if change["version"] > 1 else ""
        say(f"{verb} the {change['kind']} {change['id']}{version}.")
    if len(changes) > ROWS_IN_TEXT:
        say(f"And {len(changes) - ROWS_IN_TEXT:,} more changes, which --json lists.")
    when = " The run takes it up at its next batch." if result["driven"] else ""
    say(f"Recorded for {result['actor']} at step {result['step']}.{when}")
    say_next(command("why", changes[0]["id"]), flags)


def pool_export(result: PoolExported) -> None:
    lone = f", and {counted(result['skills'], 'other skill')}," if result["skills"] else ""
    say(
        f"Wrote {counted(result['rubrics'], 'rubric')}{lone} to {result['path']}. Name it as a run's setting `rubrics`."
    )


def skill_export(result: SkillsExported) -> None:
    say(f"Wrote {counted(result['skills'], 'skill')} into {result['path']}.")


def verdict(result: VerdictSet, flags: str) -> None:
    before = f", in place of {result['before']['outcome']} by {result['before']['judge']}" if result["before"] else ""
    say(f"{result['rollout']} now has {result['outcome']} on {result['rubric']}, by {result['actor']}{before}.")
    say_next(command("why", result["rubric"]), flags)


def trust(result: Trusted) -> None:
    say(f"{result['judge']} is trusted again on {steps_text(result['steps'])}.")


def rejudging(result: Rejudged, judge: str, flags: str) -> None:
    say(
        f"{judge} gave {counted(result['verdicts'], 'verdict')} and {counted(result['errors'], 'error')} on "
        f"{counted(result['rollouts'], 'rollout')}; {result['skipped']:,} were there already."
    )
    say_next("rubricdb what-if", flags)
