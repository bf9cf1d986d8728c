"""How the results of what-if, audit, replay, verify and judge distrust read as text."""

from collections.abc import Sequence

from ...ledger.audit.commands import command, with_flags
from ...ledger.audit.results import (
    LEFT_OUT,
    NOTHING_TO_REPLAY,
    AuditWarning,
    Distrust,
    GateWhatIf,
    Impact,
    Mismatch,
    Replay,
    Review,
    Verification,
    WhatIf,
    WhatIfRow,
)
from ...ledger.reports.checkpoints import CheckpointRow
from ...ledger.reports.figures import counted, rate_of, span, spans
from ...ledger.reports.lifetimes import NO_CHANGE
from .output import ROWS_IN_TEXT, Columns, R, fields, say, say_next, say_table, start_of

_MISMATCHES_IN_TEXT = 20
_ABOUT_A_JUDGE = ("judge-changed", "judge-errors", "judge-passes-everything")
_REINSTATE = "rubricdb rubric reinstate-distrusted --reason 'Its judge is distrusted.'"


def _evidence(row: Review) -> str | None:
    return "no verdicts" if row["applicable"] == 0 else rate_of(row["passed"], row["applicable"])


def _say_reviews(rows: Sequence[R], columns: Columns[R]) -> None:
    say_table(rows, {**fields("step", "rubric"), **columns}, limit=ROWS_IN_TEXT)


def _gate_what_if(result: GateWhatIf) -> None:
    groups = sum(row["groups"] for row in result["steps"])
    recorded = sum(row["recorded"] for row in result["steps"])
    distilled = sum(row["distilled"] for row in result["steps"])
    say(f"The gate {result['settings']['name']} would distil {distilled:,} of {groups:,} groups. It did {recorded:,}.")
    if result["diverges_at_step"] is None:
        return say("No weight differs from the run's.")
    say(f"The weights first differ at step {result['diverges_at_step']}. What follows that step is an estimate.")
    columns = {**fields("step", "group", "task", "gap"), "was": "recorded", "would be": "weight"}
    say_table(result["differences"], columns, limit=ROWS_IN_TEXT)


def what_if(result: WhatIf) -> None:
    if "gate" in result:
        _gate_what_if(result["gate"])
    decisions = result["decisions"]
    diverges = result["diverges_at_step"]
    actions = [row for row in decisions if row["action"] not in NO_CHANGE]
    retirements = sum(row["action"] == "retire" for row in decisions)
    if decisions:
        say(
            f"The lifecycle {result['lifecycle']['name']} makes {counted(len(decisions), 'decision')} here: "
            f"{retirements:,} to retire, and {len(decisions) - len(actions):,} to change nothing."
        )
    for text in result["notes"]:
        say(text)
    reasons: Columns[WhatIfRow] = {"passed": _evidence, "why": "cause"}
    if diverges is not None:
        is_listed = any(row["step"] == diverges for row in result["differences"])
        say(f"They first differ from the run's at step {diverges}{':' if is_listed else '. In the steps asked for:'}")
        reasons[""] = lambda row: "estimate" if row["estimate"] else ""
        _say_reviews(result["differences"], {"was": "recorded", "would be": "action", **reasons})
        say("What follows that step is an estimate: the policy would have learnt otherwise, and a rubric that had")
        say("retired was no longer judged.")
    elif result["recorded_decisions"]:
        say("No action differs from the run's.")
    elif actions:
        _say_reviews(actions, {"action": "action", **reasons})


def audit(rows: Sequence[AuditWarning], flags: str) -> None:
    for row in rows:
        say(f"{row['kind']}: {row['message']}")
    warnings = [row for row in rows if row["kind"] != LEFT_OUT]
    say(f"{counted(len(warnings), 'warning')}." if warnings else "No warnings.")
    about_rubrics = [warning for warning in warnings if warning["kind"] not in _ABOUT_A_JUDGE]
    broken = next((warning for warning in warnings if warning["kind"] == "judge-passes-everything"), None)
    if any(warning["kind"] == "distrusted-evidence" for warning in warnings):
        say(f"To undo the retirements on distrusted verdicts: {with_flags(_REINSTATE, flags)}")
    if broken:
        steps = "{first_step}-{last_step}".format(**broken["evidence"])
        say_next(with_flags(command("judge distrust", broken["subject"], steps=steps), " --dry-run"), flags)
    elif about_rubrics:
        say_next(command("why", about_rubrics[0]["subject"]), flags)


def _mismatch_line(mismatch: Mismatch) -> str:
    branch = f", branch {mismatch['branch']}" if mismatch["branch"] else ""
    what = " ".join(filter(None, (mismatch["type"].replace("_", " "), mismatch["subject"])))
    recorded, recomputed = (start_of(str(mismatch[side] or "nothing"), 200) for side in ("recorded", "recomputed"))
    return f"{mismatch['run']}{branch}, step {mismatch['step']}: {what}: recorded {recorded}, recomputed {recomputed}"


def replay(result: Replay) -> None:
    mismatches = result["mismatches"]
    if not result["decisions"] and not mismatches:
        return say(NOTHING_TO_REPLAY)
    for mismatch in mismatches[:_MISMATCHES_IN_TEXT]:
        say(_mismatch_line(mismatch))
    if len(mismatches) > _MISMATCHES_IN_TEXT:
        say(f"And {len(mismatches) - _MISMATCHES_IN_TEXT:,} more, which --json lists.")
    found = "1 mismatch" if len(mismatches) == 1 else f"{len(mismatches):,} mismatches"
    first = f", the first at step {mismatches[0]['step']}" if mismatches else ""
    say(f"Replayed {result['decisions']:,} decisions: {found}{first}.")


def verification(result: Verification) -> None:
    if result["ok"]:
        say(f"OK: {result['commits']:,} commits, {result['events']:,} events. Head: {result['head']}")
    for problem in result["problems"]:
        say(problem)


def _checkpoint(row: CheckpointRow) -> str:
    gone = ", which is gone" if row["on_disk"] is False else ""
    return f"{row['id']} ({row['path']}{gone})" if row["path"] else row["id"]


def _say_weights(result: Impact) -> None:
    updates = result["updates"]
    tainted = result["checkpoints"]
    clean = result["last_clean_checkpoint"]
    say(f"Updates that rested on them: {spans(updates) if updates else 'none'}.")
    if tainted:
        say(f"Checkpoints since the first such use: {len(tainted):,}, of {spans(row['step'] for row in tainted)}.")
    say(f"Last clean checkpoint: {_checkpoint(clean) if clean else 'none'}.")


def steps_text(steps: tuple[int, int] | None) -> str:
    return span(*steps) if steps else "every step"


def impact(result: Distrust, flags: str) -> None:
    steps = steps_text(result["steps"])
    lead = "Dry run, so nothing was written. " if result["dry_run"] else ""
    say(
        f"{lead}{result['judge']} {'would be' if result['dry_run'] else 'is'} distrusted on {steps}: "
        f"{counted(result['verdicts'], 'verdict')}, of which {result['replaced']:,} have another in their place."
    )
    if result["last_clean_step"] is not None:
        say(f"Retirements that rested on them: {len(result['retirements']):,}.")
        if result["retirements"]:
            _say_reviews(result["retirements"], {"passed": _evidence, "of these": "from_judge"})
        say(f"Other reviews that did: {len(result['other_decisions']):,}.")
        _say_weights(result)
    if result["retirements"]:
        when = "Once it is distrusted, to" if result["dry_run"] else "To"
        say(f"{when} undo those retirements: {with_flags(_REINSTATE, flags)}")
    if result["replaced"] < result["verdicts"]:
        within = " --steps {}-{}".format(*result["steps"]) if result["steps"] else ""
        say_next(f"rubricdb rejudge CONFIG --judge OTHER{within}", flags)
    else:
        say_next("rubricdb what-if", flags)
