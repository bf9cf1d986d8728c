"""How the comparisons of two judges, and of two runs, read as text."""

from collections.abc import Callable, Sequence
from typing import Any

from .output import SIMULATED, Columns, cell, percent, say, say_next, say_table
from .reports import Row

_ROWS_IN_TEXT = 15
_TYPES_IN_TEXT = 5
_NO_PAIRS = "There is no rollout and rubric on which both gave a pass or a fail."


def _kappa(row: Row) -> str:
    return "undefined" if row["kappa"] is None else f"{row['kappa']:.3f}"


def _say_some(rows: Sequence[Row], columns: Columns, prose: Sequence[str] = ()) -> None:
    say_table(rows[:_ROWS_IN_TEXT], columns, "None.", prose)
    if len(rows) > _ROWS_IN_TEXT:
        say(f"And {len(rows) - _ROWS_IN_TEXT:,} more, which --json lists.")


def agreement(result: Row, flags: str) -> None:
    from ...ledger.audit.commands import command

    (first, second), counts, differing = result["judges"], result["confusion"], result["disagreements"]
    if not result["pairs"]:
        return say(_NO_PAIRS)
    say(f"{first} and {second} agree on {percent(result['agreement'])} of {result['pairs']:,} verdicts.")
    say(f"Cohen's kappa is {_kappa(result)}.\n")
    columns: Columns = {"": lambda own: f"{first}: {own}"}
    others = {f"{second}: {other}": lambda own, other=other: counts[f"{own}_{other}"] for other in ("pass", "fail")}
    say_table(["pass", "fail"], {**columns, **others}, "")
    if differing:
        say()
        sides = {f"{first} says": "first", f"{second} says": "second"}
        reason: Columns = {"reason": lambda row: row["first_reason"] or row["second_reason"]}
        _say_some(differing, {"rollout": "rollout", "rubric": "rubric", **sides, **reason}, ["reason"])
        say_next(command("show", differing[0]["rollout"]), flags)


def agreement_by(rows: Sequence[Row], by: str, first: str, second: str) -> None:
    names = {"pass_pass": "both pass", "fail_fail": "both fail"}
    names |= {"pass_fail": f"only {first} passes", "fail_pass": f"only {second} passes"}
    columns: Columns = {
        by: by,
        **({"version": "version"} if any(row.get("version", 1) > 1 for row in rows) else {}),
        "pairs": "pairs",
        "agreement": lambda row: percent(row["agreement"]),
        "kappa": "kappa",
        **{label: lambda row, name=name: row["confusion"][name] for name, label in names.items()},
        "such as": lambda row: row["disagreements"][0]["rollout"] if row["disagreements"] else None,
    }
    say_table(sorted(rows, key=lambda row: row["agreement"]) if by == "rubric" else rows, columns, _NO_PAIRS)


def _points(change: float | None) -> str | None:
    return None if change is None else f"{100 * change:+.1f}"


def _paired(label: str, paired: Row) -> Row:
    interval = " (95% interval {:+.3g} to {:+.3g})".format(*paired["interval"]) if paired["interval"] else ""
    name = f"{label}, on {paired['tasks']:,} common task{'s' * (paired['tasks'] != 1)}"
    return {
        "name": name,
        "a": cell(paired["a"]),
        "b": cell(paired["b"]),
        "change": f"{paired['change']:+.3g}{interval}",
    }


def _totals(result: Row) -> list[Row]:
    def row(name: str, field: str, shown: Callable[[Any], str] = cell) -> Row:
        return {"name": name, "change": ""} | {side: shown(result[side][field]) for side in "ab"}

    held_out = result["held_out"]
    length = "mean_tokens" if all(result[side]["mean_tokens"] is not None for side in "ab") else "mean_chars"
    return [
        row("rollouts", "rollouts"),
        row("mean reward", "mean_reward"),
        *([_paired("reward", result["reward"])] if result["reward"]["tasks"] else []),
        *(
            [_paired("held-out reward at steps {} and {}".format(*held_out["steps"]), held_out)]
            if held_out["tasks"]
            else []
        ),
        row(f"mean length in {'tokens' if length == 'mean_tokens' else 'characters'}", length),
        row("cut off", "truncated", percent),
        row("broken off", "broken_off", percent),
        row("guided", "guided", percent),
        row("judge errors", "judge_errors", percent),
    ]


def _rubrics(result: Row) -> None:
    rows = sorted(result["rubrics"], key=lambda row: -abs(row["change"] or 0))
    on = "on the common tasks" if result["common_tasks"] else "on all tasks, since none is common"
    say(f"\nRubrics that both have, {on}:")
    rates = {side.upper(): lambda row, side=side: _rate(row[side]) for side in "ab"}
    _say_some(rows, {"rubric": "id", **rates, "points": lambda row: _points(row["change"])})
    for label, name in (("Worded otherwise", "reworded"), ("Only in A", "only_in_a"), ("Only in B", "only_in_b")):
        if ids := result[name]:
            more = f" and {len(ids) - _TYPES_IN_TEXT:,} more" * (len(ids) > _TYPES_IN_TEXT)
            say(f"{label}: {', '.join(ids[:_TYPES_IN_TEXT])}{more}.")


def _rate(counts: Row) -> str:
    return f"{percent(counts['pass_rate'])} of {counts['passed'] + counts['failed']:,}"


def _judges(side: Row) -> str:
    named = (
        one["judge"] + f" ({', '.join(one['fingerprints'])})" * bool(one["fingerprints"]) for one in side["judges"]
    )
    return ", ".join(named) or "none"


def diff(result: Row) -> None:
    from ...ledger.reports.figures import span

    a, b = result["a"], result["b"]
    for label, side in (("A", a), ("B", b)):
        steps = span(side["first_step"], side["last_step"])
        say(f"{label} is {side['run']} ({side['split']}), {steps}. Judges: {_judges(side)}.")
    say()
    say_table(_totals(result), {"": "name", "A": "a", "B": "b", "change": "change"}, "")
    _rubrics(result)
    if moved := [row for row in result["task_mix"] if row["a"] != row["b"]]:
        say("\nTask types whose share of the rollouts moved most:")
        shares = {side.upper(): lambda row, side=side: percent(row[side]) for side in "ab"}
        say_table(moved[:_TYPES_IN_TEXT], {"task type": "task_type", **shares}, "")
    if result["settings"] is not None:
        say()
        changed = [{"setting": name, "A": old, "B": new} for name, (old, new) in result["settings"].items()]
        say_table(changed, {name: name for name in ("setting", "A", "B")}, "The settings are the same.", ["A", "B"])
    if a["simulated"] or b["simulated"]:
        say(
            SIMULATED
            if a["run"] == b["run"]
            else "Simulated, with no real model or judge: "
            + ", ".join(side["run"] for side in (a, b) if side["simulated"])
            + "."
        )
