"""The page's address, which holds the whole view, so that it can be sent to someone else; and widgets bound to it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st

N = TypeVar("N", int, float)
HOME = "overview"
EVERYWHERE = ("run", "step", "live")  # What a link to another page keeps.
# Keys of the session's state.
PAGE = "url-page"
DESTINATION = "url-destination"


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def get_all(name: str) -> list[str]:
    return [value for value in st.query_params.get_all(name) if value]


def number(name: str, default: N, low: N, high: N) -> N:
    try:
        value = type(default)(get(name) or default)
    except ValueError:
        return default
    return default if isinstance(value, float) and math.isnan(value) else min(max(value, low), high)


def current() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def put(**values: Any) -> None:
    """Changes some values of the address, as one entry in the browser's history. None removes a value."""
    query = {name: value for name, value in (current() | values).items() if value not in (None, "", [])}
    st.query_params.from_dict(query)


def shared() -> dict[str, str]:
    return {name: st.query_params[name] for name in EVERYWHERE if get(name)}


def _address(page: str, values: dict[str, Any]) -> str:
    query = urlencode({name: value for name, value in values.items() if value is not None}, doseq=True)
    return f"/{'' if page == HOME else page}?{query}"


def address(page: str, **values: Any) -> str:
    """The address of another view of the same run, at the same step."""
    return _address(page, shared() | values)


def nearby(**values: Any) -> str:
    """The address of this view, with some values changed."""
    return _address(st.session_state.get(PAGE, HOME), current() | {"page": None} | values)


def go(to: str) -> None:
    """From a widget's callback, follows a link. `st.switch_page` would leave a stray entry in the history."""
    st.session_state[DESTINATION] = to


def bound(
    name: str, value: Any, default: Any, resets: Sequence[str] = (), write: Callable[[Any], Any] | None = None
) -> Any:
    """The arguments that bind a widget to the address, which is the source of truth. A change clears `resets`."""
    key = f"in-{name}"
    st.session_state[key] = value

    def changed() -> None:
        now = st.session_state[key]
        written = write(now) if write else now
        put(**dict.fromkeys(resets) | {name: None if now == default else written})

    return {"key": key, "on_change": changed}


def choice(label: str, name: str, options: Sequence[str], nothing: str, resets: Sequence[str] = ()) -> str | None:
    """A select box, which shows its options as plain text where radio buttons would read them as Markdown."""
    value = get(name) if get(name) in options else None
    return st.selectbox(label, options, index=None, placeholder=nothing, **bound(name, value, None, resets))


def choices(label: str, name: str, options: Sequence[str], nothing: str, most: int | None = None) -> list[str]:
    """As `choice`, for several options at once."""
    values = [value for value in dict.fromkeys(get_all(name)) if value in options][:most]
    return st.multiselect(label, options, placeholder=nothing, max_selections=most, **bound(name, values, []))


def text(label: str, name: str, placeholder: str, resets: Sequence[str] = ()) -> str:
    value = get(name) or ""
    st.text_input(label, placeholder=placeholder, **bound(name, value, "", resets))
    return value.strip()


def switch(label: str, name: str, default: bool = False, resets: Sequence[str] = ()) -> bool:
    return st.toggle(label, **bound(name, bool(number(name, int(default), 0, 1)), default, resets, write=int))


def slider(label: str, name: str, default: N, low: N, high: N, step: N) -> N:
    return st.slider(label, low, high, step=step, **bound(name, number(name, default, low, high), default))
