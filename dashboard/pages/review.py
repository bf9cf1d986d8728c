"""The page on which a person labels verdicts and edits rubrics."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import streamlit as st

from ...ledger.audit.agreement import agreement
from ...ledger.audit.results import Agreement, Disagreement
from ...ledger.edits.transaction import person_named
from ...ledger.reports.figures import rate_of
from ...ledger.reports.names import known_judges, rubric_ids
from ...ledger.reports.results import Edited, VerdictSet
from ...ledger.reports.rollouts import VerdictRow
from ...ledger.reports.rollouts import show as read_rollout
from ...ledger.reports.rubrics import RubricRow, rubrics
from ...ledger.reports.searching import LabelTarget, next_to_label
from ...schemas.errors import BadInput, RubricdbError
from ...schemas.values import is_person
from .. import html, url
from ..html import Columns
from ..transcript import chat
from ..view import View

_LABELS = {"pass": "Pass", "fail": "Fail", "not_applicable": "Not applicable"}
_DEFAULT_REASON = "Labelled in the dashboard."
# Keys of the session's state.
_RESULT = "review-result"
_NAME = "review-name"
_TARGET = "review-on-show"


def _can_edit(view: View) -> bool:
    return view.may_edit and view.at_step is None


def _apply_edit(
    view: View, done: str, edit: Callable[..., Edited | VerdictSet], reason_key: str, default_reason: str = ""
) -> None:
    """Makes an edit and keeps its message. It checks access again, since a disabled button is no guard."""
    try:
        if not _can_edit(view):
            raise BadInput("Editing is off.")
        result = edit(reason=st.session_state.get(reason_key) or default_reason, by=st.session_state.get(_NAME, ""))
    except (RubricdbError, OSError) as error:
        message = str(error).replace(" with --reason", "").replace(" with --by, or in RUBRICDB_USER", "")
        st.session_state[_RESULT] = False, message
        return
    st.session_state[_RESULT] = True, " ".join([done, *result["notes"]])
    st.session_state[reason_key] = ""


def _key(name: str, target: LabelTarget) -> str:
    """A widget's key, such that nothing typed, opened or clicked for one verdict reaches the next."""
    return f"{name}-{hash((target['rollout'], target['rubric']))}"


def _move_on(skip: int) -> None:
    st.session_state.pop(_TARGET, None)
    url.put(rollout=None, skip=skip or None)


def _label(view: View, target: LabelTarget, outcome: str) -> None:
    if st.session_state.get(_TARGET, (None, None))[1] != target:  # The second half of a double click.
        return
    edit = partial(view.run.set_verdict, target["rollout"], target["rubric"], outcome)
    done = f"{target['rollout']} now has {outcome.replace('_', ' ')} on {target['rubric']}."
    _apply_edit(view, done, edit, _key("reason", target), _DEFAULT_REASON)
    if st.session_state[_RESULT][0]:
        _move_on(html.skipped())


def _current_target(view: View, rubric: str | None, outcome: str | None) -> LabelTarget | None:
    """The verdict to label. It stays until it is labelled or skipped, though a live run changes what comes next."""
    chosen = url.get("rollout")
    skip = html.skipped()
    asked = view.name, view.run_row["branch"], view.at_step, rubric, outcome, chosen, skip
    before, target = st.session_state.get(_TARGET, (None, None))
    if before != asked or target is None:
        if chosen and rubric:
            target = LabelTarget(rollout=chosen, rubric=rubric)
        else:
            target = view.ask(next_to_label, rubric, outcome, skip)
        st.session_state[_TARGET] = asked, target
    return target


def _versions(view: View, id_: str) -> list[RubricRow]:
    return [row for row in view.where_judged(id_).ask(rubrics) if row["id"] == id_]


def _labelling(view: View, rubric: str | None, outcome: str | None) -> None:
    chosen = url.get("rollout")
    skip = html.skipped()
    target = _current_target(view, rubric, outcome)
    if target is None:
        skipped = f" You skipped {skip:,}." if skip else ""
        return html.notice(f"No verdict that counts and matches the filters is left to label.{skipped}")
    rollout = view.ask(read_rollout, target["rollout"])
    given = [row for row in rollout["verdicts"] if row["rubric"] == target["rubric"]]
    versions = _versions(view, target["rubric"])
    wording = next((row for row in versions if given and row["version"] == given[-1]["version"]), versions[-1])
    left, right = st.columns([3, 2], gap="large")
    with left:
        html.title(html.joined(["Rollout ", html.to_rollout(rollout["id"])]))
        chat(rollout)
    with right:
        fault = " It describes a fault: pass means that the fault is absent." if wording["weight"] < 0 else ""
        html.title(
            html.joined(["Does it meet ", html.to_rubric(target["rubric"]), "?"]), (wording["criterion"] or "") + fault
        )
        st.text_input("Reason", key=_key("reason", target), placeholder=_DEFAULT_REASON, disabled=not _can_edit(view))
        with st.container(horizontal=True):
            for value, label in _LABELS.items():
                key = _key(value, target)
                st.button(label, key=key, on_click=_label, args=(view, target, value), disabled=not _can_edit(view))
            st.button("Skip", on_click=_move_on, args=(skip if chosen else skip + 1,), type="tertiary")
        with st.expander("What the judge said", expanded=bool(chosen), key=_key("judge", target), on_change="rerun"):
            columns: Columns[VerdictRow] = {"Judge": "judge", "Outcome": lambda row: html.badge(row["outcome"])}
            columns["Reason"] = lambda row: row["reason"] or row["cause"] or ""
            html.table(given, columns)


def _agreement(view: View) -> None:
    html.title("Agreement with the judge", "On the passes and fails that both a person and the judge gave.")
    judges = view.ask(known_judges)
    models = [judge for judge in judges if not is_person(judge)]
    compared = [view.ask(agreement, "human", judge) for judge in models] if models != judges else []
    for row in (row for row in compared if row["notes"]):
        html.faint(" ".join([f"{row['judges'][1]}:", *row["notes"]]))
    rows = [row for row in compared if row["pairs"]]
    if not rows and any(row["notes"] for row in compared):
        return html.notice("No person has labelled a verdict on a rubric's newest version yet.")
    if not rows:
        return html.notice("No person has labelled a verdict of this run yet.")
    columns: Columns[Agreement] = {
        "Judge": lambda row: row["judges"][1],
        "Agrees on": lambda row: rate_of(row["pairs"] - len(row["disagreements"]), row["pairs"]),
        "Kappa": "kappa",
        "Both pass": lambda row: row["confusion"]["pass_pass"],
        "Both fail": lambda row: row["confusion"]["fail_fail"],
        "Only the judge passes": lambda row: row["confusion"]["fail_pass"],
        "Only the person passes": lambda row: row["confusion"]["pass_fail"],
    }
    html.table(rows, columns)
    differing = [one for row in rows for one in row["disagreements"]]
    if differing:
        html.title("Where they differ")
        criteria = {(row["id"], row["version"]): row["criterion"] for row in view.ask(rubrics)}
        differences: Columns[Disagreement] = {
            "Rollout": lambda row: html.to_rollout(row["rollout"]),
            "Rubric": lambda row: criteria.get((row["rubric"], row["version"])) or row["rubric"],
            "Person": lambda row: html.badge(row["first"]),
            "Judge": lambda row: html.badge(row["second"]),
        }
        if any(row["second_reason"] for row in differing):
            differences["The judge's reason"] = "second_reason"
        html.paged_table(differing, differences, "differing")


def _rubric_editor(view: View, id_: str | None) -> None:
    html.title("Retire, reinstate or revise")
    if id_ is None:
        return html.notice("Choose a rubric above.")
    rubric = _versions(view, id_)[-1]
    run = view.run
    closed = not _can_edit(view)
    is_active = rubric["status"] == "active"
    key = f"criterion-{hash((view.name, id_, rubric['version']))}"
    html.faint(html.joined([html.to_rubric(id_), f", version {rubric['version']}, is {rubric['status']}."]))
    st.text_area("Criterion", rubric["criterion"] or "", key=key, disabled=closed or not is_active)
    st.text_input("Why", key="rubric-reason", placeholder="Required", disabled=closed)

    def revise(**signed: str) -> Edited:
        return run.revise_rubric(id_, st.session_state[key] or None, **signed)

    edits = {"Revise": revise, "Retire": partial(run.retire_rubric, id_)}
    if not is_active:
        edits = {"Reinstate": partial(run.reinstate_rubric, id_)}
    with st.container(horizontal=True):
        for label, edit in edits.items():
            st.button(
                label, on_click=_apply_edit, args=(view, f"{label}d {id_}.", edit, "rubric-reason"), disabled=closed
            )


def show(view: View) -> None:
    ids = view.ask(rubric_ids)
    if not ids:
        return html.notice("There is nothing to review: this run has no rubric in its pool, and no verdict, so far.")
    if not view.may_edit:
        html.problem(
            "Editing is off, since this dashboard is reached from beyond its own machine. "
            "Start it with --allow-editing to allow that."
        )
    elif view.at_step is not None:
        html.problem("Editing is off while the step slider shows the past.")
    cells = st.columns([2, 1, 1])
    with cells[0]:
        rubric = url.choice("Rubric", "rubric", ids, "Any", ["skip", "rollout"])
    with cells[1]:
        outcome = url.choice("The judge said", "outcome", list(_LABELS), "Pass or fail", ["skip", "rollout"])
    with cells[2]:
        if _NAME not in st.session_state:
            st.session_state[_NAME] = ""
            with suppress(BadInput):
                st.session_state[_NAME] = person_named(None).removeprefix("human:")
        st.text_input("Your name", key=_NAME, disabled=not _can_edit(view), persist_state="session")
    with st.container():
        if result := st.session_state.pop(_RESULT, None):
            (html.notice if result[0] else html.problem)(result[1])
    asked = url.get("rubric")
    if asked and rubric is None:
        return html.problem(f"This run has no rubric {asked!r}.")
    _labelling(view.where_judged(rubric), rubric, outcome)
    _rubric_editor(view, rubric)
    _agreement(view)
