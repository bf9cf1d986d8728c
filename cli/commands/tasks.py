"""The command that shows how a task file is read."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..render.output import cell, say, say_json, say_table
from .options import EncodingFlag, JsonFlag, column_map

if TYPE_CHECKING:
    from ...schemas.task_rows import TaskSet

_LONGEST_TEXT = 300
_MOST_SHOWN = 12

MapFlag = Annotated[
    list[str] | None,
    Option("--map", metavar="FIELD=COLUMN", help="The column that holds a field, such as rubrics=grading.items."),
]


def _summary(found: "TaskSet") -> dict[str, Any]:
    pairs = found.pairs
    first = next(iter(found.tasks.values()))
    own = (pair for pair in pairs if pair.task == first.id)
    rubrics = [{"id": pair.full_id, **pair.model_dump(include={"criterion", "weight", "tags"})} for pair in own]
    return {
        "tasks": len(found.tasks),
        "rubrics": len(pairs),
        "unread": found.unread,
        "suspects": [{"field": path, "looks_like": kind} for path, kind in found.suspects.items()],
        "with_answer": sum(task.answer is not None for task in found.tasks.values()),
        "with_rubrics": len({pair.task for pair in pairs}),
        "negative": sum(pair.weight < 0 for pair in pairs),
        "tags": [
            {"tag": tag, "rubrics": count}
            for tag, count in Counter(tag for pair in pairs for tag in pair.tags).most_common()
        ],
        "first": first.model_dump(include={"id", "prompt", "messages", "answer", "types"}) | {"rubrics": rubrics},
    }


def _short(text: str | None) -> str:
    line = cell(text or None)
    return line if len(line) <= _LONGEST_TEXT else line[: _LONGEST_TEXT - 1] + "…"


def _say_summary(summary: dict[str, Any]) -> None:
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
    say_table(first["rubrics"][:_MOST_SHOWN], columns, "It has no rubrics of its own.", prose=["criterion"])
    if len(first["rubrics"]) > _MOST_SHOWN:
        say(f"And {len(first['rubrics']) - _MOST_SHOWN:,} more.")


def tasks(
    path: Annotated[Path, Argument(metavar="PATH", help="JSON, JSON Lines, Parquet, CSV, TSV or xlsx.")],
    map_: MapFlag = None,
    encoding: EncodingFlag = None,
    # Every command takes this, so that a script can pass it to all.
    ledger: Annotated[str | None, Option("--ledger", hidden=True)] = None,
    json: JsonFlag = False,
) -> None:
    """Show how a task file is read: counts, the first task, and the fields that were not used."""
    from ...importers import read_tasks

    summary = _summary(read_tasks(path, map=column_map(map_, "prompt=question"), encoding=encoding))
    say_json(summary) if json else _say_summary(summary)
