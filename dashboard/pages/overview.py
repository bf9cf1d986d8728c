"""The page of a run's rewards and curves, its latest decisions, and the count of its warnings."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import streamlit as st

from ...ledger.reports.curves import (
    StepMetrics,
    curves,
    held_out,
    open_rollouts,
    outcome_counts,
    overall,
    reward_counts,
)
from ...ledger.reports.figures import counted, percent, span, spans
from ...ledger.reports.lifetimes import latest_changes, pool_sizes
from ...ledger.reports.paging import Page
from ...ledger.reports.rubric_list import RubricSearch, list_rubrics
from ...ledger.reports.stats import stats
from .. import charts, comparing, html, url
from ..comparing import Line
from ..html import Noted
from ..view import View
from . import warnings

_CHANGES_SHOWN = 8
_RUBRICS_SHOWN = 5
_LONGEST_CRITERION = 200
_WHICH_REWARD = (
    "The task reward is the environment's. Trained on is the recipe's, in the groups that its gate kept. The terminal "
    "prints the first, or the second where verdicts make the reward; rubricdb stats prints their means over all steps."
)
_KS_SHOWN = ("1", "2", "4", "8", "16")


def _differ(steps: Sequence[Any], field: str, other: str) -> bool:
    """Whether `field` says anything that `other` does not."""
    pairs = ((row[field], row[other]) for row in steps if row[field] is not None)
    return any(theirs is None or not math.isclose(own, theirs) for own, theirs in pairs)


def _rewards(view: View) -> list[Line]:
    evaluations = [{"step": step, "reward": reward} for step, reward in view.ask(held_out).items()]
    return [Line("training", "reward", view.ask(curves)), Line("held-out", "reward", evaluations)]


def _trained_on(view: View) -> list[Line]:
    steps = view.ask(curves)
    turns = groupby(steps, itemgetter("trains_generator"))
    rows = [{**row, "part": number} for number, (_, turn) in enumerate(turns) for row in turn]
    lines = [Line("trained on", "trained_reward", [row for row in rows if not row["trains_generator"]])]
    if any(row["trains_generator"] for row in rows):
        lines.append(Line("Generator's", "trained_reward", [row for row in rows if row["trains_generator"]]))
    if _differ(steps, "earned_reward", "reward"):
        lines.append(Line("before the gate", "earned_reward", steps))
    return lines


def _is_reshaped(view: View) -> bool:
    return _differ(view.ask(curves), "trained_reward", "reward")


def _share_of_equal_rewards(view: View) -> Noted | None:
    steps = [row for row in view.ask(curves) if not row["abandoned"]]
    share = overall(steps, "equal_rewards", "groups")
    groups = counted(sum(row["groups"] for row in steps), "group")
    return None if share is None else Noted(percent(share), f"of {groups} in {_span_of(steps)}")


def _span_of(steps: Sequence[StepMetrics]) -> str:
    return span(steps[0]["step"], steps[-1]["step"])


def _pool(view: View) -> list[Line]:
    sizes = view.ask(pool_sizes)
    lines = [Line("rubrics", "rubrics", sizes), Line("active skills", "skills", sizes)]
    return [line for line in lines if any(row[line.field] for row in sizes)]


def _groups(view: View) -> list[Line]:
    steps = view.ask(curves)
    lines = [Line("equal rewards", "equal_rewards", steps), Line("no advantage", "no_signal", steps)]
    return lines if _differ(steps, "no_signal", "equal_rewards") else lines[:1]


def _metrics(**labels: str) -> Callable[[View], list[Line]]:
    return lambda view: [Line(label, field, view.ask(curves)) for field, label in labels.items()]


class _Chart(NamedTuple):
    title: str
    lines: Callable[[View], list[Line]]
    y: charts.Spec
    lacking: str | None = None  # What to say that a run lacks, if it has no such chart.


_CHARTS = (
    _Chart("Task reward", _rewards, charts.amount("value", "Mean reward"), "task rewards"),
    _Chart("Reward trained on", _trained_on, charts.amount("value", "Mean reward")),
    _Chart("Pool", _pool, charts.amount("value", "In the pool", count=True), "rubrics"),
    _Chart(
        "Groups with equal rewards",
        _groups,
        charts.amount("value", "Share of groups", share=True, whole_range=True),
        "groups with rewards to compare",
    ),
    _Chart(
        "Judge errors",
        _metrics(judge_errors="errors"),
        charts.amount("value", "Share of verdicts", share=True),
        "verdicts",
    ),
    _Chart(
        "Tokens",
        _metrics(generated_tokens="generated", judge_tokens="judge and reflector"),
        charts.amount("value", "Tokens in a step", count=True),
        "counts of tokens",
    ),
    _Chart("Loss", _metrics(loss="loss"), charts.amount("value", "Loss")),
)


def _curves(views: Sequence[View]) -> None:
    cells = comparing.cells()
    lacking = []
    for chart in _CHARTS:
        if chart.lines is _trained_on and not any(map(_is_reshaped, views)):
            continue
        by_run = [chart.lines(view) for view in views]
        if chart.lacking and not comparing.has_values(by_run[0]):
            lacking.append(chart.lacking)
        if any(map(comparing.has_values, by_run)):
            with next(cells):
                html.title(chart.title)
                comparing.draw(views, by_run, chart.y, stairs=chart.lines is _pool)
                equal = _share_of_equal_rewards(views[0]) if chart.lines is _groups else None
                if equal:
                    html.faint(f"{views[0].name}: equal rewards in {equal.value} {equal.note}.")
    health = html.link("Training health", url.address("health", versus=[view.name for view in views[1:]]))
    html.links(health, html.box("faint", f"{views[0].name} has no {', no '.join(lacking)}." if lacking else ""))


def _line(note: str, *parts: str) -> str:
    """One line of a list, with a faint note after it."""
    return html.box("row", html.box("line", *parts), html.box("faint", note))


def _most_failed(view: View) -> None:
    lines = []
    for row in view.ask(list_rubrics, RubricSearch(), Page(_RUBRICS_SHOWN)):
        if row["failed"]:
            address = url.address("rubrics", rubric=row["id"])
            criterion = html.link(row["criterion"] or row["id"], address, _LONGEST_CRITERION)
            fails = f"{row['failed']:,} of {row['failed'] + row['passed']:,} failed"
            lines.append(_line(fails, criterion))
    if lines:
        html.title("The rubrics that failed most")
        html.write(html.box("lines", *lines))


def _one_step(view: View) -> None:
    """What an import of one step has in place of curves."""
    rewards = {f"{row['reward']:.4g}": row["rollouts"] for row in view.ask(reward_counts)[::-1]}
    outcomes = {name.replace("_", " "): count for name, count in view.ask(outcome_counts).items()}
    every = {"Rollouts by reward": rewards, "Verdicts that count": outcomes}
    cells = comparing.cells()
    for title, counts in every.items():
        rows = [{"label": label, "value": count, "series": title} for label, count in counts.items()]
        if rows:
            with next(cells):
                html.title(title)
                charts.bars(rows, charts.amount("value", "", count=True), {title: charts.BLUE})
    if not any(every.values()):
        html.notice("No rollout has a reward or a verdict, so there is nothing to chart.")
    _most_failed(view)


def _reward_tile(steps: Sequence[StepMetrics], field: str, count: str) -> Noted | None:
    """The last step's mean, as the terminal printed it, and the mean of all steps, as `stats` prints it."""
    rows: list[Any] = [row for row in steps if row[count]]
    if not rows:
        return None
    last = rows[-1]
    notes = [f"step {last['step']:,}" + (", Generator" if last["trains_generator"] else "")]
    if len(rows) > 1:
        notes.append(f"{_span_of(steps)}: {overall(rows, field, count):.4g}")
    return Noted(f"{last[field]:.4g}", html.joined(html.box("text", note) for note in notes))


def _tiles(view: View, steps: Sequence[StepMetrics], *, has_curves: bool) -> None:
    """The figures of the finished steps."""
    unfinished = view.ask(open_rollouts)
    tiles = {
        "Step": Noted(view.step, f"{spans(unfinished)} under way" if unfinished else "") if has_curves else None,
        "Task reward": _reward_tile(steps, "reward", "scored"),
        "Trained on": _reward_tile(steps, "trained_reward", "trained") if _is_reshaped(view) else None,
    }
    evaluated = [(step, reward) for step, reward in view.ask(held_out).items() if reward is not None]
    if evaluated:
        step, reward = evaluated[-1]
        tiles["Held-out"] = Noted(f"{reward:.4g}", f"after step {step:,}" if step else "before training")
    tiles["Rollouts"] = Noted(sum(row["rollouts"] for row in steps), _span_of(steps))
    tiles["Equal rewards"] = None if has_curves else _share_of_equal_rewards(view)
    rubrics = view.ask(pool_sizes)[-1]["rubrics"]
    if rubrics:
        tiles["Rubrics"] = Noted(rubrics, "in the pool")
    html.tiles({name: tile for name, tile in tiles.items() if tile})
    if tiles["Trained on"]:
        html.faint(_WHICH_REWARD)


def _totals(view: View) -> None:
    totals = view.ask(stats)
    tiles: dict[str, Any] = {
        "Tasks": Noted(totals["tasks"], f"{totals['tasks_tried']:,} tried"),
        "With a reward": Noted(totals["scored_rollouts"], f"of {counted(totals['rollouts'], 'rollout')}"),
        "Verdicts": totals["verdicts"],
    }
    scores = totals["rubric_scores"]
    if scores:
        more = f"{percent(scores['all_passed'])} of rollouts pass all; weighted {html.figure(scores['weighted'])}"
        tiles["Own rubrics passed"] = Noted(percent(scores["mean_share"]), more)
    for k in (k for k in _KS_SHOWN if k in totals["pass_at_k"]):
        tiles[f"pass@{k}"] = Noted(f"{totals['pass_at_k'][k]:.3f}", f"pass^{k} is {totals['pass_hat_k'][k]:.3f}")
    html.tiles(tiles)


def _changes(view: View) -> None:
    changes = view.ask(latest_changes, _CHANGES_SHOWN)
    if not changes:
        return
    html.title("Latest changes to the pool")
    # Not a table, for which the server would load pandas and the browser its grid before the first chart.
    lines = []
    for row in changes:
        when = f"step {row['step']:,}, by {row['actor']}"
        lines.append(_line(when, html.badge(row["action"]), " ", html.to_rubric(row["rubric"])))
    html.write(html.box("lines", *lines))
    html.links(html.link("All decisions", url.address("history")))


def show(view: View) -> None:
    steps = [row for row in view.ask(curves) if not row["abandoned"]]
    if not steps:
        so_far = sum(view.ask(open_rollouts).values())
        if so_far:
            return html.notice(f"No step has finished yet. The first has {counted(so_far, 'rollout')} so far.")
        return html.notice("This run has no rollouts yet. They show here as they come.")
    top = st.empty()
    with top:
        warnings.summary(view, view.source.auditor.finished(view.name, view.at_step))
    has_curves = len(steps) > 1 or view.run_row["driven"]
    _tiles(view, steps, has_curves=has_curves)
    views = comparing.pick_runs(view)
    if has_curves or len(views) > 1:
        _curves(views)
    else:
        _one_step(view)
    if url.switch("Totals and pass@k", "totals", default=not has_curves):
        _totals(view)
    _changes(view)
    with top:  # Last, so that no chart waits for the audit.
        warnings.summary(view, warnings.audit_of(view))
