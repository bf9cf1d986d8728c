"""Checks that a model's tool calls can be read, and that their results reach its tokens."""

import json

from ...schemas.errors import BadInput, describe
from .chat import Chat
from .template import PROBE_ARGUMENTS, PROBE_NAME, PROBE_TOOL, USER
from .tool_calls import PLAIN_TAG, MalformedCall, plain_calls

_RESULTS = ("probe_result_one", "probe_result_two")


def tool_problem(chat: Chat) -> str | None:
    """Why this model cannot use tools, or None if it can."""
    try:
        return _problem(chat)
    except Exception as error:  # A template is the model's own code, and may raise anything.
        return f"its chat template fails on a tool call and its result ({describe(error)})"


def tools_refused(problem: str) -> BadInput:
    return BadInput(
        f"model.name: the environment has tools, and this model cannot use them: {problem}. Use another model, or give "
        "its tokenizer a chat_template and a response_template that fit each other. See docs/models.md."
    )


def _problem(chat: Chat) -> str | None:
    _, prompt_ids = chat.opening([USER], [PROBE_TOOL])
    if chat.template.lists_tools and chat.example_call is not None:
        call_ids = chat.example_call
    elif PLAIN_TAG in chat.text(prompt_ids):
        call_ids = chat.ids(plain_calls([{"function": {"name": PROBE_NAME, "arguments": PROBE_ARGUMENTS}}]))
    elif chat.native and chat.native.has_calls:
        call_ids = None  # Only the tokenizer's response template knows the form, so there is no call to try it on.
    else:
        return "its chat template lists tools, but does not show how a call is written"
    if call_ids is not None and not _is_read(chat, prompt_ids, call_ids):
        return f"no response template reads a call as its chat template writes it, {chat.text(call_ids)!r:.200}"
    results = [{"role": "tool", "name": PROBE_NAME, "content": result} for result in _RESULTS]
    shown = chat.text(chat.continuation(min(chat.end_ids), results, tools=[PROBE_TOOL]))
    if not all(result in shown for result in _RESULTS):
        return "its chat template leaves a tool's result out of the prompt"
    return None


def _is_read(chat: Chat, prompt_ids: list[int], call_ids: list[int]) -> bool:
    end_of_thinking = chat.ids("</think>") if chat.opens_thinking else []
    try:
        message = chat.reply(prompt_ids, end_of_thinking + call_ids, [PROBE_TOOL], 1)
    except MalformedCall:
        return False
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return [(one["name"], json.loads(one["arguments"])) for one in functions] == [(PROBE_NAME, PROBE_ARGUMENTS)]
