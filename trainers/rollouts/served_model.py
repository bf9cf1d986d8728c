"""A policy behind an OpenAI-compatible URL. It is asked as a judge is, with retries and within rate limits."""

import asyncio
import logging
import re
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from ...judges.llm.completions import ChatTurn, Party, Reply
from ...judges.llm.endpoint import Endpoint, TooLong, Unavailable
from ...judges.llm.health_check import probe, require_reachable
from ...judges.llm.request_errors import RequestError
from ...plugins.worker import settled, shared_worker
from ...schemas.errors import CallFailed, PolicyOutage
from ...schemas.facts import ModelCall
from ...schemas.settings import OF_A_SERVED_MODEL, JudgeSettings, ModelSettings, RolloutSettings
from .conversation import ContextFull, TurnFailed

logger = logging.getLogger("rubricdb")

NO_REPLY = "the served model gave no reply"  # How the cause of such a broken rollout begins.
_MOST_REQUESTS = 1000
_TOKENS_OF_A_PROBE = 256
_CHARACTERS_OF_A_TOKEN = 4
_ABOUT_THE_REPLYS_LENGTH = re.compile(r"max_tokens|max_completion_tokens|(in|for) the completion|output tokens")
_CALL = ModelCall(purpose="rollout", fingerprint="")

# Makes the request for one turn. Its argument says whether earlier replies are sent with their thinking.
Request = Callable[[bool], ChatTurn]


class ServedModel:
    """Stands where an engine does, and deals in messages.

    A request that fails for good breaks its rollout. If a small one then fails too, the fault is the server's, and
    `PolicyOutage` is raised instead, so that no step is spent on an outage.
    """

    wants_whole_batches = False

    def __init__(self, model: ModelSettings, rollout: RolloutSettings) -> None:
        settings = JudgeSettings(
            model=model.name,
            concurrency=min(rollout.concurrency, _MOST_REQUESTS),
            temperature=rollout.temperature,
            max_tokens=min(rollout.max_turn_tokens or rollout.max_tokens, _TOKENS_OF_A_PROBE),  # A turn has its own.
            **model.model_dump(include=set(OF_A_SERVED_MODEL)),
        )
        self._endpoint = Endpoint(settings, model.name, Party("model", model.name, "model"))
        self._worker = shared_worker()
        self._probes: dict[str, asyncio.Task[RequestError | None]] = {}
        self._wants_its_thinking = False
        self._has_estimated = False

    def require_reachable(self) -> None:
        """Sends one small request, and raises `BadInput`, with the fix, if the model cannot be used."""
        settled(require_reachable(self._endpoint))

    def submit(self, request: Request) -> Future[Reply]:
        return self._worker.start(self._answer, request)

    def work(self) -> bool:
        return False

    def estimated_tokens(self, text: str) -> int:
        """A reply's length, for a server that does not give it."""
        if not self._has_estimated:
            self._has_estimated = True
            logger.warning("The served model reports no usage, so four characters count as one token.")
        return len(text) // _CHARACTERS_OF_A_TOKEN + 1

    async def _answer(self, request: Request) -> Reply:
        try:
            return await self._ask_as_it_wants(request)
        except TooLong as error:
            raise ContextFull(f"the conversation is {error}") from None
        except Unavailable as error:
            raise self._outage(error) from None
        except CallFailed as error:
            tools = request(False).fields.get("tools")
            failure = await self._probe({"tools": tools})
            if failure is None:
                raise TurnFailed(f"{NO_REPLY}: {error}") from None
            raise self._outage(error) from None

    async def _ask_as_it_wants(self, request: Request) -> Reply:
        """Asks, and asks once more if the server's refusal says how."""
        with_thinking = self._wants_its_thinking
        turn = request(with_thinking)
        try:
            return await self._ask(turn)
        except TooLong as error:
            if not _ABOUT_THE_REPLYS_LENGTH.search(str(error)):
                raise
            # vLLM refuses a limit that is more than the context has left. With none, the context is the limit.
            return await self._ask(turn._replace(fields={**turn.fields, "max_tokens": None}))
        except CallFailed as error:
            # Some providers refuse a reply's thinking, and others a tool call that comes back without it.
            if with_thinking or "reasoning_content" not in str(error):
                raise
            reply = await self._ask(request(True))
            self._wants_its_thinking = True
            return reply

    async def _ask(self, turn: ChatTurn) -> Reply:
        replies: list[Reply] = []
        await self._endpoint.ask_until_read(lambda: turn, replies.append, _CALL, [])
        return replies[-1]

    async def _probe(self, fields: Mapping[str, Any]) -> RequestError | None:
        """Why a small request with these fields fails. Requests that fail together share one."""
        key = repr(fields)
        if key not in self._probes:
            self._probes[key] = asyncio.create_task(probe(self._endpoint.completions, fields))
            self._probes[key].add_done_callback(partial(self._probes.pop, key))
        return await asyncio.shield(self._probes[key])

    def _outage(self, error: CallFailed) -> PolicyOutage:
        return PolicyOutage(
            f"Stopped: the {self._endpoint.party} at {self._endpoint.settings.base_url} gives no replies ({error}). "
            "What was recorded is kept, and the same command goes on from there."
        )
