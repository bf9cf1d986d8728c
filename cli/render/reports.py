"""How each report reads as text."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from .output import Columns, cell, percent, say, say_table

Row = dict[str, Any]

_SHOWN_KS = ("1", "2", "3", "4", "8", "16", "32", "64")


def _fields(*names: str) -> dict[str, str]:
    return {name.replace("_", " "): name for name in names}


def _interval(row: Row) -> str | None:
    return row["interval"] and " to ".join(f"{100 * bound:.1f}" for bound in row["interval"])


def _say_first(rows: Sequence[Row], limit: int, columns: Columns, empty: str, prose: Sequence[str] = ()) -> None:
    say_table(rows[:limit], columns, "" if rows else empty, prose)
    if len(rows) > limit:
        say(f"These are the first {limit}. --limit shows more.")


def runs(rows: Sequence[Row]) -> None:
    columns = _fields("run", "recipe", "step", "branch")
    made = {"made by": lambda row: "simulate (simulated)" if row["simulated"] else row["source"]}
    say_table(rows, columns | made, "The ledger has no runs yet.")
    for row in rows:
        for branch in row["branches"]:
            say(f"{row['run']}: branch {branch['branch']} goes on from step {branch['from_step']}: {branch['cause']}.")


def held_out(mean_reward: float | None, scores: Row | None) -> str:
    if not scores:
        return cell(mean_reward)
    passed = f"{percent(scores['mean_share'])} of rubrics passed"
    return passed if mean_reward is None else f"{cell(mean_reward)} ({passed})"


def stats(totals: Row) -> None:
    say(f"tasks        {totals['tasks']:,} ({totals['tasks_tried']:,} tried)")
    say(f"rollouts     {totals['rollouts']:,} ({totals['scored_rollouts']:,} with a reward)")
    say(f"verdicts     {totals['verdicts']:,}")
    say(f"mean reward  {cell(totals['mean_reward'])}")
    if scores := totals["rubric_scores"]:
        shares = f"{percent(scores['mean_share'])} passed; {percent(scores['all_passed'])} of rollouts pass all"
        say(f"own rubrics  {shares}; weighted {cell(scores['weighted'])}")
    for label, chances in (("pass@k", totals["pass_at_k"]), ("pass^k", totals["pass_hat_k"])):
        if chances:
            say(f"{label:<13}" + "  ".join(f"k={k}: {chances[k]:.3f}" for k in _SHOWN_KS if k in chances))


def _own_score(name: str, row: Row) -> str | None:
    return row["rubric_scores"] and percent(row["rubric_scores"][name])


def _stats_by_tag(rows: Sequence[Row]) -> None:
    columns: Columns = {
        "tag": lambda row: row["tag"] or "(no tag)",
        **_fields("rubrics", "rollouts"),
        "pass rate": lambda row: percent(row["pass_rate"]),
        "95% interval": _interval,
        **_fields("passed", "failed"),
        "n/a": "not_applicable",
        "errors": "errors",
        "weighted": lambda row: row["rubric_scores"] and row["rubric_scores"]["weighted"],
    }
    say_table(rows, columns, "No verdicts.")


def stats_by(rows: Sequence[Row], by: str) -> None:
    if by == "tag":
        return _stats_by_tag(rows)
    columns: Columns = _fields(by, "tasks", "rollouts", "scored_rollouts", "verdicts", "mean_reward")
    if any(row["rubric_scores"] for row in rows):
        own = {"own rubrics passed": "mean_share", "all passed": "all_passed"}
        columns = {**columns, **{label: partial(_own_score, name) for label, name in own.items()}}
    say_table(rows, columns, "No rollouts.")


def rubrics(rows: Sequence[Row]) -> None:
    columns: Columns = {
        **_fields("id", "version"),
        "status": lambda row: "superseded" if row["superseded"] else row["status"],
        "pass rate": lambda row: percent(row["pass_rate"]),
        "95% interval": _interval,
        **_fields("passed", "failed"),
        "n/a": "not_applicable",
        **_fields("errors", "capability"),
    }
    say_table(rows, columns, "No rubrics.")


def skills(rows: Sequence[Row]) -> None:
    for row in rows:
        tier = f" in the {row['tier']}, utility {row['utility']:.3g} after {row['uses']} uses" if row["tier"] else ""
        say(f"{row['id']}  {row['status']}{tier}")
        for revision in row["revisions"]:
            shown = (
                f"seen by {revision['seen_by']:,} rollouts in steps {revision['first_shown']}-{revision['last_shown']}"
            )
            audience = shown if revision["seen_by"] else "never shown"
            say(f"  v{revision['version']} from step {revision['step']}, {audience}:")
            say("    " + revision["text"].replace("\n", "\n    "))
    if not rows:
        say("No skills.")


def priorities(rows: Sequence[Row], limit: int) -> None:
    columns = _fields("task_type", "capability", "successes", "failures")
    empty = "No priorities: they need ARISE's sampler, and verdicts on a rubric that is in the pool."
    _say_first(rows, limit, columns | {"priority": lambda row: percent(row["priority"])}, empty)
    if rows and rows[0]["estimated"]:
        say("No sampler chose this run's tasks. These are what ARISE's would favour, given its verdicts.")


def rollouts(rows: Sequence[Row], limit: int) -> None:
    columns = _fields("id", "step", "task", "arm", "reward", "passed", "failed", "error")
    _say_first(rows, limit, columns, "No rollout matches.", prose=["error"])


def _content(message: Row) -> list[str]:
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    lines = [str(part.get("text", part) if isinstance(part, dict) else part) for part in parts if part]
    calls = message.get("tool_calls") or []
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else call
        lines.append(
            f"-> {function.get('name')}({function.get('arguments')})" if isinstance(function, dict) else str(call)
        )
    return "\n".join(lines).splitlines()


def transcript(rollout: Row) -> None:
    say(f"{rollout['id']}: task {rollout['task']}, step {rollout['step']}, {rollout['split']}, {rollout['arm']}")
    say(
        f"reward {cell(rollout['reward'])}, advantage {cell(rollout['advantage'])}" + ", cut off" * rollout["truncated"]
    )
    if rollout["imported_from"]:
        say(f"imported from {rollout['imported_from']}")
    if rollout["error"]:
        say(f"error: {rollout['error']}")
    if rollout["skills"]:
        say(f"skills shown: {', '.join(rollout['skills'])}")
    for message in rollout["messages"]:
        say(f"\n[{cell(message.get('role'))}]")
        for line in _content(message):
            say(f"  {line}")
    say()
    columns: Columns = {
        **_fields("rubric", "version", "outcome", "judge"),
        "counts": lambda row: "yes" if row["counts"] else "no",
        "reason": lambda row: row["reason"] or row["cause"],
    }
    say_table(rollout["verdicts"], columns, "No verdicts.")
    for finding in rollout["diagnosis"]:
        say(f"{finding['kind']} ({finding['tag']}): {finding['text']}")
    if shortened := max((row["shortened_by"] or 0 for row in rollout["verdicts"]), default=0):
        say(f"The judge was not shown {shortened:,} characters of this transcript (max_transcript_chars).")
    if calls := rollout["judge_calls"]:
        tokens = [sum(call[name] or 0 for call in calls) for name in ("prompt_tokens", "completion_tokens")]
        failed = sum(bool(call["error"]) for call in calls)
        say(
            f"Judge calls: {len(calls)} ({failed} failed), {tokens[0]:,} tokens in and {tokens[1]:,} out. "
            "--json has the raw replies."
        )


def history(rows: Sequence[Row], *, abridged: bool) -> None:
    from ...ledger.reports.history import EVERY_STEP

    def detail(row: Row) -> str | None:
        if row["overridden"]:
            return "overridden by a person"
        return f"{percent(row['passed'] / row['applicable'])}, {row['detail']}" if row["applicable"] else row["detail"]

    routine = Counter(row["kind"] for row in rows if abridged and row["kind"] in EVERY_STEP)
    shown = [row for row in rows if row["kind"] not in routine]
    columns = _fields("step", "action", "subject", "actor") | {"why": detail}
    say_table(
        shown, columns, "No decisions on the pool or the settings." if routine else "No decisions.", prose=["why"]
    )
    if routine:
        say(
            "Left out, and shown by --kind: "
            + ", ".join(f"{kind} ({count:,})" for kind, count in routine.items())
            + "."
        )


def checkup(result: Row) -> None:
    say(f"Run {result['run']}, with the weights of step {result['step']} and no guidance.")
    if result["rollouts"]:
        stats(result)
    figures: Columns = {
        "pass rate": lambda row: percent(row["pass_rate"]),
        "95% interval": _interval,
        **_fields("passed", "failed", "errors"),
    }
    if result["rubrics"]:
        say("\nOn the held-out tasks:")
        say_table(result["rubrics"], {**_fields("id", "status"), **figures}, "")
    if result["retention"]:
        say("\nRetired rubrics, on tasks of the window that retired them:")
        kept = {True: "yes", False: "NO", None: "no verdicts"}
        retained: Columns = {"retained": lambda row: kept[row["retained"]]}
        say_table(result["retention"], {**_fields("id", "retired_at_step"), **figures, **retained}, "")
