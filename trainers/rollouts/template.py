"""A tokenizer's chat template, and what rendering small conversations shows about it."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ...schemas.values import Message

Tools = Sequence[Mapping[str, Any]]

REPLY = "\U000f0000"  # A private-use character, which stands in for the model's reply.
ARGUMENT = "probe_value_7f3a"
USER: Message = {"role": "user", "content": "Hello"}
PROBE_NAME = "probe_tool"
PROBE_ARGUMENTS = {"limit": 7, "query": ARGUMENT}
PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": PROBE_NAME,
        "description": "Searches.",
        "parameters": {"type": "object", "properties": {"limit": {"type": "integer"}, "query": {"type": "string"}}},
    },
}
_THOUGHT = "probe_thought"


def function_of(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    return tool.get("function", tool)


def completed_tool(tool: Mapping[str, Any]) -> dict[str, Any]:
    function = {"description": "", **function_of(tool)}
    function["parameters"] = {"type": "object", "properties": {}, **(function.get("parameters") or {})}
    return {"type": "function", "function": function}


def _call(number: int, name: str, arguments: Any) -> dict[str, Any]:
    # Mistral's templates want an id of nine letters and digits.
    return {"id": f"call{number:05d}", "type": "function", "function": {"name": name, "arguments": arguments}}


class ChatTemplate:
    """Renders conversations as text. Its attributes say what the template accepts."""

    def __init__(self, tokenizer: Any, options: Mapping[str, Any]) -> None:
        self._tokenizer = tokenizer
        self._options = options
        self.prompt = self.render([USER])
        self.lists_tools = PROBE_NAME in self._attempt([USER], [PROBE_TOOL])
        self.has_system_role = REPLY in self._attempt([{"role": "system", "content": REPLY}, USER])
        late_system = [USER, {"role": "assistant", "content": REPLY}, {"role": "system", "content": ARGUMENT}]
        self.has_late_system_role = ARGUMENT in self._attempt(late_system).partition(REPLY)[2]
        self.needs_alternation = not self._attempt([USER, USER])
        # Llama's template refuses a second call in a turn, and gpt-oss's leaves it out.
        calls = [_call(0, PROBE_NAME, {}), _call(1, PROBE_NAME, PROBE_ARGUMENTS)]
        calling = {"role": "assistant", "content": "", "tool_calls": calls}
        self.takes_parallel_calls = ARGUMENT in self._attempt([USER, calling], [PROBE_TOOL], prompt=False)
        calling["tool_calls"] = [calls[1] | {"id": "any-other-id"}]
        self.takes_any_id = bool(self._attempt([USER, calling], [PROBE_TOOL], prompt=False))

    def render(self, messages: Sequence[Message], tools: Tools = (), *, prompt: bool = True) -> str:
        """With `prompt`, the text ends where the model is to answer."""
        from jinja2 import UndefinedError  # It comes with the train extra.

        options = {**self._options, "add_generation_prompt": prompt, "tokenize": False, "tools": list(tools) or None}
        try:
            return self._tokenizer.apply_chat_template(list(messages), **options)
        except (UndefinedError, TypeError):
            if not tools:
                raise
            # Some templates read fields that a tool's schema may leave out, such as its description.
            options["tools"] = [completed_tool(tool) for tool in tools]
            return self._tokenizer.apply_chat_template(list(messages), **options)

    def after_answer(self, messages: Sequence[Message]) -> str:
        """The text between a reply and the model's next, where these messages come between."""
        return self.render([USER, {"role": "assistant", "content": REPLY}, *messages]).partition(REPLY)[2]

    def after_last_answer(self) -> str:
        """The text after a reply that ends the conversation."""
        return self._answered().partition(REPLY)[2]

    def after_thinking(self) -> str:
        """The text between a reply's thinking and its answer."""
        reply = {"role": "assistant", "content": REPLY, "thinking": _THOUGHT, "reasoning_content": _THOUGHT}
        return self._attempt([USER, reply], prompt=False).partition(_THOUGHT)[2].partition(REPLY)[0]

    def after_calls(self, results: Sequence[Message], later: Sequence[Message], tools: Tools) -> str:
        """The text from within the last of the calls that these results answer, up to the model's next turn.

        Each result has its tool's `name`. Many templates show a result only after a call to that tool.
        """
        calls = [_call(number, result["name"], {}) for number, result in enumerate(results)]
        if not self.takes_parallel_calls:
            calls = calls[:1]
        calls[-1]["function"]["arguments"] = PROBE_ARGUMENTS
        answers = [{**result, "tool_call_id": calls[n % len(calls)]["id"]} for n, result in enumerate(results)]
        calling = {"role": "assistant", "content": "", "tool_calls": calls}
        return self.render([USER, calling, *answers, *later], tools).partition(ARGUMENT)[2]

    def example_call(self) -> str | None:
        """A turn that calls the probe tool, with no thinking, as the template writes it. None if it writes no calls."""
        for arguments in (PROBE_ARGUMENTS, json.dumps(PROBE_ARGUMENTS)):
            calling = {"role": "assistant", "content": "", "tool_calls": [_call(0, PROBE_NAME, arguments)]}
            conversation = self._attempt([USER, calling], [PROBE_TOOL], prompt=False)
            if ARGUMENT not in conversation:
                continue
            before = self.prompt_with_tools()
            if not conversation.startswith(before):  # The prompt begins the reply, as with <think>.
                before = os.path.commonprefix([conversation, self._answered([PROBE_TOOL])])  # noqa: RUF071
            return conversation[len(before) :].rpartition("</think>")[2]
        return None

    def prompt_with_tools(self) -> str:
        return self._attempt([USER], [PROBE_TOOL])

    def _answered(self, tools: Tools = ()) -> str:
        return self._attempt([USER, {"role": "assistant", "content": REPLY}], tools, prompt=False)

    def _attempt(self, messages: Sequence[Message], tools: Tools = (), *, prompt: bool = True) -> str:
        """The rendered text, or none if the template refuses."""
        from jinja2 import TemplateError

        try:
            return self.render(messages, tools, prompt=prompt)
        except (TemplateError, TypeError):
            return ""
