"""Retries with backoff while a broker or a bucket is away, and a plain reason when they end."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ...schemas.errors import BadInput, LedgerUnreachable

logger = logging.getLogger("rubricdb")

T = TypeVar("T")
_USUAL_S = 60.0
_AT_OPENING_S = 2.0
_DOUBT_FOR_S = 5.0
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
_SAY_SO_AFTER_S = 2.0

# The usual causes of a transient failure, as users are told them.
REFUSED = "the connection was refused"
NO_SUCH_HOST = "there is no such host"
NO_ANSWER = "it did not answer in time"
BROKE = "the connection broke"


class Transient(Exception):
    """A failure that waiting may mend. `advice` is for one at opening, which a wrong setting is likelier to cause."""

    def __init__(self, cause: str, advice: str = "") -> None:
        super().__init__(cause)
        self.advice = advice


class Doubt(Exception):
    """An answer that a service may give for a moment, while its servers come to agree. If it lasts, `error` holds."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def _seconds_in(variable: str) -> float:
    given = os.environ.get(variable, "")
    try:
        seconds = float(given or _USUAL_S)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise BadInput(f"{variable} is a number of seconds, and not {given!r:.40}.")
    return seconds


class Patience:
    """How long a place is waited for: briefly while it is being opened, and then as long as `variable` says."""

    def __init__(self, place: object, variable: str) -> None:
        self.seconds = _seconds_in(variable)
        self._place = place
        self._variable = variable
        self._is_opening = False
        self._has_given_up = False

    @contextmanager
    def opening(self) -> Iterator[None]:
        """A block in which a failure is likelier to be a wrong setting than an outage."""
        self._is_opening = True
        try:
            yield
        finally:
            self._is_opening = False

    def give_up(self) -> None:
        """Waits no more until a request succeeds. Else each step of shutting down would wait again."""
        self._has_given_up = True

    def ask(self, request: Callable[[], T]) -> T:
        """Repeats an idempotent request until it is answered or patience runs out."""
        began = time.monotonic()
        failed_at: dict[type, float] = {}  # When each kind of failure was first met.
        has_said_so = False
        attempt = 0
        while True:
            try:
                answer = request()
            except (Transient, Doubt) as failure:
                now = time.monotonic()
                failed_at.setdefault(type(failure), now)
                is_slow = now - began >= _SAY_SO_AFTER_S
                # Time counts from the first failure, since an upload may have run for long before it.
                since = began if self._is_opening else failed_at[type(failure)]
                left = 0 if self._has_given_up else since + self._seconds_for(failure) - now
                if left <= 0 and (attempt or is_slow):  # A quick first failure may be only a stale connection's.
                    self.give_up()
                    raise self._given_up(failure, now - began) from None
                if is_slow and isinstance(failure, Transient) and not has_said_so:
                    logger.warning("%s is away: %s. Waiting for up to %g s.", self._place, failure, self.seconds)
                    has_said_so = True
                pause = min(_FIRST_PAUSE_S * 2 ** min(attempt, 10), _LONGEST_PAUSE_S, left)
                time.sleep(max(pause, _FIRST_PAUSE_S))
                attempt += 1
            else:
                self._has_given_up = False
                return answer

    def _seconds_for(self, failure: Transient | Doubt) -> float:
        seconds = _AT_OPENING_S if self._is_opening else self.seconds
        if isinstance(failure, Transient):
            return seconds
        return max(seconds, _DOUBT_FOR_S) if isinstance(failure.error, LedgerUnreachable) else _DOUBT_FOR_S

    def _given_up(self, failure: Transient | Doubt, waited: float) -> Exception:
        if isinstance(failure, Doubt):
            return failure.error
        said = f"{self._place} cannot be reached: {failure}."
        if self._is_opening:
            return LedgerUnreachable(f"{said} {failure.advice}".rstrip())
        return LedgerUnreachable(
            f"{said} Gave up after {waited:.0f} s ({self._variable}). What was acknowledged is kept. "
            "What was being sent may or may not have arrived, and is safe to send again."
        )
