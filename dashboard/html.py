"""The only way by which text from a ledger reaches a page: escaped.

Streamlit reads its labels, captions and messages as Markdown, which can fetch an image. So those get our words alone.
"""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple
from urllib.parse import quote
from uuid import uuid4

import streamlit as st
from markupsafe import Markup

from . import url

_LONGEST_TEXT = 20_000
_LONGEST_CELL = 600
_LONGEST_LINK = 48
_MOST_WORDS_COMPARED = 4000
_GOOD = ("pass", "active", "kept", "success")
_BAD = ("fail", "error", "retire", "dropped", "failure", "broken")
_TONES: dict[str, str] = {**dict.fromkeys(_GOOD, "good"), **dict.fromkeys(_BAD, "bad")}


@cache
def _asset(name: str) -> str:
    return files(__package__ or "").joinpath(name).read_text("utf-8")


def prepare() -> None:
    st.html(f"<style>{_asset('style.css')}</style>")
    _script(_asset("links.js"))


def _script(code: str) -> None:
    st.html(f'<span class="rdb-unseen"></span><script>{code}</script>', unsafe_allow_javascript=True)


def go(address: str, *, in_place: bool = False) -> None:
    """Has the browser follow a link. Addresses are percent-encoded, so none can end the script."""
    _script(f"window.rubricdbGo({json.dumps(address)}, {json.dumps(in_place)}); // {uuid4()}")


def set_cookie(name: str, value: str, seconds: int) -> None:
    """Has the browser keep a value. It is percent-encoded here, so it cannot end the script."""
    encoded = quote(value, safe="")
    _script(f'document.cookie = "{name}={encoded}; path=/; max-age={seconds:d}; samesite=lax";')


def finish() -> None:
    """Marks the view as whole, for whoever drives a browser."""
    write(Markup('<span class="rdb-unseen" data-shown="{}"></span>').format(url.nearby()))


def write(markup: Markup) -> None:
    text = str(Markup('<div class="rdb">{}</div>').format(markup))
    st.html(text.encode(errors="replace").decode())  # JSON in a transcript can decode to half a surrogate pair.


def joined(parts: Iterable[Any]) -> Markup:
    return Markup("").join(parts)


def box(classes: str, *parts: Any) -> Markup:
    """A div with these classes of style.css. A part that is not `Markup` is escaped."""
    return Markup('<div class="{}">{}</div>').format(" ".join(f"rdb-{name}" for name in classes.split()), joined(parts))


def fold(heading: Any, preview: str, body: Markup, *, is_open: bool = False) -> Markup:
    """A part that folds to one line: its heading, and the start of what it holds."""
    details = Markup('<details {}><summary>{} <span class="rdb-preview">{}</span></summary>{}</details>')
    return details.format("open" if is_open else "", heading, preview, body)


def shortened(text: str, limit: int = _LONGEST_TEXT, source: str = "the commands' --json") -> str:
    """A text that past `limit` says how much more there is, and the `source` that has it."""
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text) - limit:,} more characters, in {source})"


def link(label: Any, address: str, longest: int = _LONGEST_LINK) -> Markup:
    text = str(label)
    shown = text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"
    return Markup('<a href="{}" target="_self">{}</a>').format(address, shown)


def to_rubric(id_: str) -> Markup:
    return link(id_, url.address("rubrics", rubric=id_))


def to_rollout(id_: str) -> Markup:
    return link(id_, url.address("rollouts", rollout=id_))


def to_skill(id_: str) -> Markup:
    return link(id_, url.address("skills", skill=id_))


def tone(word: str) -> str:
    return _TONES.get(word, "plain")


def badge(word: str) -> Markup:
    return Markup('<span class="rdb-badge rdb-{}">{}</span>').format(tone(word), word.replace("_", " "))


def figure(value: Any) -> Any:
    if value is None:
        return "\u2013"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.3g}"
    if isinstance(value, Markup):
        return value
    return f"{value:,}" if type(value) is int else shortened(str(value), _LONGEST_CELL)


def title(text: Any, note: Any = "") -> None:
    write(box("title", text) + (box("faint", note) if note else ""))


def faint(text: Any) -> None:
    write(box("faint", text))


def notice(text: str) -> None:
    write(box("note", text))


def problem(message: str) -> None:
    write(box("note problem text", message))


def prose(text: str) -> None:
    write(box("note text", shortened(text)))


def links(*items: Markup) -> None:
    write(box("row", *items))


class Noted(NamedTuple):
    """A tile's figure, with a line below it that says what it is of."""

    value: Any
    note: Any


def tiles(figures: Mapping[str, Any]) -> None:
    cards = []
    for name, given in figures.items():
        value, note = given if isinstance(given, Noted) else (given, "")
        cards.append(box("card", box("faint", name), box("figure", figure(value)), box("faint small", note)))
    write(box("tiles", *cards))


def changes(old: Any, new: Any) -> Markup:
    """A word diff: what went is struck through, and what came is marked."""
    before, after = (re.findall(r"\s+|\S+", shortened(str(text))) for text in (old, new))
    edits = [("replace", 0, len(before), 0, len(after))]
    if len(before) + len(after) <= _MOST_WORDS_COMPARED:
        edits = difflib.SequenceMatcher(str.isspace, before, after).get_opcodes()
    parts = []
    for kind, first, last, start, end in edits:
        gone = "".join(before[first:last])
        come = "".join(after[start:end])
        parts.append(come if kind == "equal" else Markup("<del>{}</del><ins>{}</ins>").format(gone, come))
    return box("text", *parts)
