"""How the results of train, collect, worker, evaluate, retrain and simulate read as text."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from ...ledger.audit.commands import command
from ...ledger.reports.figures import percent
from .output import Columns, cell, fields, say, say_next, say_table
from .reports import PASS_RATE, stats

_CAUSES_NAMED = 3


def held_out(mean_reward: float | None, scores: Mapping[str, Any] | None) -> str:
    """An evaluation in a few words: its reward, the share of rubrics passed, or both."""
    if not scores:
        return cell(mean_reward)
    passed = f"{percent(scores['mean_share'])} of rubrics passed"
    return passed if mean_reward is None else f"{cell(mean_reward)} ({passed})"


def trained(result: Mapping[str, Any], flags: str) -> None:
    say(f"Run {result['run']} is at step {result['step']}, with weights {result['weights_sha256']}.")
    rows = result["held_out"]
    if rows:
        ends = [rows[0], rows[-1]] if len(rows) > 1 else rows
        results = (f"{held_out(row['mean_reward'], row['rubric_scores'])} at step {row['step']}" for row in ends)
        say(f"Held-out reward: {', '.join(results)}.")
    say(f"Checkpoint: {result['checkpoint']}")
    say_next("rubricdb stats --by step", flags)


def collected(result: Mapping[str, Any], flags: str) -> None:
    say(f"Run {result['run']} is at step {result['step']}. No weights were changed.")
    say_next("rubricdb rubrics", flags)
    say_next("rubricdb skill export skills", flags)


def worked(result: Mapping[str, Any]) -> None:
    ending = f"Run {result['run']} has finished." if result["finished"] else "Stopped."
    say(f"{ending} This worker stored {result['rollouts']:,} rollouts.")


def evaluation_warnings(problems: Sequence[str], retention: Sequence[Mapping[str, Any]]) -> list[str]:
    """The commonest causes of failed calls, and the retired rubrics that the weights no longer meet."""
    causes = Counter(problems).most_common()
    failures = [f"{n} calls failed: {cause}" for cause, n in causes[:_CAUSES_NAMED]]
    others = sum(n for _, n in causes[_CAUSES_NAMED:])
    if others:
        failures.append(f"Calls that failed for other causes: {others:,}. The tables rollouts and verdicts have each.")
    return failures + [
        f"{row['id']} retired at step {row['retired_at_step']}, and now passes {percent(row['pass_rate'])} "
        f"({row['passed']} of {row['passed'] + row['failed']}), below {100 * row['threshold']:g}%."
        for row in retention
        if row["retained"] is False
    ]


def evaluated(result: Any, *, is_trained: bool) -> None:
    played = f"with the weights of step {result['step']} and" if is_trained else f"at step {result['step']}, with"
    say(f"Run {result['run']}, {played} no guidance.")
    if result["rollouts"]:
        stats(result)
    figures: Columns[Any] = {**PASS_RATE, "errors": "errors"}
    if result["rubrics"]:
        say("\nOn the held-out tasks:")
        say_table(result["rubrics"], {**fields("id", "status"), **figures})
    if result["retention"]:
        say("\nRetired rubrics, on tasks of the window that retired them:")
        figures["retained"] = lambda row: {True: "yes", False: "NO", None: "no verdicts"}[row["retained"]]
        say_table(result["retention"], {**fields("id", "retired_at_step"), **figures})


def retrained(result: Mapping[str, Any]) -> None:
    say(f"Run {result['run']} was trained again up to step {result['step']}, with weights {result['weights_sha256']}.")
    steps = [str(row["step"]) for row in result["compared"] if row["matches"] == result["matches"]]
    if result["matches"]:
        say(f"They equal the run's, bit for bit, at each step that had a checkpoint: {', '.join(steps)}.")
    elif steps:
        say(f"They differ from the run's at step {steps[0]}. Other settings, ranks or hardware, or a GPU, can do that.")
    say(f"Saved in {result['checkpoint']}")


def simulated(result: Mapping[str, Any], retired: Sequence[str], flags: str, *, has_faults: bool) -> None:
    say(f"Run {result['run']} (simulated: no real model or judge) is at step {result['step']}.")
    say(f"Rubrics: {result['added']} added, {result['retired']} retired.")
    if has_faults:
        say_next(command("audit"), flags)
    else:
        say_next(command("why", retired[0]) if retired else command("stats", by="step"), flags)
