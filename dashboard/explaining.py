"""`why`, as a part of a page."""

from ..ledger import Explanation
from . import html


def explanation(why: Explanation) -> None:
    html.write(html.box("note", html.box("text", why.summary()), html.box("text faint", "\n".join(why.evidence()))))
    for warning in why.warnings:
        html.problem(warning)


def decisions(why: Explanation) -> None:
    rows = [
        {"step": one.step, "action": one.action, "told": one.summary(), "cause": one.cause} for one in why.decisions
    ]
    for row in rows:
        row["cause"] = "" if not row["cause"] or row["cause"] in row["told"] else row["cause"]
    if rows:
        columns: html.Columns = {"Step": "step", "Decision": lambda row: html.badge(row["action"]), "On what": "told"}
        causes = {"Why": "cause"} if any(row["cause"] for row in rows) else {}
        html.paged_table(rows[::-1], {**columns, **causes}, "decisions")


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
