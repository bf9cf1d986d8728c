"""The pause that all of one model's requests share while its server limits their rate."""

import asyncio
import logging
import math
import time

from .completions import Party
from .request_errors import RequestError

logger = logging.getLogger("rubricdb")

_LONGEST_OWN_PAUSE_S = 30.0
_NOTE_EVERY_S = 300.0


class RateLimit:
    """Holds requests back for as long as the server asks, or with exponential backoff if it names no wait.

    `longest_wait_s` counts from the first failure since a request last got through.
    """

    def __init__(self, party: Party, longest_wait_s: float, first_pause_s: float) -> None:
        self._party = party
        self._longest_wait_s = longest_wait_s
        self._first_pause_s = first_pause_s
        self._backoff_s = first_pause_s
        self._deadline: float | None = None
        self._paused_until = -math.inf
        self._noted_at = -math.inf

    async def wait(self) -> None:
        while time.monotonic() < self._paused_until:
            await asyncio.sleep(self._paused_until - time.monotonic())

    def reset(self) -> None:
        self._deadline = None
        self._backoff_s = self._first_pause_s

    def pause(self, failure: RequestError) -> bool:
        """Starts or extends the pause. False if the limit outlasts the longest wait."""
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._longest_wait_s
        left_s = self._deadline - now
        if failure.wait_s >= left_s:
            return False
        if failure.wait_s:
            self._paused_until = max(self._paused_until, now + max(failure.wait_s, self._first_pause_s))
        elif now >= self._paused_until:  # Requests that were in flight together back off once.
            self._paused_until = now + min(self._backoff_s, left_s)
            self._backoff_s = min(2 * self._backoff_s, _LONGEST_OWN_PAUSE_S)
        if now - self._noted_at >= _NOTE_EVERY_S:
            self._noted_at = now
            logger.warning("The %s is rate-limited, so the run waits for it (%s).", self._party, failure)
        return True
