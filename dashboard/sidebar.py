"""The choice of run and step, which holds for every page."""

import os
from collections.abc import Mapping

import streamlit as st

from ..ledger.reports.runs import RunRow
from . import html, login, url
from .access import EDITING_VARIABLE, may_edit
from .source import Source
from .view import View


def _pick_run(runs: Mapping[str, RunRow]) -> str:
    asked = url.get("run")
    name = asked if asked and asked in runs else list(runs)[-1]
    others = [key for key in st.query_params if key not in ("run", "live", "page")]
    st.selectbox("Run", list(runs), **url.bound("run", name, None, resets=others))
    made_by = runs[name]["recipe"] or {"import": "imported"}.get(runs[name]["source"], "recorded")
    html.faint(f"{made_by}, simulated: no real model or judge took part" if runs[name]["simulated"] else made_by)
    return name


def _pick_step(last: int) -> int | None:
    """The step that the address pins. With none, the view is of the run as it is now."""
    if last < 1:
        return None
    step = url.number("step", last, 1, last)
    if last > 1:
        st.slider("As it was at step", 1, last, **url.bound("step", step, last))
    if url.get("step"):
        st.button("Go to the newest step", icon=":material/last_page:", on_click=url.put, kwargs={"step": None})
        return step
    pin = "Puts the step in the address, so that a link shows this moment when the run has gone on."
    st.button(f"Pin step {last:,}", icon=":material/keep:", help=pin, on_click=url.put, kwargs={"step": last})
    return None


def pick_view(source: Source, runs: dict[str, RunRow], *, follows_by_default: bool) -> View:
    name = _pick_run(runs)
    at_step = _pick_step(runs[name]["step"])
    follows = at_step is None and url.switch("Follow the run", "live", follows_by_default)
    is_editable = may_edit(os.environ.get(EDITING_VARIABLE), st.context.headers.get("Host") or "localhost")
    return View(source, runs, name, at_step, is_editable or login.user() is not None, follows=follows)
