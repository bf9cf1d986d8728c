"""Turns messages into token ids and replies into messages, without ever encoding again what the model sampled."""

import json
import re
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import sha256
from itertools import dropwhile, pairwise, takewhile
from typing import Any

from ...schemas.errors import BadInput
from ...schemas.settings import ModelSettings
from ...schemas.values import Message
from .response_templates import ReplyFormat, native_format
from .template import ARGUMENT, PROBE_NAME, PROBE_TOOL, USER, ChatTemplate, Tools
from .tool_calls import assistant_message, plain_calls, tool_instructions

# Private-use characters, which stand in for text while a template is rendered.
_HELD = re.compile("\U000f0001(\\d+)\U000f0002")
_PROMPT_END_TOKENS = 256  # Enough to hold the start of the model's turn, with whatever the template writes for it.


def _content(message: Message) -> str:
    content = message.get("content") or ""
    return "".join(part["text"] for part in content) if isinstance(content, list) else str(content)


def with_system_text(messages: Sequence[Message], text: str) -> list[Message]:
    if messages and messages[0].get("role") == "system":
        return [{**messages[0], "content": f"{_content(messages[0])}\n\n{text}"}, *messages[1:]]
    return [{"role": "system", "content": text}, *messages]


def before_the_question(messages: Sequence[Message], text: str) -> list[Message]:
    """The messages with this text at the start of the user's last one."""
    asked = [index for index, message in enumerate(messages) if message.get("role") == "user"]
    if not asked:
        return with_system_text(messages, text)
    return [{**one, "content": text + _content(one)} if n == asked[-1] else one for n, one in enumerate(messages)]


def after_the_last(messages: Sequence[Message], text: str) -> list[Message]:
    last = messages[-1] if messages else {"role": "user"}
    return [*messages[:-1], {**last, "content": f"{_content(last)} {text}".lstrip()}]


class Chat:
    """A conversation's tokens under one tokenizer. `end_ids` are the tokens at which the model's turn ends."""

    def __init__(self, tokenizer: Any, end_ids: Sequence[int] = (), options: Mapping[str, Any] | None = None) -> None:
        if not tokenizer.chat_template:
            raise BadInput(
                f"model.name: {tokenizer.name_or_path} has no chat template. Use an instruction-tuned model."
            )
        self._tokenizer = tokenizer
        self._tokenizer_lock = threading.Lock()
        self.template = ChatTemplate(tokenizer, options or {})
        self._special = {id_: token.content for id_, token in tokenizer.added_tokens_decoder.items() if token.special}
        marks = sorted({*self._special.values(), *tokenizer.all_special_tokens}, key=len, reverse=True)
        self._special_text = re.compile("|".join([*map(re.escape, marks), "[\U000f0000-\U000f0002]"]))
        self.opens_thinking = _opens_thinking(self.template.prompt)
        self.end_ids = {*end_ids, tokenizer.eos_token_id, *self._ends_of_answers(), *self._end_of_calls()} - {None}
        # What the model itself writes between its answer and its end token, such as Cohere's <|END_RESPONSE|>.
        after_answer = self._encode(self.template.after_last_answer())
        trailer = self._until_the_end(after_answer)
        self._trailer = tokenizer.decode(trailer) if trailer != after_answer else ""
        # The token that closes an answer. GLM has none: its turn ends at the token that opens the next.
        before_user = self._encode(self.template.after_answer([USER]).removeprefix(self._trailer))
        self._closing_ids = {*before_user[:1]} & {*self._special, *self.end_ids} if after_answer else set()

    def opening(self, messages: Sequence[Message], tools: Tools) -> tuple[list[Message], list[int]]:
        """The messages as the model gets them, and their ids up to where it is to answer."""
        is_listed = self.template.lists_tools or not tools
        return self.reopening(messages if is_listed else with_system_text(messages, tool_instructions(tools)), tools)

    def reopening(self, messages: Sequence[Message], tools: Tools) -> tuple[list[Message], list[int]]:
        """The same, for messages that `opening` gave and that so hold any instructions for the tools already."""
        shown = list(messages)
        if not self.template.has_system_role and [message["role"] for message in shown[:2]] == ["system", "user"]:
            shown = [{**shown[1], "content": f"{_content(shown[0])}\n\n{_content(shown[1])}"}, *shown[2:]]
        held: list[str] = []
        listed = self._guarded(list(tools), held) if self.template.lists_tools else ()
        return shown, self._encode(self.template.render(self._guarded(self._as_opening(shown), held), listed), held)

    def continuation(
        self, last_id: int, messages: Sequence[Message], calls: Sequence[Mapping[str, Any]] = (), tools: Tools = ()
    ) -> list[int]:
        """The ids that close the model's turn, give it these messages and start its next.

        `calls` are those that the turn made, which tell whose result each message is.
        """
        has_ended = last_id in self.end_ids
        held: list[str] = []
        results = list(takewhile(lambda message: message["role"] == "tool", messages))
        if results and self.template.lists_tools and self.example_call is not None:
            named = self._guarded(_renderable(_with_names(results, calls)), held)
            later = self._guarded(self._as_turns(messages[len(results) :], keeps_results=False), held)
            ids = self._encode(self.template.after_calls(named, later, self._guarded(list(tools), held)), held)
            ids = ids[len(self._until_the_end(ids)) :]
        else:
            keeps_results = self.template.lists_tools and self.example_call is None
            text = self.template.after_answer(self._guarded(self._as_turns(messages, keeps_results), held))
            ids = self._encode(text.removeprefix(self._trailer) if has_ended else text, held)
        is_closed_already = has_ended and bool(ids) and ids[0] in {last_id, *self._closing_ids}
        return ids[1:] if is_closed_already else ids

    def reply(self, prompt_ids: Sequence[int], ids: Sequence[int], tools: Tools, turn: int, stop: str = "") -> Message:
        """The message that these sampled ids spell, up to `stop`. Raises `MalformedCall` if a call cannot be made."""
        prompt = self._tokenizer.decode(list(prompt_ids[-_PROMPT_END_TOKENS:]), skip_special_tokens=False)
        text = self.text(ids).removesuffix(self._trailer)
        if stop:
            text = text.partition(stop)[0]
        starts_thinking = _opens_thinking(prompt)
        return assistant_message(text, tools, turn, starts_thinking=starts_thinking, native=self.native, prompt=prompt)

    def ids(self, text: str) -> list[int]:
        return self._tokenize(text, as_plain_text=True)

    def _tokenize(self, text: str, *, as_plain_text: bool) -> list[int]:
        with self._tokenizer_lock:  # The tokenizer keeps this choice as state of its own, and threads share it.
            return self._tokenizer(text, add_special_tokens=False, split_special_tokens=as_plain_text)["input_ids"]

    def text(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode([id_ for id_ in ids if id_ not in self.end_ids], skip_special_tokens=False)

    @cached_property
    def example_call(self) -> list[int] | None:
        """The ids of a call to the probe tool in the template's own form, less the end token, if it has a form."""
        call = self.template.example_call()
        return None if call is None else self._until_the_end(self._encode(call))

    @cached_property
    def native(self) -> ReplyFormat | None:
        """How this family of models writes its replies, if that is known."""
        example = None if self.example_call is None else self.text(self.example_call)
        return native_format(self._tokenizer, example, self.template.prompt_with_tools())

    def _ends_of_answers(self) -> list[int]:
        """The special tokens that follow an answer, but none that also follows thinking, as gpt-oss's <|end|> does."""
        within_a_turn = self._special.keys() & self._encode(self.template.after_thinking())
        ends = []
        for text in (self.template.after_last_answer(), self.template.after_answer([USER])):
            ends += list(dropwhile(within_a_turn.__contains__, self._encode(text)))[:1]
        return [id_ for id_ in ends if id_ in self._special]

    def _end_of_calls(self) -> list[int]:
        """The special token that ends a turn of calls: its own last, or the next if the template closes no turn."""
        call = self.template.example_call()
        if call is None or not self.template.lists_tools:
            return []
        if self.template.after_last_answer():
            ends = self._encode(call.rstrip())[-1:]
        else:
            text = self.template.after_calls([{"role": "tool", "name": PROBE_NAME, "content": "7"}], [], [PROBE_TOOL])
            ends = self._encode(text.removeprefix(call.partition(ARGUMENT)[2]))[:1]
        return [id_ for id_ in ends if id_ in self._special]

    def _until_the_end(self, ids: Sequence[int]) -> list[int]:
        return list(takewhile(lambda id_: id_ not in self.end_ids, ids))

    def _as_opening(self, messages: Sequence[Message]) -> list[Message]:
        """The messages in a shape that the template shows. It may refuse a history that an agent has rewritten."""
        template = self.template
        system = _renderable(list(takewhile(lambda message: message["role"] == "system", messages)))
        turns = list(messages[len(system) :])
        first = turns[0] if turns else {"role": "assistant"}
        if first["role"] == "assistant" and (template.needs_alternation or first.get("tool_calls")):
            turns.insert(0, {"role": "user", "content": ""})
        if template.lists_tools and not template.takes_parallel_calls:
            turns = _one_call_at_a_time(turns)
        if not template.takes_any_id:
            turns = list(map(_with_short_ids, turns))
        if not template.has_system_role:
            return self._as_turns([*system, *turns], template.lists_tools)
        if len(system) > 1 and not template.has_late_system_role:
            system = [{"role": "system", "content": "\n\n".join(map(_content, system))}]
        return [*system, *self._as_turns(turns, template.lists_tools)]

    def _as_turns(self, messages: Sequence[Message], keeps_results: bool) -> list[Message]:
        """The messages in roles that the template shows. One that it has no place for is the user's."""
        is_shown = {"tool": keeps_results, "system": self.template.has_late_system_role}
        turns: list[Message] = []
        for message in _renderable(messages):
            if message.get("tool_calls") and not self.template.lists_tools:
                message = {"role": "assistant", "content": message["content"] + plain_calls(message["tool_calls"])}
            if not is_shown.get(message["role"], True):
                message = {"role": "user", "content": message["content"]}
            answers_a_call = message["role"] == "tool" and self.example_call is not None
            repeats_a_role = bool(turns) and turns[-1]["role"] == message["role"] and not answers_a_call
            if self.template.needs_alternation and repeats_a_role:
                turns[-1] |= message | {"content": f"{turns[-1]['content']}\n\n{message['content']}"}
            else:
                turns.append(message)
        return turns

    def _guarded(self, value: Any, held: list[str]) -> Any:
        """Puts placeholders for text that spells a special token, or a tool's output could speak as another role."""

        def hold(match: re.Match[str]) -> str:
            held.append(match[0])
            return f"\U000f0001{len(held) - 1}\U000f0002"

        if isinstance(value, str):
            return self._special_text.sub(hold, value)
        if isinstance(value, Mapping):
            return {self._guarded(key, held): self._guarded(item, held) for key, item in value.items()}
        return [self._guarded(item, held) for item in value] if isinstance(value, list) else value

    def _encode(self, rendered: str, held: Sequence[str] = ()) -> list[int]:
        ids: list[int] = []
        for index, piece in enumerate(_HELD.split(rendered)):
            is_held = index % 2 == 1
            text = held[int(piece)] if is_held else piece
            ids += self._tokenize(text, as_plain_text=is_held)
        return ids


def chat_of(tokenizer: Any, generation_config: Any, settings: ModelSettings | None) -> Chat:
    """A model's chat, whose turns also end at the end tokens of its generation config."""
    ends = generation_config.eos_token_id
    return Chat(tokenizer, ends if isinstance(ends, list) else [ends], settings.chat_options if settings else None)


def _opens_thinking(prompt: str) -> bool:
    return prompt.rstrip().endswith("<think>")


def _renderable(messages: Sequence[Message]) -> list[Message]:
    """Copies in the shape that chat templates expect."""
    copies = [{**message, "content": _content(message)} for message in messages]
    for message in copies:
        if message.get("tool_calls"):
            message["tool_calls"] = [_with_parsed_arguments(call) for call in message["tool_calls"]]
    return copies


def _one_call_at_a_time(messages: Sequence[Message]) -> list[Message]:
    """The messages with a turn for each tool call, just before its result."""
    turns: list[Message] = []
    later: list[dict[str, Any]] = []
    for previous, message in pairwise([USER, *messages]):
        if message["role"] == previous["role"] == "tool" and later:
            turns.append({"role": "assistant", "tool_calls": [later.pop(0)]})
        if message.get("tool_calls"):
            first, *later = message["tool_calls"]
            message = message | {"tool_calls": [first]}
        turns.append(message)
    return turns


def _with_short_ids(message: Message) -> Message:
    """The message with ids of nine letters and digits, as Mistral's templates want them."""

    def short(id_: Any) -> str:
        return sha256(str(id_).encode()).hexdigest()[:9]

    if message.get("tool_calls"):
        return message | {"tool_calls": [call | {"id": short(call.get("id"))} for call in message["tool_calls"]]}
    return message | {"tool_call_id": short(message.get("tool_call_id"))} if message["role"] == "tool" else message


def _with_names(results: Sequence[Message], calls: Sequence[Mapping[str, Any]]) -> list[Message]:
    """Each result with its tool's name: that of the call with its id, its own, or that of the call in its place."""
    by_id = {call["id"]: call["function"]["name"] for call in calls}
    in_order = list(by_id.values()) or ["unknown"]
    named = []
    for place, result in enumerate(results):
        name = by_id.get(result.get("tool_call_id")) or result.get("name") or in_order[min(place, len(in_order) - 1)]
        named.append({**result, "name": name})
    return named


def _with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    """Chat templates expect an object where OpenAI's shape has a string."""
    arguments = call["function"].get("arguments", {})
    parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
    return {**call, "function": {**call["function"], "arguments": parsed}}
