"""The page of what the sampler favours, by what rule, and which tasks it has picked."""

from collections.abc import Sequence
from itertools import cycle, pairwise

import streamlit as st

from ...ledger.reports.favourites import FavouriteTask, PlayedTask, count_played_tasks, played_tasks, vade_favourites
from ...ledger.reports.figures import counted
from ...ledger.reports.sampling import PriorityHistory, PriorityRow, coverage, picks, priorities_over_time
from ...ledger.reports.settings import settings_of
from ...schemas.parts import AdaptiveSampler, EnvironmentSampler, OwnPart, SamplerPart, UniformSampler, VadeSampler
from .. import charts, html, tables, url
from ..tables import Column
from ..view import View

_PROMISE = "p(1\u2212p)²"
_ROWS = 10
_ROW_HEIGHT = 20
_FEWEST_STEPS_CHARTED = 3


def _rule(sampler: SamplerPart) -> tuple[str, str]:
    """How a sampler picks, in a sentence, and what its other settings do."""
    match sampler:
        case UniformSampler():
            return "It has no favourites: it shuffles the tasks, and takes each once before it takes any again.", ""
        case EnvironmentSampler():
            return "It has no favourites: each environment in turn gives the next of its own shuffled tasks.", ""
        case OwnPart():
            settings = ", ".join(f"{name} = {value!r}" for name, value in (sampler.model_extra or {}).items())
            return "Its rule is in your own code, and the ledger holds only its picks.", settings
    draw = f"a success rate p from Beta({sampler.prior:g} + successes, {sampler.prior:g} + failures)"
    best = f"{_PROMISE}, which peaks where a third succeed"
    decay = f"Old counts are scaled by {sampler.update_decay:g} when new ones come, or else by {sampler.idle_decay:g}."
    if isinstance(sampler, VadeSampler):
        return f"For each task it draws {draw}, and takes the tasks with the largest {best}.", decay
    return (
        f"For each task type and capability it draws {draw}, and picks among them in proportion to {best}.",
        f"{decay} No favourite fills over {sampler.cell_share * 100:g}% of a batch. Tasks that a rubric has yet to "
        f"meet get each pick with a chance of {sampler.min_discovery * 100:g}% or more.",
    )


def _say_rule(lead: str, sampler: SamplerPart) -> None:
    sentence, settings = _rule(sampler)
    html.write(html.box("note", f"{lead} {sentence}", html.box("faint", settings)))


def _to_rollouts(row: FavouriteTask | PlayedTask) -> str:
    return url.address("rollouts", task=row["task"])


def _favourite_tasks(view: View, sampler: VadeSampler) -> None:
    html.title(
        f"Favourites after step {view.step:,}",
        f"A success is a reward above 0. Priority is {_PROMISE} at the mean p; the draws vary around it.",
    )
    favourites = view.ask(vade_favourites, sampler)
    if favourites["unknown_groups"]:
        left_out = counted(favourites["unknown_groups"], "dropped group")
        html.problem(f"These counts leave out {left_out}, whose rewards the sampler saw but the gate did not record.")
    with st.columns(3)[0]:
        text = url.text("Find a favourite", "favourite", "A task or its prompt", ["skip"]).lower()
    rows = [row for row in favourites["tasks"] if text in f"{row['task']} {row['prompt'] or ''}".lower()]
    if not rows:
        return html.notice("No task has this in its id or at the start of its prompt.")
    columns: list[Column[FavouriteTask]] = [
        Column("Task", "task", width=130),
        Column("Successes", "successes", "number", 100),
        Column("Failures", "failures", "number"),
        Column("Mean p", "success_rate", "share"),
        Column("Priority", "priority", "number"),
        Column("Prompt", "prompt", width=360),
    ]
    tables.show(rows, columns, opens=_to_rollouts, order="-priority", size=_ROWS)


def _heat_map(view: View, history: PriorityHistory, favourites: Sequence[PriorityRow]) -> None:
    """The favourites' priorities over time, where they have changed."""
    names = {(row["task_type"], row["capability"]): f"{row['task_type']} · {row['capability']}" for row in favourites}
    starts = {step: start for start, step in pairwise([0, *history.steps])}
    values = [
        {"name": name, "start": starts[step], "step": step, "priority": round(priority, 4)}
        for cell, name in names.items()
        for step, priority in history.by_cell[cell].items()
    ]
    has_changed = len({(row["name"], row["priority"]) for row in values}) > len(names)
    if len({row["step"] for row in values}) < _FEWEST_STEPS_CHARTED or not has_changed:
        return
    html.title("The favourites over time", f"At {len(starts):,} of the steps." if len(starts) < view.step else "")
    axis = {"labelLimit": 260, "labelOverlap": False, "labelFlush": False, "minExtent": 130, "maxExtent": 280}
    legend = {"title": "Priority", "format": ".1~%", "gradientLength": 80}
    # A few cells hold everything at the start, and would leave the rest all one colour.
    ordered = sorted(row["priority"] for row in values)
    scale = {"scheme": "viridis", "domain": [0, ordered[len(ordered) * 9 // 10]], "clamp": True}
    y = {"field": "name", "type": "nominal", "title": None, "scale": {"domain": list(names.values())}, "axis": axis}
    charts.draw(
        charts.layer(
            values,
            {"type": "rect"},
            x=charts.step_axis(view.step, "start"),
            x2={"field": "step"},
            y=y,
            color={"field": "priority", "type": "quantitative", "scale": scale, "legend": legend},
            tooltip=charts.tips("name", "step", "priority"),
        ),
        height=max(_ROW_HEIGHT * len(names), 100),
    )


def _favourite_cells(view: View, history: PriorityHistory) -> None:
    rows = history.now
    html.title(
        f"Favourites after step {view.step:,}",
        f"A success is a pass of a rubric. Priority is the share of {_PROMISE} at the mean p.",
    )
    cells = st.columns(3)
    with cells[0]:
        capability = url.choice(
            "Capability", "capability", sorted({row["capability"] for row in rows}), "All", ["skip"]
        )
    with cells[1]:
        text = url.text("Task type", "type", "Any", ["skip"]).lower()
    rows = [row for row in rows if capability in (None, row["capability"]) and text in row["task_type"].lower()]
    if not rows:
        return html.notice("No task type has this in its name.")
    columns: list[Column[PriorityRow]] = [
        Column("Task type", "task_type", width=240),
        Column("Capability", "capability", width=220),
        Column("Successes", "successes", "number", 100),
        Column("Failures", "failures", "number"),
        Column("Priority", "priority", "percent"),
        Column("Times the even share", lambda row: round(row["priority"] * len(history.now), 2), "number", 150),
    ]

    def its_tasks(row: PriorityRow) -> str:
        return url.nearby(tasks_of=row["task_type"], played=None)

    tables.show(rows, columns, opens=its_tasks, order="-priority", size=_ROWS)
    _heat_map(view, history, rows[:_ROWS])


def _played(view: View, task_type: str | None) -> None:
    is_driven = view.run_row["driven"]
    of_type = f" of the type {task_type}" if task_type else ""
    html.title(f"Tasks{of_type} {'picked' if is_driven else 'tried'} most", "The reward is the environment's.")
    with st.columns(3)[0]:
        text = url.text("Find a task", "find", "A task or its prompt", ["played"])
    total = view.ask(count_played_tasks, task_type, text)
    if not total:
        return html.notice("No such task has a rollout." if text or task_type else "No task has a rollout yet.")
    columns: list[Column[PlayedTask]] = [
        Column("Task", "task", width=200),
        *([Column[PlayedTask]("Picks", "groups", "count", 70)] if is_driven else []),
        Column("Rollouts", "rollouts", "count", 90),
        Column("Mean reward", "mean_reward", "number", 115),
        Column("Last step", "last_step", "count", 90),
        Column("Prompt", "prompt", width=320),
    ]
    tables.paged(
        lambda page: view.ask(played_tasks, task_type, text, page),
        total,
        columns,
        "played",
        opens=_to_rollouts,
        order="-groups" if is_driven else "-rollouts",
        size=tables.ROWS if task_type else _ROWS,
    )


def _batches(view: View) -> None:
    """How the batches were filled, where a sampler has more than one way."""
    names = {"coverage": "coverage", "discovery_rate": "chance of discovery"}
    covered = [{"step": row["step"], "value": row[f], "series": names[f]} for row in view.ask(coverage) for f in names]
    shares = [{"step": row["step"], "value": row["share"], "series": row["path"]} for row in view.ask(picks)]
    paths = sorted({row["series"] for row in shares})
    cells = iter(st.columns(2, gap="large"))
    if len(paths) > 1:
        with next(cells):
            html.title("How each batch was filled", "By the path that picked each task.")
            named = dict(zip(paths, cycle(charts.PALETTE)))
            charts.shares_by_step(shares, "Share of the batch", named, view.step, share=True)
    if covered:
        with next(cells):
            html.title("Coverage", "Of tasks by the pool's rubrics. The rest is left to discovery.")
            y = charts.amount("value", "Share", share=True, whole_range=True)
            charts.lines(covered, y, dict(zip(names.values(), charts.PALETTE, strict=False)), view.step)


def _of_no_sampler(view: View) -> None:
    history = view.ask(priorities_over_time)
    lead = "No sampler of ours chose this run's tasks."
    if len(history.now) < 2:
        lack = "only one task type and capability" if history.now else "no passes or fails of rubrics"
        return html.notice(f"{lead} Nor would ARISE's have favourites here: the run has {lack}.")
    _say_rule(f"{lead} This is what ARISE's would favour, given the verdicts.", AdaptiveSampler())
    _favourite_cells(view, history)


def _of_sampler(view: View, sampler: SamplerPart) -> None:
    _say_rule(f"The sampler is {sampler.source if isinstance(sampler, OwnPart) else sampler.name}.", sampler)
    if isinstance(sampler, VadeSampler):
        return _favourite_tasks(view, sampler)
    history = view.ask(priorities_over_time)
    if history.now:
        _favourite_cells(view, history)
    elif isinstance(sampler, AdaptiveSampler):
        html.faint("It has no favourites yet: they need passes or fails of a rubric in the pool.")


def show(view: View) -> None:
    task_type = url.get("tasks_of")
    if task_type:
        html.links(html.link("← All favourites", url.nearby(tasks_of=None, played=None, find=None)))
        return _played(view, task_type)
    settings = view.ask(settings_of)
    if settings:
        _of_sampler(view, settings.sampler)
        _batches(view)
    else:
        _of_no_sampler(view)
    _played(view, None)
