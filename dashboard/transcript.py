"""A rollout as a chat, and judges' reasons with links to the messages that they cite."""

import json
from collections import defaultdict
from typing import Any

from markupsafe import Markup

from ..ledger.reports.rollouts import RolloutDetails, VerdictRow, content_parts, tool_calls
from ..schemas.citations import split_at_citations
from ..schemas.sequences import message_labels
from ..schemas.task_fields import parsed_json
from ..schemas.values import WITHDRAWN
from . import html

MOST_MESSAGES = 1000
LONGEST_TEXT = 500_000
_OPEN_UP_TO = 4000  # Characters of a message. The rest is folded.
_SHORT_SYSTEM = 600  # Characters of a system prompt that needs no folding.
_SHORT = 240  # Characters of a tool's call or result that needs no folding.
_PREVIEW = 200
_ROLES = {"assistant": "Policy", "tool": "Tool result", "user": "User", "system": "System"}


def _whole(text: str) -> str:
    return html.shortened(text, LONGEST_TEXT, "rubricdb show --json")


def reason(text: str, chat_name: str = "chat") -> Markup:
    """A judge's reason, in which each citation leads to its message in the chat of this name."""
    link = Markup(' <a class="rdb-cite" href="#{0}-{1}">M{1}</a>')
    pieces = split_at_citations(_whole(text))
    return html.box("text", *(link.format(chat_name, one) if isinstance(one, int) else one for one in pieces))


def outcome_badge(verdict: VerdictRow) -> Markup:
    return html.badge("withdrawn" if verdict["cause"] == WITHDRAWN else verdict["outcome"])


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    return part["text"] if isinstance(part.get("text"), str) else f"[{part.get('type', 'other content')}, not shown]"


def _indented(value: Any) -> str:
    return _whole(value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False))


def _call(call: dict[str, Any] | str) -> Markup:
    """A tool call, one argument below another, so that code in one keeps its lines."""
    if isinstance(call, str):
        return html.box("call mono text", _whole(call))
    arguments = parsed_json(call.get("arguments") or {})
    named = arguments if isinstance(arguments, dict) else {"": arguments}
    texts = {name: _indented(value) for name, value in named.items()}
    rows = (html.box("argument", html.box("faint", name), html.box("text", text)) for name, text in texts.items())
    name = Markup("<b>{}</b>").format(str(call.get("name"))[:_PREVIEW])
    preview = ", ".join(f"{name}={text[:_PREVIEW]}" for name, text in texts.items())[:_PREVIEW]
    is_short = sum(map(len, texts.values())) <= _SHORT
    return html.box("call mono", html.fold(name, preview, html.joined(rows), is_open=is_short))


def _result(text: str) -> Markup:
    body = html.box("text mono", _indented(parsed_json(text)))
    if len(text) <= _SHORT:
        return body
    return html.fold(f"{len(text):,} characters", text[:_PREVIEW], body)


def _prose(text: str) -> Markup:
    if len(text) <= _OPEN_UP_TO:
        return html.box("text", text)
    cut = max(text.rfind("\n", 0, _OPEN_UP_TO), text.rfind(" ", 0, _OPEN_UP_TO), _OPEN_UP_TO // 2)
    rest = html.fold(f"{len(text) - cut:,} more characters", "", html.box("text", _whole(text)[cut:]))
    return html.box("text", text[:cut]) + rest


def _body(role: str, text: str) -> Markup:
    if role == "tool":
        return _result(text)
    if role == "system" and len(text) > _SHORT_SYSTEM:  # It would fill the first screen of every rollout.
        return html.fold(f"{len(text):,} characters", text[:_PREVIEW], html.box("text", _whole(text)))
    return _prose(text)


def _message(message: dict[str, Any], position: int, is_prompt: bool, fails: list[str]) -> Markup:
    role = str(message.get("role"))
    speaker = "Example reply, in the prompt" if is_prompt and role == "assistant" else _ROLES.get(role, role)
    heading = [f"M{position}", speaker, *message_labels(message)]
    text = "\n".join(map(_part, content_parts(message)))
    parts = [html.box("faint", " · ".join(heading))]
    if fails:
        parts.append(html.box("faint", html.badge("fail"), " cited against ", ", ".join(fails)))
    thought = message.get("reasoning_content")
    if thought and isinstance(thought, str):
        parts.append(html.fold("Thinking", thought[:_PREVIEW], html.box("text faint", _whole(thought))))
    parts.append(_body(role, text))
    kind = role if role in ("assistant", "tool") else "other"
    return html.box(f"message {kind}", *parts, *map(_call, tool_calls(message)))


def chat(rollout: RolloutDetails, name: str = "chat", *, marks_failures: bool = False) -> None:
    """The messages. `name` tells two chats on a page apart. `marks_failures` marks those that a fail cites."""
    messages = rollout["messages"]
    if not messages:
        return html.notice("No transcript was recorded for this rollout.")
    cited = {position for row in rollout["verdicts"] for position in row["cites"]}
    fails = defaultdict(list)
    for row in rollout["verdicts"]:
        if marks_failures and row["counts"] and row["outcome"] == "fail":
            for position in row["cites"]:
                fails[position].append(row["rubric"])
    shown = []
    for position, message in enumerate(messages, 1):
        if position <= MOST_MESSAGES or position in cited or position == len(messages):
            drawn = _message(message, position, position <= (rollout["prompt_messages"] or 0), fails[position])
            shown.append(Markup('<div id="{}-{}">{}</div>').format(name, position, drawn))
    if len(shown) < len(messages):
        note = f"After M{MOST_MESSAGES}, only the cited messages and the last follow. rubricdb show prints all."
        shown.insert(MOST_MESSAGES, html.box("note", note))
    html.write(Markup('<div class="rdb-chat" data-rollout="{}">{}</div>').format(rollout["id"], html.joined(shown)))
