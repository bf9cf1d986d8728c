"""The gateway's HTTP server: one for each process, which tells rollouts apart by their keys."""

import asyncio
import json
import logging
import socket
import threading
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import to_json
from .chat_api import Answer, ChatRequest, Refusal, completion, server_sent_events
from .session import UNKNOWN_KEY, Call, Session

logger = logging.getLogger("rubricdb")

LARGEST_BODY = 64 * 2**20
_BACKLOG = 4096
_KEEP_ALIVE_S = 75
_HUNG_UP = 499  # As nginx logs it. Nobody is left to read it.
_MODELS = {"object": "list", "data": [{"id": "policy", "object": "model", "created": 0, "owned_by": "rubricdb"}]}


class Gateway:
    """Serves chat completions on a free port of `host`, from a thread that lasts as long as the process."""

    def __init__(self, host: str) -> None:
        self._sessions: dict[str, Session] = {}
        listener = socket.create_server((host, 0), backlog=_BACKLOG)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or a body waits 40 ms behind its headers.
        self.url = f"http://{host}:{listener.getsockname()[1]}/v1"
        config = uvicorn.Config(
            Starlette(routes=[Route("/{path:path}", self._respond, methods=["GET", "POST"])]),
            loop="asyncio",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()

    def open(self, on_call: Callable[[Call, ChatRequest], object]) -> Session:
        session = Session(on_call)
        self._sessions[session.key] = session
        return session

    def close(self, session: Session) -> None:
        self._sessions.pop(session.key, None)
        session.close()

    async def _respond(self, request: Request) -> Response:
        key = request.headers.get("authorization", "").rpartition(" ")[2]
        session = self._sessions.get(key)
        if session is None:
            return _refused(UNKNOWN_KEY)
        route = f"{request.method} {request.url.path}"
        if route == "GET /v1/models":
            return _json(_MODELS)
        if route != "POST /v1/chat/completions":
            response = Refusal(404, "unknown_url", f"The gateway serves POST /v1/chat/completions, not {route:.100}.")
        else:
            try:
                response = await _complete(request, session)
            except ClientDisconnect:
                return Response(status_code=_HUNG_UP)
        if isinstance(response, Refusal):
            session.refusals.append(response.message)
            return _refused(response)
        return response


_STARTING = threading.Lock()
_started = cache(Gateway)


def gateway_on(host: str) -> Gateway:
    """This process's gateway, started on first use."""
    with _STARTING:
        return _started(host)


async def _complete(request: Request, session: Session) -> Response | Refusal:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            return Refusal(413, "request_too_large", f"A request may have at most {LARGEST_BODY:,} bytes.")
    try:
        recordable = to_json(json.loads(body))  # With no NaN, and no half of an emoji, as JavaScript's slice leaves.
        asked = validated(ChatRequest, json.loads(recordable), "The request")
    except BadInput as error:
        return Refusal(400, "invalid_value", str(error))
    except (ValueError, RecursionError) as error:
        return Refusal(400, "invalid_json", f"The request is not JSON: {error}.")
    for name in asked.overridden:
        _warn_of_override(name)

    is_retry = request.headers.get("x-stainless-retry-count", "0") != "0"  # OpenAI's SDKs count their attempts.
    call = session.call_for(asked, sha256(body).digest(), request.headers.get("idempotency-key"), is_retry)
    outcome = await _outcome_of(call, request)
    if isinstance(outcome, Refusal):
        return outcome
    if asked.stream:
        return Response("".join(server_sent_events(asked, outcome)), media_type="text/event-stream")
    return _json(completion(asked, outcome))


async def _outcome_of(call: Call, request: Request) -> Answer | Refusal:
    """Waits for the call's outcome. Raises `ClientDisconnect` if the agent hangs up first."""
    outcome = asyncio.wrap_future(call.outcome)
    hung_up = asyncio.ensure_future(request.receive())  # After the body, only a disconnect can come.
    call.connections += 1
    await asyncio.wait([outcome, hung_up], return_when=asyncio.FIRST_COMPLETED)
    call.connections -= 1
    if not hung_up.cancel():
        raise ClientDisconnect
    call.was_received = True
    return outcome.result()


@cache
def _warn_of_override(name: str) -> None:
    logger.warning("The agent sets %s in its calls. The gateway samples with the run's own instead.", name)


def _json(body: Any, status: int = 200) -> Response:
    return Response(json.dumps(body), status, media_type="application/json")


def _refused(refusal: Refusal) -> Response:
    return _json(refusal.body(), refusal.status)
