"""A rollout as a chat, and lists of rollouts."""

import json
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from ..ledger.reports.runs import Row
from . import html

_MOST_MESSAGES = 300
_ROLES = {"assistant": "Policy", "tool": "Tool result", "user": "User", "system": "System"}


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    return part["text"] if isinstance(part.get("text"), str) else f"[{part.get('type', 'other content')}, not shown]"


def _arguments(given: Any) -> str:
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given
    return (
        ", ".join(f"{name}={value!r}" for name, value in parsed.items())
        if isinstance(parsed, dict)
        else str(given or "")
    )


def _call(call: Any) -> Markup:
    function = call.get("function", call) if isinstance(call, dict) else call
    text = (
        f"{function.get('name')}({_arguments(function.get('arguments'))})" if isinstance(function, dict) else str(call)
    )
    return html.box("call mono text", html.shortened(text))


def _message(message: Row, is_prompt: bool) -> Markup:
    role, content, calls = str(message.get("role")), message.get("content") or "", message.get("tool_calls") or []
    text = "\n".join(map(_part, content if isinstance(content, list) else [content]))
    thought = message.get("reasoning_content")
    return html.box(
        "message" + " assistant" * (role == "assistant"),
        html.box(
            "faint", "Example reply, in the prompt" if is_prompt and role == "assistant" else _ROLES.get(role, role)
        ),
        html.box("text faint", html.shortened(thought)) if isinstance(thought, str) else "",
        html.box("text" + " mono" * (role == "tool"), html.shortened(text)),
        *map(_call, calls if isinstance(calls, list) else [calls]),
    )


def chat(rollout: Row) -> None:
    messages = rollout["messages"]
    if not messages:
        return html.nothing("No transcript was recorded for this rollout.")
    left_out = len(messages) - _MOST_MESSAGES
    more = html.box("faint", f"{left_out:,} more messages, which rubricdb show prints.") if left_out > 0 else ""
    shown = (_message(one, n < (rollout["prompt_messages"] or 0)) for n, one in enumerate(messages[:_MOST_MESSAGES]))
    html.write(html.joined([*shown, more]))


def rollout_table(rows: Sequence[Row]) -> None:
    columns: html.Columns = {
        "Rollout": lambda row: html.to_rollout(row["id"]),
        "Step": "step",
        "Task": lambda row: row["prompt"] or row["task"],
        "Shown": lambda row: "guidance" if row["arm"] == "guided" else "nothing",
        "Reward": "reward",
        "Passed": "passed",
        "Failed": "failed",
    }
    if any(row["error"] or row["truncated"] for row in rows):
        columns = {**columns, "Ended": lambda row: row["error"] or ("cut off" if row["truncated"] else "")}
    html.table(rows, columns)
