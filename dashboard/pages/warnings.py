"""The page of the audit's warnings, each of which opens its evidence."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle

import streamlit as st

from ...ledger.audit.evidence import evidence_of
from ...ledger.audit.evidence.parts import Curve, Examples
from ...ledger.audit.results import LEFT_OUT, AuditWarning
from ...ledger.reports.figures import counted, span
from ...ledger.reports.searching import count_matches
from .. import charts, comparing, html, live, rollout_list, tables, url
from ..auditing import Audit
from ..tables import Column
from ..view import View

_AUDIT_WAIT_S = 0.3
_ARRIVED = "audit-arrived"  # A key of the session's state.
_KINDS_NAMED = 4
_RUBRICS_LINKED = 20
_OUTCOME_COLOURS = {"pass": charts.BLUE, "fail": charts.ORANGE, "differ": charts.PINK}
_LONGEST_NOTE = 120


class _Listed(AuditWarning):
    number: int  # Among those of its kind and subject, from 1.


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


def _listed(audit: Audit) -> list[_Listed]:
    """The warnings, less the notes on what the audit left out."""
    seen: Counter[tuple[str, str]] = Counter()
    rows = []
    for warning in (warning for warning in audit.warnings if warning["kind"] != LEFT_OUT):
        key = warning["kind"], warning["subject"]
        seen[key] += 1
        rows.append(_Listed(**warning, number=seen[key]))
    return rows


def _as_of(view: View, audit: Audit) -> str:
    return f"As of step {audit.step:,}." if audit.step != view.step else ""


def _say_why_none(audit: Audit | None) -> None:
    if audit is None:
        html.notice("The audit is running…")
    else:
        html.problem(f"The audit failed: {audit.error}")


def summary(view: View, audit: Audit | None) -> None:
    """One line with the count of the warnings, which leads to them."""
    if audit is None or audit.error:
        return _say_why_none(audit)
    kinds = Counter(row["kind"] for row in _listed(audit))
    if not kinds:
        return html.notice(f"No warnings. {_as_of(view, audit)}")
    count = html.link(counted(kinds.total(), "warning"), url.address("warnings", skip=url.get("skip")))
    commonest = [
        html.link(f"{number:,} {kind}", url.address("warnings", kind=kind))
        for kind, number in kinds.most_common(_KINDS_NAMED)
    ]
    more = counted(len(kinds) - _KINDS_NAMED, "more kind") if len(kinds) > _KINDS_NAMED else ""
    as_of = html.box("faint", _as_of(view, audit))
    html.write(html.box("note problem row", html.box("strong", count), *commonest, html.box("faint", more), as_of))


def _address(row: _Listed) -> str:
    return url.nearby(warning=row["kind"], about=row["subject"], number=row["number"] if row["number"] > 1 else None)


def _table(rows: Sequence[_Listed]) -> None:
    with st.columns(2)[0]:
        kind = url.choice("Kind", "kind", sorted({row["kind"] for row in rows}), "All kinds", resets=["skip"])
    if url.get("kind") and not kind:
        html.notice(f"No warning is of the kind {url.get('kind')}, so all are shown.")
    columns: list[Column[_Listed]] = [
        Column("Kind", "kind", width=170),
        Column("About", "subject", width=200),
        Column("Warning", "message", width=530),
    ]
    tables.show([row for row in rows if kind in (None, row["kind"])], columns, opens=_address, lines=2)


def _curve(view: View, curve: Curve) -> None:
    steps = {point["step"] for point in curve.points}
    names = dict.fromkeys(point["series"] for point in curve.points)
    named = dict(zip(names, cycle(charts.PALETTE)))
    if names.keys() <= _OUTCOME_COLOURS.keys():
        named = {name: _OUTCOME_COLOURS[name] for name in names}
    y = charts.amount("value", "", share=curve.is_share, whole_range=curve.is_share)
    if len(steps) == 1 and view.step <= 1:
        html.title(curve.title)
        return charts.bars([{**point, "label": point["series"]} for point in curve.points], y, named)
    marked = ", ".join(span(*steps) for steps in curve.marked)
    notes = [
        f"Shaded: {html.shortened(marked, _LONGEST_NOTE, 'audit --json')}." if curve.marked else "All steps count."
    ]
    last_step = max(view.step, *steps)
    behind = [charts.marked_steps(curve.marked, last_step)]
    if curve.threshold is not None:
        notes.append("Dashed: the threshold.")
        behind.append(charts.level(curve.threshold))
    html.title(curve.title, " ".join(notes))
    charts.lines([dict(point) for point in curve.points], y, named, last_step, *behind)


def _rollouts(view: View, every: Sequence[Examples]) -> None:
    found = [one for one in every if view.ask(count_matches, one.search, split=one.split)]
    if not found:
        html.notice("None of its rollouts counts in this view of the run.")
    for number, one in enumerate(found, 1):
        html.title(one.title, f"The newest {len(one.search.ids or ())} of {one.of:,}." if one.of else "")
        rollout_list.show(replace(view, split=one.split), one.search, name=f"rollouts-{number}", size=5)
        html.links(html.link("Open these in Rollouts", rollout_list.address(one.search, one.split)))


def _evidence(view: View, warning: AuditWarning) -> None:
    back = {name: None for name in st.query_params if name in ("warning", "about", "number") or "rollouts-" in name}
    html.links(html.link("← All warnings", url.nearby(**back)))
    html.title(f"{warning['kind']}: {warning['subject']}")
    html.prose(warning["message"])
    evidence = view.ask(evidence_of, warning)
    if evidence.rubrics:
        linked = [html.to_rubric(rubric) for rubric in evidence.rubrics[:_RUBRICS_LINKED]]
        more = len(evidence.rubrics) - len(linked)
        html.links(html.box("faint", "Open the rubric"), *linked, html.box("faint", f"{more:,} more" if more else ""))
    curves = [curve for curve in evidence.curves if curve.points]
    cells = comparing.cells()
    for curve in curves:
        with next(cells) if len(curves) > 1 else st.container():
            _curve(view, curve)
    _rollouts(view, evidence.examples)


def show(view: View) -> None:
    audit = audit_of(view)
    if audit is None or audit.error:
        return _say_why_none(audit)
    if _as_of(view, audit):
        html.faint(_as_of(view, audit))
    rows = _listed(audit)
    if url.get("warning"):
        asked = url.get("warning"), url.get("about"), url.number("number", 1, 1, len(rows) + 1)
        for row in rows:
            if (row["kind"], row["subject"], row["number"]) == asked:
                return _evidence(view, row)
        html.problem(f"The audit has no warning {asked[0]} about {asked[1]} at this step.")
    if rows:
        _table(rows)
    else:
        html.notice("The audit found nothing to warn of.")
    for note in (warning for warning in audit.warnings if warning["kind"] == LEFT_OUT):
        html.faint(note["message"])
