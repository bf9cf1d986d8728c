"""`why`, as a part of a page."""

from ..ledger import Explanation
from ..ledger.audit.explanation import DecisionEntry
from . import html
from .html import Columns


def explanation(why: Explanation) -> None:
    html.write(html.box("note", html.box("text", why.summary()), html.box("text faint", "\n".join(why.evidence()))))
    for warning in why.warnings:
        html.problem(warning)


def _cause(entry: DecisionEntry) -> str:
    """A decision's cause, unless its summary has it already."""
    return entry.cause if entry.cause and entry.cause not in entry.summary() else ""


def decisions(why: Explanation) -> None:
    columns: Columns[DecisionEntry] = {
        "Step": lambda one: one.step,
        "Decision": lambda one: html.badge(one.action),
        "On what": DecisionEntry.summary,
    }
    if any(map(_cause, why.decisions)):
        columns["Why"] = _cause
    if why.decisions:
        html.paged_table(why.decisions[::-1], columns, "decisions")


def revisions(why: Explanation) -> None:
    rows = [
        {"step": one.step, "by": one.actor, "field": name, "change": html.changes(*values)}
        for one in why.decisions
        for name, values in one.changes.items()
    ]
    html.title("Revisions")
    if rows:
        html.paged_table(rows[::-1], {"Step": "step", "By": "by", "Of": "field", "Change": "change"}, "revisions")
    else:
        html.notice("Its wording has never changed.")
