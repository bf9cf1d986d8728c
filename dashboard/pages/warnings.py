"""The page of the audit's warnings."""

import streamlit as st

from .. import live
from ..auditing import Audit
from ..view import View

_AUDIT_WAIT_S = 0.3
_ARRIVED = "audit-arrived"  # A key of the session's state.


def audit_of(view: View) -> Audit | None:
    """The latest finished audit. If it is behind the log, the page is drawn again when the next one has finished."""
    auditor = view.source.auditor
    head = view.source.head
    audit = auditor.latest(view.name, view.at_step, head, _AUDIT_WAIT_S)

    def has_arrived() -> bool:
        st.session_state[_ARRIVED] = auditor.latest(view.name, view.at_step, head) is not audit
        return st.session_state[_ARRIVED]

    # An audit of a live run is always behind, so a page that is to hold still waits for one only.
    holds_still = st.session_state.pop(_ARRIVED, False) and not view.follows
    if audit is None or (audit.head < head and not holds_still):
        live.redraw_when(has_arrived)
    return audit
