"""Judges cases while the caller does other work."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ..plugins.worker import shared_worker
from ..schemas.calls import Assessment, Judge, Judgement
from .function import FunctionJudge
from .llm.judge import LlmJudge
from .panel import Judged, PendingCases, assessments_from

logger = logging.getLogger("rubricdb")

Deliver = Callable[[list[Judged]], None]


def judge_case_by_case(judges: Iterable[Judge]) -> bool:
    """Whether these can be asked about one case at a time. A class of the user's may rely on seeing the whole step."""
    return all(type(judge) in (FunctionJudge, LlmJudge) for judge in judges)


def _blames_its_thread(assessments: Sequence[Assessment]) -> bool:
    """Whether an error speaks of threads, as those of `signal`, math-verify and SQLite do outside their own."""
    judgements = (one for assessment in assessments for one in assessment.judgements.values())
    causes = [one.reason for one in judgements if isinstance(one, Judgement) and one.outcome == "error"]
    causes += [assessment.diagnosis_error for assessment in assessments]
    return any("thread" in str(cause).lower() for cause in causes)


class JudgeQueue:
    """Moves cases along their panels. Models behind a URL are asked concurrently, on the shared event loop.

    Judges in code are asked one case after another: by a thread of the queue's if `in_background`, else in `work`.
    `notify` is called whenever there is such work, and `fail` with what goes wrong in another thread.
    `judging_in_code` is held during each of those calls, since users' code may not be thread-safe.
    """

    def __init__(
        self,
        notify: Callable[[], None],
        fail: Callable[[BaseException], None],
        judging_in_code: threading.Lock,
        *,
        in_background: bool,
    ) -> None:
        self._judging_in_code = judging_in_code
        self._notify = notify
        self._fail = fail
        self._in_background = in_background
        self._lock = threading.Condition()
        self._for_code: deque[tuple[PendingCases, Deliver]] = deque()
        self._requests: set[Future[Any]] = set()
        self._has_a_thread = False
        self._is_cancelled = False

    def submit(self, pending: PendingCases, deliver: Deliver) -> None:
        """Asks the judges that are left, and then calls `deliver` with the result, in any thread."""
        judge = pending.next_judge
        if judge is None:
            return deliver(pending.result())
        with self._lock:
            if self._is_cancelled:
                return
            if type(judge) is not LlmJudge:
                return self._queue_for_code(pending, deliver)
            request = shared_worker().start(judge.assess_concurrently, pending.cases)
            self._requests.add(request)
        request.add_done_callback(partial(self._take_reply, pending, deliver))

    def work(self) -> bool:
        """Makes one call to a judge in code, if that is the caller's job and one is waiting."""
        return not self._in_background and self._ask_next()

    def cancel(self) -> None:
        """Drops all that is waiting, and the requests under way, so that no paid call goes on unseen."""
        with self._lock:
            self._is_cancelled = True
            self._for_code.clear()
            self._lock.notify()
            requests = list(self._requests)
        for request in requests:
            request.cancel()

    def _queue_for_code(self, pending: PendingCases, deliver: Deliver) -> None:
        self._for_code.append((pending, deliver))
        self._lock.notify()
        if not self._in_background:
            self._notify()
        elif not self._has_a_thread:
            self._has_a_thread = True
            threading.Thread(target=self._ask_in_background, daemon=True).start()

    def _take_reply(self, pending: PendingCases, deliver: Deliver, request: Future[Any]) -> None:
        with self._lock:
            self._requests.discard(request)
        try:
            if not request.cancelled():
                pending.take(assessments_from(request.result, pending.cases))
                self.submit(pending, deliver)
        except BaseException as error:
            self._fail(error)

    def _ask_in_background(self) -> None:
        try:
            while self._in_background and not self._is_cancelled:
                self._ask_next()
                with self._lock:
                    self._lock.wait_for(lambda: self._for_code or self._is_cancelled)
        except BaseException as error:
            self._fail(error)

    def _ask_next(self) -> bool:
        with self._lock:
            if not self._for_code:
                return False
            pending, deliver = self._for_code.popleft()
        with self._judging_in_code:
            assessments = pending.ask()
        if self._in_background and _blames_its_thread(assessments):
            logger.warning("A judge cannot run in another thread, so judges in code will not overlap with updates.")
            self._in_background = False
        else:
            pending.take(assessments)
        self.submit(pending, deliver)
        return True
