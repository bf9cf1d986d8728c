"""Checks a transcript, and gives its messages one spelling."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ....schemas.validation import validated
from ....schemas.values import Message
from ..fields import Loose, NoneIsEmpty, as_text
from .converting import converted, is_foreign
from .tools import tool_calls, tool_definitions


def _message(given: Message, number: int) -> Message:
    if not isinstance(given.get("role"), str):
        raise ValueError(f"message {number} has no role")
    if len(given) == 2 and isinstance(given.get("content"), str):  # Most messages are only a role and a text.
        return given
    message = {name: value for name, value in given.items() if value is not None or name == "content"}
    if not isinstance(message.get("content"), list | str | None):
        message["content"] = as_text(message["content"])
    if isinstance(message.get("reasoning"), str) and "reasoning_content" not in message:
        message["reasoning_content"] = message.pop("reasoning")
    calls = message.pop("tool_calls", None) or message.pop("function_call", None)
    if calls:
        message["tool_calls"] = tool_calls(calls)
    return message


def normalised(messages: list[Message]) -> list[Message]:
    """The transcript as OpenAI's chat messages. Raises ValueError for a message that has no role."""
    if any(map(is_foreign, messages)):
        messages = converted(messages)
    return [_message(message, number) for number, message in enumerate(messages, 1)]


def text_from(role: str) -> BeforeValidator:
    """A validator for a field that holds either messages or the text of one."""
    return BeforeValidator(lambda value: [{"role": role, "content": value}] if isinstance(value, str) else value)


Messages = Annotated[list[Message], NoneIsEmpty, AfterValidator(normalised)]
Tools = Annotated[list[dict[str, Any]], BeforeValidator(tool_definitions)]


class _Transcript(Loose):
    messages: Messages


def checked_messages(items: list[Any], place: str) -> list[Message]:
    """A transcript that a reader has put together, normalised. Raises BadInput, which names `place`."""
    return validated(_Transcript, {"messages": items}, place).messages
