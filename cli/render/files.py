"""How the results of tasks, import, export and copy read as text."""

from collections.abc import Callable, Mapping
from typing import Any

from ...ledger.reports.figures import counted
from ...ledger.reports.results import Copied, DatasetExported, Exported, Redacted
from .output import cell, say, say_next, say_table, start_of

_LONGEST_TEXT = 300
_MOST_RUBRICS = 12
_RANKINGS = {"reward": "their reward", "verdicts": "the share of rubrics passed", "rubric": "the rubric's verdict"}


def _short(text: str | None) -> str:
    return start_of(cell(text or None), _LONGEST_TEXT)


def task_summary(summary: dict[str, Any]) -> None:
    tags = ", ".join(f"{row['tag']} ({row['rubrics']:,})" for row in summary["tags"])
    say(f"tasks    {summary['tasks']:,} ({summary['with_answer']:,} with an answer)")
    say(f"rubrics  {summary['rubrics']:,} ({summary['negative']:,} negative), of {summary['with_rubrics']:,} tasks")
    say(f"tags     {_short(tags)}")
    say(f"unread   {cell(', '.join(summary['unread']) or None)}")
    first = summary["first"]
    say("\nThe first task:")
    say(f"id       {first['id']}")
    say(f"prompt   {_short(first['prompt'])}")
    if first["messages"]:
        say(f"messages {_short(', '.join(str(message['role']) for message in first['messages']))}")
    say(f"answer   {_short(first['answer'])}")
    say(f"types    {_short(', '.join(first['types']))}\n")
    columns = {"rubric": "id", "weight": "weight", "criterion": "criterion"}
    empty = "It has no rubrics of its own."
    say_table(first["rubrics"], columns, empty, prose=["criterion"], limit=_MOST_RUBRICS)


def imported(result: Mapping[str, Any], flags_for: Callable[[str], str], *, dry_run: bool) -> None:
    read = result["read"]
    for one in read:
        counts = f"{counted(one['rollouts'], 'rollout')} and {counted(one['verdicts'], 'verdict')}"
        say(f"Read {one['path']} as {one['format']}: {counts}.")
    for name, lacks in {one["format"]: one["lacks"] for one in read if one["lacks"]}.items():
        say(f"The format {name} holds no {lacks.removesuffix('.')}.")
    say(
        f"{'Would add' if dry_run else 'Added'} {result['added']:,} rollouts and verdicts to "
        f"{', '.join(result['runs'])}; {result['skipped']:,} were there already."
    )
    if dry_run:
        say("Nothing was written.")
    else:
        say_next("rubricdb rubrics" if read[0]["verdicts"] else "rubricdb stats", flags_for(read[0]["run"]))


def exported(result: Exported) -> None:
    say(f"Wrote {counted(result['rows'], 'row')} to {result['path']}.")


def dataset(result: DatasetExported) -> None:
    exported(result)
    if result["ranked_by"]:
        say(f"Rollouts are ranked by {_RANKINGS[result['ranked_by']]}.")
    if result["good"] is not None:
        say(f"Labels: {result['good']:,} true, {result['rows'] - result['good']:,} false.")


def _say_what_was_masked(redacted: Redacted) -> None:
    if redacted["texts"]:
        say(f"Masked {counted(redacted['texts'], 'different text')} in {', '.join(redacted['fields'])}.")
    else:
        say("The pattern matched nothing, so nothing was masked.")
    if redacted["rollouts"]:
        say(f"Dropped the token ids of {counted(redacted['rollouts'], 'rollout')}.")
    if {"tasks.id", "rollouts.id", "rubrics.id", "skills.id"} & set(redacted["fields"]):
        say("Ids were masked too. Rules order things by id, so replay may now find mismatches.")
    if redacted["texts"] or redacted["rollouts"]:
        say("The source still holds the text, and so do its backups, mirrors and exports.")


def copied(result: Copied, flags: str) -> None:
    held = [counted(result["commits"], "commit"), counted(result["events"], "event")]
    if result["checkpoints"]:
        held.append(counted(len(result["checkpoints"]), "checkpoint"))
    say(f"Copied {counted(result['added'], 'commit')} to {result['destination']}. It holds {', '.join(held)}.")
    if result["redacted"]:
        _say_what_was_masked(result["redacted"])
    if result["head"] != result["source_head"]:
        say(f"Head: {result['head']}, from {result['source_head']}")
    else:
        say(f"Head: {result['head']}, the same as the source's.")
    say_next("rubricdb verify", flags)
