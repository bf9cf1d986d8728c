"""Where the policy's and the judges' answers wait to be committed."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Literal

from ...schemas.event import Event

Kind = Literal["rollouts", "verdicts"]
Job = tuple[Kind, int]  # What is asked for, and for which step.

# Answers wait for this share of the time that the step has taken, so a step of an hour makes some 200 commits.
_SHARE_OF_A_STEP = 0.05
_SHORTEST_WAIT_S = 0.05
_LONGEST_WAIT_S = 30.0


class Inbox:
    """Counts the calls under way, and gathers their answers from any thread. `wake` is set when the driver has work."""

    def __init__(self) -> None:
        self.wake = threading.Event()
        self.error: BaseException | None = None
        self._lock = threading.Lock()
        self._answers: dict[Job, list[Event]] = defaultdict(list)
        self._under_way: Counter[Job] = Counter()
        self._has_ended_a_job = False
        self._step_began = self._last_taken = time.monotonic()

    @property
    def wait_s(self) -> float:
        """How long an answer may wait for others to share its commit."""
        share = _SHARE_OF_A_STEP * (time.monotonic() - self._step_began)
        return min(max(share, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)

    @property
    def is_due(self) -> bool:
        return self._has_ended_a_job or time.monotonic() - self._last_taken >= self.wait_s

    def begin_step(self) -> None:
        self._step_began = time.monotonic()

    def unrecorded(self) -> set[Job]:
        """The jobs that have a call under way, or an answer that has not been taken."""
        with self._lock:
            return {*self._answers, *self._under_way}

    def expect(self, job: Job, calls: int) -> None:
        with self._lock:
            self._under_way += Counter({job: calls})

    def put(self, job: Job, answers: Sequence[Event], *, ends_a_call: bool = True) -> None:
        with self._lock:
            self._answers[job] += answers
            self._under_way -= Counter({job: int(ends_a_call)})
            if job not in self._under_way:
                self._has_ended_a_job = True
                self.wake.set()

    def fail(self, error: BaseException) -> None:
        """Keeps the first error of another thread, for the driver's to raise."""
        self.error = self.error or error
        self.wake.set()

    def take(self) -> list[tuple[Job, list[Event]]]:
        with self._lock:
            answers = sorted(self._answers.items())
            self._answers.clear()
            self._has_ended_a_job = False
            self._last_taken = time.monotonic()
        return answers
