"""`why`, as a part of a page."""

from ..ledger import Explanation
from ..ledger.audit.explanation import DecisionEntry
from . import html, tables
from .tables import Column

_MOST_REVISIONS = 30


def explanation(why: Explanation) -> None:
    html.write(html.box("note", html.box("text", why.summary()), html.box("text faint", "\n".join(why.evidence()))))
    for warning in why.warnings:
        html.problem(warning)


def _grounds(entry: DecisionEntry) -> str:
    """A decision's summary, and its cause unless the summary has it already."""
    summary = entry.summary()
    return f"{summary}: {entry.cause}" if entry.cause and entry.cause not in summary else summary


def decisions(why: Explanation) -> None:
    columns: list[Column[DecisionEntry]] = [
        Column("Step", lambda one: one.step, "count", 70),
        Column("Decision", lambda one: one.action, "badge", 110),
        Column("On what", _grounds, width=700),
    ]
    if why.decisions:
        html.title("Decisions")
        lines = 1 if all(len(_grounds(one)) < 110 for one in why.decisions) else 2
        tables.show(why.decisions[::-1], columns, "decisions", size=10, lines=lines)


def revisions(why: Explanation) -> None:
    """What each revision changed, the newest first."""
    cards = [
        html.box(
            "card verdict", html.box("faint", f"Step {one.step:,}, by {one.actor}: its {name}"), html.changes(*values)
        )
        for one in reversed(why.decisions)
        for name, values in one.changes.items()
    ]
    if cards:
        left_out = len(cards) - _MOST_REVISIONS
        html.title("Revisions", f"rubricdb why has {left_out:,} older ones too." if left_out > 0 else "")
        html.write(html.joined(cards[:_MOST_REVISIONS]))
