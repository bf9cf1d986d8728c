"""Turns every format's transcripts and tools into the shape of OpenAI's chat API."""

from .chat import Messages, Tools, checked_messages, normalised, text_from
from .payloads import reply_in, request_in, system_message, tools_in
from .prompts import prompt_length, question_of, task_of, text_of
from .tools import tool_call

__all__ = [
    "Messages",
    "Tools",
    "checked_messages",
    "normalised",
    "prompt_length",
    "question_of",
    "reply_in",
    "request_in",
    "system_message",
    "task_of",
    "text_from",
    "text_of",
    "tool_call",
    "tools_in",
]
