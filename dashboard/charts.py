"""Vega-Lite charts. The colours are Okabe and Ito's, which colour-blind people can tell apart, on light and dark."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import streamlit as st

from . import html

Spec = dict[str, Any]
Point = dict[str, Any]  # One datum of a chart.
BLUE, ORANGE, GREEN, PINK, SKY, RED, GREY = "#2b8fd0", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999"
DEEP_BLUE = "#0072B2"
INK = "currentColor"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED)
LEGEND = {"orient": "bottom", "title": None, "labelLimit": 300, "offset": 6, "symbolOpacity": 1}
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


def colours(field: str, named: Mapping[str, str], *, legend: bool = True) -> Spec:
    scale = {"domain": list(named), "range": list(named.values())}
    return {"field": field, "type": "nominal", "scale": scale, "legend": LEGEND if legend else None}


def tips(*fields: str) -> list[Spec]:
    return [{"field": field, "title": field.replace("_", " ").capitalize()} for field in fields]


def layer(rows: Sequence[Mapping[str, Any]], mark: Spec, **encoding: Any) -> Spec:
    rounded = [{name: float(f"{v:.4g}") if isinstance(v, float) else v for name, v in row.items()} for row in rows]
    return {"data": {"values": rounded}, "mark": mark, "encoding": encoding}


def draw(*layers: Spec, height: int = 180, **more: Any) -> None:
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


def lines(rows: Sequence[Point], y: Spec, named: Mapping[str, str], last_step: int, *, stairs: bool = False) -> None:
    """A line chart of `{step, value, series}`, with a `line` where a series has several, and perhaps `dashed`."""
    sizes = Counter(row["series"] for row in rows)
    if not any(row["value"] for row in rows):  # Or zero would be in the middle.
        y = y | {"scale": {"domain": [0, 1]}}
    colour = colours("series", _present(named, rows), legend=len(named) > 1)
    encoding = {"x": step_axis(last_step), "y": y, "color": colour, "tooltip": tips("series", "step", "value")}
    mark = {"type": "line", "strokeWidth": 1.75, "interpolate": "step-after" if stairs else "linear"}
    few = [row for row in rows if sizes[row["series"]] <= _MOST_POINTS_MARKED and not stairs]
    dash = {"condition": {"test": "datum.dashed", "value": [5, 3]}, "value": [1, 0]}
    drawn = rows if stairs else _downsampled(rows)
    draw(
        layer(drawn, mark, **encoding, detail={"field": "line"}, strokeDash=dash),
        layer(few, {"type": "point", "filled": True, "size": 45, "opacity": 1}, **encoding),
    )
    if len(drawn) < len(rows):
        html.faint(f"{len(rows):,} points are drawn as {len(drawn):,} means of neighbours.")


def dots(rows: Sequence[Point], y: Spec, named: Mapping[str, str], last_step: int, *more: Spec) -> None:
    """A scatter plot of `{step, value, series}`. Each series has a shape as well as a colour."""
    colour = colours("series", _present(named, rows))
    shape = colour | {"scale": {"domain": colour["scale"]["domain"], "range": ["circle", "triangle-up", "square"]}}
    mark = {"type": "point", "filled": True, "size": 50, "opacity": 0.85}
    tooltip = tips(*(name for name in rows[0] if name != "series"))
    draw(layer(rows, mark, x=step_axis(last_step), y=y, color=colour, shape=shape, tooltip=tooltip), *more)


def shares_by_step(rows: Sequence[Point], title: str, named: Mapping[str, str], last_step: int, *, share: bool) -> None:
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
            y=amount("top", title, share=share, whole_range=share, count=not share),
            y2={"field": "bottom"},
            color=colours("series", _present(named, rows)),
            tooltip=tips("series", "step", "value"),
        )
    )
    if width > 1:
        html.faint(f"Each bar is the mean of {width:,} steps.")
