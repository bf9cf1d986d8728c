"""The policy of a real run: many rollouts at once, each going on as soon as its environment has answered."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, wait
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from threading import Event
from typing import Any

from ...schemas.calls import Episode, RolloutRequest
from ...schemas.errors import RunStopped, describe
from ...schemas.settings import RolloutSettings
from ...schemas.values import Message
from ..environments.loading import EnvFactory
from ..environments.own_agent import AGENT
from .agent_rollout import AgentRollout
from .chat import Chat
from .conversation import Conversation, EnvironmentCall, Play, Submission, TurnFailed
from .engine import Engine, Sampling
from .environment_task import EnvironmentTask
from .episode import EnvironmentRollout, LiveRollout
from .served_conversation import ServedConversation
from .served_model import ServedModel
from .template import Tools
from .token_conversation import TokenConversation
from .tool_check import tools_refused

logger = logging.getLogger("rubricdb")

_CLOSE_WHEN_STOPPING_S = 20.0
_SLICES_OF_A_WAIT = 10
_SLICE_S = 0.05

Ended = tuple[RolloutRequest, Episode]


@dataclass(frozen=True)
class Agent:
    """Rolls out requests. With a `tool_problem`, a rollout whose environment offers tools stops the run."""

    engine: Engine | ServedModel
    chat: Chat | None  # A served model has its own.
    env_factory_for: Callable[[RolloutRequest], EnvFactory]
    on_progress: Callable[[str], None] = lambda text: None
    tool_problem: str | None = None

    def __call__(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        episodes = {request.id: episode for request, episode in self.stream(requests)}
        return [episodes[request.id] for request in requests]

    def stream(self, requests: Sequence[RolloutRequest], stop: Event | None = None) -> Generator[Ended, None, None]:
        """Yields each request with its episode as it ends. Setting `stop` gives up the rest."""
        with closing(Scheduler(self, requests)) if requests else nullcontext() as scheduler:
            while scheduler and not scheduler.is_done and not (stop and stop.is_set()):
                try:
                    ended = scheduler.play_for(_SLICE_S)
                except RunStopped:
                    yield from scheduler.take_ended()  # They have been paid for.
                    raise
                yield from ended

    def rollout(self, request: RolloutRequest) -> LiveRollout:
        """The request's rollout, not yet begun."""
        env_factory = self.env_factory_for(request)
        kind = AgentRollout if env_factory.settings.name == AGENT else EnvironmentRollout
        return kind(request, partial(self._converse, request.settings), env_factory)

    def _converse(self, settings: RolloutSettings, messages: Sequence[Message], tools: Tools) -> Conversation:
        if isinstance(self.engine, ServedModel):
            return ServedConversation(self.engine, settings, messages, tools)
        assert self.chat is not None
        if tools and self.tool_problem:
            raise tools_refused(self.tool_problem)
        sampling = Sampling(self.chat.end_ids, settings.temperature, settings.top_p)
        return TokenConversation(self.engine, self.chat, sampling, messages, tools)


@dataclass
class _Call:
    """What a rollout is waiting for: the engine, or one of its environment's methods."""

    rollout: LiveRollout
    name: str
    deadline: float = math.inf
    is_straggler: bool = False


class Scheduler:
    """The event loop of one batch: it passes each rollout between the engine and its environment's thread."""

    def __init__(self, agent: Agent, requests: Sequence[RolloutRequest]) -> None:
        self._agent = agent
        self._settings = requests[0].settings
        self._requests = requests
        self._unstarted = deque(map(agent.rollout, requests))
        self._ended: list[Ended] = []
        self._tasks: dict[LiveRollout, EnvironmentTask] = {}
        self._plays: dict[LiveRollout, Play[None]] = {}
        self._calls: dict[Future[Any], _Call] = {}
        self._answered: SimpleQueue[tuple[Future[Any], float]] = SimpleQueue()
        self._ready: dict[LiveRollout, Submission] = {}
        self._close_error: BaseException | None = None
        self._has_begun = False

    @property
    def is_done(self) -> bool:
        return not (self._unstarted or self._tasks or self._ended)

    def play_for(self, seconds: float) -> list[Ended]:
        """Plays on for about so long, and returns the rollouts that have ended."""
        until = time.monotonic() + seconds
        engine = self._agent.engine
        if not self._has_begun:
            self._has_begun = True
            self._admit()
        while self._tasks:
            self._submit_ready()
            if self._ended and engine.wants_whole_batches:  # Or they would wait for the next batch to be sampled.
                break
            has_worked = engine.work()
            self._take_answers(0 if has_worked else self._until_a_deadline(until))
            if time.monotonic() >= until:
                break
        return self.take_ended()

    def take_ended(self) -> list[Ended]:
        ended, self._ended = self._ended, []
        return ended

    def _admit(self) -> None:
        done = len(self._requests) - len(self._unstarted) - len(self._tasks)
        self._agent.on_progress(f"{self._requests[0].split} rollouts: {done} of {len(self._requests)} done")
        while self._unstarted and len(self._tasks) < self._settings.concurrency:
            rollout = self._unstarted.popleft()
            self._tasks[rollout] = EnvironmentTask(rollout.close)
            self._plays[rollout] = rollout.play()
            self._play_on(rollout, partial(next, self._plays[rollout]))

    def _ask(self, rollout: LiveRollout, name: str, function: Callable[[], Any], timeout_s: float) -> None:
        deadline = time.monotonic() + timeout_s
        self._await(self._tasks[rollout].start(function), _Call(rollout, name, deadline))

    def _await(self, future: Future[Any], call: _Call) -> None:
        self._calls[future] = call
        future.add_done_callback(lambda done: self._answered.put((done, time.monotonic())))

    def _submit_ready(self) -> None:
        if self._ready and self._agent.engine.wants_whole_batches:
            self._wait_for_quick_calls()
        for rollout in self._tasks:  # In the order of the requests.
            if rollout in self._ready:
                submit = self._ready.pop(rollout)
                self._await(submit(), _Call(rollout, "sample"))

    def _wait_for_quick_calls(self) -> None:
        """Waits for quick tools, so that a run can be repeated: which prompts share a batch decides how its sums round.

        The wait is counted in slices, so that a pause of this whole process costs one of them and not all.
        """
        slices = _SLICES_OF_A_WAIT
        while slices and not all(call.is_straggler for call in self._calls.values()):
            if not self._take_answers(self._settings.wait_s / _SLICES_OF_A_WAIT):
                slices -= 1
        for call in self._calls.values():
            call.is_straggler = True

    def _until_a_deadline(self, latest: float) -> float:
        deadline = min((call.deadline for call in self._calls.values()), default=0.0)
        return max(0.0, min(deadline, latest) - time.monotonic())

    def _take_answers(self, timeout_s: float) -> bool:
        """Handles the calls that have finished or timed out, and returns whether any finished."""
        has_come = False
        try:
            while True:
                future, at = self._answered.get(timeout=0 if has_come else timeout_s)
                has_come = True
                call = self._calls.pop(future, None)
                if call and at > call.deadline:
                    self._time_out(call)
                elif call:
                    self._take(call, future)
        except Empty:
            now = time.monotonic()
            for future in [future for future, call in self._calls.items() if call.deadline <= now and future.cancel()]:
                self._time_out(self._calls.pop(future))
        return has_come

    def _take(self, call: _Call, future: Future[Any]) -> None:
        """Moves a rollout on by a call's result. An environment that raises costs only its own rollout its reward."""
        error = future.exception()
        if call.name == "close":
            self._close_error = self._close_error or error
            self._release(call.rollout)
        elif error is None:
            self._play_on(call.rollout, partial(self._plays[call.rollout].send, future.result()))
        elif call.name == "sample":
            self._play_on(call.rollout, partial(self._plays[call.rollout].throw, error))
        else:
            self._end(call.rollout, call.rollout.failed(call.name, describe(error)))

    def _play_on(self, rollout: LiveRollout, resume: Callable[[], EnvironmentCall | Submission]) -> None:
        """Resumes a rollout, and starts what it waits for next."""
        try:
            awaited = resume()
        except StopIteration:
            return self._end(rollout)
        except TurnFailed as error:
            return self._end(rollout, str(error))
        if isinstance(awaited, EnvironmentCall):
            self._ask(rollout, awaited.name, awaited.function, rollout.env_settings.timeout_s)
        else:
            self._ready[rollout] = awaited

    def _time_out(self, call: _Call) -> None:
        rollout = call.rollout
        if call.name == "close":
            return self._release(rollout)
        rollout.error = rollout.timed_out(call.name)
        self._ask(rollout, "close", rollout.close, rollout.grace_s)

    def _end(self, rollout: LiveRollout, error: str | None = None) -> None:
        rollout.error = error
        self._ask(rollout, "close", rollout.close, max(rollout.env_settings.timeout_s, rollout.grace_s))

    def _release(self, rollout: LiveRollout) -> None:
        self._tasks.pop(rollout).stop()
        self._plays.pop(rollout).close()
        self._ended.append((rollout.request, rollout.episode()))
        self._admit()

    def close(self) -> None:
        """Ends the batch. After an error or a Ctrl-C, the environments that are still open get to clean up."""
        if self._close_error:
            logger.warning("An environment's close() raised %s. Its rollout stands.", type(self._close_error).__name__)
        ending = {call.rollout: future for future, call in self._calls.items() if call.name == "close"}
        for future in self._calls.keys() - set(ending.values()):
            future.cancel()
        futures = [ending.get(rollout) or task.start(rollout.close) for rollout, task in self._tasks.items()]
        longest_s = max((max(one.env_settings.timeout_s, one.grace_s) for one in self._tasks), default=0.0)
        wait(futures, min(_CLOSE_WHEN_STOPPING_S, longest_s))
        for task in self._tasks.values():
            task.stop()
