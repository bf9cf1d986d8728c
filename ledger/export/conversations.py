"""A recorded rollout as the conversations that a chat template can render."""

import json
from typing import Any, NamedTuple

from ...judges.llm.visibility import hide_guidance
from ...schemas.facts import Rollout, Task
from ...schemas.sequences import MESSAGE_LABELS, sequences_of
from ...schemas.thinking import THINKING_KEYS, is_thinking_block
from ...schemas.values import Message, is_dict, is_list, to_json


class Unusable(Exception):
    """A rollout makes no row. The message is the cause under which it is counted."""


class Conversation(NamedTuple):
    prompt: list[Message]
    completion: list[Message]
    tools: list[dict[str, Any]]

    @property
    def messages(self) -> list[Message]:
        return self.prompt + self.completion


def is_reply(message: Message) -> bool:
    return message.get("role") == "assistant"


def conversations_of(rollout: Rollout, task: Task, *, guidance: bool) -> list[Conversation]:
    """One conversation, or one for each sequence of an agent that had several."""
    sequences = [_with_prompt_length(sequence) for sequence in sequences_of(rollout) or [rollout]]
    if not guidance:
        sequences = [hide_guidance(sequence, task) for sequence in sequences]
    conversations = (_conversation(sequence, task) for sequence in sequences)
    answered = [one for one in conversations if any(map(is_reply, one.completion))]
    if not answered:
        raise Unusable("no_transcript")
    return answered


def _prompt_length(rollout: Rollout) -> int:
    """How many messages come before the policy's first."""
    replies = (place for place, message in enumerate(rollout.messages) if is_reply(message))
    return max(rollout.prompt_messages or 0, next(replies, len(rollout.messages)))


def _with_prompt_length(rollout: Rollout) -> Rollout:
    """A recorded `plain_prompt` replaces the prompt, so that needs a length."""
    if rollout.prompt_messages is not None:
        return rollout
    return rollout.model_copy(update={"prompt_messages": _prompt_length(rollout)})


def _conversation(rollout: Rollout, task: Task) -> Conversation:
    messages = rollout.messages
    length = _prompt_length(rollout)
    prompt = messages[:length] or _question(task)
    received = [message for message in messages[length:] if message.get("received") is not False]
    return Conversation(list(map(_message, prompt)), list(map(_message, received)), rollout.tools or [])


def _question(task: Task) -> list[Message]:
    """The prompt of a rollout that recorded only its replies."""
    return task.messages or ([{"role": "user", "content": task.prompt}] if task.prompt else [])


def _message(recorded: Message) -> Message:
    if not isinstance(recorded.get("role"), str):
        raise Unusable("not_text")
    message = {name: value for name, value in recorded.items() if value is not None and name not in MESSAGE_LABELS}
    message |= _content(message.get("content", ""))
    calls = message.pop("tool_calls", None)
    if calls:
        message["tool_calls"] = [_tool_call(call) for call in (calls if is_list(calls) else [calls])]
    return message


def _content(content: Any) -> Message:
    """Content as one text, which every template takes. Parts that are thinking become `reasoning_content`."""
    if not is_list(content):
        return {"content": content if isinstance(content, str) else to_json(content)}
    text = "".join(_text(part) for part in content if not is_thinking_block(part))
    thoughts = (part.get(name) for part in filter(is_thinking_block, content) for name in (*THINKING_KEYS, "text"))
    thinking = "".join(thought for thought in thoughts if isinstance(thought, str))
    return {"content": text, "reasoning_content": thinking} if thinking else {"content": text}


def _text(part: Any) -> str:
    text = part.get("text") if is_dict(part) else part
    if not isinstance(text, str):
        raise Unusable("not_text")
    return text


def _tool_call(call: Any) -> dict[str, Any]:
    function = call.get("function", call) if is_dict(call) else None
    if not is_dict(function) or not isinstance(function.get("name"), str):
        raise Unusable("bad_tool_call")
    named = {"name": function["name"], "arguments": _arguments(function.get("arguments"))}
    return ({"id": call["id"]} if call.get("id") else {}) | {"type": "function", "function": named}


def _arguments(arguments: Any) -> dict[str, Any]:
    """A call's arguments as an object. Mending those that are not would teach a call that the policy never made."""
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments.strip() or "{}")
            to_json(arguments)  # Python reads NaN, which is not JSON.
        except (ValueError, RecursionError):
            raise Unusable("bad_tool_call") from None
    if arguments is not None and not is_dict(arguments):
        raise Unusable("bad_tool_call")
    return arguments or {}
