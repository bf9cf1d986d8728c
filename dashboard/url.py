"""The page's address, which holds the whole view, so that it can be sent to someone else; and widgets bound to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar
from urllib.parse import urlencode

import streamlit as st

N = TypeVar("N", int, float)
HOME = "overview"
EVERYWHERE = ("run", "step", "live")  # What a link to another page keeps.
_LARGEST = 2**53 - 1  # That a browser can hold.
# Keys of the session's state.
PAGE = "url-page"
DESTINATION = "url-destination"
UNUSED = "url-unused"  # The names whose values make no sense, of which the frame tells.


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def get_all(name: str) -> list[str]:
    return [value for value in st.query_params.get_all(name) if value]


def leave_unused(name: str) -> None:
    """Has the frame say that the view ignores this value, if the address has one."""
    if get(name):
        st.session_state.setdefault(UNUSED, {})[name] = get(name)


def _parsed(name: str, kind: type[N]) -> N | None:
    text = get(name)
    if text is None:
        return None
    with suppress(ValueError):
        value = kind(text)
        if abs(value) <= _LARGEST:  # Nor is it NaN.
            return value
    leave_unused(name)
    return None


def number(name: str, default: N, low: N, high: N) -> N:
    value = _parsed(name, type(default))
    return default if value is None else min(max(value, low), high)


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
    if value is None:
        leave_unused(name)
    return st.selectbox(label, options, index=None, placeholder=nothing, **bound(name, value, None, resets))


def any_name(label: str, name: str, some: Sequence[str], resets: Sequence[str] = ()) -> str | None:
    """A select box that offers `some` names, where there may be too many to list, and takes any that is typed."""
    value = get(name)
    options = some if value is None or value in some else [value, *some]
    arguments = bound(name, value, None, resets)
    return st.selectbox(label, options, index=None, placeholder="Any", accept_new_options=True, **arguments)


def limit(label: str, name: str, kind: type[N], resets: Sequence[str] = ()) -> N | None:
    """A number that may be left empty, as one end of a range is."""
    value = _parsed(name, kind)
    step, digits = (1, "%d") if kind is int else (0.1, "%g")
    st.number_input(label, value=None, step=step, format=digits, placeholder="Any", **bound(name, value, None, resets))
    return value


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
