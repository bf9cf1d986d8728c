"""The chart of rubrics' lifetimes, and the marks that decisions have in every chart."""

from collections.abc import Sequence

from ..ledger.reports.lifetimes import IN_POOL, SKILL_ACTIVE, PoolChange, periods
from . import charts
from .charts import Point, Spec

_ROW_HEIGHT = 19
_SHAPES = {
    "keep": "circle",
    "activate": "triangle-up",
    "refine": "diamond",
    "hide": "triangle-down",
    "revise": "square",
    "retire": "cross",
    "reinstate": "triangle-right",
    "watch": "stroke",
}


def decision_marks(rows: Sequence[Point], colour: str, **encoding: Spec | list[Spec]) -> Spec:
    """A layer with a mark for each decision, whose shape tells its action."""
    shapes = {action: shape for action, shape in _SHAPES.items() if any(row["action"] == action for row in rows)}
    scale = {"domain": list(shapes), "range": list(shapes.values())}
    legend = charts.LEGEND | {"symbolFillColor": colour, "symbolStrokeColor": colour, "columns": 3}
    mark = {"type": "point", "filled": True, "size": 70, "opacity": 1, "color": colour, "stroke": colour}
    shape = {"field": "action", "type": "nominal", "scale": scale, "legend": legend}
    return charts.layer([row for row in rows if row["action"] in shapes], mark, shape=shape, **encoding)


def timeline(
    changes: Sequence[PoolChange], ids: Sequence[str], last_step: int, estimate_from: int | None = None
) -> None:
    wanted = set(ids)
    own = [row for row in changes if row["rubric"] in wanted]
    marks = [{"step": row["step"], "rubric": row["rubric"], "action": row["action"]} for row in own]
    axis: Spec = {"labelLimit": 220, "labelOverlap": False, "labelFlush": False, "minExtent": 120, "maxExtent": 260}
    # Long ids mostly differ at their ends.
    axis["labelExpr"] = (
        "length(datum.label) > 32 ? slice(datum.label, 0, 15) + '…' + slice(datum.label, -15) : datum.label"
    )
    y = {"field": "rubric", "type": "nominal", "title": "Rubric", "scale": {"domain": list(ids)}, "axis": axis}
    # One that has only just joined gets a sliver, so that its row is not empty.
    bars = [{**one, "left": max(0, min(one["start"], one["end"] - last_step / 200))} for one in periods(own, last_step)]
    unsure = [{"left": estimate_from, "end": last_step}] if estimate_from else []
    across = {"x": charts.step_axis(last_step, "left"), "x2": {"field": "end"}}
    charts.draw(
        charts.layer(unsure, {"type": "rect", "color": charts.GREY, "opacity": 0.18}, **across),
        charts.layer(
            bars,
            {"type": "bar", "size": 11, "minBandSize": 1, "cornerRadius": 2},
            **across,
            y=y,
            color=charts.colours("state", {IN_POOL: charts.SKY, SKILL_ACTIVE: charts.ORANGE}),
            tooltip=charts.tips("rubric", "state", "start", "end"),
        ),
        decision_marks(
            [row for row in marks if row["action"] not in ("activate", "hide")],
            charts.INK,
            x=charts.step_axis(last_step),
            y=y,
            tooltip=charts.tips("rubric", "action", "step"),
        ),
        height=_ROW_HEIGHT * len(ids) + 10,
        config=charts.STACKED_LEGENDS,
    )
