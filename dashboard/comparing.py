"""Several runs in the same charts, each in a colour of its own."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from . import charts, html, url
from .view import View

_ABANDONED = "abandoned branch"


class Line(NamedTuple):
    """One figure of a run, which is in `field` of rows that have a `step`. It breaks where their `part` changes."""

    label: str
    field: str
    rows: Sequence[Mapping[str, Any]]


def pick_runs(view: View) -> list[View]:
    """The page's run, and then those that the address compares it with."""
    others = [name for name in view.runs if name != view.name]
    most = len(charts.PALETTE) - 1
    chosen = url.choices("Compare with", "versus", others, "Other runs", most) if others else []
    left_out = [name for name in url.get_all("versus") if name not in (view.name, *chosen)]
    if left_out:
        html.problem(
            f"Not shown: {', '.join(left_out)}. Up to {most} other runs of this ledger can be, unless archived."
        )
    return [view, *map(view.of_another_run, chosen)]


def colours_of(views: Sequence[View]) -> dict[str, str]:
    return {view.name: colour for view, colour in zip(views, charts.PALETTE, strict=False)}


def cells() -> Iterator[DeltaGenerator]:
    """Places for charts, two to a row."""
    while True:
        yield from st.columns(2, gap="large")


def has_values(lines: Sequence[Line]) -> bool:
    return any(row[line.field] is not None for line in lines for row in line.rows)


def draw(
    views: Sequence[View], by_run: Sequence[Sequence[Line]], y: charts.Spec, *behind: charts.Spec, stairs: bool = False
) -> None:
    """Draws each run's lines. Colour tells the figures of one run; of several runs, it tells the run."""
    is_alone = len(views) == 1
    labels = dict.fromkeys(line.label for lines in by_run for line in lines)
    named = dict(zip(labels, charts.PALETTE, strict=False)) if is_alone else colours_of(views)
    points = []
    for view, lines in zip(views, by_run, strict=True):
        for label, field, rows in lines:
            own = {"series": label} if is_alone else {"series": view.name, "figure": label}
            for row in (row for row in rows if row[field] is not None):
                point = own | {"step": row["step"], "value": row[field], "line": f"{label} {row.get('part', '')}"}
                if row.get("abandoned"):
                    point |= {"series": _ABANDONED, "line": f"{view.name} {label} {row['branch']}"}
                    named[_ABANDONED] = charts.GREY
                points.append(point)
    charts.lines(points, y, named, max(view.step for view in views), *behind, stairs=stairs)
