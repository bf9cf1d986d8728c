"""Review's first view: a transcript, a question, and the keys that answer it."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from ...ledger import Run
from ...ledger.audit.review_queue import Target, Wanted, count_labels, labels_on, target_of
from ...ledger.reports.figures import counted
from ...ledger.reports.names import version_meant
from ...ledger.reports.rollouts import VerdictRow
from ...ledger.reports.rollouts import show as read_rollout
from ...ledger.reports.standing import wording_of
from ...schemas.errors import BadInput, RubricdbError
from .. import editing, html, identity, reviewing, transcript, url
from ..reviewing import Move, ReviewSession
from ..view import View

OUTCOMES = {"pass": ("Pass", "P"), "fail": ("Fail", "F"), "not_applicable": ("Not applicable", "N")}
DOUBLE_PRESS_S = 0.5
_DEFAULT_REASON = "Labelled in the dashboard."
_UNDO_REASON = "Undone in the dashboard."
_MOST_SKIPPED = 10_000
Result = tuple[str, dict[str, Any]]  # What to say, and the values of the address that change.
Action = Callable[[View, ReviewSession], Result]


def _words(outcome: str) -> str:
    return outcome.replace("_", " ")


def _label(move: Move, view: View, session: ReviewSession) -> Result:
    actor = identity.actor()
    reason = st.session_state.get(f"reason-{session.turn}", "").strip() or _DEFAULT_REASON
    labels = view.ask(labels_on, move.target)
    # Only an override, which was asked for and shows the others' labels, takes the place of a colleague's.
    is_second = not move.is_chosen and bool(labels.keys() - {actor})
    given = partial(Run.set_verdict, **move.target._asdict(), outcome=move.outcome, second_opinion=is_second)
    result = editing.signed(view, given, reason)
    had_counted = actor in labels and result["before"] is not None and result["before"]["judge"] == actor
    session.moves.append(move._replace(actor=actor, replaced=labels.get(actor), had_counted=had_counted))
    session.target = None
    message = f"{move.target.rollout} now has your {_words(move.outcome or '')} on {move.target.rubric}."
    if is_second:
        message += " A colleague labelled it too, so yours is a second opinion."
    return " ".join([message, *result["notes"]]), {"rollout": None}


def _skip(move: Move, view: View, session: ReviewSession) -> Result:
    session.moves.append(move)
    if not move.is_chosen:
        session.skipped.append(move.target)
        session.target = None
    return f"You skipped {move.target.rollout}.", {"rollout": None, "skip": len(session.skipped) or None}


def _take_back(view: View, move: Move) -> str:
    if move.actor != identity.actor():
        raise BadInput(f"That label is {move.actor}'s, and only they can undo it.")
    subject = move.target._asdict()
    if not move.had_counted:  # So that the verdict which counted before counts again.
        editing.signed(view, partial(Run.withdraw_verdict, **subject), _UNDO_REASON)
    if move.replaced is None:
        return "Your label is withdrawn."
    earlier = partial(Run.set_verdict, **subject, outcome=move.replaced.outcome, second_opinion=not move.had_counted)
    editing.signed(view, earlier, move.replaced.reason or _UNDO_REASON)
    return f"Your label is {_words(move.replaced.outcome)} again."


def _undo(view: View, session: ReviewSession) -> Result:
    move = session.moves[-1]
    message = _take_back(view, move) if move.outcome else "Back to the one that you skipped."
    session.moves.pop()
    if move.is_chosen:
        return message, {"rollout": move.target.rollout, "rubric": move.target.rubric}
    session.skipped = [target for target in session.skipped if target != move.target]
    session.target = move.target
    session.decks = {}
    return message, {"rollout": None, "skip": len(session.skipped) or None}


def _withdraw(target: Target, view: View, session: ReviewSession) -> Result:
    message = _take_back(view, Move(target, True, actor=identity.actor()))
    session.moves = [move for move in session.moves if move.target != target]
    return message, {}


def _press(view: View, session: ReviewSession, turn: int, label: str, action: Action) -> None:
    """Does what a button of this turn asks. The second half of a double press comes late, or too soon to be meant."""
    now = time.monotonic()
    try:
        with view.source.moment():
            last_label, last_time = session.last_press
            session.last_press = label, now
            if turn != session.turn:
                return
            if label == last_label != "Skip" and now - last_time < DOUBLE_PRESS_S:
                raise BadInput("That was a double press, so the second did nothing.")
            message, address = action(view, session)
            session.turn += 1
            session.message = True, message
    except (RubricdbError, OSError) as error:
        session.message = False, str(error)
    else:
        if address:
            url.put(**address)


def _button(view: View, session: ReviewSession, label: str, key: str | None, action: Action, is_on: bool) -> None:
    arguments = view, session, session.turn, label, action
    key = None if editing.is_opening() else key  # Or it would work from within the dialog.
    st.button(label, f"{label}-{session.turn}", on_click=_press, args=arguments, shortcut=key, disabled=not is_on)


def _answers(view: View, session: ReviewSession, move: Move) -> None:
    is_on = editing.why_off(view) is None
    st.text_input("Reason", key=f"reason-{session.turn}", placeholder="Optional", disabled=not is_on)
    with st.container(horizontal=True, gap="xsmall"):
        for outcome, (label, key) in OUTCOMES.items():
            _button(view, session, label, key, partial(_label, move._replace(outcome=outcome)), is_on)
    with st.container(horizontal=True, gap="xsmall"):
        _button(view, session, "Skip", "S", partial(_skip, move), is_on=True)
        _button(view, session, "Undo", "U", _undo, bool(session.moves))


def _status(view: View, session: ReviewSession, actor: str) -> None:
    refusal = editing.why_off(view)
    with st.container(key="review-status"):
        if refusal:
            html.problem(refusal)
        if session.message:
            is_done, message = session.message
            (html.notice if is_done else html.problem)(message)
        html.faint(f"You have labelled {counted(view.ask(count_labels, actor), 'verdict')} of this run.")


def _given(verdicts: list[VerdictRow]) -> None:
    for row in verdicts:
        said = html.box("faint", row["judge"], " ", transcript.outcome_badge(row))
        html.write(html.box("card", said, transcript.reason(row["reason"] or row["cause"] or "")))


def _question(view: View, session: ReviewSession, move: Move, actor: str) -> None:
    target = move.target
    rollout = view.ask(read_rollout, target.rollout)
    given = [row for row in rollout["verdicts"] if row["rubric"] == target.rubric]
    wording = view.ask(wording_of, target.rubric, target.version)
    left, right = st.container(key="review-panes").columns([11, 9], gap="medium")
    # A key for each verdict, so that the next transcript starts at its top.
    with left.container(key=f"review-chat-{hash(target)}"):
        html.faint(html.joined(["Rollout ", html.to_rollout(rollout["id"])]))
        transcript.chat(rollout)
    with right:
        html.faint(html.joined(["Does it meet ", html.to_rubric(target.rubric), "?"]))
        notes = {"Applies when: ": wording.condition, "": wording.rule}
        if wording.weight < 0:
            notes["This describes a fault: "] = "pass means that the fault is absent."
        guidance = (html.box("faint text", name, html.shortened(text)) for name, text in notes.items() if text)
        html.write(
            html.box("question", html.box("title text", html.shortened(wording.criterion or wording.id)), *guidance)
        )
        newest = view.ask(version_meant, target.rubric, None)
        if target.version < newest:
            html.faint(f"The judge read this wording, version {target.version}. The rubric is at version {newest}.")
        _answers(view, session, move)
        _status(view, session, actor)
        if move.is_chosen:
            _given(given)
        if move.is_chosen and actor in view.ask(labels_on, target):
            _button(view, session, "Withdraw my label", None, partial(_withdraw, target), not editing.why_off(view))


def show(view: View, wanted: Wanted) -> None:
    session = reviewing.session_for(view)
    actor = f"human:{identity.name()}"
    chosen = url.get("rollout") if wanted.rubric else None
    skip = url.number("skip", 0, 0, _MOST_SKIPPED)
    target = view.ask(target_of, chosen, wanted.rubric) if chosen else session.next_target(view, wanted, actor, skip)
    if target != session.shown:
        session.shown = target
        session.turn += 1
    if target:
        return _question(view, session, Move(target, is_chosen=bool(chosen)), actor)
    words = ["No verdict that matches the filters is left for you to label."]
    if session.skipped:
        words.append(f"You skipped {len(session.skipped):,}.")
    elsewhere = reviewing.count_open_elsewhere(view)
    if elsewhere:
        words.append(f"Others have {counted(elsewhere, 'verdict')} open.")
    html.notice(" ".join(words))
    _status(view, session, actor)
    _button(view, session, "Undo", "U", _undo, bool(session.moves))
