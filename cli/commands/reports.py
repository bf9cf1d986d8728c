"""The commands that report on a run."""

import signal
from typing import Annotated

from typer import Argument, Option

from ..render import reports
from ..render.output import say_json, say_table
from .options import AtStepFlag, JsonFlag, LedgerFlag, RunFlag, SplitFlag, StepsFlag, opened_run, within

_ROWS_IN_TEXT = 50

LimitFlag = Annotated[
    int | None,
    Option(metavar="N", min=0, max=2**31, help=f"At most N rows. Default: {_ROWS_IN_TEXT}, or all with --json."),
]


def runs(ledger: LedgerFlag = None, json: JsonFlag = False) -> None:
    """List the runs and their branches."""
    from ...ledger import Ledger

    with Ledger.open(ledger, create=False) as opened:
        rows = opened.runs()
    say_json(rows) if json else reports.runs(rows)


def stats(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    by: Annotated[str | None, Option(metavar="WHAT", help="step, task_type, policy or tag (of rubrics).")] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """Totals: rollouts, verdicts, mean reward, pass@k and pass^k."""
    with opened_run(ledger, run, labelled=not json) as found:
        if by is None:
            totals = found.stats(**within(at_step, steps, split))
            return say_json(totals) if json else reports.stats(totals)
        rows = found.stats_by(by, **within(at_step, steps, split))
        say_json(rows) if json else reports.stats_by(rows, by)


def rubrics(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    judge: Annotated[str | None, Option(metavar="J", help="As if J were the only judge.")] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """The pool of rubrics, with pass rates and their 95% intervals."""
    with opened_run(ledger, run, labelled=not json) as found:
        rows = found.rubrics(judge, **within(at_step, steps, split))
        say_json(rows) if json else reports.rubrics(rows)


def skills(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """The skills, their revisions, and how many rollouts saw each."""
    with opened_run(ledger, run, labelled=not json) as found:
        rows = found.skills(**within(at_step, steps, split))
        say_json(rows) if json else reports.skills(rows)


def priorities(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    limit: LimitFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """The task types and capabilities that the sampler favours."""
    with opened_run(ledger, run, labelled=not json) as found:
        rows = found.priorities(**within(at_step, steps, split))
        say_json(rows[:limit]) if json else reports.priorities(rows, _ROWS_IN_TEXT if limit is None else limit)


def rollouts(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    rubric: Annotated[str | None, Option(metavar="R", help="With a verdict on this rubric.")] = None,
    outcome: Annotated[str | None, Option(metavar="O", help="pass, fail, not_applicable or error.")] = None,
    task: Annotated[str | None, Option(metavar="T", help="Of this task.")] = None,
    limit: LimitFlag = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """Find rollouts, oldest first."""
    with opened_run(ledger, run, labelled=not json) as found:
        shown = _ROWS_IN_TEXT if limit is None else limit
        rows = found.rollouts(rubric, outcome, task, limit if json else shown + 1, **within(at_step, steps, split))
        say_json(rows) if json else reports.rollouts(rows, shown)


def show(
    id_: Annotated[str, Argument(metavar="ID", help="A rollout.")],
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    branch: Annotated[
        int | None, Option(metavar="B", min=0, max=2**31, help="As made on this branch, even if abandoned.")
    ] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """Print a rollout's transcript with its verdicts."""
    with opened_run(ledger, run, labelled=not json) as found:
        rollout = found.show(id_, branch, **within(at_step, steps, split))
        say_json(rollout) if json else reports.transcript(rollout)


def history(
    ledger: LedgerFlag = None,
    run: RunFlag = None,
    kind: Annotated[str | None, Option(metavar="K", help="Only rubric, gate, batch, settings, branch…")] = None,
    at_step: AtStepFlag = None,
    steps: StepsFlag = None,
    split: SplitFlag = None,
    json: JsonFlag = False,
) -> None:
    """The decisions, in order."""
    with opened_run(ledger, run, labelled=not json) as found:
        rows = found.history(kind, **within(at_step, steps, split))
        say_json(rows) if json else reports.history(rows, abridged=kind is None)


def sql(
    query: Annotated[str, Argument(metavar="QUERY", help="One DuckDB query. Try: SHOW TABLES")],
    ledger: LedgerFlag = None,
    json: JsonFlag = False,
) -> None:
    """Query the ledger's tables and views, read-only."""
    from ...ledger.log.compute import without_nanoseconds
    from ...ledger.log.locations import open_log
    from ...ledger.reports.sql import run_query
    from ...schemas.errors import BadInput

    # DuckDB does not always stop a query on Ctrl-C, and a reader has nothing to clean up.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        table = run_query(open_log(ledger, may_be_new=False), query)
    finally:
        signal.signal(signal.SIGINT, handler)
    try:
        rows = without_nanoseconds(table).to_pylist()
    except (OverflowError, ValueError) as error:
        raise BadInput(f"A value of the result cannot be printed ({error}). Cast it to VARCHAR.") from None
    columns = {
        name: lambda row, name=name: None if row[name] is None else str(row[name]) for name in table.column_names
    }
    say_json(rows) if json else say_table(rows, columns, "No rows.")
