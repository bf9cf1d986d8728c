"""A rollout as a chat, and lists of rollouts."""

import json
from collections.abc import Sequence
from typing import Any

from markupsafe import Markup

from ..ledger.reports.rollouts import RolloutDetails, content_parts, tool_calls
from ..ledger.reports.searching import SearchHit
from ..schemas.sequences import message_labels
from . import html
from .html import Columns

_MOST_MESSAGES = 300
_ROLES = {"assistant": "Policy", "tool": "Tool result", "user": "User", "system": "System"}


def _start_of(text: str) -> str:
    return html.shortened(text, source="rubricdb show --json")


def _part(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    return part["text"] if isinstance(part.get("text"), str) else f"[{part.get('type', 'other content')}, not shown]"


def _arguments(given: Any) -> str:
    try:
        parsed = json.loads(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given
    if isinstance(parsed, dict):
        return ", ".join(f"{name}={value!r}" for name, value in parsed.items())
    return str(given or "")


def _call(call: dict[str, Any] | str) -> Markup:
    text = call if isinstance(call, str) else f"{call.get('name')}({_arguments(call.get('arguments'))})"
    return html.box("call mono text", _start_of(text))


def _message(message: dict[str, Any], is_prompt: bool) -> Markup:
    role = str(message.get("role"))
    speaker = "Example reply, in the prompt" if is_prompt and role == "assistant" else _ROLES.get(role, role)
    text = "\n".join(map(_part, content_parts(message)))
    thought = message.get("reasoning_content")
    return html.box(
        "message assistant" if role == "assistant" else "message",
        html.box("faint", ", ".join([speaker, *message_labels(message)])),
        html.box("text faint", _start_of(thought)) if isinstance(thought, str) else "",
        html.box("text mono" if role == "tool" else "text", _start_of(text)),
        *map(_call, tool_calls(message)),
    )


def chat(rollout: RolloutDetails) -> None:
    messages = rollout["messages"]
    if not messages:
        return html.notice("No transcript was recorded for this rollout.")
    left_out = len(messages) - _MOST_MESSAGES
    more = html.box("faint", f"{left_out:,} more messages, which rubricdb show prints.") if left_out > 0 else ""
    shown = (_message(one, n < (rollout["prompt_messages"] or 0)) for n, one in enumerate(messages[:_MOST_MESSAGES]))
    html.write(html.joined([*shown, more]))


def rollout_table(rows: Sequence[SearchHit]) -> None:
    columns: Columns[SearchHit] = {
        "Rollout": lambda row: html.to_rollout(row["id"]),
        "Step": "step",
        "Task": lambda row: row["prompt"] or row["task"],
        "Shown": lambda row: "guidance" if row["arm"] == "guided" else "nothing",
        "Reward": "reward",
        "Passed": "passed",
        "Failed": "failed",
    }
    if any(row["error"] or row["truncated"] for row in rows):
        columns["Ended"] = lambda row: row["error"] or ("cut off" if row["truncated"] else "")
    html.table(rows, columns)
