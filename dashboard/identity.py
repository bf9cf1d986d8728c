"""Who is at the browser: the name that they typed, which a cookie keeps."""

import os
from contextlib import suppress
from urllib.parse import unquote

import streamlit as st

from ..ledger.edits.transaction import person_named
from ..schemas.errors import BadInput
from . import html
from .access import EDITING_VARIABLE

_NAME = "rubricdb_name"  # Of the cookie, and in the session's state.


def _cookie(name: str) -> str:
    value = st.context.cookies.get(name)
    return unquote(value) if isinstance(value, str) else ""


def name() -> str:
    """The visitor's name, or "". Only a dashboard for one machine starts with the name of that machine's user."""
    known = st.session_state.get(_NAME, _cookie(_NAME))
    if not known and os.environ.get(EDITING_VARIABLE) == "local":
        with suppress(BadInput):
            return person_named(None).removeprefix("human:")
    return known


def actor() -> str:
    """The name that the visitor's edits carry."""
    try:
        return person_named(name())
    except BadInput:
        raise BadInput("Give your name first, in 1 to 200 printable characters.") from None


def name_field(key: str, *, disabled: bool = False) -> None:
    """The box for the visitor's name. `key` differs between the boxes of a page."""
    shown_key = f"{key}-shown"
    typed = st.session_state.get(key)
    if typed is not None and typed != st.session_state.get(shown_key):
        st.session_state[_NAME] = typed.strip()
    st.session_state[key] = st.session_state[shown_key] = name()
    st.text_input("Your name", key=key, max_chars=200, disabled=disabled)


def remember() -> None:
    """Has the browser keep the name for the next visit."""
    if _NAME in st.session_state:
        html.set_cookie(_NAME, st.session_state[_NAME])
