"""The page on which people label a judge's verdicts, and see how they agree."""

import streamlit as st

from ...ledger.audit.review_queue import Wanted, judges_to_review
from ...ledger.reports.names import rubric_ids
from .. import editing, html, identity, url
from ..view import View
from . import review_agreement, review_labelling

_TABS = ("label", "agreement")
_MOST_OPTIONS = 1000
_RESETS = ("skip", "rollout")


def _pick_judge(judges: list[str]) -> str | None:
    asked = url.get("judge")
    judge = asked if asked in judges else next(iter(judges), None)
    if len(judges) > 1:
        st.selectbox("Judge", judges, **url.bound("judge", judge, judges[0], _RESETS))
    return judge


def show(view: View) -> None:
    ids = view.ask(rubric_ids)
    if not ids:
        return html.notice("There is nothing to review: this run has no rubric in its pool, and no verdict, so far.")
    tab = "agreement" if url.get("tab") == "agreement" else "label"
    with st.container(horizontal=True, vertical_alignment="bottom", key="review-filters"):
        chosen = url.bound("tab", tab, "label")
        st.segmented_control(
            "View", _TABS, format_func=str.capitalize, required=True, label_visibility="collapsed", **chosen
        )
        rubric = url.any_name("Rubric", "rubric", ids[:_MOST_OPTIONS], _RESETS)
        view = view.where_judged(rubric)
        judge = _pick_judge(view.ask(judges_to_review, rubric))
        outcome = None
        if tab == "label":
            outcome = url.choice("The judge said", "outcome", list(review_labelling.OUTCOMES), "Pass or fail", _RESETS)
        identity.name_field("review-name")
    if rubric and rubric not in ids:
        return html.problem(f"This run has no rubric {rubric!r}.")
    wanted = Wanted(judge or "", rubric, outcome)
    if tab == "label":
        review_labelling.show(view, wanted)
    else:
        review_agreement.show(view, judge, rubric)
    if rubric:
        with st.container(horizontal=True, vertical_alignment="center"):
            st.caption("This rubric:", width="content")
            editing.rubric_buttons(view, rubric)
