"""How the comparisons of two judges, and of two runs, read as text."""

from collections.abc import Callable, Sequence
from typing import Any

from ...ledger.audit.commands import command
from ...ledger.audit.explanation import SIMULATED
from ...ledger.audit.results import (
    Agreement,
    Diff,
    DiffSide,
    Disagreement,
    GroupAgreement,
    PairedReward,
    RubricChange,
    SideRate,
    TaskShare,
)
from ...ledger.reports.figures import counted, listed, percent, span
from .output import Columns, cell, fields, say, say_next, say_table

_ROWS_COMPARED = 15
_NAMES_IN_TEXT = 5
_NO_PAIRS = "There is no rollout and rubric on which both gave a pass or a fail."


def agreement(result: Agreement, flags: str) -> None:
    if not result["pairs"]:
        return say(_NO_PAIRS)
    first, second = result["judges"]
    say(f"{first} and {second} agree on {percent(result['agreement'])} of {result['pairs']:,} verdicts.")
    kappa = "undefined" if result["kappa"] is None else f"{result['kappa']:.3f}"
    say(f"Cohen's kappa is {kappa}.\n")
    confusion: Columns[str] = {
        "": lambda own: f"{first}: {own}",
        f"{second}: pass": lambda own: result["confusion"][f"{own}_pass"],
        f"{second}: fail": lambda own: result["confusion"][f"{own}_fail"],
    }
    say_table(["pass", "fail"], confusion)
    if result["disagreements"]:
        say()
        columns: Columns[Disagreement] = {
            **fields("rollout", "rubric"),
            f"{first} says": "first",
            f"{second} says": "second",
            "reason": lambda row: row["first_reason"] or row["second_reason"],
        }
        say_table(result["disagreements"], columns, prose=["reason"], limit=_ROWS_COMPARED)
        say_next(command("show", result["disagreements"][0]["rollout"]), flags)


def agreement_by(rows: Sequence[GroupAgreement], by: str, first: str, second: str) -> None:
    version = ["version"] if any(row.get("version", 1) > 1 for row in rows) else []
    columns: Columns[GroupAgreement] = {
        **fields(by, *version, "pairs"),
        "agreement": lambda row: percent(row["agreement"]),
        "kappa": "kappa",
        "both pass": lambda row: row["confusion"]["pass_pass"],
        "both fail": lambda row: row["confusion"]["fail_fail"],
        f"only {first} passes": lambda row: row["confusion"]["pass_fail"],
        f"only {second} passes": lambda row: row["confusion"]["fail_pass"],
        "such as": lambda row: row["disagreements"][0]["rollout"] if row["disagreements"] else None,
    }
    say_table(sorted(rows, key=lambda row: row["agreement"] or 0) if by == "rubric" else rows, columns, _NO_PAIRS)


def _say_totals(result: Diff) -> None:
    rows = []

    def add(name: str, field: str, shown: Callable[[Any], str] = cell) -> None:
        rows.append({"": name, "A": shown(result["a"][field]), "B": shown(result["b"][field]), "change": ""})

    def add_paired(name: str, paired: PairedReward) -> None:
        if paired["tasks"]:
            interval = " (95% interval {:+.3g} to {:+.3g})".format(*paired["interval"]) if paired["interval"] else ""
            name += f", on {counted(paired['tasks'], 'common task')}"
            rows.append({"": name, "A": paired["a"], "B": paired["b"], "change": f"{paired['change']:+.3g}{interval}"})

    add("rollouts", "rollouts")
    add("mean reward", "mean_reward")
    add_paired("reward", result["reward"])
    add_paired("held-out reward at steps {} and {}".format(*result["held_out"]["steps"]), result["held_out"])
    if result["a"]["mean_tokens"] is None or result["b"]["mean_tokens"] is None:
        add("mean length in characters", "mean_chars")
    else:
        add("mean length in tokens", "mean_tokens")
    add("cut off", "truncated", percent)
    add("broken off", "broken_off", percent)
    add("guided", "guided", percent)
    add("judge errors", "judge_errors", percent)
    say_table(rows, fields("", "A", "B", "change"))


def _rate(counts: SideRate) -> str:
    return f"{percent(counts['pass_rate'])} of {counts['passed'] + counts['failed']:,}"


def _say_rubrics(result: Diff) -> None:
    on = "on the common tasks" if result["common_tasks"] else "on all tasks, since none is common"
    say(f"\nRubrics that both have, {on}:")
    columns: Columns[RubricChange] = {
        "rubric": "id",
        "A": lambda row: _rate(row["a"]),
        "B": lambda row: _rate(row["b"]),
        "points": lambda row: None if row["change"] is None else f"{100 * row['change']:+.1f}",
    }
    rows = sorted(result["rubrics"], key=lambda row: -abs(row["change"] or 0))
    say_table(rows, columns, "None.", limit=_ROWS_COMPARED)
    others = {
        "Worded otherwise": result["reworded"],
        "Only in A": result["only_in_a"],
        "Only in B": result["only_in_b"],
    }
    for label, ids in others.items():
        if ids:
            say(f"{label}: {listed(ids, _NAMES_IN_TEXT, '--json')}.")


def _say_side(label: str, side: DiffSide) -> None:
    judges = [
        f"{one['judge']} ({', '.join(one['fingerprints'])})" if one["fingerprints"] else one["judge"]
        for one in side["judges"]
    ]
    steps = span(side["first_step"], side["last_step"])
    say(f"{label} is {side['run']} ({side['split']}), {steps}. Judges: {', '.join(judges) or 'none'}.")


def diff(result: Diff) -> None:
    a = result["a"]
    b = result["b"]
    _say_side("A", a)
    _say_side("B", b)
    say()
    _say_totals(result)
    _say_rubrics(result)
    moved = [row for row in result["task_mix"] if row["a"] != row["b"]]
    if moved:
        say("\nTask types whose share of the rollouts moved most:")
        shares: Columns[TaskShare] = {"A": lambda row: percent(row["a"]), "B": lambda row: percent(row["b"])}
        say_table(moved, {**fields("task_type"), **shares}, limit=_NAMES_IN_TEXT)
    if result["settings"] is not None:
        say()
        changed = [{"setting": name, "A": old, "B": new} for name, (old, new) in result["settings"].items()]
        say_table(changed, fields("setting", "A", "B"), "The settings are the same.", prose=["A", "B"])
    simulated = ", ".join(side["run"] for side in (a, b) if side["simulated"])
    if simulated:
        say(SIMULATED if a["run"] == b["run"] else f"Simulated, with no real model or judge: {simulated}.")
