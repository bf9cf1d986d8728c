"""Finds the response template, which tells `tokenizer.parse_response` how a family of models writes its replies."""

import re
import tomllib
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from ...schemas.thinking import THINKING_KEYS
from .template import PROBE_ARGUMENTS, PROBE_NAME, PROBE_TOOL, Tools, function_of

ResponseTemplate = dict[str, Any]

_LEADING_TAG = re.compile(r"<[^<>]*call[^<>]*>|\[\w*CALL\w*\]")
# One line break on each side belongs to the tag. Any other white space, such as indentation, is the value's.
PARAMETER_TAG = r"<parameter=(?P<key>[^>\n]+)>\n?(?P<value>.*?)\n?</parameter>"
_GEMMA_CALL = re.compile(r"<\|tool_call>.*?<tool_call\|>", re.DOTALL)
_GEMMA_STRING_OR_NONE = re.compile(r'(?P<string><\|"\|>.*?<\|"\|>)|\bNone\b(?=\s*[,}\]])', re.DOTALL)
# What the parser raises when a reply does not fit the template.
PARSE_ERRORS = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


class Parsed(NamedTuple):
    """The parts of a reply. `calls` are as the model wrote them, unchecked."""

    thinking: str
    content: str
    calls: list[Any]


class ReplyFormat:
    """One way of writing replies.

    `parse` is a tokenizer's `parse_response`. `example` is a call in this form, to show a model that got it wrong.
    """

    def __init__(self, parse: Callable[..., Any], template: ResponseTemplate, example: str) -> None:
        self._parse = parse
        self.example = example.strip()
        leading_tag = _LEADING_TAG.match(self.example)
        self.call_tag = leading_tag[0] if leading_tag else ""
        # <think> is split off before parsing: several templates take thinking that was cut off for the answer.
        fields = {name: field for name, field in template["fields"].items() if not _closes_think_tag(field)}
        self._reads_prompt = len(fields) == len(template["fields"])
        for name in fields.keys() & {"content", *THINKING_KEYS}:
            # Else text that stands on both sides of a call would lose its first part.
            fields[name] = {**fields[name], "repeats": True, "join": "", "content_args": {"strip": False}}
        self.has_calls = "tool_calls" in fields
        # JSON has types of its own, which stay as the model wrote them. Values in tags get theirs from the schema.
        self._casts_values = fields.get("tool_calls", {}).get("content") != "json"
        self._with_calls = {**template, "fields": fields}
        self._without_calls = {**template, "fields": {name: fields[name] for name in fields if name != "tool_calls"}}

    def parse(self, text: str, prompt: str, tools: Tools) -> Parsed:
        """Splits a reply, or raises one of `PARSE_ERRORS` at a malformed call. With no tools, a call is plain text."""
        template = self._with_calls if tools and self.call_tag in text else self._without_calls
        if template is self._with_calls:
            text = _GEMMA_CALL.sub(_with_json_nulls, text)
        schemas = list(tools) if self._casts_values else None
        message = self._parse(text, template, prefix=prompt if self._reads_prompt else "", tools=schemas)
        thinking = "".join(message.get(name) or "" for name in THINKING_KEYS)
        calls = [function_of(call) for call in message.get("tool_calls") or ()]
        return Parsed(thinking, message.get("content") or "", calls)

    def reads_its_example(self, prompt: str) -> bool:
        try:
            calls = self.parse(self.example, prompt, [PROBE_TOOL]).calls
            return [(call["name"], call["arguments"]) for call in calls] == [(PROBE_NAME, PROBE_ARGUMENTS)]
        except PARSE_ERRORS:
            return False


def _with_json_nulls(call: re.Match[str]) -> str:
    """A call with `None` as `null`. Gemma 4's first chat templates write the former, which is not JSON."""
    return _GEMMA_STRING_OR_NONE.sub(lambda match: match["string"] or "null", call[0])


def _closes_think_tag(field: dict[str, Any]) -> bool:
    return "</think>" in f"{field.get('close')}{field.get('close_pattern')}"


def native_format(tokenizer: Any, example: str | None, prompt: str) -> ReplyFormat | None:
    """The first format that reads `example`, a call as the chat template writes it. Else the tokenizer's own."""
    if example is not None:
        for template in _candidates(tokenizer):
            candidate = ReplyFormat(tokenizer.parse_response, template, example)
            if candidate.reads_its_example(prompt):
                return candidate
    own = tokenizer.response_template
    return ReplyFormat(tokenizer.parse_response, own, example or "") if own else None


def _candidates(tokenizer: Any) -> Iterator[ResponseTemplate]:
    if tokenizer.response_template:
        yield _widened(tokenizer.response_template)
    from trl import chat_template_utils  # Here, since it takes a second.

    with suppress(ValueError):
        yield _widened(chat_template_utils.add_response_schema(copy(tokenizer)).response_template)
    # TRL knows a chat template by its exact text, and a fine-tune's often differs by a line.
    for value in vars(chat_template_utils).values():
        if isinstance(value, dict) and "fields" in value:
            yield _widened(value)
    yield from tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).values()


def _widened(template: ResponseTemplate) -> ResponseTemplate:
    """A copy that also reads right calls which models write, and their chat templates do not."""
    template = deepcopy(template)
    calls = template["fields"].get("tool_calls", {})
    opening = calls.get("open_pattern", "")
    if "to=functions" in opening:
        # gpt-oss names the recipient after the channel too, and may speak on the commentary channel before a call.
        calls["open_pattern"] = r"to=(?:functions\.)?(?P<name>[^\s<]+).*?<\|message\|>"
        spoken = r"<\|channel\|>(?:final.*?|commentary)<\|message\|>"
        template["fields"]["content"] = {"open_pattern": spoken, "close": "<|end|>"}
    elif '"parameters"' in opening:
        # Llama may lead with <|python_tag|>, add a "type" and put the name last. It has several end tokens.
        name = r'\s*"name":\s*"(?P<name>[^"]+)"\s*'
        kind = r'\s*"type":\s*"function"\s*'
        arguments = r'\s*"(?:parameters|arguments)":'
        end = rf"(?:,{kind})?\}}\s*\Z"
        name_first = rf"{name},(?:{kind},)?{arguments}"
        name_last = rf"{arguments}(?=.*,{name}{end})"
        calls["open_pattern"] = rf"(?:<\|python_tag\|>)?\{{(?:{kind},)?(?:{name_first}|{name_last})"
        calls.pop("close", None)
        calls["close_pattern"] = rf"(?:,{kind})?(?:,{name})?{end}"
    elif "<function=" in opening:
        calls["content_args"] = {"tag_pattern": PARAMETER_TAG}
    elif "<arg_value>" in calls.get("content_args", {}).get("tag_pattern", ""):
        calls["content_args"].pop("value_parser", None)  # It would strip the white space off GLM's strings.
    elif opening:
        calls["open_pattern"] = opening.replace(r"(?P<name>\w+)", r"(?P<name>[\w.-]+)")
    return template
