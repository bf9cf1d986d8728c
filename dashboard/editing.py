"""The buttons and dialogs with which a person adds, revises and retires rubrics and skills."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

import streamlit as st

from ..ledger import Run
from ..ledger.reports.results import Edited
from ..ledger.reports.standing import rubric_standing, skill_standing
from ..schemas.errors import BadInput, Conflict, RubricdbError
from ..schemas.facts import Rubric, Skill
from ..schemas.pair import Pair
from ..schemas.values import GENERAL, author_of
from . import html, identity, live
from .view import View

Edit = Callable[..., Edited]  # It takes a `Run`, `reason` and `by`.
# Keys of the session's state.
_OPENING = "edit-opening"
_DONE = "edit-done"
_COMMAND_LINE_ADVICE = re.compile(r" Give (?:one|them|a new) [^.]*--[^.]*\.| Use (?:rubric|skill) \w+[^.]*\.")
_RUBRIC_FIELDS = {"criterion": "Criterion", "condition": "Applies when", "rule": "How to judge it", "weight": "Weight"}


@dataclass
class _Form:
    """An open dialog. `fields` draws its inputs, and returns the edit that they describe."""

    title: str
    done: str
    fields: Callable[["_Form"], Edit]
    read: Any = None  # The wording that the page showed, where it revises one.
    theirs: Rubric | Skill | None = None  # A colleague's later wording, once it has been shown.
    notes: list[str] | None = None  # Of the edit, once it is saved.
    key: str = ""

    @property
    def version(self) -> int:
        """The newest version that this person has seen."""
        return (self.theirs or self.read).version


def why_off(view: View) -> str | None:
    """Why nothing can be edited in this view, if that is so."""
    if not view.may_edit:
        return (
            "Editing is off, since this dashboard is reached from beyond its own machine. "
            "Set up a login, or start it with --allow-editing."
        )
    return None if view.at_step is None else "Editing is off while a step is pinned. Go to the newest step."


def signed(view: View, edit: Callable[..., Any], reason: str) -> Any:
    """Makes an edit in the visitor's name. It checks access again, since a disabled button is no guard."""
    refusal = why_off(view)
    if refusal:
        raise BadInput(refusal)
    return edit(view.run, reason=reason, by=identity.actor())


def _changed(form: _Form, values: dict[str, Any]) -> dict[str, Any]:
    """The fields that this person changed, so that a colleague's change to another field stays."""
    return {name: value for name, value in values.items() if value != getattr(form.read, name)}


def _revise_rubric(form: _Form) -> Edit:
    old: Rubric = form.read
    html.faint(f"{old.id}, version {old.version}. Verdicts on the new version are counted apart from the old ones.")
    values: dict[str, Any] = {"criterion": st.text_area("Criterion", old.criterion, key=f"{form.key}-criterion")}
    with st.expander("Weight and guidance for the judge", expanded=bool(old.condition or old.rule)):
        values["weight"] = st.number_input("Weight", value=float(old.weight), format="%g", key=f"{form.key}-weight")
        for name in ("condition", "rule"):
            values[name] = st.text_area(_RUBRIC_FIELDS[name], getattr(old, name), height=68, key=f"{form.key}-{name}")
    return partial(Run.revise_rubric, id=old.id, if_version=form.version, **_changed(form, values))


def _revise_skill(form: _Form) -> Edit:
    old: Skill = form.read
    html.faint(f"{old.id}, version {old.version}.")
    text = st.text_area("Text", old.text, height=180, key=f"{form.key}-text")
    return partial(Run.revise_skill, id=old.id, text=text, if_version=form.version)


def _new_rubric(form: _Form) -> Edit:
    criterion = st.text_area("Criterion", placeholder="What the judge should look for", key=f"{form.key}-criterion")
    with st.container(horizontal=True):
        id_ = st.text_input("Id", placeholder="From the criterion", key=f"{form.key}-id").strip()
        capability = st.text_input("Capability", placeholder=GENERAL, key=f"{form.key}-capability").strip()
        task = st.text_input("Task", placeholder="Every task", key=f"{form.key}-task").strip()
        weight = st.number_input("Weight", value=1.0, format="%g", key=f"{form.key}-weight")
    skill = st.text_area("Skill", placeholder="Optional: advice for the policy", height=68, key=f"{form.key}-skill")
    fields = {"capability": capability or None, "task": task or None, "weight": weight, "skill": skill}

    def add(run: Run, reason: str, by: str) -> Edited:
        if not criterion.strip():
            raise BadInput("A rubric needs a criterion: what a judge should look for.")
        return run.add_rubric(id_ or Pair(criterion=criterion).id, criterion, reason=reason, by=by, **fields)

    return add


def _new_skill(form: _Form) -> Edit:
    id_ = st.text_input("Id", placeholder="A new name, or the id of the rubric that it is for", key=f"{form.key}-id")
    text = st.text_area("Text", placeholder="What the policy is shown", height=180, key=f"{form.key}-text")
    active = st.checkbox("Show it to the policy now", key=f"{form.key}-active")
    return partial(Run.add_skill, id=id_.strip(), text=text, active=active)


def _decision(decide: Callable[..., Edited], id_: str, text: str, form: _Form) -> Edit:
    html.faint(id_)
    html.prose(text or "It has no recorded wording.")
    return partial(decide, id=id_)


def _show_conflict(old: Rubric | Skill, theirs: Rubric | Skill) -> None:
    html.problem(
        f"Not saved: {author_of(theirs.actor)} has revised it since you loaded the page. "
        f"Their version {theirs.version} is below. Take from it what you want, and save again."
    )
    for name, label in (_RUBRIC_FIELDS if isinstance(theirs, Rubric) else {"text": "Text"}).items():
        if name in ("criterion", "text") or getattr(old, name) != getattr(theirs, name):
            html.write(html.box("note", html.box("faint", f"Theirs: {label}"), html.box("text", getattr(theirs, name))))


def _later_wording(view: View, form: _Form) -> Rubric | Skill | None:
    now = view.ask(rubric_standing if isinstance(form.read, Rubric) else skill_standing, form.read.id)
    return now.wording if now and now.wording.version != form.version else None


def _close(form: _Form) -> None:
    if form.notes is not None:
        st.session_state[_DONE] = form.done
    st.rerun()


def _save(view: View, form: _Form, edit: Edit, reason: str) -> None:
    try:
        form.notes = signed(view, edit, reason)["notes"]
    except (RubricdbError, OSError) as error:
        theirs = _later_wording(view, form) if isinstance(error, Conflict) and form.read else None
        if theirs is None:
            return html.problem(_COMMAND_LINE_ADVICE.sub("", str(error)))
        form.theirs = theirs
    st.rerun(scope="fragment")


def _dialog(view: View, form: _Form) -> None:
    live.hold()
    if form.notes == []:  # It is saved, and there is nothing more to say.
        _close(form)
    if form.notes:
        html.notice(" ".join([form.done, *form.notes]))
        if st.button("Close", type="primary", shortcut="Esc"):
            _close(form)
        return
    with st.container():
        if form.theirs:
            _show_conflict(form.read, form.theirs)
    with st.form(form.key, border=False):
        edit = form.fields(form)
        with st.container(horizontal=True):
            reason = st.text_input("Why", placeholder="Required", key=f"{form.key}-reason")
            identity.name_field("edit-name")
        outcome = st.container()
        with st.container(horizontal=True):
            is_saved = st.form_submit_button("Save over theirs" if form.theirs else "Save", type="primary")
            is_cancelled = st.form_submit_button("Cancel")
    if is_cancelled:
        _close(form)
    if is_saved:
        with outcome:
            _save(view, form, edit, reason)


def _open(view: View, form: _Form) -> None:
    st.session_state[_OPENING] = view, replace(form, key=f"edit-{uuid4().hex}")


def _buttons(view: View, forms: dict[str, _Form]) -> None:
    """A button for each form. Its callback holds the form as the page showed it, whatever has changed by the click."""
    refusal = why_off(view)
    for label, form in forms.items():
        st.button(
            label, key=f"open-{form.title}", on_click=_open, args=(view, form), disabled=bool(refusal), help=refusal
        )


def is_opening() -> bool:
    """Whether a dialog will lie over the page that is being drawn."""
    return _OPENING in st.session_state


def finish() -> None:
    """Opens the dialog that was asked for, or says what the last one did."""
    if _DONE in st.session_state:
        st.toast(st.session_state.pop(_DONE), icon=":material/check:")
    if is_opening():
        view, form = st.session_state.pop(_OPENING)
        # A click beside it must not throw away what was typed.
        st.dialog(form.title, width="medium", dismissible=False)(_dialog)(view, form)


def rubric_buttons(view: View, id_: str) -> None:
    rubric = view.ask(rubric_standing, id_)
    if rubric is None:
        return
    about = id_, rubric.wording.criterion
    if rubric.status == "retired":
        reinstate = partial(_decision, Run.reinstate_rubric, *about)
        return _buttons(view, {"Reinstate": _Form("Reinstate the rubric", "The rubric is reinstated.", reinstate)})
    forms = {
        "Revise": _Form("Revise the rubric", "The rubric is revised.", _revise_rubric, rubric.wording),
        "Retire": _Form("Retire the rubric", "The rubric is retired.", partial(_decision, Run.retire_rubric, *about)),
    }
    _buttons(view, forms)


def add_rubric_button(view: View) -> None:
    _buttons(view, {"Add a rubric": _Form("Add a rubric", "The rubric is added.", _new_rubric)})


def skill_buttons(view: View, id_: str) -> None:
    skill = view.ask(skill_standing, id_)
    if skill is None or skill.status == "deleted":
        return
    about = id_, skill.wording.text
    forms = {"Revise": _Form("Revise the skill", "The skill is revised.", _revise_skill, skill.wording)}
    if skill.status == "active":
        forms["Hide"] = _Form("Hide the skill", "The skill is hidden.", partial(_decision, Run.hide_skill, *about))
    else:
        forms["Show"] = _Form("Show the skill", "The skill is shown.", partial(_decision, Run.activate_skill, *about))
    _buttons(view, forms)


def add_skill_button(view: View) -> None:
    _buttons(view, {"Add a skill": _Form("Add a skill", "The skill is added.", _new_skill)})
