"""What is around every page: navigation, the sidebar, and the one moment of the log that a page shows."""

import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from ..ledger.reports.runs import list_runs
from ..schemas.errors import LedgerUnreachable, RubricdbError
from . import editing, html, identity, live, login, sidebar, tables, url
from .access import LEDGER_VARIABLE
from .pages import gates, health, history, overview, review, rollouts, rubrics, sampling, skills, warnings, what_if
from .source import Source, source_of
from .view import View


class PageEntry(NamedTuple):
    show: Callable[[View], None]
    icon: str
    follows: bool = False  # Whether it follows a live run unless told not to.


PAGES = {
    "overview": PageEntry(overview.show, "monitoring", follows=True),
    "warnings": PageEntry(warnings.show, "warning"),
    "health": PageEntry(health.show, "monitor_heart", follows=True),
    "rubrics": PageEntry(rubrics.show, "checklist"),
    "rollouts": PageEntry(rollouts.show, "forum"),
    "review": PageEntry(review.show, "rate_review"),
    "skills": PageEntry(skills.show, "lightbulb"),
    "sampling": PageEntry(sampling.show, "casino"),
    "gates": PageEntry(gates.show, "filter_alt"),
    "what-if": PageEntry(what_if.show, "alt_route"),
    "history": PageEntry(history.show, "history"),
}
_UNPAGED = ("lives", "verdicts", "revisions")  # Older addresses hold a place in these lists, which have no pages.


def _follow(location: str, source: Source) -> None:
    head = source.head
    live.redraw_when(lambda: source_of(location) is not source or source.newest_head() != head)


def _is_reachable(location: str) -> bool:
    try:
        source_of(location).newest_head()
    except LedgerUnreachable:
        return False
    return True


def _moment_in_words(view: View) -> str:
    last = view.run_row["step"]
    if view.at_step is None:
        return f"{view.name} · step {last:,}, the newest"
    return f"{view.name} · as it was at step {view.at_step:,} of {last:,}"


def _show_run(location: str, source: Source, page: str, heading: DeltaGenerator) -> None:
    asked = url.get("run")
    every_run = list_runs(source.database)
    runs = {row["run"]: row for row in every_run if not row["archived"] or row["run"] == asked}
    if not runs:
        if every_run:
            html.notice(f"Every run at {location} is archived. Bring one back with rubricdb run restore NAME.")
        else:
            html.notice(f"The ledger at {location} has no runs yet. Start one with rubricdb train, simulate or import.")
        return _follow(location, source)
    if asked is None:  # So that the address still means this run when a newer one has started.
        url.put(run=list(runs)[-1])
    elif asked not in runs:
        html.problem(f"This ledger has no run {asked!r}, so the newest is shown.")
    with st.sidebar:
        view = sidebar.pick_view(source, runs, follows_by_default=PAGES[page].follows)
    with heading:
        st.html(html.box("faint", _moment_in_words(view)), width="content")
    if view.follows:
        _follow(location, source)
    unused = st.empty()
    # One container for each view, or Streamlit would leave the last page's elements up while this one is made.
    with st.container(key=f"page-{page}"):
        PAGES[page].show(view)
    for name in _UNPAGED:
        url.leave_unused(name)
    values = [f"{name}={value}" for name, value in st.session_state.pop(url.UNUSED, {}).items()]
    if values:
        with unused:
            html.notice(f"This view has no use for these values in its address: {', '.join(values)}.")


def _show_page(page: str) -> None:
    location = os.environ[LEDGER_VARIABLE]
    heading = st.container(horizontal=True, vertical_alignment="center", key="heading")
    heading.header(page.capitalize(), anchor=False, width="content")
    if not login.admit():
        return
    try:
        source = source_of(location)
        with source.moment():
            _show_run(location, source, page, heading)
    except (RubricdbError, OSError) as error:
        html.problem(str(error))
        if isinstance(error, LedgerUnreachable):
            live.begin()
            live.redraw_when(partial(_is_reachable, location))


def _navigate(destination: str | None) -> None:
    """Shows the page that the path names, or `?page=`, while the browser leaves for the `destination` of a click."""
    asked = url.get("page")

    def run(name: str) -> None:
        st.session_state[url.PAGE] = asked if asked in PAGES else name
        _show_page(st.session_state[url.PAGE])

    # A page's own icon would become the tab's, which the browser fetches from Google.
    pages = [st.Page(partial(run, name), title=name.capitalize(), url_path=name) for name in PAGES]
    # Its own links would drop the run and the step from the address.
    chosen = st.navigation(pages, position="hidden")
    with st.container(key="going"):
        if destination:  # Not before `st.navigation`, which would bring a browser that had left back to this page.
            html.go(destination)
    with st.sidebar.container(gap="xsmall", key="navigation"):
        html.write(html.box("brand", "rubricdb"))
        for page, entry in zip(pages, PAGES.values(), strict=True):
            st.page_link(page, icon=f":material/{entry.icon}:", query_params=url.shared(), width="stretch")
    chosen.run()
    if asked:
        html.go(url.nearby(), in_place=True)


def show() -> None:
    st.set_page_config("rubricdb", layout="wide", initial_sidebar_state=240)
    html.prepare()
    timer = st.container(key="timer")
    live.begin()
    tables.begin()
    destination = st.session_state.pop(url.DESTINATION, None)
    _navigate(destination)
    login.show_user()
    editing.finish()
    identity.remember()
    with timer:
        live.watch()
    if destination is None:  # Else another view is about to replace this one.
        html.finish()
