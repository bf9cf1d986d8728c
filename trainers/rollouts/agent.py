"""The policy of a real run: many rollouts at once, each going on as soon as its environment has answered."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from ...ledger.rules.randomness import derived_seed
from ...plugins.worker import Worker
from ...schemas.calls import Episode, RolloutRequest
from ...schemas.errors import describe
from ..environments.loading import Venue
from .chat import Chat
from .engine import Engine, Prompt, Sampling
from .episode import Play
from .tool_check import tools_refused

logger = logging.getLogger("rubricdb")

_CLOSE_AFTER_TIMEOUT_S = 1.0
_CLOSE_WHEN_STOPPING_S = 20.0
_SLICES_OF_A_WAIT = 10


@dataclass(frozen=True)
class Agent:
    """Plays requests. With a `tool_problem`, a rollout whose environment offers tools stops the run."""

    engine: Engine
    chat: Chat
    venue_for: Callable[[RolloutRequest], Venue]
    on_progress: Callable[[str], None] = lambda text: None
    tool_problem: str | None = None

    def __call__(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        return _Stage(self, requests).play_all() if requests else []


@dataclass
class _Call:
    """What a rollout is waiting for: the engine, or one of its environment's methods."""

    play: Play
    name: str
    deadline: float = math.inf
    is_passed_over: bool = False


class _Stage:
    def __init__(self, agent: Agent, requests: Sequence[RolloutRequest]) -> None:
        self._agent, self._settings = agent, requests[0].settings
        self._sampling = Sampling(agent.chat.end_ids, self._settings.temperature, self._settings.top_p)
        self._plays = [Play(request, agent.chat, agent.venue_for(request)) for request in requests]
        self._unstarted = deque(self._plays)
        self._workers: dict[Play, Worker] = {}
        self._calls: dict[Future[Any], _Call] = {}
        self._answered: SimpleQueue[tuple[Future[Any], float]] = SimpleQueue()
        self._ready: dict[Play, Prompt] = {}
        self._close_error: BaseException | None = None

    def play_all(self) -> list[Episode]:
        try:
            self._admit()
            while self._workers:
                self._submit_ready()
                has_worked = self._agent.engine.work()
                self._take_answers(0 if has_worked else self._until_a_deadline())
        finally:
            self._abandon()
        if self._close_error:
            logger.warning("An environment's close() raised %s. Its rollout stands.", type(self._close_error).__name__)
        return [play.episode() for play in self._plays]

    def _admit(self) -> None:
        done = len(self._plays) - len(self._unstarted) - len(self._workers)
        self._agent.on_progress(f"{self._plays[0].request.split} rollouts: {done} of {len(self._plays)} done")
        while self._unstarted and len(self._workers) < self._settings.concurrency:
            play = self._unstarted.popleft()
            self._workers[play] = Worker()
            self._ask(play, "reset", play.reset)

    def _ask(self, play: Play, name: str, function: Callable[[], Any], timeout_s: float = math.inf) -> None:
        deadline = time.monotonic() + min(timeout_s, play.venue.settings.timeout_s)
        self._await(self._workers[play].start(function), _Call(play, name, deadline))

    def _await(self, future: Future[Any], call: _Call) -> None:
        self._calls[future] = call
        future.add_done_callback(lambda done: self._answered.put((done, time.monotonic())))

    def _submit_ready(self) -> None:
        if self._ready and self._agent.engine.wants_whole_batches:
            self._wait_for_quick_calls()
        for play in (play for play in self._workers if play in self._ready):  # In the order of the requests.
            self._await(self._agent.engine.submit(self._ready.pop(play), self._sampling), _Call(play, "sample"))

    def _wait_for_quick_calls(self) -> None:
        """Who shares a batch decides how its sums round. So quick tools are waited for, and a run can be repeated.

        The wait is counted in slices, so that a pause of this whole process costs one of them and not all.
        """
        slices = _SLICES_OF_A_WAIT
        while slices and not all(call.is_passed_over for call in self._calls.values()):
            slices -= not self._take_answers(self._settings.wait_s / _SLICES_OF_A_WAIT)
        for call in self._calls.values():
            call.is_passed_over = True

    def _until_a_deadline(self) -> float | None:
        deadline = min(call.deadline for call in self._calls.values())
        return None if deadline == math.inf else max(0.0, deadline - time.monotonic())

    def _take_answers(self, timeout_s: float | None) -> bool:
        """Returns whether any came."""
        has_come = False
        try:
            while True:
                future, at = self._answered.get(timeout=0 if has_come else timeout_s)
                has_come = True
                if call := self._calls.pop(future, None):
                    self._time_out(call) if at > call.deadline else self._take(call, future)
        except Empty:
            now = time.monotonic()
            for future in [future for future, call in self._calls.items() if call.deadline <= now and future.cancel()]:
                self._time_out(self._calls.pop(future))
        return has_come

    def _take(self, call: _Call, future: Future[Any]) -> None:
        """An environment that raises or hangs costs its own rollout its reward, and nothing more."""
        play = call.play
        if call.name == "close":
            self._close_error = self._close_error or (None if future.cancelled() else future.exception())
            return self._release(play)
        if call.name == "sample":
            if reply := play.take_reply(future.result()):
                return self._ask(play, "step", partial(play.step, reply))
        else:
            try:
                (play.begin if call.name == "reset" else play.take_step)(future.result())
            except Exception as error:
                play.fail(f"the environment's {call.name} failed: {describe(error)}")
            if play.tools and self._agent.tool_problem:
                raise tools_refused(self._agent.tool_problem)
        if not play.done and (prompt := self._next_prompt(play)):
            self._ready[play] = prompt
        else:
            self._ask(play, "close", play.close)

    def _time_out(self, call: _Call) -> None:
        if call.name == "close":
            return self._release(call.play)
        call.play.fail(f"the environment's {call.name} timed out after {call.play.venue.settings.timeout_s:g} s")
        self._ask(call.play, "close", call.play.close, _CLOSE_AFTER_TIMEOUT_S)

    def _release(self, play: Play) -> None:
        self._workers.pop(play).stop()
        self._admit()

    def _next_prompt(self, play: Play) -> Prompt | None:
        settings, context = self._settings, self._agent.engine.context_tokens
        try:
            unread = play.unread_ids()
        except Exception as error:
            play.fail(f"the environment's messages do not fit the chat template: {describe(error)}")
            return None
        room = context - len(play.token_ids) - len(unread)
        if room <= 0 and not play.turns:
            play.fail(f"the prompt has {len(play.token_ids):,} tokens, and the model reads {context:,}")
            return None
        budget = min(room, settings.max_tokens - play.generated_tokens, settings.max_turn_tokens or room)
        if budget <= 0 or play.turns >= play.venue.settings.max_turns:
            play.run_out()
            return None
        play.extend(unread)
        return Prompt(tuple(play.token_ids), budget, derived_seed(play.request.seed, f"turn {play.turns}"))

    def _abandon(self) -> None:
        """After an error or a Ctrl-C, the environments that are still open get their chance to clean up."""
        closing = {call.play: future for future, call in self._calls.items() if call.name == "close"}
        for future in self._calls.keys() - set(closing.values()):
            future.cancel()
        futures = [closing.get(play) or worker.start(play.close) for play, worker in self._workers.items()]
        wait(futures, min(_CLOSE_WHEN_STOPPING_S, max(play.venue.settings.timeout_s for play in self._plays)))
        for worker in self._workers.values():
            worker.stop()
