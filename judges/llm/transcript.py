"""What a model is shown of a rollout and of a task."""

from collections.abc import Sequence
from typing import Any

from ...schemas.calls import Summary
from ...schemas.facts import Rollout, Task, is_policys_reply
from ...schemas.sequences import MESSAGE_LABELS
from ...schemas.task_row import last_question
from ...schemas.thinking import THINKING_KEYS
from ...schemas.values import Message, to_json
from .visibility import hide_thinking

LONGEST_TASK = 100_000
_LONGEST_TASK_SUMMARY = 240
_SHOWN = ("role", "name", *MESSAGE_LABELS, *THINKING_KEYS, "content", "tool_calls", "tool_call_id")
_SHORTEST_CUT_MESSAGE = 200


def _without_middle(text: str, keep: int) -> str:
    head = keep // 2
    return f"{text[:head]} [{len(text) - keep} characters left out] {text[len(text) - (keep - head) :]}"


def as_text(message: Message) -> str:
    """A message's thinking, content and tool calls, as one text."""
    content = message.get("content") or ""
    calls = to_json(message["tool_calls"]) if message.get("tool_calls") else ""
    thinking = "".join(f"<think>{message[key]}</think>" for key in THINKING_KEYS if message.get(key))
    return thinking + (content if isinstance(content, str) else to_json(content)) + calls


def shown_messages(
    rollout: Rollout, limit: int | None, *, tool_results: bool = True, numbered: bool = False
) -> tuple[list[Any], int]:
    """The messages, and how many characters of theirs are left out to keep within `limit`.

    The longest lose their middles first. Only if that leaves too little of each do the middle messages go.
    If `numbered`, each has its number from 1 as `n`.
    """
    messages = [{name: message[name] for name in _SHOWN if name in message} for message in rollout.messages]
    if not tool_results:
        messages = [one | {"content": "[not shown]"} if one.get("role") == "tool" else one for one in messages]
    numbers = [{"n": n + 1} if numbered else {} for n in range(len(messages))]
    messages = [number | message for number, message in zip(numbers, messages, strict=True)]
    texts = [as_text(message) for message in messages]
    total = sum(map(len, texts))
    if limit is None or total <= limit:
        return messages, 0
    kept = list(range(len(messages)))
    while len(kept) > 2 and sum(min(len(texts[n]), _SHORTEST_CUT_MESSAGE) for n in kept) > limit:
        del kept[len(kept) // 2]
    room = limit
    allowed: dict[int, int] = {}
    for done, n in enumerate(sorted(kept, key=lambda n: len(texts[n]))):
        allowed[n] = min(len(texts[n]), room // (len(kept) - done))
        room -= allowed[n]
    shown: list[Any] = []
    for previous, n in zip([-1, *kept], kept, strict=False):
        if n - previous > 1:
            shown.append(f"[{n - previous - 1} messages left out]")
        is_whole = allowed[n] == len(texts[n])
        cut = numbers[n] | {"role": messages[n].get("role"), "content": _without_middle(texts[n], allowed[n])}
        shown.append(messages[n] if is_whole else cut)
    return shown, total - sum(allowed.values())


def final_answer(rollout: Rollout, *, with_thinking: bool = False) -> str:
    """The policy's last message. Empty if that is a tool call, or all thinking."""
    played = rollout.played if with_thinking else hide_thinking(rollout).played
    last = next(filter(is_policys_reply, reversed(played)), {})
    return "" if last.get("tool_calls") else as_text(last).strip()


def shortened(text: str, longest: int | None) -> str:
    return text if longest is None or len(text) <= longest else _without_middle(text, longest)


def task_text(task: Task, longest: int) -> str:
    """A task's instructions, without `answer` and `data`, which may hold the solution."""
    messages = task.messages or []
    is_a_conversation = bool(messages) and task.prompt in ("", last_question(messages))
    return shortened("\n".join(map(as_text, messages)) if is_a_conversation else task.prompt, longest)


def task_summary(task: Task, skills: Sequence[str]) -> Summary:
    """What a reflector is told of a diagnosed rollout: the start and end of its task, and the skills that it saw."""
    return Summary(task_text(task, _LONGEST_TASK_SUMMARY), task.types, skills)
