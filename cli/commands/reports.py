"""The commands that report on a run."""

import signal
from typing import Annotated

from typer import Argument, Option

from .. import render
from ..render.output import ROWS_IN_TEXT
from .options import FilterFlags, LedgerFlags, ReportFlags, RubricFilterFlag

LimitFlag = Annotated[
    int | None,
    Option(metavar="N", min=0, max=2**31, help=f"At most N rows. Default: {ROWS_IN_TEXT}, or all with --json."),
]


def runs(
    flags: LedgerFlags,
    all_: Annotated[bool, Option("--all", help="Also those that are archived.")] = False,
    tag: Annotated[str | None, Option("--tag", metavar="TAG", help="Only those that have this tag.")] = None,
) -> None:
    """List the runs and their branches."""
    with flags.open_ledger() as ledger:
        rows = ledger.runs(archived=all_, tag=tag)
        hidden = len(ledger.runs(archived=True, tag=tag)) - len(rows)
        flags.show(rows, render.reports.runs, hidden, tag)


def stats(
    flags: ReportFlags,
    by: Annotated[str | None, Option(metavar="WHAT", help="step, task_type, policy or tag (of rubrics).")] = None,
) -> None:
    """Totals: rollouts, verdicts, mean reward, pass@k and pass^k."""
    with flags.report() as run:
        if by is None:
            flags.show(run.stats(**flags.within), render.reports.stats)
        else:
            flags.show(run.stats_by(by, **flags.within), render.reports.stats_by, by)


def rubrics(
    flags: ReportFlags, judge: Annotated[str | None, Option(metavar="J", help="As if J were the only judge.")] = None
) -> None:
    """The pool of rubrics, with pass rates and their 95% intervals."""
    with flags.report() as run:
        flags.show(run.rubrics(judge, **flags.within), render.reports.rubrics)


def skills(flags: ReportFlags) -> None:
    """The skills, their revisions, and how many rollouts saw each."""
    with flags.report() as run:
        flags.show(run.skills(**flags.within), render.reports.skills)


def priorities(flags: ReportFlags, limit: LimitFlag = None) -> None:
    """The task types and capabilities that the sampler favours."""
    with flags.report() as run:
        rows = run.priorities(**flags.within)
        shown = ROWS_IN_TEXT if limit is None else limit
        flags.show(rows[:limit] if flags.json else rows, render.reports.priorities, shown)
        if flags.json:
            render.reports.note_limit(len(rows[:limit]), len(rows))


def rollouts(
    flags: ReportFlags, filters: FilterFlags, rubric: RubricFilterFlag = None, limit: LimitFlag = None
) -> None:
    """Find rollouts, oldest first."""
    with flags.report() as run:
        shown = ROWS_IN_TEXT if limit is None and not flags.json else limit
        rows = run.rollouts(rubric, limit=shown, **vars(filters), **flags.within)
        total = len(rows)
        if total == shown:
            total = run.count_rollouts(rubric, **vars(filters), **flags.within)
        flags.show(rows, render.reports.rollouts, total)
        if flags.json:
            render.reports.note_limit(len(rows), total)


def show(
    flags: ReportFlags,
    id_: Annotated[str, Argument(metavar="ID", help="A rollout.")],
    branch: Annotated[
        int | None, Option(metavar="B", min=0, max=2**31, help="As made on this branch, even if abandoned.")
    ] = None,
) -> None:
    """Print a rollout's transcript with its verdicts."""
    with flags.report() as run:
        flags.show(run.show(id_, branch, **flags.within), render.reports.transcript)


def history(
    flags: ReportFlags,
    kind: Annotated[str | None, Option(metavar="K", help="Only rubric, gate, batch, settings, branch…")] = None,
) -> None:
    """The decisions, in order."""
    with flags.report() as run:
        flags.show(run.history(kind, **flags.within), render.reports.history, abridged=kind is None)


def sql(
    flags: LedgerFlags, query: Annotated[str, Argument(metavar="QUERY", help="One DuckDB query. Try: SHOW TABLES")]
) -> None:
    """Query the ledger's tables and views, read-only."""
    from ...ledger.log.compute import without_nanoseconds
    from ...ledger.log.locations import open_log
    from ...ledger.reports.sql import run_query
    from ...schemas.errors import BadInput

    # DuckDB does not always stop a query on Ctrl-C, and a reader has nothing to clean up.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        table = run_query(open_log(flags.ledger, may_be_new=False), query)
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        rows = without_nanoseconds(table).to_pylist()
    except (OverflowError, ValueError) as error:
        raise BadInput(f"A value of the result cannot be printed ({error}). Cast it to VARCHAR.") from None
    flags.show(rows, render.reports.sql, table.column_names)
