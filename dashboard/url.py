"""Widgets whose value is in the page's address, so that a view can be sent to someone else."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st

N = TypeVar("N", int, float)
EVERYWHERE = ("run", "step")


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def number(name: str, default: N, low: N, high: N) -> N:
    try:
        value = type(default)(get(name) or default)
    except ValueError:
        return default
    return default if isinstance(value, float) and math.isnan(value) else min(max(value, low), high)


def put(**values: Any) -> None:
    for name, value in values.items():
        if value is None or value == "":
            st.query_params.pop(name, None)
        else:
            st.query_params[name] = str(value)


def keep_only(*names: str) -> None:
    put(**{name: None for name in list(st.query_params) if name not in names})


def _query(values: dict[str, Any]) -> str:
    return "?" + urlencode({name: value for name, value in values.items() if value is not None})


def address(page: str, **values: Any) -> str:
    """The address of another view of the same run, at the same step."""
    shared = {name: get(name) for name in EVERYWHERE}
    return _query({"page": page} | shared | values)


def nearby(**values: Any) -> str:
    """The address of this view, with some values changed."""
    return _query(st.query_params.to_dict() | values)


def bound(
    name: str, value: Any, default: Any, resets: Sequence[str] = (), then: Callable[[], None] | None = None
) -> Any:
    """The arguments that bind a widget to the address, which is the source of truth. A change clears `resets`."""
    key = f"in-{name}"
    st.session_state[key] = value

    def changed() -> None:
        now = st.session_state[key]
        written = int(now) if isinstance(now, bool) else now
        put(**dict.fromkeys(resets), **{name: None if now == default else written})
        if then:
            then()

    return {"key": key, "on_change": changed}


def choice(label: str, name: str, options: Sequence[str], nothing: str, resets: Sequence[str] = ()) -> str | None:
    """A select box, which shows its options as plain text where radio buttons would read them as Markdown."""
    value = get(name) if get(name) in options else None
    return st.selectbox(label, options, index=None, placeholder=nothing, **bound(name, value, None, resets))


def text(label: str, name: str, placeholder: str, resets: Sequence[str] = ()) -> str:
    value = get(name) or ""
    st.text_input(label, placeholder=placeholder, **bound(name, value, "", resets))
    return value.strip()


def switch(label: str, name: str, default: bool = False, resets: Sequence[str] = ()) -> bool:
    return st.toggle(label, **bound(name, bool(number(name, int(default), 0, 1)), default, resets))


def slider(label: str, name: str, default: N, low: N, high: N, step: N) -> N:
    return st.slider(label, low, high, step=step, **bound(name, number(name, default, low, high), default))
