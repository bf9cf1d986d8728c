"""Draws a page again when what it shows has changed: the log, the audit, or the ledger itself."""

from collections.abc import Callable
from contextlib import suppress

import streamlit as st

from ..schemas.errors import RubricdbError
from . import url

_LOOK_EVERY_S = 2
# Keys of the session's state.
_AWAITED = "live-awaited"
_HELD = "live-held"


def begin() -> None:
    """Forgets what the last page waited for."""
    st.session_state[_AWAITED] = []
    st.session_state[_HELD] = False


def redraw_when(has_happened: Callable[[], bool]) -> None:
    st.session_state[_AWAITED].append(has_happened)


def hold() -> None:
    """Keeps the page still until it is next drawn, as a dialog needs, which a redraw would close."""
    st.session_state[_HELD] = True


def _is_due() -> bool:
    with suppress(RubricdbError, OSError):
        return any(has_happened() for has_happened in st.session_state[_AWAITED])
    return True  # The page then says what is wrong.


def _look(drawn: dict[str, list[str]], is_first: list[bool]) -> None:
    if is_first:
        is_first.clear()
    elif url.current() != drawn:
        # The browser asked before it had heard of the page's new address, and so sent the old one.
        st.query_params.from_dict(drawn)
    elif not st.session_state[_HELD] and _is_due():
        st.rerun()


def watch() -> None:
    """Looks every few seconds, if the page waits for anything.

    Every page has the fragment, and in the same place, since the last page's timer may already have asked for it.
    """
    every_s = _LOOK_EVERY_S if st.session_state[_AWAITED] else None
    st.fragment(_look, run_every=every_s)(url.current(), [True])
