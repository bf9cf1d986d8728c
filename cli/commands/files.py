"""The commands that bring files in and write them out."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..render.output import say, say_json
from .options import (
    AtStepFlag,
    EncodingFlag,
    JsonFlag,
    LedgerFlag,
    RunFlag,
    StepsFlag,
    column_map,
    flags_to_repeat,
    opened_run,
    within,
)

_FORMATS = "table, inspect, verifiers, harbor, atif, tau-bench, tau2-bench, healthbench, openai-chat, trl or verl"


def _say_what_was_read(read: list[dict[str, Any]]) -> None:
    from ...ledger.reports.figures import counted

    for one in read:
        counts = f"{counted(one['rollouts'], 'rollout')} and {counted(one['verdicts'], 'verdict')}"
        say(f"Read {one['path']} as {one['format']}: {counts}.")
    for name, lacks in {one["format"]: one["lacks"] for one in read if one["lacks"]}.items():
        say(f"The format {name} holds no {lacks.removesuffix('.')}.")


def import_(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Tables, other tools' logs, or folders of them.")],
    ledger: LedgerFlag = None,
    run: Annotated[str | None, Option(metavar="NAME", help="Default: each path's own name.")] = None,
    format: Annotated[str | None, Option(metavar="F", help=f"{_FORMATS}. Detected if left out.")] = None,
    map_: Annotated[
        list[str] | None, Option("--map", metavar="FIELD=COLUMN", help="The table's column that holds a field.")
    ] = None,
    wide: Annotated[bool, Option("--wide", help="The table has a column for each rubric.")] = False,
    ignore: Annotated[list[str] | None, Option(metavar="COLUMN", help="A column of the table to leave out.")] = None,
    judge: Annotated[str | None, Option(metavar="NAME", help="Who judged. human or human:NAME is a person.")] = None,
    second_opinion: Annotated[
        bool, Option("--second-opinion", help="People's verdicts do not override the judges'.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and count, and write nothing.")] = False,
    encoding: EncodingFlag = None,
    json: JsonFlag = False,
) -> None:
    """Import tables of verdicts and other tools' logs: all of them, or nothing."""
    from ...importers import import_files
    from ...ledger import Ledger
    from ..render.progress import meter

    with closing(Ledger.open(ledger)) as opened, meter("importing", in_percent=True) as progress:
        result = import_files(
            opened,
            paths,
            run=run,
            format=format,
            columns=column_map(map_, "outcome=result"),
            wide=wide,
            ignore=ignore or (),
            judge=judge,
            second_opinion=second_opinion,
            dry_run=dry_run,
            progress=progress,
            encoding=encoding,
        )
    if json:
        return say_json(result)
    _say_what_was_read(result["read"])
    say(
        f"{'Would add' if dry_run else 'Added'} {result['added']:,} rollouts and verdicts to "
        f"{', '.join(result['runs'])}; {result['skipped']:,} were there already."
    )
    first = result["read"][0]
    after = f"Next: rubricdb {'rubrics' if first['verdicts'] else 'stats'}{flags_to_repeat(ledger, first['run'])}"
    say("Nothing was written." if dry_run else after)


def export(
    path: Annotated[Path, Argument(metavar="PATH", help="Its ending chooses: .parquet, .jsonl or .csv.")],
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    rollouts: Annotated[bool, Option("--rollouts", help="A row for each rollout, with its transcript.")] = False,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: Annotated[str | None, Option("--split", metavar="SPLIT", help="train, eval or probe. Default: all.")] = None,
    force: Annotated[bool, Option("--force", help="Replace a file that holds something else.")] = False,
    json: JsonFlag = False,
) -> None:
    """Write the verdicts that count, and the rollouts that have none, as a table that import reads."""
    from ...ledger.reports.figures import counted

    with opened_run(ledger, run, labelled=not json) as found:
        result = found.export(path, rollouts=rollouts, force=force, **within(at_step, steps, split))
        say_json(result) if json else say(f"Wrote {counted(result['rows'], 'row')} to {result['path']}.")
