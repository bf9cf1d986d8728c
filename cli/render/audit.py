"""How the answers of what-if, audit and judge distrust read as text."""

from collections.abc import Sequence

from .output import Columns, percent, say, say_next, say_table
from .reports import Row

_ROWS_IN_TEXT = 50
_ABOUT_A_JUDGE = ("judge-changed", "judge-errors")


def _say_some(rows: Sequence[Row], columns: Columns) -> None:
    say_table(rows[:_ROWS_IN_TEXT], columns, "")
    if len(rows) > _ROWS_IN_TEXT:
        say(f"These are the first {_ROWS_IN_TEXT} of {len(rows):,}. --json has all.")


def _evidence(row: Row) -> str | None:
    if row["applicable"]:
        return f"{percent(row['passed'] / row['applicable'])} of {row['applicable']:,}"
    return None if row["applicable"] is None else "no verdicts"


def what_if(result: Row) -> None:
    decisions, diverges = result["decisions"], result["diverges_at_step"]
    actions = [row for row in decisions if row["action"] not in ("keep", "watch")]
    retirements = sum(row["action"] == "retire" for row in decisions)
    if decisions:
        say(
            f"The lifecycle {result['lifecycle']['name']} makes {len(decisions):,} decisions here, "
            f"{retirements:,} of them to retire."
        )
    for text in result["notes"]:
        say(text)
    columns: Columns = {"step": "step", "rubric": "rubric"}
    reasons: Columns = {"passed": _evidence, "why": "cause"}
    if diverges is not None:
        say(
            f"They first differ from the run's at step {diverges}"
            + (":" if diverges in (row["step"] for row in result["differences"]) else ". In the steps asked for:")
        )
        marked: Columns = {"": lambda row: "estimate" if row["estimate"] else ""}
        _say_some(result["differences"], {**columns, "was": "recorded", "would be": "action", **reasons, **marked})
        say("What follows that step is an estimate: the policy would have learnt otherwise, and a rubric that had")
        say("retired was no longer judged.")
    elif result["recorded_decisions"]:
        say("No action differs from the run's.")
    elif actions:
        _say_some(actions, {**columns, "action": "action", **reasons})


def audit(warnings: Sequence[Row], flags: str) -> None:
    from ...ledger.audit.commands import command
    from ...ledger.reports.figures import counted

    for warning in warnings:
        say(f"{warning['kind']}: {warning['message']}")
    say(f"{counted(len(warnings), 'warning')}." if warnings else "No warnings.")
    if about_rubrics := [warning for warning in warnings if warning["kind"] not in _ABOUT_A_JUDGE]:
        say_next(command("why", about_rubrics[0]["subject"]), flags)


def _checkpoint(row: Row) -> str:
    return row["id"] + (f" ({row['path']}{', which is gone' * (row['on_disk'] is False)})" if row["path"] else "")


def _of_the_weights(result: Row) -> None:
    from ...ledger.reports.figures import spans

    updates, tainted, clean = result["updates"], result["checkpoints"], result["last_clean_checkpoint"]
    say(f"Updates that rested on them: {spans(updates) if updates else 'none'}.")
    if tainted:
        say(f"Checkpoints since the first such use: {len(tainted):,}, of {spans(row['step'] for row in tainted)}.")
    say(f"Last clean checkpoint: {_checkpoint(clean) if clean else 'none'}.")


def steps_of(result: Row) -> str:
    from ...ledger.reports.figures import span

    return span(*result["steps"]) if result["steps"] else "every step"


def impact(result: Row, flags: str) -> None:
    from ...ledger.reports.figures import counted

    judge, steps = result["judge"], steps_of(result)
    lead = "Dry run, so nothing was written. " if result["dry_run"] else ""
    say(
        f"{lead}{judge} {'would be' if result['dry_run'] else 'is'} distrusted on {steps}: "
        f"{counted(result['verdicts'], 'verdict')}, of which {result['replaced']:,} have another in their place."
    )
    if result["last_clean_step"] is not None:
        say(f"Retirements that rested on them: {len(result['retirements']):,}.")
        if result["retirements"]:
            columns: Columns = {"step": "step", "rubric": "rubric", "passed": _evidence, "of these": "from_judge"}
            _say_some(result["retirements"], columns)
        say(f"Other reviews that did: {len(result['other_decisions']):,}.")
        _of_the_weights(result)
    if result["replaced"] < result["verdicts"]:
        within = " --steps {}-{}".format(*result["steps"]) if result["steps"] else ""
        say_next(f"rubricdb rejudge CONFIG --judge OTHER{within}", flags)
    else:
        say_next("rubricdb what-if", flags)
