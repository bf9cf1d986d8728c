"""How the results of grade, discover and rubric try read as text."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...ledger.audit.commands import command
from ...ledger.reports.figures import counted, percent
from ...ledger.workbench.results import Candidate, Graded, Tried, WordingFigures
from .output import ROWS_IN_TEXT, Columns, fields, say, say_next, say_table


def _usage(result: Graded) -> str:
    tokens = f"{result['prompt_tokens']:,} tokens in and {result['completion_tokens']:,} out"
    cost = "" if result["cost"] is None else f", at a cost of {result['cost']:,.{2 if result['cost'] >= 1 else 4}f}"
    return f"{tokens}{cost}"


def graded(result: Graded, flags: str) -> None:
    work = f"{counted(result['verdicts'], 'verdict')} on {counted(result['rollouts'], 'rollout')}"
    requests = counted(result["requests"], "request")
    if result["dry_run"]:
        say(f"It would ask for {work}; {result['skipped']:,} are there already.")
        if result["requests"]:
            say(f"That takes {requests}, and about {_usage(result)}.")
        if result["requests"] and result["cost"] is None:
            say("For the cost, give the judge an input_price and an output_price.")
        if result["over_budget"]:
            say("The budget would stop it before the end.")
        return
    say(f"Gave {work}, with {counted(result['errors'], 'error')}; {result['skipped']:,} were there already.")
    if result["requests"]:
        say(f"That took {requests}, and {_usage(result)}.")
    if result["left"]:
        stop = "budget" if result["over_budget"] else "limit"
        advice = "The same command goes on from here." if result["rollouts"] else f"It takes a larger {stop}."
        say(f"The {stop} left {counted(result['left'], 'rollout')} to judge. {advice}")
    say_next("rubricdb rubrics", flags)


def candidates(rows: Sequence[Candidate], config: Path, file: Path, flags: str) -> None:
    if not rows:
        return
    columns: Columns[Candidate] = {
        "id": "id",
        "failed": lambda row: f"{row['failed']} of {row['applicable']}",
        **fields("reward_if_failed", "reward_if_passed", "criterion"),
    }
    say_table(rows, columns, prose=["criterion"])
    say(f"Wrote {counted(len(rows), 'rubric')} to {file}, for you to edit.")
    say_next(command("grade", str(config), rubrics=str(file)), flags)


def tried(result: Tried, wording: Mapping[str, str | None], flags: str) -> None:
    say(f"{result['judge']} on {result['rubric']}, against {counted(result['labels'], 'label')}:")
    columns: Columns[WordingFigures] = {
        "wording": lambda row: "current" if row is result["current"] else "candidate",
        "agreement": lambda row: percent(row["agreement"]),
        "sensitivity": lambda row: percent(row["sensitivity"]),
        "specificity": lambda row: percent(row["specificity"]),
        **fields("not_applicable", "errors"),
    }
    say_table([result["current"], result["candidate"]], columns)
    say(f"The candidate mends {counted(result['mended'], 'verdict')} and breaks {result['broken']:,}.")
    if result["changed"]:
        changes = fields("rollout", "label", "current", "candidate", "reason")
        say_table(result["changed"], changes, prose=["reason"], limit=ROWS_IN_TEXT)
    if result["mended"] > result["broken"]:
        given = {name: text for name, text in wording.items() if text is not None}
        reason = "It agrees better with people's labels."
        say_next(command("rubric revise", result["rubric"], **given, reason=reason), flags)
