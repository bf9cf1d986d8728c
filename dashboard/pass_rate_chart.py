"""The chart of one rubric's pass rate, with its thresholds, its decisions and when its skill was shown."""

from ..ledger import Explanation
from ..ledger.reports.figures import consecutive, wilson_interval
from ..ledger.reports.rubrics import pass_rates
from ..ledger.reports.skills import shown_steps
from ..ledger.rules.pairs import skill_id
from . import charts, html, timeline
from .view import View

_INTERVAL = "95% interval"
_SHOWN = "skill shown"
_OLDER = "other versions"


def _thresholds(explained: Explanation, last_step: int) -> list[charts.Point]:
    """The thresholds' lines. Each holds for the windows that were reviewed under it, and the latest until now."""
    reviews = [one for one in explained.decisions if one.first_step and "retire_at" in one.evidence]
    ends = [one.step for one in reviews[:-1]] + [last_step]
    return [
        {"start": (one.first_step or 1) - 1, "end": end, "rate": one.evidence[f"{name}_at"], "name": name}
        for one, end in zip(reviews, ends, strict=False)
        for name in ("retire", "activate")
        if f"{name}_at" in one.evidence
    ]


def draw(view: View, explained: Explanation) -> None:
    rates = []
    for row in view.ask(pass_rates, explained.id).to_pylist():
        interval = wilson_interval(row["passed"], row["passed"] + row["failed"])
        if interval:
            about = {name: row[name] for name in ("step", "version", "passed", "failed")}
            rates.append(about | {"rate": row["pass_rate"], "low": interval[0], "high": interval[1]})
    if not rates:
        return html.notice("No verdict on it has been a pass or a fail so far.")
    shown = consecutive(view.ask(shown_steps, skill_id(explained.id)))
    periods = [{"start": first - 1, "end": last, "series": _SHOWN} for first, last in shown]
    thresholds = _thresholds(explained, view.step)
    has_others = any(row["version"] != explained.version for row in rates)
    own = f"pass rate of version {explained.version}" if has_others else "pass rate"
    named = {own: charts.INK, _INTERVAL: charts.SKY}
    named |= {_OLDER: charts.GREY} if has_others else {}
    named |= {_SHOWN: charts.ORANGE} if periods else {}
    labels = [row | {"label": f"{row['name']} at {100 * row['rate']:g}%"} for row in thresholds[-2:]]
    colour = charts.colours("series", named)
    y = charts.amount("rate", "Pass rate", share=True, whole_range=True)
    x = charts.step_axis(view.step)
    from_start = {"x": charts.step_axis(view.step, "start"), "x2": {"field": "end"}}
    marks = [
        {"step": min(one.step, view.step), "action": one.action, "told": one.summary()}
        | {"rate": (one.passed or 0) / one.applicable if one.applicable else 0}
        for one in explained.decisions
        if not one.overridden
    ]
    is_few = sum(row["version"] == explained.version for row in rates) < 3
    band = {"type": "rule", "strokeWidth": 6, "opacity": 0.5} if is_few else {"type": "area", "opacity": 0.3}
    by_version = {"x": x, "color": colour, "detail": {"field": "version"}}
    intervals = [row | {"series": _INTERVAL} for row in rates if row["version"] == explained.version]
    line = [row | {"series": own if row["version"] == explained.version else _OLDER} for row in rates]
    text = {"type": "text", "align": "left", "dx": 4, "dy": -7, "color": charts.INK}
    tooltip = charts.tips("step", "version", "passed", "failed")
    charts.draw(
        charts.layer(periods, {"type": "rect", "opacity": 0.18}, **from_start, color=colour),
        charts.layer(intervals, band, y=y | {"field": "low"}, y2={"field": "high"}, **by_version),
        charts.layer(thresholds, {"type": "rule", "strokeDash": [6, 4], "color": charts.GREY}, **from_start, y=y),
        charts.layer(labels, text, x={"value": 0}, y=y, text={"field": "label"}),
        charts.layer(line, {"type": "line", "strokeWidth": 1.5, "point": is_few}, y=y, tooltip=tooltip, **by_version),
        timeline.decision_marks(marks, charts.RED, x=x, y=y, tooltip=charts.tips("step", "action", "told")),
        height=300,
    )
