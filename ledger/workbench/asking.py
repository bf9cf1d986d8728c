"""Puts recorded rollouts to a panel of judges, and commits the answers as they come."""

import os
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue
from typing import TypeVar

from ...judges.built_in import BuiltInJudge
from ...judges.llm.judge import LlmJudge
from ...judges.panel import Judged, Panel
from ...judges.queue import JudgeQueue, judge_case_by_case
from ...schemas.calls import Case, Judge
from ...schemas.errors import BadInput, RunStopped
from ...schemas.facts import ModelCall, Verdict
from ...schemas.secrets import named_secrets
from ...schemas.values import BUILT_IN_JUDGE, LONGEST_NAME, NO_JUDGE, VERIFIER_JUDGE, is_person
from ..writer import RunWriter, checked_name
from .budget import Budget

_COMMIT_EVERY_S = 1.0
_JOBS_FOR_A_CLASS = 64  # At once, for a judge that is a class of the user's.
_JOBS_OF_AN_OUTAGE = 200

T = TypeVar("T")
Take = Callable[[Sequence[Case], list[Judged]], Iterable[Judged]]


def final_verdicts(answers: Iterable[Judged]) -> list[Verdict]:
    """For each rollout and rubric version, the last verdict of the panel: an error only if no judge made it good."""
    verdicts = (answer for answer in answers if isinstance(answer, Verdict))
    return list({(one.rollout, one.rubric, one.version): one for one in verdicts}.values())


def calls_alone(answers: Iterable[Judged]) -> list[Judged]:
    """What is recorded of a trial, whose verdicts must reach no pass rate."""
    return [answer for answer in answers if isinstance(answer, ModelCall)]


class Asking:
    """Asks judges about many rollouts, with as many under way as their `concurrency` allows.

    A job is the cases that start and end together: those of one rollout, or of one request about it.
    `kind` goes into the keys of its commits. After any error or Ctrl-C, the answers that had come are committed.
    With `checks_servers`, a model that fails its first requests is checked, and one that is unusable is an error.
    """

    def __init__(
        self,
        writer: RunWriter,
        kind: str,
        judges: Mapping[str, Judge],
        *,
        built_in: BuiltInJudge | None = None,
        budget: Budget | None = None,
        checks_servers: bool = False,
    ) -> None:
        if not judges:
            raise BadInput("This needs a judge: a function, or a model behind a URL.")
        for name in judges:
            checked_name(name, "judge", LONGEST_NAME)
            if is_person(name) or name in (BUILT_IN_JUDGE, VERIFIER_JUDGE, NO_JUDGE):
                raise BadInput(f"The name {name!r} is kept for people, or for rubricdb's own checks. Choose another.")
        self._writer = writer
        self._kind = kind
        self._has_checks = built_in is not None
        models = {name: judge for name, judge in judges.items() if isinstance(judge, LlmJudge)}
        self._models = list(models.values())
        self.secrets = [one for model in self._models for one in named_secrets(model.settings.model_dump(), os.environ)]
        self._panel = Panel({**({BUILT_IN_JUDGE: built_in} if built_in else {}), **judges}, self.secrets)
        self._jobs_together = 1 if judge_case_by_case(judges.values()) else _JOBS_FOR_A_CLASS
        self._most_under_way = max((model.settings.concurrency for model in self._models), default=1)
        self.budget = budget or Budget(judges)
        self.needs_transcripts = len(self._models) == len(judges)
        self._recent: deque[list[str | None]] = deque(maxlen=_JOBS_OF_AN_OUTAGE // self._jobs_together)
        self._unchecked = dict(models) if checks_servers else {}
        self._unwritten: list[Judged] = []
        self._unwritten_calls = 0
        self._committed_at = time.monotonic()

    def by_request(self, case: Case) -> list[list[Case]]:
        """The case as jobs for `run`, one for each request to a model, so that a stop loses no answer that has come."""
        if not self.needs_transcripts:  # A judge in code may leave the model fewer rubrics.
            return [[case]]
        size = 1 if case.style.graded else self._models[0].settings.rubrics_per_call
        checks = [rubric for rubric in case.rubrics if rubric.call and self._has_checks]
        asked = [rubric for rubric in case.rubrics if rubric not in checks]
        shares = [asked[start : start + size] for start in range(0, len(asked), size)] or [[]]
        shares[0] += checks
        return [[replace(case, rubrics=share)] for share in shares]

    def run(self, jobs: Iterable[Sequence[Case]], take: Take) -> bool:
        """Asks the cases of each job, and hands their answers to `take`, which returns those to be recorded.

        Returns whether all were asked, which is false if the budget ended it.
        """
        arrived: SimpleQueue[tuple[Sequence[Case], list[Judged]] | BaseException | None] = SimpleQueue()
        queue = JudgeQueue(partial(arrived.put, None), arrived.put, threading.Lock(), in_background=False)
        batches = self._batches(iter(jobs))
        waiting = next(batches, None)
        under_way = 0

        def deliver(cases: Sequence[Case], answers: list[Judged]) -> None:
            arrived.put((cases, answers))

        def take_arrived(wait_s: float) -> None:
            nonlocal under_way
            for one in _drained(arrived, wait_s):
                if isinstance(one, BaseException):
                    raise one
                if one is not None:
                    under_way -= 1
                    self._take(*one, take)

        try:
            while True:
                while waiting and under_way < self._most_under_way and self._may_start(waiting):
                    queue.submit(self._panel.begin(waiting), partial(deliver, waiting))
                    under_way += 1
                    waiting = next(batches, None)
                if not under_way:
                    break
                take_arrived(0 if queue.work() else _COMMIT_EVERY_S / 4)
                if self._is_time_to_commit():
                    self._commit()
        finally:
            queue.cancel()
            try:
                take_arrived(0)
            finally:
                self._commit()
        if waiting and self._is_down():
            raise RunStopped(self._outage())
        return waiting is None

    def _batches(self, jobs: Iterator[Sequence[Case]]) -> Iterator[list[Case]]:
        while batch := [case for cases in islice(jobs, self._jobs_together) for case in cases]:
            yield batch

    def _may_start(self, cases: Sequence[Case]) -> bool:
        return not self._is_down() and self.budget.reserve(cases)

    def _take(self, cases: Sequence[Case], answers: list[Judged], take: Take) -> None:
        self.budget.settle(cases, answers)
        verdicts = [one for one in final_verdicts(answers) if one.judge != NO_JUDGE]
        self._recent.append([one.cause or "none was given" if one.outcome == "error" else None for one in verdicts])
        self._unwritten += take(cases, answers)
        calls = [answer for answer in answers if isinstance(answer, ModelCall)]
        self._unwritten_calls += len(calls)
        for name in self._unchecked.keys() & {call.judge for call in calls}:
            model = self._unchecked.pop(name)
            if all(call.raw is None for call in calls if call.judge == name):
                model.require_reachable()

    def _is_time_to_commit(self) -> bool:
        """Also by count, so that a kill loses no more of a fast server's answers than it may have under way."""
        is_late = time.monotonic() - self._committed_at >= _COMMIT_EVERY_S
        return is_late or self._unwritten_calls >= self._most_under_way

    def _commit(self) -> None:
        events = self._unwritten
        self._unwritten = []
        self._unwritten_calls = 0
        if events:
            self._writer.append(events, self._kind)
        self._committed_at = time.monotonic()

    def _recent_causes(self) -> Counter[str | None]:
        """The latest verdicts by the cause of their error, where None is no error."""
        return Counter(cause for causes in self._recent for cause in causes)

    def _is_down(self) -> bool:
        if not self._models or len(self._recent) != self._recent.maxlen:
            return False
        causes = self._recent_causes()
        return causes.total() - causes[None] > self._models[-1].settings.error_limit * causes.total()

    def _outage(self) -> str:
        causes = self._recent_causes()
        asked = causes.total()
        del causes[None]
        return (
            f"Stopped, since the judge {self._models[-1].endpoint.name!r} failed on {causes.total():,} of the last "
            f"{asked:,} verdicts, above its max_error_rate. The commonest cause: {causes.most_common(1)[0][0]}. "
            "What it gave is kept, and running this again goes on from here."
        )


def _drained(arrived: SimpleQueue[T], wait_s: float) -> Iterator[T]:
    """All that is in a queue, after waiting so long for the first."""
    try:
        yield arrived.get(timeout=wait_s)
        while True:
            yield arrived.get_nowait()
    except Empty:
        return
