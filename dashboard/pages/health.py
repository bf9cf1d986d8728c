"""The page of training health: the trainer's metrics, and where a step's time goes."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from streamlit.delta_generator import DeltaGenerator

from ...ledger.reports.figures import consecutive, spans
from ...ledger.reports.health import THROUGHPUT, Health, health
from .. import charts, comparing, html, url
from ..comparing import Line
from ..view import View


class _Chart(NamedTuple):
    title: str
    unit: str
    metrics: dict[str, str]  # For each metric's name, its line's label.
    is_share: bool = False
    from_zero: bool = True


_CHARTS = (
    _Chart("Loss", "Loss", {"loss": "loss"}),
    _Chart("Gradient norm", "Before clipping", {"grad_norm": "norm"}),
    _Chart("Learning rate", "Rate", {"lr": "rate"}),
    _Chart("Entropy", "Nats", {"entropy": "entropy"}, from_zero=False),
    _Chart("KL to the reference", "Nats", {"kl/reference": "KL"}),
    _Chart("Clipped tokens", "Share of trained tokens", {"clipped_share": "clipped"}, is_share=True),
    _Chart("KL from sampler to trainer", "Nats", {"kl/sampler": "KL"}),
    _Chart("Gap between sampler and trainer", "Log-probability", {"logprob_gap": "mean", "max_logprob_gap": "largest"}),
    _Chart("Length", "Generated tokens", {"length/mean": "mean", "length/max": "longest"}),
    _Chart("Truncation", "Share of rollouts", {"length/truncated": "truncated"}, is_share=True),
    _Chart("Staleness", "Updates behind", {"staleness/mean": "mean", "staleness/max": "largest"}),
    _Chart("Throughput", "Generated tokens a second", {THROUGHPUT: "throughput"}),
    _Chart("Time of a step", "Seconds", {"seconds/step": "step"}),
)
_PHASES: dict[str, str] = dict(
    zip(
        ("sampling", "judging", "training", "reflecting", "evaluating", "saving", "other"),
        (*charts.PALETTE, charts.GREY),
        strict=True,
    )
)
_CHARTED = {name for chart in _CHARTS for name in chart.metrics} | {f"seconds/{phase}" for phase in _PHASES}
_LONGEST_NOTE = 300


def _has(run: Health, chart: _Chart) -> bool:
    return any(name in run.values or name in run.gaps for name in chart.metrics)


def _say_what_is_lacking(view: View, run: Health) -> None:
    lacking = [chart.title for chart in _CHARTS if not _has(run, chart)]
    listing = ", ".join(title if title.startswith("KL") else title.lower() for title in lacking)
    if "lr" not in run.values and lacking:
        html.notice(f"{view.name} has no record of {listing}. rubricdb train records them with each update.")
    elif lacking:
        html.faint(f"{view.name} has no record of {listing}.")
    if run.skipped:
        html.problem(f"{view.name}: the optimizer skipped an update in {_steps(run.skipped)}.")


def _steps(steps: Sequence[int]) -> str:
    return html.shortened(spans(steps), _LONGEST_NOTE, "the table steps")


def _lines(run: Health, chart: _Chart) -> list[Line]:
    return [
        Line(label, "value", [{"step": step, "value": value} for step, value in run.values.get(name, {}).items()])
        for name, label in chart.metrics.items()
    ]


def _chart(views: Sequence[View], runs: Sequence[Health], chart: _Chart) -> None:
    html.title(chart.title)
    gaps = [sorted({step for name in chart.metrics for step in run.gaps.get(name, ())}) for run in runs]
    by_run = [_lines(run, chart) for run in runs]
    if any(map(comparing.has_values, by_run)):
        last_step = max(view.step for view in views)
        marks = charts.marked_steps(consecutive(step for steps in gaps for step in steps), last_step)
        y = charts.amount("value", chart.unit, share=chart.is_share) | {"scale": {"zero": chart.from_zero}}
        comparing.draw(views, by_run, y, marks)
    for view, steps in zip(views, gaps, strict=True):
        if steps:
            html.problem(f"{view.name}: NaN, infinite or not measured in {_steps(steps)}.")


def _phases(run: Health) -> dict[str, dict[int, float]]:
    """The seconds of each phase that took any, by step."""
    seconds = {phase: run.values.get(f"seconds/{phase}", {}) for phase in _PHASES}
    return {phase: by_step for phase, by_step in seconds.items() if any(by_step.values())}


def _time_by_phase(views: Sequence[View], runs: Sequence[Health], cells: Iterator[DeltaGenerator]) -> None:
    timed = {view.name: _phases(run) for view, run in zip(views, runs, strict=True) if _phases(run)}
    if not timed:
        return
    means = [
        {"label": phase, "series": name, "value": fmean(phases[phase].values())}
        for phase in _PHASES
        for name, phases in timed.items()
        if phase in phases
    ]
    with next(cells):
        html.title("Time by phase")
        charts.bars(means, charts.amount("value", "Mean seconds in a step"), comparing.colours_of(views))
    last_step = max(view.step for view in views)
    for name, phases in timed.items():
        rows = [
            {"step": step, "value": seconds, "series": phase}
            for phase, by_step in phases.items()
            for step, seconds in by_step.items()
        ]
        with next(cells):
            html.title(f"Phases of each step of {name}")
            charts.shares_by_step(rows, "Seconds", _PHASES, last_step, share=False, count=False)


def _other_metrics(views: Sequence[View], runs: Sequence[Health]) -> None:
    """Those that a user's own trainer records, and the lesser ones of ours."""
    names = sorted({name for run in runs for name in (*run.values, *run.gaps)} - _CHARTED)
    if not names:
        return
    chosen = url.choices("More metrics", "metric", names, "Choose from the others that were recorded")
    broken = [name for name in names if name not in chosen and any(name in run.gaps for run in runs)]
    cells = comparing.cells()
    for name in chosen + broken:
        with next(cells):
            _chart(views, runs, _Chart(name, "Value", {name: "value"}))


def show(view: View) -> None:
    views = comparing.pick_runs(view)
    runs = [one.ask(health) for one in views]
    for one, run in zip(views, runs, strict=True):
        _say_what_is_lacking(one, run)
    cells = comparing.cells()
    for chart in _CHARTS:
        if any(_has(run, chart) for run in runs):
            with next(cells):
                _chart(views, runs, chart)
    _time_by_phase(views, runs, cells)
    _other_metrics(views, runs)
