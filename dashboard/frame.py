"""What is around every page: the choice of page, run and step."""

import os
from contextlib import suppress

import streamlit as st

from ..ledger.ledger import database_of
from ..ledger.reports.runs import RunRow
from ..schemas.errors import LedgerUnreachable, RubricdbError
from . import html, url
from .access import EDITING_VARIABLE, LEDGER_VARIABLE, may_edit
from .pages import gates, history, overview, review, rollouts, rubrics, sampling, skills, what_if
from .source import Source, source_of
from .view import View

PAGES = {
    "overview": overview.show,
    "rubrics": rubrics.show,
    "skills": skills.show,
    "sampling": sampling.show,
    "gates": gates.show,
    "rollouts": rollouts.show,
    "review": review.show,
    "what-if": what_if.show,
    "history": history.show,
}
_LOOK_EVERY_S = 2


def _pick_page() -> str:
    asked = url.get("page")
    page = asked if asked in PAGES else "overview"
    arguments = url.bound("page", page, None, then=lambda: url.keep_only("page", *url.EVERYWHERE))
    st.radio("Page", list(PAGES), format_func=str.capitalize, label_visibility="collapsed", **arguments)
    return page


def _pick_view(source: Source, runs: dict[str, RunRow]) -> View:
    asked = url.get("run")
    name = asked if asked in runs else list(runs)[-1]
    if asked is None:  # So that the address still means this run when a newer one has started.
        url.put(run=name)
    st.selectbox("Run", list(runs), **url.bound("run", name, None, then=lambda: url.keep_only("page", "run")))
    last = runs[name]["step"]
    at_step = None
    if last > 1:
        step = url.number("step", last, 1, last)
        st.slider("As it was at step", 1, last, **url.bound("step", step, last))
        at_step = step if url.get("step") else None
    made_by = runs[name]["recipe"] or {"import": "imported"}.get(runs[name]["source"], "recorded")
    html.faint(f"{made_by}, " + ("the newest step" if at_step is None else f"step {at_step:,} of {last:,}"))
    if runs[name]["simulated"]:
        html.faint("Simulated: no real model or judge took part.")
    is_editable = may_edit(os.environ.get(EDITING_VARIABLE), st.context.headers.get("Host") or "localhost")
    return View(source, runs, name, at_step, is_editable)


@st.fragment(run_every=_LOOK_EVERY_S)
def _follow(source: Source, head: int) -> None:
    """Reruns the page once the log has grown."""
    try:
        has_moved = source.head != head
    except (RubricdbError, OSError) as error:
        return html.problem(str(error))
    if has_moved:
        st.rerun()


@st.fragment(run_every=_LOOK_EVERY_S)
def _wait_for_the_broker(location: str) -> None:
    with suppress(RubricdbError, OSError):
        database_of(source_of(location).ledger)
        st.rerun()


def _show_page(location: str) -> None:
    with st.sidebar:
        html.write(html.Markup('<div class="rdb-brand">rubricdb</div>'))
        page = _pick_page()
    st.header(page.capitalize(), anchor=False)
    source = source_of(location)
    head = source.head
    asked = url.get("run")
    every_run = source.ledger.runs(archived=True)
    runs = {row["run"]: row for row in every_run if not row["archived"] or row["run"] == asked}
    if not runs:
        if every_run:
            html.notice(f"Every run at {location} is archived. Bring one back with rubricdb run restore NAME.")
        else:
            html.notice(f"The ledger at {location} has no runs yet. Start one with rubricdb train, simulate or import.")
        return _follow(source, head)
    if asked and asked not in runs:
        html.problem(f"This ledger has no run {asked!r}, so the newest is shown.")
    with st.sidebar:
        view = _pick_view(source, runs)
    # One container for each view, or Streamlit would leave the last page's elements up while this one is made.
    with st.container(key=f"page-{page}"):
        PAGES[page](view)
    if page == "overview" and view.at_step is None:
        _follow(source, head)


def show() -> None:
    st.set_page_config("rubricdb", layout="wide", initial_sidebar_state=260)
    html.prepare()
    try:
        _show_page(os.environ[LEDGER_VARIABLE])
    except (RubricdbError, OSError) as error:
        html.problem(str(error))
        if isinstance(error, LedgerUnreachable):
            _wait_for_the_broker(os.environ[LEDGER_VARIABLE])
    html.finish()
