"""Finds the prompt and the task in a transcript."""

from collections.abc import Sequence
from typing import Any

from ....schemas.values import Message
from ..fields import dig
from ..ids import digest


def text_of(content: Any) -> str:
    if isinstance(content, list):
        texts = (part if isinstance(part, str) else dig(part, "text") for part in content)
        return "\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""


def prompt_length(messages: Sequence[Message], examples: int = 0) -> int:
    """How many messages come before the policy's first, if so many replies were written for it."""
    replies = [number for number, message in enumerate(messages) if message["role"] == "assistant"]
    return replies[examples] if examples < len(replies) else len(messages)


def question_of(prompt: Sequence[Message]) -> str:
    """What the user said after the last reply."""
    start = max((number for number, message in enumerate(prompt) if message["role"] == "assistant"), default=0)
    return "\n\n".join(text_of(message.get("content")) for message in prompt[start:] if message["role"] == "user")


def task_of(prompt: Sequence[Message], answer: str | None = None) -> dict[str, Any]:
    """A task's fields, from its prompt, for a log that names no task."""
    said = [(message["role"], message.get("content")) for message in prompt]
    return {"id": f"t-{digest(said, answer or None)}", "prompt": question_of(prompt), "answer": answer or None}
