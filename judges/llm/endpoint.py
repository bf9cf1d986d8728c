"""Chat completions from one server, within bounds on concurrency, retries and time."""

import asyncio
import random
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

from ...plugins.servers import cause_of, client_for, read_key, without_key
from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall
from ...schemas.settings import JudgeSettings
from ...schemas.values import LARGEST_COUNT

if TYPE_CHECKING:
    from openai import APIStatusError, AsyncOpenAI

FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 60.0
_DEFAULT_TIMEOUT_S = 300.0
_FAILURES_OF_AN_OUTAGE = 16
_FORMATS = ("json_schema", "json_object", "none")
_ASK_AGAIN = "An earlier reply to this could not be read. Keep to the form, and keep it short."
_PASSING = (408, 409, 425, 429)
_TOO_LONG = re.compile(
    r"context.(length|size|window)|maximum (context|model|prompt) length|max.model.len|(prompt|input) is too long"
    r"|input token count|too many (input )?tokens",
    re.IGNORECASE,
)
_ABOUT_THE_FORMAT = re.compile(r"response.format|json.schema|json.object|grammar|structured.output", re.IGNORECASE)


class TooLong(CallFailed):
    """The same request can only be refused again."""


class Question(NamedTuple):
    prompt: str
    schema: dict[str, Any]
    sampling: Mapping[str, Any] | None = None  # A temperature and max_tokens in place of the settings'.


@dataclass
class Reply:
    """Whoever reads it sets `problem` if it will not do, which is recorded and makes the next try."""

    text: str
    is_cut_off: bool
    problem: str | None = None

    def lacks(self, what: str) -> None:
        if self.is_cut_off:
            self.problem = f"the reply was cut off at max_tokens, with no {what}"
        else:
            self.problem = f"the reply has no {what}: {self.text[:100]!r}" if self.text else "the reply was empty"


def _count(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value <= LARGEST_COUNT else None


def _text(message: Any) -> str:
    content = message.content or getattr(message, "refusal", None) or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _pause(attempt: int, error: Exception) -> float:
    asked = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    own = FIRST_PAUSE_S * 2 ** (attempt - 1) * random.uniform(1, 1.5)
    return min(max(own, float(asked) if re.fullmatch(r"\d+(\.\d+)?", asked) else 0), _LONGEST_PAUSE_S)


def _is_too_long(error: "APIStatusError") -> bool:
    return error.status_code == 413 or (error.status_code != 429 and bool(_TOO_LONG.search(error.response.text)))


class Endpoint:
    """Use it from one event loop. `name` is the judge's, in the settings."""

    def __init__(self, settings: JudgeSettings, name: str) -> None:
        self.settings, self.name = settings, name
        self.key = read_key(settings.api_key_env, f"judges.{name}")
        self.timeout_s = settings.timeout_s or _DEFAULT_TIMEOUT_S
        self._parameters: dict[str, Any] = {"temperature": settings.temperature, "max_tokens": settings.max_tokens}
        self._formats: dict[str, str] = {}  # For each purpose, the strictest that the server has taken.
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._waiting = 0
        self._failures: list[str] = []

    @cached_property
    def client(self) -> "AsyncOpenAI":
        return client_for(self.settings.base_url or "", self.key)

    async def converse(
        self, question: Callable[[], Question], read: Callable[[Reply], None], like: ModelCall, calls: list[ModelCall]
    ) -> None:
        """Ask until `read` finds no problem. Each try goes into `calls`; the last failure is raised."""
        self._waiting += 1
        try:
            async with self._slots:
                # Or a server that hangs would cost every rollout of a step all of its timeouts.
                if len(self._failures) >= max(_FAILURES_OF_AN_OUTAGE, self.settings.concurrency):
                    raise CallFailed(f"not asked, after {len(self._failures)} failures in a row: {self._failures[-1]}")
                await self._try_until_read(question, read, like, calls)
        finally:
            self._waiting -= 1
            if not self._waiting:
                self._failures.clear()

    async def _try_until_read(
        self, question: Callable[[], Question], read: Callable[[Reply], None], like: ModelCall, calls: list[ModelCall]
    ) -> None:
        from openai import APIError, APIStatusError

        reminder = ""
        for attempt in count(1):
            asked, started, is_last = question(), time.monotonic(), attempt > self.settings.retries
            fields = {"judge": self.name, "attempt": attempt, **like.model_dump(include={"purpose", "fingerprint"})}
            try:
                reply, usage = await self._complete(asked._replace(prompt=asked.prompt + reminder), like.purpose)
            except (APIError, TimeoutError, ValueError, TypeError, LookupError, AttributeError) as error:
                cause, refusal = self.cause_of(error), error if isinstance(error, APIStatusError) else None
                if too_long := refusal is not None and _is_too_long(refusal):
                    cause = f"too long for the judge's context length ({cause})"
                calls.append(ModelCall(error=cause, seconds=time.monotonic() - started, **fields))
                if too_long:
                    raise TooLong(cause) from None
                if refusal and refusal.status_code < 500 and refusal.status_code not in _PASSING:
                    raise CallFailed(cause) from None
                if is_last:
                    self._failures.append(cause)
                    raise CallFailed(cause) from None
                await asyncio.sleep(_pause(attempt, error))
                continue
            self._failures.clear()
            seconds = time.monotonic() - started
            read(reply)
            calls.append(ModelCall(error=reply.problem, raw=reply.text, seconds=seconds, **usage, **fields))
            if reply.problem is None:
                return
            if is_last:
                raise CallFailed(reply.problem)
            reminder = f"\n\n{_ASK_AGAIN}"

    def cause_of(self, error: Exception) -> str:
        timed_out = isinstance(error, TimeoutError)
        return cause_of(error, self.key) + (f" after {self.timeout_s:g} s" if timed_out else "")

    async def _complete(self, question: Question, purpose: str) -> tuple[Reply, dict[str, Any]]:
        from openai import APIStatusError

        chosen = self.settings.structured_output
        *stricter, loosest = _FORMATS[_FORMATS.index(self._formats.get(purpose, _FORMATS[0])) :]
        for form in stricter if chosen == "auto" else ():
            try:
                return await self._in_format(question, purpose, form)
            except APIStatusError as error:
                about_it = error.status_code in (400, 422) or _ABOUT_THE_FORMAT.search(error.response.text)
                if not about_it or _is_too_long(error):
                    raise
        return await self._in_format(question, purpose, loosest if chosen == "auto" else chosen)

    async def _in_format(self, question: Question, purpose: str, form: str) -> tuple[Reply, dict[str, Any]]:
        shape: dict[str, Any] = {"type": form}
        if form == "json_schema":
            shape[form] = {"name": purpose, "strict": True, "schema": question.schema}
        completion = await self.send(
            question.prompt, {} if form == "none" else {"response_format": shape}, question.sampling
        )
        if not getattr(completion, "choices", None) and (said := getattr(completion, "error", None)):
            raise ValueError(said.get("message", said) if isinstance(said, dict) else said)
        choice, usage = completion.choices[0], completion.usage
        self._formats[purpose] = form
        reply = Reply(without_key(_text(choice.message), self.key), choice.finish_reason == "length")
        counts = {name: _count(getattr(usage, name, None)) for name in ("prompt_tokens", "completion_tokens")}
        return reply, counts | {"model": without_key(str(completion.model or ""), self.key) or None}

    async def send(self, prompt: str, body: dict[str, Any], sampling: Mapping[str, Any] | None = None) -> Any:
        """One completion. OpenAI's reasoning models take no temperature, and have another name for max_tokens."""
        from openai import BadRequestError

        while True:
            own = sampling or {}
            sent = {name: own.get(name.replace("_completion", ""), value) for name, value in self._parameters.items()}
            try:
                # A deadline for the whole reply: the client's own timeout starts again with each byte.
                async with asyncio.timeout(self.timeout_s):
                    return await self.client.chat.completions.create(
                        model=self.settings.model or "",
                        messages=[{"role": "user", "content": prompt}],
                        extra_body=sent | body | self.settings.extra_body,
                    )
            except BadRequestError as error:
                refused = error.param if str(error.code).startswith("unsupported") else None
                if refused not in ("temperature", "max_tokens") or refused not in sent:
                    raise
                self._parameters.pop(refused, None)
                if refused == "max_tokens":
                    self._parameters["max_completion_tokens"] = self.settings.max_tokens
