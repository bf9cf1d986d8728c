"""A conversation with a served model, over chat completions. It has messages, and no token ids."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ...judges.llm.completions import ChatTurn
from ...judges.llm.completions import Reply as Answer
from ...schemas.errors import describe
from ...schemas.settings import RolloutSettings
from ...schemas.thinking import THINKING_KEYS, is_thinking_block
from ...schemas.values import Message, is_dict, parsed, to_json
from .conversation import Conversation, Play, Reply, Turn, TurnFailed
from .served_model import NO_REPLY, ServedModel
from .template import Tools, completed_tool
from .tool_calls import MalformedCall, checked_call
from .wire_messages import call_id, wire_messages

_SEEDS = 2**31  # Some servers take no larger one.
_UNFIT = (TypeError, LookupError, AttributeError)


class ServedConversation(Conversation):
    """A conversation with a served model. Separate thinking is kept as `reasoning_content`."""

    def __init__(
        self, model: ServedModel, settings: RolloutSettings, messages: Sequence[Message], tools: Tools
    ) -> None:
        self._model = model
        self._settings = settings
        self.messages = list(messages)
        self.tools = tools
        # By their place, replies as they go back to the server, where that is not how they are recorded.
        self._returned: dict[int, Message] = {}

    def reply(self, turn: Turn) -> Play[Reply]:
        answer: Answer = yield partial(self._model.submit, partial(self._request, turn))
        try:
            message, complaint = self._read(answer)
            as_calls = self._failed_calls(answer) if complaint and self.tools else {}
        except _UNFIT as error:
            raise TurnFailed(f"{NO_REPLY}: its message is not in OpenAI's shape ({describe(error)})") from error
        tokens = answer.usage["completion_tokens"]
        if tokens is None:
            written = (message["content"], message.get("reasoning_content", ""), str(message.get("tool_calls", "")))
            tokens = self._model.estimated_tokens("".join(written))
        stops = [message["content"].index(stop) for stop in turn.stop if stop in message["content"]]
        if stops:  # A server that takes no stop texts has gone past them.
            message["content"] = message["content"][: min(stops)]
        self._returned[len(self.messages)] = _with_signatures(message | as_calls, answer.message)
        self.messages.append(message)
        return Reply(message, answer.usage["prompt_tokens"] or 0, tokens, answer.is_cut_off and not stops, complaint)

    def _request(self, turn: Turn, with_thinking: bool) -> ChatTurn:
        settings = self._settings
        returned = [self._returned.get(place, message) for place, message in enumerate(self.messages)]
        try:
            messages = wire_messages(returned, with_thinking=with_thinking)
            tools = [completed_tool(tool) for tool in self.tools]
            for tool in tools:
                tool["function"].pop("return", None)  # For chat templates. OpenAI's shape has no such field.
        except _UNFIT as error:
            raise TurnFailed(f"the messages or the tools are not in OpenAI's shape: {describe(error)}") from error
        fields = {
            **turn.options,
            "max_tokens": turn.max_tokens,
            "temperature": settings.temperature,
            "top_p": settings.top_p if settings.top_p < 1 else None,
            "seed": turn.seed % _SEEDS,
            "stop": list(turn.stop) or None,
            "tools": tools or None,
        }
        return ChatTurn(messages, fields)

    def _read(self, answer: Answer) -> tuple[Message, str | None]:
        """The reply as it is recorded, and why its tool calls cannot be made, if they cannot."""
        message: Message = {"role": "assistant", "content": answer.text}
        thinking = _thinking(answer.message)
        if thinking:
            message["reasoning_content"] = thinking
        calls = answer.message.get("tool_calls") or []
        try:
            made = [self._checked(call, number, calls) for number, call in enumerate(calls)]
        except MalformedCall as error:
            tried = (f"<tool_call>{to_json(call.get('function'))}</tool_call>" for call in calls)
            return message | {"content": answer.text + "".join(tried)}, str(error)
        return (message | {"tool_calls": made} if made else message), None

    def _checked(self, call: dict[str, Any], number: int, calls: Sequence[dict[str, Any]]) -> dict[str, Any]:
        given = call.get("function") or {}
        function = checked_call(given | {"arguments": _arguments_of(given)}, self.tools, None)
        return {"id": self._id_of(number, calls), "type": "function", "function": function}

    def _id_of(self, number: int, calls: Sequence[dict[str, Any]]) -> str:
        ids = [call.get("id") for call in calls]
        given = ids[number]
        return given if given and ids.count(given) == 1 else call_id(len(self.messages), number)

    def _failed_calls(self, answer: Answer) -> Message:
        """Calls that cannot be made, still as calls: a model that is shown them as text goes on to write text."""
        calls = answer.message["tool_calls"]
        sent = []
        for number, call in enumerate(calls):
            given = call.get("function") or {}
            # Servers refuse a conversation with arguments that are not an object.
            function = {"name": given.get("name") or "unnamed", "arguments": _arguments_of(given) or {}}
            sent.append({"id": self._id_of(number, calls), "function": function})
        return {"content": answer.text, "tool_calls": sent}


def _arguments_of(function: dict[str, Any]) -> dict[str, Any] | None:
    """A call's arguments, or None if they are not a JSON object."""
    arguments = parsed(function.get("arguments") or {})
    return arguments if is_dict(arguments) else None


def _thinking(sent: Message) -> str:
    """What the server gave as thinking: in a field of its own, or in blocks of the content, as Mistral does."""
    for name in THINKING_KEYS:
        if isinstance(sent.get(name), str) and sent[name]:
            return sent[name]
    blocks = sent["content"] if isinstance(sent.get("content"), list) else []
    return "".join(_text_in(block) for block in blocks if is_thinking_block(block))


def _text_in(block: dict[str, Any]) -> str:
    inner = block.get("thinking") or block.get("text") or ""
    return inner if isinstance(inner, str) else "".join(map(_text_in, inner))


def _with_signatures(message: Message, sent: Message) -> Message:
    """The reply with OpenRouter's `reasoning_details`, and with the `extra_content` of Gemini's calls."""
    signed = dict(message)
    if sent.get("reasoning_details"):
        signed["reasoning_details"] = sent["reasoning_details"]
    if "tool_calls" in message:
        signed["tool_calls"] = [
            call | {"extra_content": given["extra_content"]} if given.get("extra_content") else call
            for call, given in zip(message["tool_calls"], sent["tool_calls"], strict=True)
        ]
    return signed
