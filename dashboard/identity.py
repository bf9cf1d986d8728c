"""Who is at the browser: the person who logged in, or else the name that they typed, which a cookie keeps."""

import os
from contextlib import suppress
from urllib.parse import unquote

import streamlit as st

from ..ledger.edits.transaction import person_named
from ..schemas.errors import BadInput
from . import html, login
from .access import EDITING_VARIABLE

_NAME = "rubricdb_name"  # Of the cookie, and in the session's state.
_BOXES = "name-boxes"  # In the session's state: what each box for the name was last drawn with.
_A_YEAR_S = 365 * 24 * 3600


def _typed() -> str:
    for key, drawn in st.session_state.get(_BOXES, {}).items():
        if st.session_state.get(key, drawn) != drawn:
            st.session_state[_BOXES][key] = st.session_state[key]
            st.session_state[_NAME] = st.session_state[key].strip().removeprefix("human:").strip()
    kept = st.context.cookies.get(_NAME)
    return st.session_state.get(_NAME, unquote(kept) if isinstance(kept, str) else "")


def name() -> str:
    """The visitor's name, or "". Only a dashboard for one machine starts with the name of that machine's user."""
    if login.is_required():
        return login.user() or ""
    typed = _typed()
    if not typed and _NAME not in st.session_state and os.environ.get(EDITING_VARIABLE) == "local":
        with suppress(BadInput):
            return person_named(None).removeprefix("human:")
    return typed


def actor() -> str:
    """The name that the visitor's edits carry."""
    try:
        return person_named(name())
    except BadInput:
        raise BadInput("Log in first." if login.is_required() else "Give your name first.") from None


def name_field(key: str) -> None:
    """The box for the visitor's name. `key` differs between the boxes of a page."""
    st.session_state[key] = st.session_state.setdefault(_BOXES, {})[key] = name()
    st.text_input("Your name", key=key, placeholder="Required", disabled=login.is_required())


def remember() -> None:
    """Has the browser keep the name for the next visit."""
    if _NAME in st.session_state:
        html.set_cookie(_NAME, st.session_state[_NAME], seconds=_A_YEAR_S)
