"""The calls that one rollout's agent makes, with retries told apart from new calls."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field

from .chat_api import Answer, ChatRequest, Refusal

UNKNOWN_KEY = Refusal(401, "invalid_api_key", "This key opens no rollout. A key is good only while its rollout runs.")


@dataclass(eq=False)
class Call:
    """One request for a reply, however often it is sent."""

    digest: bytes  # Of its body.
    idempotency_key: str | None
    outcome: Future[Answer | Refusal] = field(default_factory=Future)
    connections: int = 0  # That wait for the outcome now.
    was_received: bool = False

    @property
    def is_abandoned(self) -> bool:
        return not self.connections and not self.was_received


class Session:
    """What a key opens. `on_call` is told of each new call, in the server's thread."""

    def __init__(self, on_call: Callable[[Call, ChatRequest], object]) -> None:
        self.key = f"sk-rubricdb-{secrets.token_urlsafe(24)}"
        self.refusals: list[str] = []
        self._on_call = on_call
        self._calls: list[Call] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def call_for(self, request: ChatRequest, digest: bytes, idempotency_key: str | None, is_retry: bool) -> Call:
        """The earlier call that this request repeats, or else a new one.

        The same body is a new call unless it is marked as a retry, or the agent had hung up on it.
        """
        with self._lock:
            twins = [call for call in reversed(self._calls) if call.digest == digest]
            repeated = [call for call in twins if idempotency_key and call.idempotency_key == idempotency_key]
            repeated += [call for call in twins if call.is_abandoned]
            repeated += twins if is_retry else []
            if repeated:
                return repeated[0]
            call = Call(digest, idempotency_key)
            if self._is_closed:
                call.outcome.set_result(UNKNOWN_KEY)
            else:
                self._calls.append(call)
                self._on_call(call, request)
            return call

    def close(self) -> None:
        """Refuses the calls that are still open, and any that come."""
        with self._lock:
            self._is_closed = True
            for call in self._calls:
                if not call.outcome.done():
                    call.outcome.set_result(UNKNOWN_KEY)
