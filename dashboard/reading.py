"""One rollout for reading, with its verdicts beside its chat; and two side by side."""

from collections.abc import Sequence
from typing import NamedTuple

import streamlit as st
from markupsafe import Markup

from ..ledger.audit.why import why
from ..ledger.reports.figures import counted
from ..ledger.reports.paging import Page
from ..ledger.reports.rollouts import RolloutDetails, VerdictRow
from ..ledger.reports.rollouts import show as read_rollout
from ..ledger.reports.searching import GroupMember, Search, group_of, result_of, search_rollouts
from . import explaining, html, tables, transcript, url
from .tables import Column
from .view import View

_ORDER = {"fail": 0, "error": 1, "pass": 2, "not_applicable": 3}
_FAILURES_AT_THE_TOP = 4
_MOST_VERDICTS = 500
_MOST_OTHERS = 200
_LONGEST_ANSWER = 600


class Compared(NamedTuple):
    """What two rollouts got on one rubric."""

    rubric: str
    criterion: str
    outcomes: list[str | None]


def _that_count(rollout: RolloutDetails) -> dict[str, VerdictRow]:
    """By rubric, the verdict that counts on the newest version that was judged."""
    return {row["rubric"]: row for row in rollout["verdicts"] if row["counts"]}


def _summary(rollout: RolloutDetails) -> None:
    """Who played what, its reward, and the rubrics that it failed."""
    verdicts = _that_count(rollout).values()
    failed = [row for row in verdicts if row["outcome"] == "fail"]
    passed = sum(row["outcome"] == "pass" for row in verdicts)
    result = result_of(rollout["error"], rollout["reward"], passed, len(failed))
    task = html.link(rollout["task"], url.address("rollouts", task=rollout["task"], split=rollout["split"]))
    notes = [html.joined(["Task ", task]), f"step {rollout['step']:,}", rollout["split"], rollout["policy"]]
    notes += [counted(len(rollout["messages"]), "message"), "cut off" if rollout["truncated"] else None]
    if rollout["skills"]:
        notes.append("shown " + Markup(", ").join(map(html.to_skill, rollout["skills"])))
    html.title(
        html.joined([rollout["id"], " ", html.badge(result) if result else ""]), Markup(" · ").join(filter(None, notes))
    )
    figures = {
        "Reward": rollout["reward"],
        "Rubrics passed": f"{passed:,} of {passed + len(failed):,}" if passed or failed else None,
        "Advantage": rollout["advantage"],
    }
    html.tiles({name: value for name, value in figures.items() if value is not None or name == "Reward"})
    if rollout["error"]:
        html.problem(f"It was broken off: {rollout['error']}")
    lines = [html.box("line", html.badge("fail"), " ", row["criterion"] or row["rubric"]) for row in failed]
    more = len(lines) - _FAILURES_AT_THE_TOP
    if lines:
        rest = html.fold(f"{more:,} more failed", "", html.joined(lines[_FAILURES_AT_THE_TOP:])) if more > 0 else ""
        html.write(html.box("failures", *lines[:_FAILURES_AT_THE_TOP], rest))


def _verdict(view: View, rollout: RolloutDetails, row: VerdictRow, chat_name: str) -> Markup:
    notes = [html.to_rubric(row["rubric"]), f"version {row['version']}" if row["version"] > 1 else None, row["judge"]]
    notes += [None if row["score"] is None else f"score {row['score']:g}", None if row["counts"] else "does not count"]
    if view.may_edit:
        target = url.address("review", rubric=row["rubric"], rollout=rollout["id"], step=None)
        notes.append(html.link("Override", target))
    return html.box(
        "card verdict",
        html.box("criterion text", transcript.outcome_badge(row), " ", row["criterion"] or row["rubric"]),
        transcript.reason(row["reason"] or row["cause"] or "", chat_name),
        html.box("faint small", Markup(" · ").join(filter(None, notes))),
    )


def _verdicts(view: View, rollout: RolloutDetails, chat_name: str) -> Markup:
    """The failures first, and last those that do not count."""
    rows = sorted(rollout["verdicts"], key=lambda row: (not row["counts"], _ORDER[row["outcome"]]))
    cards = [_verdict(view, rollout, row, chat_name) for row in rows[:_MOST_VERDICTS]]
    if len(rows) > len(cards):
        cards.append(html.box("note", f"{len(rows) - len(cards):,} more verdicts, which rubricdb show prints."))
    for finding in rollout["diagnosis"]:
        heading = html.box("faint small", f"Beyond the rubrics: {finding['kind']}, {finding['tag']}")
        cards.append(html.box("card verdict", heading, transcript.reason(finding["text"], chat_name)))
    return html.joined(cards)


def _card(row: GroupMember, chosen: str) -> Markup:
    advantage = "" if row["advantage"] is None else f"advantage {row['advantage']:+.2f}"
    results = [f"reward {html.figure(row['reward'])}", advantage, f"{row['passed']} passed, {row['failed']} failed"]
    compare = html.link("Compare", url.address("rollouts", rollout=chosen, beside=row["id"]))
    return html.box(
        "card chosen" if row["id"] == chosen else "card",
        html.box("row apart", html.to_rollout(row["id"]), "" if row["id"] == chosen else compare),
        html.box("faint", " · ".join(filter(None, [*results, "guided" if row["arm"] == "guided" else ""]))),
        html.box("text", html.shortened(row["answer"], _LONGEST_ANSWER, "its transcript")),
    )


def _group(view: View, rollout: RolloutDetails) -> None:
    group = view.ask(group_of, rollout["step"], rollout["task"], rollout["split"], rollout["group"])
    if len(group) > 1:
        html.title("Its group", "Each with its last reply.")
        html.write(html.box("cards", *(_card(row, rollout["id"]) for row in group)))
    if group and len(group) < group[0]["group_size"]:
        html.faint(f"The first {len(group)} of {group[0]['group_size']:,}. The link to its task lists all.")
    html.title("Its advantage")
    explaining.explanation(view.ask(why, rollout["id"], "rollout"))


def _pick_another(view: View, rollout: RolloutDetails) -> str | None:
    others = view.ask(search_rollouts, Search(task=rollout["task"]), Page(_MOST_OTHERS), split=rollout["split"])
    labels = {row["id"]: f"{row['id']}: step {row['step']:,}, reward {html.figure(row['reward'])}" for row in others}
    labels.pop(rollout["id"], None)
    asked = url.get("beside")
    if asked:
        labels.setdefault(asked, asked)
    if labels:
        st.selectbox(
            "Beside it",
            list(labels),
            index=None,
            format_func=labels.__getitem__,
            placeholder="Compare with another rollout of this task",
            label_visibility="collapsed",
            **url.bound("beside", asked, None, ["differing"]),
        )
    return asked


def _differences(pair: Sequence[RolloutDetails]) -> None:
    left, right = map(_that_count, pair)
    rows = []
    for rubric, verdict in (right | left).items():
        outcomes = [own[rubric]["outcome"] if rubric in own else None for own in (left, right)]
        rows.append(Compared(rubric, verdict["criterion"] or rubric, outcomes))
    differing = [row for row in rows if row.outcomes[0] != row.outcomes[1]]
    if rows:
        html.title("Where their verdicts differ", f"On {len(differing):,} of {len(rows):,} rubrics.")
    if differing:
        columns: list[Column[Compared]] = [
            Column("Criterion", lambda row: row.criterion, width=640),
            Column("Left", lambda row: row.outcomes[0], "badge", 120),
            Column("Right", lambda row: row.outcomes[1], "badge", 120),
        ]
        tables.show(
            differing, columns, "differing", size=10, opens=lambda row: url.address("rubrics", rubric=row.rubric)
        )


def _side_by_side(view: View, pair: Sequence[RolloutDetails]) -> None:
    for cell, rollout in zip(st.columns(2, gap="medium"), pair, strict=True):
        with cell:
            _summary(rollout)
    _differences(pair)
    for cell, rollout, name in zip(st.columns(2, gap="medium"), pair, ("left", "right"), strict=True):
        with cell:
            verdicts = _verdicts(view, rollout, name)
            html.title(rollout["id"])
            if verdicts:
                html.write(html.fold("Verdicts and their reasons", "", verdicts))
            transcript.chat(rollout, name, marks_failures=True)


def show(view: View, id_: str) -> None:
    back, another = st.columns([3, 2], vertical_alignment="center", gap="medium")
    with back:
        html.links(html.link("← Rollouts", url.nearby(rollout=None, beside=None)))
    rollout = view.ask(read_rollout, id_)
    with another:
        beside = _pick_another(view, rollout)
    if beside:
        return _side_by_side(view, [rollout, view.ask(read_rollout, beside)])
    _summary(rollout)
    verdicts = _verdicts(view, rollout, "chat")
    cells = st.columns([3, 2], gap="medium") if verdicts else [st.container()]
    with cells[0]:
        transcript.chat(rollout, marks_failures=True)
    if verdicts:
        with cells[1]:
            html.write(html.box("beside", verdicts))
    _group(view, rollout)
