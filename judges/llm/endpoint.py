"""Asks one server until its reply can be read, within bounds on concurrency, retries and rate limits."""

import asyncio
import random
import time
from collections.abc import Callable
from itertools import count
from typing import TypeVar

from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall
from ...schemas.settings import JudgeSettings
from .completions import ChatTurn, Completions, Party, Question, Reply
from .rate_limit import RateLimit
from .replies import begins_with_json
from .request_errors import RequestError

T = TypeVar("T")
FIRST_PAUSE_S = 0.5
_LONGEST_PAUSE_S = 60.0
_FAILURES_OF_AN_OUTAGE = 16
_ASK_AGAIN = "An earlier reply to this could not be read. Keep to the form, and keep it short."


class TooLong(CallFailed):
    """The prompt is too long for the server, so a retry cannot help."""


class Unavailable(CallFailed):
    """No request can be made for now: the quota is spent, a rate limit lasts, or many have failed in a row."""


def _pause(failures: int, failure: RequestError) -> float:
    """Seconds to wait before a retry: exponential backoff with jitter, or what the server asks for."""
    backoff = FIRST_PAUSE_S * 2 ** (failures - 1) * random.uniform(1, 1.5)
    return min(max(backoff, failure.wait_s), _LONGEST_PAUSE_S)


def _cause(failure: RequestError, party: Party) -> str:
    if failure.is_too_long:
        limit = "tokens a minute" if failure.status == 429 else "context length"
        return f"too long for the {party.noun}'s {limit} ({failure})"
    if failure.is_filtered:
        return f"blocked by the provider's content_filter ({failure})"
    if failure.is_quota_spent:
        return f"the quota is spent ({failure})"
    return str(failure)


def _ran_out_while_thinking(reply: Reply) -> bool:
    """Whether max_tokens ended the thinking. Prose that is cut off may be thinking that the chat template opened."""
    return reply.is_cut_off and (reply.has_thought or not begins_with_json(reply.text))


class Endpoint:
    """The server of the judge `name`, which its reflector and its typer share. Use it from one event loop.

    `party` is for a model that is no judge.
    """

    def __init__(self, settings: JudgeSettings, name: str, party: Party | None = None) -> None:
        self.settings = settings
        self.name = name
        self.party = party or Party("judge", name, f"judges.{name}")
        self.completions = Completions(settings, self.party)
        self._rate_limit = RateLimit(self.party, settings.rate_limit_wait_s, FIRST_PAUSE_S)
        self._slots = asyncio.Semaphore(settings.concurrency)
        self._waiting = 0
        self._failures: list[str] = []
        self._limit_reached: str | None = None  # A quota, or a rate limit that is not waited for any longer.

    async def ask_until_read(
        self,
        question: Callable[[], Question | ChatTurn],
        read: Callable[[Reply], None],
        call_info: ModelCall,
        calls: list[ModelCall],
    ) -> None:
        """Asks until `read` finds no problem, and raises the last failure if none does.

        Each try is appended to `calls`, with the purpose and fingerprint of `call_info`.
        """
        self._waiting += 1
        try:
            async with self._slots:
                # A circuit breaker, or a server that hangs would cost every rollout all of its timeouts.
                if len(self._failures) >= max(_FAILURES_OF_AN_OUTAGE, self.settings.concurrency):
                    raise Unavailable(f"not asked, after {len(self._failures)} failures in a row: {self._failures[-1]}")
                await self._retry_loop(question, read, call_info, calls)
        finally:
            self._waiting -= 1
            if not self._waiting:  # The next step starts afresh.
                self._failures.clear()
                self._limit_reached = None
                self._rate_limit.reset()
                self.completions.try_every_format_again()

    async def _retry_loop(
        self,
        question: Callable[[], Question | ChatTurn],
        read: Callable[[Reply], None],
        call_info: ModelCall,
        calls: list[ModelCall],
    ) -> None:
        reminder = ""
        failures = 0
        for attempt in count(1):
            await self._rate_limit.wait()
            if self._limit_reached:
                raise Unavailable(self._limit_reached)
            asked = question()
            if isinstance(asked, Question):
                asked = asked._replace(prompt=asked.prompt + reminder)
            fields = {
                "judge": self.name,
                "attempt": attempt,
                **call_info.model_dump(include={"purpose", "fingerprint"}),
            }
            started = time.monotonic()
            try:
                reply = await self.completions.complete(asked, call_info.purpose)
            except RequestError as failure:
                seconds = time.monotonic() - started
                cause = _cause(failure, self.party)
                calls.append(ModelCall(error=cause, raw=failure.draft, seconds=seconds, **fields))
                if failure.is_rate_limit:
                    self._slow_down(failure)
                else:
                    failures += 1
                    self._raise_unless_worth_a_retry(failure, cause, failures)
                    await asyncio.sleep(_pause(failures, failure))
                continue
            seconds = time.monotonic() - started
            self._failures.clear()
            self._rate_limit.reset()
            read(reply)
            calls.append(ModelCall(error=reply.problem, raw=reply.text, seconds=seconds, **reply.usage, **fields))
            if reply.problem is None:
                return
            if _ran_out_while_thinking(reply):
                raise CallFailed(f"{reply.problem}. Raise max_tokens, or have the model think less")
            failures += 1
            if failures > self.settings.retries:
                raise CallFailed(reply.problem)
            reminder = f"\n\n{_ASK_AGAIN}"

    def _slow_down(self, failure: RequestError) -> None:
        if not self._rate_limit.pause(failure):
            setting = f"{self.party.section}.rate_limit_wait_s = {self.settings.rate_limit_wait_s:g}"
            self._limit_reached = f"a rate limit outlasts {setting} ({failure})"
            raise Unavailable(self._limit_reached) from None

    def _raise_unless_worth_a_retry(self, failure: RequestError, cause: str, failures: int) -> None:
        if failure.is_too_long:
            raise TooLong(cause) from None
        if failure.is_quota_spent:
            self._limit_reached = cause
            raise Unavailable(cause) from None
        if not failure.is_transient:
            raise CallFailed(cause) from None
        if failures > self.settings.retries:
            self._failures.append(cause)
            raise CallFailed(cause) from None


async def ask(
    endpoint: Endpoint,
    question: Question,
    read: Callable[[str], T | None],
    call_info: ModelCall,
    calls: list[ModelCall],
) -> T:
    """Asks a question whose answer is one value. `read` parses it, and gives None for a reply that will not do."""
    answers: list[T | None] = []

    def take(reply: Reply) -> None:
        answers.append(None if reply.is_cut_off else read(reply.text))
        if answers[-1] is None:
            reply.lacks("answer in the form asked for")

    await endpoint.ask_until_read(lambda: question, take, call_info, calls)
    return next(answer for answer in answers if answer is not None)
