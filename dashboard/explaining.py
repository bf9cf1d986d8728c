"""`why`, as a part of a page."""

from ..ledger import Explanation
from ..ledger.audit.explanation import Moment
from . import html
from .html import Columns


def explanation(why: Explanation) -> None:
    html.write(html.box("note", html.box("text", why.summary()), html.box("text faint", "\n".join(why.evidence()))))
    for warning in why.warnings:
        html.problem(warning)


def _cause(moment: Moment) -> str:
    """A decision's cause, unless its summary has it already."""
    return moment.cause if moment.cause and moment.cause not in moment.summary() else ""


def decisions(why: Explanation) -> None:
    columns: Columns[Moment] = {
        "Step": lambda one: one.step,
        "Decision": lambda one: html.badge(one.action),
        "On what": Moment.summary,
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
        html.nothing("Its wording has never changed.")
