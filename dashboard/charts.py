"""Vega-Lite charts. The colours are Okabe and Ito's, which colour-blind people can tell apart, on light and dark."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import streamlit as st

from . import html

Spec = dict[str, Any]
Point = dict[str, Any]  # One datum of a chart.
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#2b8fd0", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999"
DEEP_BLUE = "#0072B2"
INK = "currentColor"
PALETTE: tuple[str, ...] = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
LEGEND = {"orient": "bottom", "title": None, "labelLimit": 300, "offset": 6, "symbolOpacity": 1}
STACKED_LEGENDS = {"legend": {"layout": {"bottom": {"direction": "vertical", "margin": 2}}}}
_DASHES = [[1, 0], [6, 3], [2, 2], [8, 2, 2, 2]]
_HEIGHT = 180
_CHARACTERS_IN_A_LEGEND = 60
_CHARACTERS_BETWEEN_LABELS = 4
_MOST_POINTS_MARKED = 30
_MOST_POINTS_IN_A_LINE = 300
_MOST_BARS = 100


def step_axis(last_step: int, field: str = "step") -> Spec:
    scale = {"domain": [0, max(last_step, 1)], "nice": False}
    return {
        "field": field,
        "type": "quantitative",
        "title": "Step",
        "scale": scale,
        "axis": {"format": "d", "tickMinStep": 1, "tickCount": 8},
    }


def amount(field: str, title: str, *, share: bool = False, whole_range: bool = False, count: bool = False) -> Spec:
    axis: Spec = {"format": ".3~%" if share else ".4~g", "tickCount": 5}
    if count:
        axis |= {"tickMinStep": 1, "labelExpr": "format(datum.value, '~s')"}
    scale = {"domain": [0, 1]} if whole_range else {}
    return {"field": field, "type": "quantitative", "title": title, "axis": axis, "scale": scale}


def _legend(labels: Collection[str]) -> Spec:
    """A legend that wraps, since Vega would cut off a row that is wider than its chart."""
    widths = [len(label) + _CHARACTERS_BETWEEN_LABELS for label in labels]
    if sum(widths) <= _CHARACTERS_IN_A_LEGEND:
        return LEGEND
    return LEGEND | {"columns": max(_CHARACTERS_IN_A_LEGEND // max(widths), 1)}


def colours(field: str, named: Mapping[str, str], *, legend: bool = True) -> Spec:
    scale = {"domain": list(named), "range": list(named.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": _legend(named) if legend else None}


def tips(*fields: str) -> list[Spec]:
    return [{"field": field, "title": field.replace("_", " ").capitalize()} for field in fields]


def _rounded(value: Any) -> Any:
    """A float to four digits. JSON has no NaN or infinity, so one of those would break the whole chart."""
    if not isinstance(value, float):
        return value
    rounded = float(f"{value:.4g}")
    return rounded if math.isfinite(rounded) else None


def layer(rows: Sequence[Mapping[str, Any]], mark: Spec, **encoding: Any) -> Spec:
    rounded = [{name: _rounded(value) for name, value in row.items()} for row in rows]
    return {"data": {"values": rounded}, "mark": mark, "encoding": encoding}


def draw(*layers: Spec, height: int = _HEIGHT, **more: Any) -> None:
    # In layers even where there is one, or Streamlit would send the rows through pandas.
    spec = {"layer": [one for one in layers if one["data"]["values"]], "height": height, **more}
    st.vega_lite_chart(spec=spec | {"autosize": {"type": "fit-x", "contains": "padding"}}, width="stretch")


def _downsampled(rows: Sequence[Point]) -> list[Point]:
    """Downsamples each line that has more points than a chart has room for, to the means of neighbours."""
    by_line = defaultdict(list)
    for row in rows:
        by_line[row["series"], row.get("line")].append(row)
    downsampled = []
    for points in by_line.values():
        size = math.ceil(len(points) / _MOST_POINTS_IN_A_LINE)
        for some in (points[first : first + size] for first in range(0, len(points), size)):
            downsampled.append(some[-1] | {"value": sum(row["value"] / len(some) for row in some)})
    return downsampled


def _present(named: Mapping[str, str], rows: Sequence[Point]) -> dict[str, str]:
    series = {row["series"] for row in rows}
    return {name: colour for name, colour in named.items() if name in series}


def marked_steps(spans: Sequence[tuple[int, int]], last_step: int) -> Spec:
    """A layer that shades these ranges of steps."""
    rows = [{"from": max(first - 0.5, 0), "to": min(last + 0.5, max(last_step, 1))} for first, last in spans]
    # The stroke keeps one step of a long run in sight.
    mark = {"type": "rect", "color": ORANGE, "fillOpacity": 0.2, "stroke": ORANGE, "strokeOpacity": 0.5}
    return layer(rows, mark, x=step_axis(last_step, "from"), x2={"field": "to"})


def level(value: float) -> Spec:
    """A layer with a dashed line across the chart, as for a threshold."""
    mark = {"type": "rule", "color": INK, "strokeDash": [4, 4], "opacity": 0.6}
    return layer([{"level": value}], mark, y={"field": "level", "type": "quantitative"})


def lines(
    rows: Sequence[Point], y: Spec, named: Mapping[str, str], last_step: int, *behind: Spec, stairs: bool = False
) -> None:
    """A line chart of `{step, value, series}`, over the layers `behind`.

    Where a series has several lines, a point names its `line`, and may name a `figure`, which gets a dash of its own.
    """
    sizes = Counter((row["series"], row.get("line")) for row in rows)
    if not any(row["value"] for row in rows):  # Or zero would be in the middle.
        y = y | {"scale": {"domain": [0, 1]}}
    colour = colours("series", _present(named, rows), legend=len(named) > 1)
    figures = list(dict.fromkeys(row["figure"] for row in rows if "figure" in row))
    tooltip = tips("series", *(["figure"] if figures else []), "step", "value")
    encoding = {"x": step_axis(last_step), "y": y, "color": colour, "tooltip": tooltip}
    dash: Spec = {"value": _DASHES[0]}
    if len(figures) > 1:
        legend = LEGEND | {"symbolStrokeColor": GREY, "symbolSize": 400}
        dash = {"field": "figure", "type": "nominal", "scale": {"domain": figures, "range": _DASHES}, "legend": legend}
    mark = {"type": "line", "strokeWidth": 1.75, "interpolate": "step-after" if stairs else "linear"}
    few = [row for row in rows if sizes[row["series"], row.get("line")] <= _MOST_POINTS_MARKED and not stairs]
    drawn = rows if stairs else _downsampled(rows)
    draw(
        *behind,
        layer(drawn, mark, **encoding, detail={"field": "line"}, strokeDash=dash),
        layer(few, {"type": "point", "filled": True, "size": 30, "opacity": 1}, **encoding),
        config=STACKED_LEGENDS,
    )
    if len(drawn) < len(rows):
        html.faint(f"{len(rows):,} points are drawn as {len(drawn):,} means of neighbours.")


def bars(rows: Sequence[Point], x: Spec, named: Mapping[str, str]) -> None:
    """Level bars of `{label, value, series}`, in the rows' order. The series of a label lie side by side."""
    present = _present(named, rows)
    y = {"field": "label", "type": "nominal", "title": None, "sort": None, "axis": {"labelLimit": 170}}
    has_groups = len({row["label"] for row in rows}) < len(rows)
    offset = {"yOffset": {"field": "series", "sort": list(present)}} if has_groups else {}
    colour = colours("series", present, legend=has_groups)
    encoding = {"x": x, "y": y, "color": colour, "tooltip": tips("label", "series", "value"), **offset}
    draw(
        layer(rows, {"type": "bar", "size": 10 if has_groups else 18}, **encoding),
        height=max(_HEIGHT, (14 if has_groups else 24) * len(rows) + 60),
    )


def dots(rows: Sequence[Point], y: Spec, named: Mapping[str, str], last_step: int, *more: Spec) -> None:
    """A scatter plot of `{step, value, series}`. Each series has a shape as well as a colour."""
    colour = colours("series", _present(named, rows))
    shape = colour | {"scale": {"domain": colour["scale"]["domain"], "range": ["circle", "triangle-up", "square"]}}
    mark = {"type": "point", "filled": True, "size": 50, "opacity": 0.85}
    tooltip = tips(*(name for name in rows[0] if name != "series"))
    draw(layer(rows, mark, x=step_axis(last_step), y=y, color=colour, shape=shape, tooltip=tooltip), *more)


def shares_by_step(
    rows: Sequence[Point], title: str, named: Mapping[str, str], last_step: int, *, share: bool, count: bool = True
) -> None:
    """Stacked bars of `{step, value, series}`. In a long run, a bar is the mean of several steps."""
    width = math.ceil(max(last_step, 1) / _MOST_BARS)
    sums = Counter()
    steps = defaultdict(set)
    for row in rows:
        start = (row["step"] - 1) // width * width
        sums[start, list(named).index(row["series"])] += row["value"]
        steps[start].add(row["step"])
    tops = defaultdict(float)
    stacked = []
    for (start, series), total in sorted(sums.items()):
        bottom = tops[start]
        value = total / len(steps[start])
        tops[start] += value
        place = {"start": start, "step": max(steps[start]), "bottom": bottom, "top": tops[start]}
        stacked.append(place | {"series": list(named)[series], "value": value})
    draw(
        layer(
            stacked,
            {"type": "rect"},
            x=step_axis(last_step, "start"),
            x2={"field": "step"},
            y=amount("top", title, share=share, whole_range=share, count=count and not share),
            y2={"field": "bottom"},
            color=colours("series", _present(named, rows)),
            tooltip=tips("series", "step", "value"),
        )
    )
    if width > 1:
        html.faint(f"Each bar is the mean of {width:,} steps.")
