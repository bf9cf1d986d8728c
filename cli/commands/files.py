"""The commands that read and write files: tasks, import, export and copy."""

from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from .. import render
from .options import (
    AtStepFlag,
    EncodingFlag,
    FilterFlags,
    JsonFlag,
    LedgerFlags,
    RubricFilterFlag,
    RunFlags,
    SplitFlag,
    StepsFlag,
    column_map,
    step_range,
)

if TYPE_CHECKING:
    from ...schemas.task_rows import TaskSet

_FORMATS = (
    "table, inspect, verifiers, harbor, atif, tau-bench, tau2-bench, vitabench, healthbench, otel, langfuse, nemo-gym, "
    "swe-agent, mini-swe-agent, openhands, openai-chat, trl or verl"
)


def _summary(found: "TaskSet") -> dict[str, Any]:
    """What `tasks` shows of a task file."""
    pairs = found.pairs
    first = next(iter(found.tasks.values()))
    own = (pair for pair in pairs if pair.task == first.id)
    rubrics = [{"id": pair.full_id, **pair.model_dump(include={"criterion", "weight", "tags"})} for pair in own]
    tags = Counter(tag for pair in pairs for tag in pair.tags)
    return {
        "tasks": len(found.tasks),
        "rubrics": len(pairs),
        "unread": found.unread,
        "suspects": [{"field": path, "looks_like": kind} for path, kind in found.suspects.items()],
        "with_answer": sum(task.answer is not None for task in found.tasks.values()),
        "with_rubrics": len({pair.task for pair in pairs}),
        "negative": sum(pair.weight < 0 for pair in pairs),
        "tags": [{"tag": tag, "rubrics": count} for tag, count in tags.most_common()],
        "first": first.model_dump(include={"id", "prompt", "messages", "answer", "types"}) | {"rubrics": rubrics},
    }


def tasks(
    path: Annotated[
        Path, Argument(metavar="PATH", help="JSON, JSON Lines, Parquet, CSV, TSV, xlsx, or Harbor task folders.")
    ],
    map_: Annotated[
        list[str] | None,
        Option("--map", metavar="FIELD=COLUMN", help="The column that holds a field, such as rubrics=grading.items."),
    ] = None,
    encoding: EncodingFlag = None,
    # Every command takes this, so that a script can pass it to all.
    ledger: Annotated[str | None, Option("--ledger", hidden=True)] = None,
    json: JsonFlag = False,
) -> None:
    """Show how a task file is read: counts, the first task, and the fields that were not used."""
    from ...importers import read_tasks

    summary = _summary(read_tasks(path, map=column_map(map_, "prompt=question"), encoding=encoding))
    LedgerFlags(json=json).show(summary, render.files.task_summary)


def import_(
    flags: LedgerFlags,
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Tables, other tools' logs, or folders of them.")],
    run: Annotated[str | None, Option(metavar="NAME", help="Default: each path's own name.")] = None,
    format: Annotated[str | None, Option(metavar="F", help=f"{_FORMATS}. Detected if left out.")] = None,
    map_: Annotated[
        list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="The table's column that holds a field.")
    ] = None,
    wide: Annotated[bool, Option("--wide", help="The table has a column for each rubric.")] = False,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of the table to leave out.")] = None,
    fault: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="A score or column that fails where it is true or not 0.")
    ] = None,
    judge: Annotated[str | None, Option(metavar="NAME", help="Who judged. human or human:NAME is a person.")] = None,
    second_opinion: Annotated[
        bool, Option("--second-opinion", help="People's verdicts do not override the judges'.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and count, and write nothing.")] = False,
    encoding: EncodingFlag = None,
) -> None:
    """Import tables of verdicts and other tools' logs: all of them, or nothing."""
    from ...importers import import_files

    with (
        closing(flags.open_ledger(create=True)) as opened,
        render.progress.meter("importing", in_percent=True) as progress,
    ):
        result = import_files(
            opened,
            paths,
            run=run,
            format=format,
            columns=column_map(map_, "outcome=result"),
            wide=wide,
            ignore=ignore or (),
            faults=fault or (),
            judge=judge,
            second_opinion=second_opinion,
            dry_run=dry_run,
            progress=progress,
            encoding=encoding,
        )
    flags.show(result, render.files.imported, flags.repeated, dry_run=dry_run)


def export(
    flags: RunFlags,
    filters: FilterFlags,
    path: Annotated[Path, Argument(metavar="PATH", help="Its ending chooses: .parquet, .jsonl or .csv.")],
    rollouts: Annotated[bool, Option("--rollouts", help="A row for each rollout, with its transcript.")] = False,
    kind: Annotated[str | None, Option("--as", metavar="KIND", help="A dataset for TRL: sft, dpo or kto.")] = None,
    guidance: Annotated[bool, Option("--guidance", help="With --as: keep skills and scaffolds in prompts.")] = False,
    held_out: Annotated[bool, Option("--held-out", help="With --as: keep a trained run's other splits.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="X", help="With --as kto: the least reward, or share of passes, that is good.")
    ] = None,
    rubric: RubricFilterFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    force: Annotated[bool, Option("--force", help="Replace a file that holds something else.")] = False,
) -> None:
    """Write the verdicts that count as a table that import reads; or the rollouts; or a dataset for TRL."""
    from ...schemas.errors import BadInput

    if kind is not None and rollouts:
        raise BadInput("--as and --rollouts write different files. Give one of them.")
    if kind is None and (guidance or held_out or threshold is not None):
        raise BadInput("--guidance, --held-out and --threshold shape a dataset. Name one with --as sft, dpo or kto.")
    chosen = {"rubric": rubric, **vars(filters), "at_step": at_step, "steps": step_range(steps), "split": split}
    with flags.open_run(labelled=True) as run:
        if kind is None:
            flags.show(run.export(path, rollouts=rollouts, force=force, **chosen), render.files.exported)
        else:
            result = run.export_dataset(
                path, kind, guidance=guidance, held_out=held_out, threshold=threshold, force=force, **chosen
            )
            flags.show(result, render.files.dataset)


def copy(
    flags: LedgerFlags,
    destination: Annotated[str, Argument(metavar="DEST", help="A new folder, topic or prefix in a bucket.")],
    run: Annotated[
        list[str] | None, Option(metavar="NAME", help="Copy this run alone. May be given several times.")
    ] = None,
    redact: Annotated[
        list[str] | None, Option(metavar="REGEX", help="Mask what this matches. May be given several times.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="DEST is an earlier copy: add what it lacks.")] = False,
    no_checkpoints: Annotated[bool, Option("--no-checkpoints", help="Leave the model's checkpoints behind.")] = False,
) -> None:
    """Copy the ledger, live or not, into a new one: a backup, a move to another kind of log, or a redaction."""
    from ...ledger import copy as copy_ledger

    with render.progress.meter("copying") as progress:
        options = {"runs": run, "redact": redact, "resume": resume, "checkpoints": not no_checkpoints}
        result = copy_ledger(flags.ledger, destination, **options, progress=progress)
    flags.show(result, render.files.copied, LedgerFlags(destination).repeated(None))
