"""Work that is too long for a page's moment. It runs beside the page, on a ledger handle of its own."""

from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

import streamlit as st

from ..ledger import Ledger
from ..ledger.log.base import Progress
from ..schemas.errors import RubricdbError
from . import html, live
from .view import View

_METER_STEPS = 50


class Finished(NamedTuple):
    """What a piece of work gave, or the error that stopped it."""

    head: int  # The last commit that the page had read when the work began.
    result: Any
    error: str | None = None


def _subject(view: View, about: Any) -> Any:
    return view.source, view.name, about


def finished(view: View, name: str, about: Any = None) -> Finished | None:
    """The visitor's last work of this name, if it was on this ledger and run, and `about` the same."""
    subject, outcome = st.session_state.get(f"work-{name}", (None, None))
    return outcome if subject == _subject(view, about) else None


# In parallel, so that the page goes on to its end, and lets go of the database.
@st.fragment(parallel=True)
def _run(view: View, head: int, name: str, about: Any, work: Callable[[Ledger, Progress], Any]) -> None:
    bar = st.progress(0.0)

    def progress(done: int, total: int) -> None:
        if done % max(1, total // _METER_STEPS) == 0:
            bar.progress(done / total)

    try:
        with closing(Ledger.open(view.source.ledger.location)) as own:
            outcome = Finished(head, work(own, progress))
    except (RubricdbError, OSError) as error:
        outcome = Finished(head, None, str(error))
    st.session_state[f"work-{name}"] = _subject(view, about), outcome
    st.rerun()


def start(view: View, name: str, work: Callable[[Ledger, Progress], Any], about: Any = None) -> None:
    """Runs `work`, and then draws the page again, for which it is `finished`."""
    live.hold()
    html.faint("Working. Changing the view stops it.")
    _run(view, view.source.head, name, about, work)
