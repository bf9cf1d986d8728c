"""One chat completion, with the parameters and the response format that the server turns out to take."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import parse_qsl

from ...plugins.servers import cause_of, client_for, one_line, read_key, without_key
from ...schemas.settings import JudgeSettings
from ...schemas.thinking import THINKING_KEYS, is_thinking_block, without_thinking
from ...schemas.values import LARGEST_COUNT, Message, to_json
from .request_errors import RequestError

if TYPE_CHECKING:
    from openai import AsyncOpenAI

logger = logging.getLogger("rubricdb")

_DEFAULT_TIMEOUT_S = 300.0
_FORMATS = ("json_schema", "json_object", "none")
_REFUSALS_TO_DROP_A_FORMAT = 3
_OPTIONAL_PARAMETERS = ("temperature", "max_tokens", "max_completion_tokens")
_OPTIONAL_IN_A_CHAT = ("top_p", "seed", "stop")
# Words in a finish_reason. A gateway may pass on each provider's own.
_FILTERED = re.compile(r"(?i)filter|safety|prohibited|refus|sensitive|recitation|block|spii|guardrail|toxic")
_FAILED = re.compile(r"(?i)error|fail|abort|cancel|timeout|malformed|insufficient")
_CUT_OFF = re.compile(r"(?i)length|max\w*tokens|context_window")


class Party(NamedTuple):
    """How messages name a model behind a URL, such as "the judge 'main'", whose `section` is `judges.main`."""

    noun: str
    name: str
    section: str

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r}"


class Question(NamedTuple):
    """A prompt, and the JSON schema of the reply."""

    prompt: str
    schema: dict[str, Any]
    sampling: Mapping[str, Any] | None = None  # A temperature and max_tokens in place of the settings'.


class ChatTurn(NamedTuple):
    """A conversation, whose next reply may take any form. `fields` go into the request, and a None leaves one out."""

    messages: Sequence[Message]
    fields: Mapping[str, Any]


@dataclass
class Reply:
    """A model's answer. Whoever reads it sets `problem` if it will not do, which is recorded and makes the next try."""

    text: str
    is_cut_off: bool
    has_thought: bool = False
    usage: dict[str, Any] = field(default_factory=dict)  # As fields of a ModelCall.
    problem: str | None = None
    message: Message = field(default_factory=dict)  # As the server sent it.

    def lacks(self, what: str) -> None:
        if self.is_cut_off:
            self.problem = f"the reply was cut off at max_tokens, with no {what}"
        else:
            self.problem = f"the reply has no {what}: {self.text[:100]!r}" if self.text else "the reply was empty"


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value <= LARGEST_COUNT else None


def _text(message: Any) -> str:
    content = getattr(message, "content", None) or getattr(message, "refusal", None) or ""
    if isinstance(content, str):
        return content
    return "".join(block.get("text", "") for block in content if not is_thinking_block(block))


def _has_thought(completion: Any) -> bool:
    message = completion.choices[0].message
    details = getattr(completion.usage, "completion_tokens_details", None)
    if getattr(details, "reasoning_tokens", None) or any(getattr(message, key, None) for key in THINKING_KEYS):
        return True
    content = message.content or ""
    return without_thinking(content) != content if isinstance(content, str) else any(map(is_thinking_block, content))


class Completions:
    """A model's client, which adapts to what its server supports. It raises `RequestError` for any failed request."""

    def __init__(self, settings: JudgeSettings, party: Party) -> None:
        self.settings = settings
        self.key = read_key(settings.api_key_env, party.section)
        self.timeout_s = settings.timeout_s or _DEFAULT_TIMEOUT_S
        self._party = party
        self._unsupported: set[str] = set()
        # By purpose and format, since each purpose has a schema of its own.
        self._formats_taken: set[tuple[str, str]] = set()
        self._format_refusals: Counter[tuple[str, str]] = Counter()
        self._formats_noted: set[str] = set()

    @cached_property
    def client(self) -> "AsyncOpenAI":
        from openai import DefaultAsyncHttpxClient

        address, _, query = (self.settings.base_url or "").partition("?")
        # Azure's portal gives the address of the completions themselves.
        client = client_for(address.removesuffix("/chat/completions"), self.key)
        if not query:
            return client
        # Azure reads its key from this header, which a redirect would carry to another host.
        return client.with_options(
            default_query=dict(parse_qsl(query)),
            default_headers={"api-key": self.key} if self.key else None,
            http_client=DefaultAsyncHttpxClient(follow_redirects=False),
        )

    async def complete(self, question: Question | ChatTurn, purpose: str) -> Reply:
        """Asks in the strictest response format that works. A format's refusal counts only if a looser one then
        works.
        """
        if isinstance(question, ChatTurn):
            return await self.send(question)
        *stricter, loosest = self._formats(purpose)
        refused: dict[str, RequestError] = {}
        for form in stricter:
            try:
                reply = await self._in_format(question, purpose, form)
                break
            except RequestError as failure:
                if not failure.may_be_about_the_format:
                    raise
                refused[form] = failure
        else:
            reply = await self._in_format(question, purpose, loosest)
        for form, failure in refused.items():
            self._count_refusal(purpose, form, failure)
        return reply

    def try_every_format_again(self) -> None:
        self._format_refusals.clear()

    def _count_refusal(self, purpose: str, form: str, failure: RequestError) -> None:
        self._format_refusals[purpose, form] += _REFUSALS_TO_DROP_A_FORMAT if failure.is_format_unsupported else 1
        if form not in {*self._formats(purpose), *self._formats_noted}:
            self._formats_noted.add(form)
            logger.warning(
                "The %s refuses %s, so a looser format is used. Each step tries it again (%s).",
                self._party,
                form,
                failure,
            )

    def _formats(self, purpose: str) -> list[str]:
        if self.settings.structured_output != "auto":
            return [self.settings.structured_output]
        return [
            form
            for form in _FORMATS
            if (purpose, form) in self._formats_taken
            or self._format_refusals[purpose, form] < _REFUSALS_TO_DROP_A_FORMAT
        ]

    async def _in_format(self, question: Question, purpose: str, form: str) -> Reply:
        shape: dict[str, Any] = {"type": form}
        if form == "json_schema":
            shape[form] = {"name": purpose, "strict": True, "schema": question.schema}
        fields = {} if form == "none" else {"response_format": shape}
        for name, value in (question.sampling or {}).items():
            if getattr(self.settings, name) is not None:  # Else the user has said that the server takes none.
                fields[name] = value
        reply = await self.send(ChatTurn([{"role": "user", "content": question.prompt}], fields))
        self._formats_taken.add((purpose, form))
        return reply

    async def send(self, turn: ChatTurn) -> Reply:
        """Sends a request, dropping any parameter that the server refuses. It remembers that once it has helped."""
        optional = [*_OPTIONAL_PARAMETERS, *(name for name in _OPTIONAL_IN_A_CHAT if name in turn.fields)]
        refused: dict[str, RequestError] = {}
        while True:
            body = self._body(turn.fields, {*self._unsupported, *refused})
            try:
                reply = await self._post(turn.messages, body)
                break
            except RequestError as failure:
                parameter = failure.unsupported([name for name in optional if name in body])
                if parameter is None:
                    raise
                refused[parameter] = failure
        for parameter in [name for name in refused if name not in self._unsupported]:
            self._unsupported.add(parameter)
            cure = "max_completion_tokens takes its place" if parameter == "max_tokens" else "it is left out"
            logger.warning("The %s takes no %s, so %s (%s).", self._party, parameter, cure, refused[parameter])
        return reply

    def _body(self, fields: Mapping[str, Any], unsupported: set[str]) -> dict[str, Any]:
        sampling = self.settings.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        body = {name: value for name, value in {**sampling, **fields}.items() if value is not None}
        body |= self.settings.extra_body
        if "max_tokens" in body and ("max_tokens" in unsupported or "max_completion_tokens" in body):
            body.setdefault("max_completion_tokens", body.pop("max_tokens"))
        return {name: value for name, value in body.items() if name not in unsupported}

    async def _post(self, messages: Any, body: dict[str, Any]) -> Reply:
        from openai import APIError, APIStatusError

        try:
            # A deadline for the whole reply: the client's own timeout starts again with each byte.
            async with asyncio.timeout(self.timeout_s):
                completion = await self.client.chat.completions.create(
                    model=self.settings.model or "", messages=messages, extra_body=body
                )
            self._require_finished(completion)
            return self._reply(completion)
        except APIStatusError as error:
            response = error.response
            raise RequestError(
                cause_of(error, self.key), response.status_code, response.text, response.headers
            ) from None
        except TimeoutError:
            raise RequestError(f"timed out after {self.timeout_s:g} s") from None
        except (APIError, ValueError, TypeError, LookupError, AttributeError) as error:
            raise RequestError(cause_of(error, self.key)) from None

    def _require_finished(self, completion: Any) -> None:
        """Raises for a failure inside the body, which a gateway sends when it has already answered HTTP 200."""
        choice = next(iter(getattr(completion, "choices", None) or ()), None)
        finish = str(getattr(choice, "finish_reason", None))
        error = getattr(completion, "error", None) or getattr(choice, "error", None)
        draft = without_key(_text(getattr(choice, "message", None)), self.key) or None
        if _FILTERED.search(finish):
            raise RequestError(f"finish_reason is {finish!r:.80}", 400, "content_filter", draft=draft)
        if error:
            fields = error if isinstance(error, dict) else {"message": error}
            code = str(fields.get("code"))
            status = int(code) if code.isdecimal() and 400 <= int(code) < 600 else None
            said = one_line(str(fields.get("message", fields)), self.key)
            raise RequestError(f"the reply holds an error: {said}", status, to_json(fields), draft=draft)
        if _FAILED.search(finish):
            raise RequestError(f"the model failed while it wrote: finish_reason is {finish!r:.80}", draft=draft)

    def _reply(self, completion: Any) -> Reply:
        choice = completion.choices[0]
        counts = ("prompt_tokens", "completion_tokens")
        usage: dict[str, Any] = {name: _count(getattr(completion.usage, name, None)) for name in counts}
        usage["model"] = without_key(str(completion.model or ""), self.key) or None
        text = without_key(_text(choice.message), self.key)
        is_cut_off = bool(_CUT_OFF.search(str(choice.finish_reason)))
        message = choice.message.to_dict(warnings=False)
        return Reply(text, is_cut_off, _has_thought(completion), usage, message=message)
