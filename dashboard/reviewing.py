"""Deals verdicts to the people who are reviewing at once, so that no two have the same one open."""

import math
import os
import threading
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import streamlit as st

from ..ledger.audit.review_queue import Given, Target, Wanted, count_labels, labelled_once, labels_on, unlabelled
from .access import DEFAULT_OVERLAP, OVERLAP_VARIABLE
from .view import View

_DECK = 100  # Verdicts that one query draws.
_SESSION = "review-session"  # A key of the session's state.
_CLAIMING = threading.Lock()
_open_verdicts: dict[object, tuple[str, Target]] = {}  # By browser tab: the run and the verdict that it shows.


def overlap() -> Fraction:
    """The share of each person's verdicts that someone else has labelled already."""
    return Fraction(os.environ.get(OVERLAP_VARIABLE) or str(DEFAULT_OVERLAP))


def _release(tab: object) -> None:
    with _CLAIMING:
        _open_verdicts.pop(tab, None)


@st.cache_resource(scope="session", on_release=_release, show_spinner=False)
def _tab() -> object:
    """Stands for the visitor's tab. When that is closed or reloaded, its verdict is free again."""
    return object()


def _open_elsewhere(run: str) -> set[Target]:
    own = _tab()
    with _CLAIMING:
        return {target for tab, (name, target) in _open_verdicts.items() if name == run and tab is not own}


class Move(NamedTuple):
    """A label or a skip, as undo needs it. A skip has no `outcome`."""

    target: Target
    is_chosen: bool  # Whether the address named it, and not the queue.
    outcome: str | None = None
    actor: str = ""
    replaced: Given | None = None  # The same person's earlier label.
    had_counted: bool = False  # Whether that label was the verdict that counted.


@dataclass
class ReviewSession:
    """One visitor's way through a run's verdicts. It is changed only within a moment of the log."""

    place: object  # The ledger, run and branch.
    asked: object = None  # The filters and the step for which the decks were drawn.
    target: Target | None = None
    skipped: list[Target] = field(default_factory=list)
    moves: list[Move] = field(default_factory=list)
    decks: dict[bool, list[Target]] = field(default_factory=dict)  # By whether they are of the overlap.
    shown: Target | None = None
    turn: int = 0  # Goes up with each move, so that nothing typed or pressed for one verdict reaches the next.
    last_press: tuple[str, float] = "", 0  # Which button, and when.
    message: tuple[bool, str] | None = None  # Whether the last press did something, and what to say of it.

    def _from_deck(self, view: View, wanted: Wanted, actor: str, is_overlap: bool, passing: int) -> Target | None:
        """The first verdict of a deck that is free. A deck is drawn once more when it runs out."""
        for is_redrawn in (False, True):
            taken = _open_elsewhere(view.name) | set(self.skipped)
            if is_redrawn:
                size = _DECK + len(taken) + passing
                drawn = (
                    view.ask(labelled_once, wanted, size, actor) if is_overlap else view.ask(unlabelled, wanted, size)
                )
                self.decks[is_overlap] = drawn[::-1]
            deck = self.decks.get(is_overlap, [])
            while deck:
                target = deck.pop()
                if target in taken:
                    continue
                if passing:
                    passing -= 1
                    self.skipped.append(target)
                    continue
                labels = view.ask(labels_on, target)
                if len(labels) == int(is_overlap) and actor not in labels:
                    return target
        return None

    def _deal(self, view: View, wanted: Wanted, actor: str, passing: int) -> Target | None:
        done = view.ask(count_labels, actor)
        is_overlaps_turn = math.floor((done + 1) * overlap()) > math.floor(done * overlap())
        second = self._from_deck(view, wanted, actor, True, 0) if is_overlaps_turn and not passing else None
        return second or self._from_deck(view, wanted, actor, False, passing)

    def next_target(self, view: View, wanted: Wanted, actor: str, skip: int) -> Target | None:
        """The verdict to label. It stays until it is labelled or skipped, though a live run changes what comes next."""
        asked = wanted, view.at_step
        if asked != self.asked or skip < len(self.skipped):
            self.skipped = self.skipped[:skip] if asked == self.asked else []
            self.asked = asked
            self.decks = {}
            self.target = None
        passing = skip - len(self.skipped)
        if self.target is None or passing or self.target in _open_elsewhere(view.name):
            if passing and self.target:
                self.skipped.append(self.target)
                passing -= 1
            self.target = self._deal(view, wanted, actor, passing)
        tab = _tab()
        with _CLAIMING:
            _open_verdicts.pop(tab, None)
            if self.target and view.may_edit and view.at_step is None:
                _open_verdicts[tab] = view.name, self.target
        return self.target


def session_for(view: View) -> ReviewSession:
    place = id(view.source), view.name, view.run_row["branch"]
    if _SESSION not in st.session_state or st.session_state[_SESSION].place != place:
        st.session_state[_SESSION] = ReviewSession(place)
    return st.session_state[_SESSION]


def count_open_elsewhere(view: View) -> int:
    return len(_open_elsewhere(view.name))
