"""How each report reads as text."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, cast

from ...ledger.audit.explanation import SIMULATED
from ...ledger.reports.figures import interval_text, percent
from ...ledger.reports.history import EVERY_STEP, HistoryRow
from ...ledger.reports.rollouts import RolloutDetails, RolloutRow, VerdictRow, content_parts, tool_calls
from ...ledger.reports.rubrics import PassRate, RubricRow
from ...ledger.reports.runs import RunRow
from ...ledger.reports.sampling import PriorityRow
from ...ledger.reports.skills import SkillRow
from ...ledger.reports.stats import GroupStats, ScoredTotals, Stats, TagStats
from ...schemas.sequences import REFUSED_CALLS, message_labels
from .output import Columns, cell, fields, note, say, say_table

_SHOWN_KS = ("1", "2", "3", "4", "8", "16", "32", "64")
_MORE = "These are the first {limit:,} of {total:,}. --limit shows more."
PASS_RATE: Columns[PassRate] = {
    "pass rate": lambda row: percent(row["pass_rate"]),
    "95% interval": lambda row: interval_text(row["interval"]),
    **fields("passed", "failed"),
}


def label(runs: Sequence[RunRow]) -> None:
    if any(row["simulated"] for row in runs):
        say(SIMULATED)


def runs(rows: Sequence[RunRow], hidden: int, tag: str | None) -> None:
    columns: Columns[RunRow] = {
        **fields("run", "recipe", "step", "branch"),
        "made by": lambda row: "simulate (simulated)" if row["simulated"] else row["source"],
    }
    if any(row["tags"] for row in rows):
        columns = {**columns, "tags": lambda row: ", ".join(row["tags"]) or None}
    if any(row["archived"] for row in rows):
        columns = {**columns, "status": lambda row: "archived" if row["archived"] else None}
    say_table(rows, columns, "No run to list." if hidden or tag is not None else "The ledger has no runs yet.")
    if hidden:
        say(f"And {hidden:,} archived, which --all lists.")
    for row in rows:
        for branch in row["branches"]:
            say(f"{row['run']}: branch {branch['branch']} goes on from step {branch['from_step']}: {branch['cause']}.")


def run_labels(row: RunRow) -> None:
    status = "archived" if row["archived"] else "not archived"
    say(f"Run {row['run']} is {status}. Its tags: {', '.join(row['tags']) or 'none'}.")


def stats(totals: Stats | ScoredTotals) -> None:
    say(f"tasks        {totals['tasks']:,} ({totals['tasks_tried']:,} tried)")
    say(f"rollouts     {totals['rollouts']:,} ({totals['scored_rollouts']:,} with a reward)")
    say(f"verdicts     {totals['verdicts']:,}")
    say(f"mean reward  {cell(totals['mean_reward'])}")
    if totals.get("mean_trained_reward") is not None:
        say(f"trained on   {cell(totals.get('mean_trained_reward'))} (the mean reward behind the advantages)")
    scores = totals["rubric_scores"]
    if scores:
        shares = f"{percent(scores['mean_share'])} passed; {percent(scores['all_passed'])} of rollouts pass all"
        say(f"own rubrics  {shares}; weighted {cell(scores['weighted'])}")
    for label, chances in (("pass@k", totals["pass_at_k"]), ("pass^k", totals["pass_hat_k"])):
        if chances:
            say(f"{label:<13}" + "  ".join(f"k={k}: {chances[k]:.3f}" for k in _SHOWN_KS if k in chances))
    if not totals["pass_at_k"].keys() <= set(_SHOWN_KS):
        say(f"{'':<13}--json has every k up to {len(totals['pass_at_k'])}.")


def _stats_by_tag(rows: Sequence[TagStats]) -> None:
    columns: Columns[TagStats] = {
        "tag": lambda row: row["tag"] or "(no tag)",
        **fields("rubrics", "rollouts"),
        **PASS_RATE,
        "n/a": "not_applicable",
        "errors": "errors",
        "weighted": lambda row: row["rubric_scores"] and row["rubric_scores"]["weighted"],
    }
    say_table(rows, columns, "No verdicts.")


def stats_by(rows: Sequence[GroupStats | TagStats], by: str) -> None:
    if by == "tag":
        return _stats_by_tag(cast(Sequence[TagStats], rows))
    columns: Columns[Stats] = {**fields(by, "tasks", "rollouts", "scored_rollouts", "verdicts", "mean_reward")}
    if any(row["mean_trained_reward"] is not None for row in rows):
        columns["trained on"] = "mean_trained_reward"
    if any(row["rubric_scores"] for row in rows):
        columns["own rubrics passed"] = lambda row: row["rubric_scores"] and percent(row["rubric_scores"]["mean_share"])
        columns["all passed"] = lambda row: row["rubric_scores"] and percent(row["rubric_scores"]["all_passed"])
    say_table(rows, columns, "No rollouts.")


def rubrics(rows: Sequence[RubricRow]) -> None:
    columns: Columns[RubricRow] = {
        **fields("id", "version"),
        "status": lambda row: "superseded" if row["superseded"] else row["status"],
        **PASS_RATE,
        "n/a": "not_applicable",
        **fields("errors", "capability"),
    }
    say_table(rows, columns, "No rubrics.")


def skills(rows: Sequence[SkillRow]) -> None:
    for row in rows:
        tier = f" in the {row['tier']}, utility {row['utility']:.3g} after {row['uses']} uses" if row["tier"] else ""
        say(f"{row['id']}  {row['status']}{tier}")
        for revision in row["revisions"]:
            steps = f"steps {revision['first_shown']}-{revision['last_shown']}"
            audience = f"seen by {revision['seen_by']:,} rollouts in {steps}" if revision["seen_by"] else "never shown"
            say(f"  v{revision['version']} from step {revision['step']}, {audience}:")
            say("    " + revision["text"].replace("\n", "\n    "))
    if not rows:
        say("No skills.")


def priorities(rows: Sequence[PriorityRow], limit: int) -> None:
    columns: Columns[PriorityRow] = {
        **fields("task_type", "capability", "successes", "failures"),
        "priority": lambda row: percent(row["priority"]),
    }
    empty = "No priorities: they need ARISE's sampler, and verdicts on a rubric that is in the pool."
    say_table(rows, columns, empty, limit=limit, more=_MORE)
    if rows and rows[0]["estimated"]:
        say("No sampler chose this run's tasks. These are what ARISE's would favour, given its verdicts.")


def rollouts(rows: Sequence[RolloutRow], total: int) -> None:
    version = ["version"] if rows and rows[0]["version"] else []
    columns = fields("id", "step", "task", "arm", "reward", *version, "passed", "failed", "error")
    say_table(rows, columns, "" if total else "No rollout matches.", prose=["error"])
    if len(rows) < total:
        say(_MORE.format(limit=len(rows), total=total))


def note_limit(shown: int, total: int) -> None:
    """For JSON, whose list has no room to say that it was cut."""
    if shown < total:
        note(_MORE.format(limit=shown, total=total))


def _content(message: dict[str, Any]) -> list[str]:
    lines = [str(part.get("text", part) if isinstance(part, dict) else part) for part in content_parts(message) if part]
    if message.get("reasoning_content"):
        lines.insert(0, f"<think>{message['reasoning_content']}</think>")
    for call in tool_calls(message):
        lines.append(call if isinstance(call, str) else f"-> {call.get('name')}({call.get('arguments')})")
    return "\n".join(lines).splitlines()


def transcript(rollout: RolloutDetails) -> None:
    say(f"{rollout['id']}: task {rollout['task']}, step {rollout['step']}, {rollout['split']}, {rollout['arm']}")
    cut_off = ", cut off" if rollout["truncated"] else ""
    say(f"reward {cell(rollout['reward'])}, advantage {cell(rollout['advantage'])}{cut_off}")
    if rollout["imported_from"]:
        say(f"imported from {rollout['imported_from']}")
    if rollout["error"]:
        say(f"error: {rollout['error']}")
    refusals = (rollout["details"] or {}).get(REFUSED_CALLS)
    for cause in refusals if isinstance(refusals, list) else ():
        say(f"the gateway refused a call: {cause}")
    if rollout["skills"]:
        say(f"skills shown: {', '.join(rollout['skills'])}")
    for position, message in enumerate(rollout["messages"], 1):
        say(f"\nM{position} [{', '.join([cell(message.get('role')), *message_labels(message)])}]")
        for line in _content(message):
            say(f"  {line}")
    say()
    columns: Columns[VerdictRow] = {
        **fields("rubric", "version", "outcome", "judge"),
        "counts": lambda row: "yes" if row["counts"] else "no",
        "reason": lambda row: row["reason"] or row["cause"],
    }
    say_table(rollout["verdicts"], columns, "No verdicts.")
    for finding in rollout["diagnosis"]:
        say(f"{finding['kind']} ({finding['tag']}): {finding['text']}")
    unseen = max((row["shortened_by"] or 0 for row in rollout["verdicts"]), default=0)
    if unseen:
        say(f"The judge was not shown {unseen:,} characters of this transcript (max_transcript_chars).")
    calls = rollout["judge_calls"]
    if calls:
        failed = sum(bool(call["error"]) for call in calls)
        tokens_in = sum(call["prompt_tokens"] or 0 for call in calls)
        tokens_out = sum(call["completion_tokens"] or 0 for call in calls)
        tokens = f"{tokens_in:,} tokens in and {tokens_out:,} out"
        say(f"Judge calls: {len(calls)} ({failed} failed), {tokens}. --json has the raw replies.")


def history(rows: Sequence[HistoryRow], *, abridged: bool) -> None:
    def detail(row: HistoryRow) -> str | None:
        if row["overridden"]:
            return "overridden by a person"
        return f"{percent(row['passed'], row['applicable'])}, {row['detail']}" if row["applicable"] else row["detail"]

    routine = Counter(row["kind"] for row in rows if abridged and row["kind"] in EVERY_STEP)
    shown = [row for row in rows if row["kind"] not in routine]
    empty = "No decisions on the pool or the settings." if routine else "No decisions."
    say_table(shown, {**fields("step", "action", "subject", "actor"), "why": detail}, empty, prose=["why"])
    if routine:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in routine.items())
        say(f"Left out, and shown by --kind: {kinds}.")


def sql(rows: Sequence[dict[str, Any]], names: Sequence[str]) -> None:
    """Prints a query's rows, with every digit of a float."""
    texts = [{name: None if value is None else str(value) for name, value in row.items()} for row in rows]
    say_table(texts, {name: name for name in names}, "No rows.")
