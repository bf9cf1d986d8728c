"""A session on an OpenEnv server, over its WebSocket. This imports the `openenv` extra."""

import asyncio
import json
import logging
import math
import random
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import connect as connect_now

from ...schemas.errors import describe
from .adapter import StillWaiting

logger = logging.getLogger("rubricdb")

_LOOK_AGAIN_S = 0.02
_ASK_AGAIN_S = 0.2
_CLOSE_S = 0.4
_MORE_SESSIONS = "To play more at once, start it with create_app(..., max_concurrent_envs=N)."


class ServerError(Exception):
    """An error that the server sent. `code` is its own, such as VALIDATION_ERROR."""

    def __init__(self, data: dict[str, Any]) -> None:
        problems = (f"{'.'.join(map(str, one.get('loc', ())))}: {one.get('msg')}" for one in data.get("errors", ()))
        super().__init__("; ".join([str(data.get("message")), *problems]))
        self.code = data.get("code")
        self.max_sessions = data.get("max_sessions")


class _Slots:
    """Counts this process's sessions on one server, so that rollouts wait here once its capacity is known."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = 0
        self.capacity = math.inf
        self.playing: set[object] = set()  # The sessions that the server has let in.
        self.last_ended = -math.inf

    def take(self) -> bool:
        with self._lock:
            is_free = self._taken < self.capacity
            self._taken += is_free
            return is_free

    def give_back(self) -> None:
        with self._lock:
            self._taken -= 1


_slots_by_url: defaultdict[str, _Slots] = defaultdict(_Slots)
_lock = threading.Lock()


def _address(url: str) -> str:
    return f"ws{url.removeprefix('http')}/ws"


def why_unreachable(url: str, headers: dict[str, str], timeout_s: float) -> str | None:
    """The server's WebSocket address and why it cannot be opened, if it cannot. No episode is started."""
    try:
        with connect_now(_address(url), additional_headers=headers, open_timeout=timeout_s, close_timeout=_CLOSE_S):
            return None
    except (OSError, WebSocketException) as error:
        return f"{_address(url)}. {describe(error)}"


class Session:
    """One episode. `url` is the server's, with http or https."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url = url
        self._headers = headers
        self._socket: ClientConnection | None = None
        self._has_slot = False
        with _lock:
            self._slots = _slots_by_url[url]

    async def reset(self, data: dict[str, Any], wait_s: float) -> dict[str, Any]:
        """Starts the episode, once the server has room. Raises `StillWaiting` if it is busy with other rollouts."""
        slots = self._slots
        started = time.monotonic()
        while time.monotonic() < started + wait_s:
            self._has_slot = slots.take()
            if not self._has_slot:
                await asyncio.sleep(_LOOK_AGAIN_S)
                continue
            try:
                return await self._begin(data)
            except ServerError as error:
                if error.code != "CAPACITY_REACHED":
                    raise
                self._note_capacity(error.max_sessions or 1)
            slots.playing.discard(self)
            await self.close()
            await asyncio.sleep(_ASK_AGAIN_S * random.SystemRandom().random())
        if slots.playing or slots.last_ended > started:
            raise StillWaiting
        raise ConnectionError(
            f"for {wait_s:g} s, other clients held every session of the OpenEnv server at {self._url}. {_MORE_SESSIONS}"
        )

    async def _begin(self, data: dict[str, Any]) -> dict[str, Any]:
        self._socket = await connect(
            _address(self._url),
            additional_headers=self._headers,
            max_size=None,
            open_timeout=None,  # `env.timeout_s` is the deadline, and a long step may block the server's loop.
            ping_timeout=None,
            close_timeout=_CLOSE_S,
        )
        self._slots.playing.add(self)
        return await self._ask("reset", data)

    def _note_capacity(self, sessions: int) -> None:
        with _lock:
            if self._slots.capacity != sessions:
                message = "The OpenEnv server at %s takes %d session(s), so rollouts wait their turn. %s"
                logger.warning(message, self._url, sessions, _MORE_SESSIONS)
            self._slots.capacity = sessions

    async def step(self, action: dict[str, Any]) -> dict[str, Any]:
        """The `observation`, `reward` and `done` that follow the action."""
        return await self._ask("step", action)

    async def _ask(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        assert self._socket is not None
        with suppress(ConnectionClosed):  # A server that refuses a session says why, and closes at once.
            await self._socket.send(json.dumps({"type": kind, "data": data}))
        try:
            answer = json.loads(await self._socket.recv())
        except ConnectionClosed as error:
            raise ConnectionError(f"the OpenEnv server at {self._url} closed the connection: {error}") from None
        if answer["type"] == "error":
            raise ServerError(answer["data"])
        return answer["data"]

    async def close(self) -> None:
        socket = self._socket
        self._socket = None
        try:
            if socket:
                # The server closes the connection once the session is free for the next rollout.
                with suppress(ConnectionClosed, TimeoutError):
                    await socket.send(json.dumps({"type": "close"}))
                    await asyncio.wait_for(socket.wait_closed(), _CLOSE_S)
                await socket.close()
        finally:
            if self in self._slots.playing:
                self._slots.last_ended = time.monotonic()
                self._slots.playing.discard(self)
            if self._has_slot:
                self._has_slot = False
                self._slots.give_back()
