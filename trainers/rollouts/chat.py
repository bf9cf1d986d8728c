"""Turns messages into token ids, without ever encoding again what the model sampled."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.values import Message
from .tool_calls import Tools, tool_instructions

# Private-use characters, which stand in for text while a template is rendered.
_REPLY = "\U000f0000"
_HELD = re.compile("\U000f0001(\\d+)\U000f0002")
_PROBE_TOOL = {"type": "function", "function": {"name": "probe_tool", "description": "", "parameters": {}}}


def _content(message: Message) -> str:
    content = message.get("content") or ""
    return "".join(part["text"] for part in content) if isinstance(content, list) else str(content)


def with_system_text(messages: Sequence[Message], text: str) -> list[Message]:
    if messages and messages[0].get("role") == "system":
        return [{**messages[0], "content": f"{_content(messages[0])}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def before_the_question(messages: Sequence[Message], text: str) -> list[Message]:
    """The question is the user's last message."""
    asked = [index for index, message in enumerate(messages) if message.get("role") == "user"]
    if not asked:
        return with_system_text(messages, text)
    return [{**one, "content": text + _content(one)} if n == asked[-1] else one for n, one in enumerate(messages)]


def after_the_last(messages: Sequence[Message], text: str) -> list[Message]:
    last = messages[-1] if messages else {"role": "user"}
    return [*messages[:-1], {**last, "content": f"{_content(last)} {text}".lstrip()}]


class Chat:
    def __init__(self, tokenizer: Any, end_ids: Sequence[int] = (), options: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise BadInput(
                f"model.name: {tokenizer.name_or_path} has no chat template. Use an instruction-tuned model."
            )
        self._tokenizer, self._options = tokenizer, options or {}
        special = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        marks = sorted({*special.values(), *tokenizer.all_special_tokens}, key=len, reverse=True)
        self._special_text = re.compile("|".join([*map(re.escape, marks), "[\U000f0000-\U000f0002]"]))
        user = {"role": "user", "content": "Hello"}
        self.opens_thinking = self._render([user]).rstrip().endswith("<think>")
        self._places_tools = "probe_tool" in self._render([user], [_PROBE_TOOL])
        self._has_system_role = self._shows([{"role": "system", "content": _REPLY}, user])
        after_reply = self._encode(self._after_reply([user]), [])
        self.end_ids = {*end_ids, tokenizer.eos_token_id, *(id_ for id_ in after_reply[:1] if id_ in special)} - {None}

    def opening(self, messages: Sequence[Message], tools: Tools) -> tuple[list[Message], list[int]]:
        """The messages as the model gets them, and their ids up to where it is to answer."""
        is_listed = self._places_tools or not tools
        return self.reopening(messages if is_listed else with_system_text(messages, tool_instructions(tools)), tools)

    def reopening(self, messages: Sequence[Message], tools: Tools) -> tuple[list[Message], list[int]]:
        """The same, for messages that `opening` gave and that so hold any instructions for the tools already."""
        shown = list(messages)
        if not self._has_system_role and [message["role"] for message in shown[:2]] == ["system", "user"]:
            shown = [{**shown[1], "content": f"{_content(shown[0])}\n\n{_content(shown[1])}"}, *shown[2:]]
        held: list[str] = []
        return shown, self._encode(self._render(self._guarded(shown, held), tools if self._places_tools else ()), held)

    def continuation(self, last_id: int, messages: Sequence[Message]) -> list[int]:
        """The ids that close the model's turn, give it these messages and start its next."""
        if not self._places_tools:
            messages = [{"role": "user", "content": m["content"]} if m["role"] == "tool" else m for m in messages]
        held: list[str] = []
        ids = self._encode(self._after_reply(self._guarded(messages, held)), held)
        return ids[1:] if ids and last_id in self.end_ids and ids[0] in self.end_ids else ids

    def ids(self, text: str) -> list[int]:
        return self._tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]

    def text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode([id_ for id_ in ids if id_ not in self.end_ids], skip_special_tokens=False)

    def _shows(self, messages: Sequence[Message]) -> bool:
        from jinja2 import TemplateError  # It comes with the train extra.

        try:
            return _REPLY in self._render(messages)
        except TemplateError:
            return False

    def _render(self, messages: Sequence[Message], tools: Tools = ()) -> str:
        own = {"tools": list(tools) or None, "add_generation_prompt": True, "tokenize": False}
        return self._tokenizer.apply_chat_template(list(messages), **{**self._options, **own})

    def _after_reply(self, messages: Sequence[Message]) -> str:
        before = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _REPLY}]
        return self._render([*before, *messages]).partition(_REPLY)[2]

    def _guarded(self, messages: Sequence[Message], held: list[str]) -> list[Message]:
        """Text that spells a special token stays text, or a tool's output could end its turn and speak as another."""

        def hold(match: re.Match[str]) -> str:
            held.append(match[0])
            return f"\U000f0001{len(held) - 1}\U000f0002"

        guarded = []
        for message in messages:
            guarded.append({**message, "content": self._special_text.sub(hold, _content(message))})
            if calls := message.get("tool_calls"):
                guarded[-1]["tool_calls"] = [_with_parsed_arguments(call) for call in calls]
        return guarded

    def _encode(self, rendered: str, held: list[str]) -> list[int]:
        ids: list[int] = []
        for index, piece in enumerate(_HELD.split(rendered)):
            is_held = index % 2 == 1
            text = held[int(piece)] if is_held else piece
            ids += self._tokenizer(text, add_special_tokens=False, split_special_tokens=is_held)["input_ids"]
        return ids


def _with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Chat templates expect an object where OpenAI's shape has a string."""
    arguments = call["function"].get("arguments", {})
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {**call, "function": {**call["function"], "arguments": parsed}}
