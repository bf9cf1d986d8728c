"""Hides from a model that judges what should not sway it: the policy's thinking, and the guidance it was shown."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...schemas.calls import PLAIN_PROMPT
from ...schemas.facts import Rollout, Task
from ...schemas.settings import JudgingSettings
from ...schemas.thinking import THINKING_KEYS, is_thinking_block, without_thinking
from ...schemas.values import Message

_OPENED = "<think>"
_POSITION = "recorded position"
_FEWEST_WORDS_OF_A_LINE = 3
_INLINE_MEDIA = re.compile(r"(data:[\w.+/=;-]{0,100};base64,)[A-Za-z0-9+/=]{200,}")


def as_judged(rollout: Rollout, task: Task, style: JudgingSettings) -> Rollout:
    """A copy of the rollout, with the messages that `style` lets a model see."""
    if not style.show_guidance:
        rollout = hide_guidance(rollout, task)
    return rollout if style.show_thinking else hide_thinking(rollout)


def hide_media(rollout: Rollout) -> Rollout:
    """The rollout without the bytes of its `data:` URLs, which as text tell a model nothing, and cost the most."""

    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cut(one) for name, one in value.items()}
        if isinstance(value, list):
            return [cut(one) for one in value]
        return _INLINE_MEDIA.sub(r"\1[not shown]", value) if isinstance(value, str) else value

    return rollout.model_copy(update={"messages": cut(rollout.messages)})


def recorded_positions(rollout: Rollout, task: Task, style: JudgingSettings) -> dict[int, int]:
    """For each message of `as_judged`, by its number from 1, its position in the recorded transcript."""
    marked = [message | {_POSITION: position} for position, message in enumerate(rollout.messages, 1)]
    shown = as_judged(rollout.model_copy(update={"messages": marked}), task, style).messages
    return {number: message[_POSITION] for number, message in enumerate(shown, 1) if _POSITION in message}


def _flattened(message: Message) -> Message:
    """Content blocks that are all text become one string."""
    blocks = message.get("content")
    if not isinstance(blocks, list) or not all(map(_is_text_block, blocks)):
        return message
    return message | {"content": "".join(block["text"] for block in blocks)}


def _is_text_block(block: object) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str) and not is_thinking_block(block)


def _edited(message: Message, edit: Callable[[str], str]) -> Message:
    content = message.get("content")
    if isinstance(content, str):
        return message | {"content": edit(content)}
    if isinstance(content, list):
        blocks = [block | {"text": edit(block["text"])} if _is_text_block(block) else block for block in content]
        return message | {"content": blocks}
    return message


def hide_thinking(rollout: Rollout) -> Rollout:
    messages = list(rollout.messages)
    if _is_cut_off_in_untagged_thinking(rollout):
        messages[-1] = messages[-1] | {"content": ""}
    shown = [_without_thoughts(one) if one.get("role") == "assistant" else one for one in messages]
    return rollout.model_copy(update={"messages": shown})


def _is_cut_off_in_untagged_thinking(rollout: Rollout) -> bool:
    """Whether the last turn is all thinking, with neither tag. The prompt or an earlier turn must show that it is."""
    if not rollout.truncated or not rollout.messages or rollout.messages[-1].get("role") != "assistant":
        return False
    *earlier, last = [str(message.get("content")) for message in rollout.messages]
    if not earlier or "</think>" in last:
        return False
    replies = (str(one.get("content")) for one in rollout.played if one.get("role") == "assistant")
    return earlier[-1].rstrip().endswith(_OPENED) or any("</think>" in text and _OPENED not in text for text in replies)


def _without_thoughts(message: Message) -> Message:
    shown = {name: value for name, value in message.items() if name not in THINKING_KEYS}
    if isinstance(shown.get("content"), list):
        shown["content"] = [block for block in shown["content"] if not is_thinking_block(block)]
    return _edited(_flattened(shown), without_thinking)


def hide_guidance(rollout: Rollout, task: Task) -> Rollout:
    """The rollout without its guidance. Plain rollouts go through this too, so that both kinds come out alike."""
    plain_prompt = (rollout.details or {}).get(PLAIN_PROMPT) if rollout.guidance else None
    prompt = plain_prompt or rollout.messages[: rollout.prompt_messages or 0]
    messages = dict(enumerate(map(_flattened, [*prompt, *rollout.played])))
    # A skill may repeat a sentence of the task, which has to stay.
    tasks_own = [task.prompt, *(_flattened(message).get("content") for message in task.messages or ())]

    def may_hold_guidance(n: int) -> bool:
        if messages[n].get("content") in tasks_own:
            return False
        return not plain_prompt if n < len(prompt) else messages[n].get("role") != "assistant"

    suspects = {n: message for n, message in messages.items() if may_hold_guidance(n)}
    cleaned = messages | _unguided(suspects, rollout.guidance or "")
    shown = {n: message for n, message in cleaned.items() if not _is_left_empty(message, messages[n])}
    prompt_messages = sum(n < len(prompt) for n in shown)
    return rollout.model_copy(update={"messages": list(shown.values()), "prompt_messages": prompt_messages})


def without_guidance(messages: Sequence[Message], guidance: str) -> list[Message]:
    """An environment's messages, less any guidance that it put in them."""
    cleaned = dict(enumerate(messages))
    while (shorter := _unguided(cleaned, guidance)) != cleaned:
        cleaned = shorter
    return [message for n, message in cleaned.items() if not _is_left_empty(message, messages[n])]


def _is_left_empty(message: Message, original: Message) -> bool:
    """A message that held only guidance, or the empty system prompt that a plain rollout has in its place."""
    if message.get("content") or message.get("role") == "tool":
        return False
    return message != original or message.get("role") == "system"


def _unguided(messages: dict[int, Message], guidance: str) -> dict[int, Message]:
    """Removes the guidance. If no message holds it whole, an environment may have laid it out anew, so its lines go."""
    if not guidance.strip():
        return messages
    cleaned = {n: _edited(message, partial(_without, guidance)) for n, message in messages.items()}
    if cleaned != messages:
        return cleaned
    for line in guidance.splitlines():
        if len(line.split()) >= _FEWEST_WORDS_OF_A_LINE:
            cleaned = {n: _edited(message, partial(_without, line)) for n, message in cleaned.items()}
    return cleaned


def _without(guidance: str, text: str) -> str:
    """The text less the guidance, however that is spaced, and less the separator that was added with it."""
    before, found, after = text.rpartition(guidance)
    if not found:
        match = re.search(r"\s+".join(map(re.escape, guidance.split())), text)
        if match is None:
            return text
        before = text[: match.start()]
        found = match[0]
        after = text[match.end() :]
    if found[-1].isspace() and after.strip() and not after.startswith("\n\n"):  # It brought its own separator.
        return before + after
    if not before:
        return re.sub(r"\A(\n\n|\s)", "", after)
    return re.sub(r"(\n\n|\s)\Z", "", before) + after
