"""The policy of a real run: many rollouts, taking their turns side by side."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from functools import partial
from typing import Any

from ...ledger.rules.chance import derived_seed
from ...plugins.worker import Worker
from ...schemas.calls import Episode, RolloutRequest
from ...schemas.errors import describe
from ...schemas.settings import EnvSettings
from ..environments.protocol import Environment
from .chat import Chat
from .engine import Engine, Prompt
from .episode import Play

logger = logging.getLogger("rubricdb")

_CLOSE_AFTER_TIMEOUT_S = 1.0


class Agent:
    def __init__(
        self,
        engine: Engine,
        chat: Chat,
        make_environment: Callable[[], Environment],
        settings: EnvSettings,
        on_progress: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._on_progress = on_progress
        self._engine = engine
        self._chat = chat
        self._make_environment = make_environment
        self._settings = settings
        self._workers: dict[Play, Worker] = {}
        self._stuck: set[Play] = set()

    def __call__(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        size = requests[0].settings.concurrency if requests else 1
        episodes: list[Episode] = []
        for start in range(0, len(requests), size):
            self._on_progress(f"{requests[0].split} rollouts: {start} of {len(requests)} done")
            episodes += self._play(requests[start : start + size])
        return episodes

    def _play(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        plays = [Play(request, self._chat) for request in requests]
        self._workers, self._stuck = {play: Worker() for play in plays}, set()
        try:
            self._ask("reset", {play: partial(play.reset, self._make_environment) for play in plays}, Play.begin)
            while prompts := {play: prompt for play in plays if not play.done and (prompt := self._next_prompt(play))}:
                sampling = requests[0].settings
                completions = self._engine.generate(
                    list(prompts.values()), self._chat.end_ids, sampling.temperature, sampling.top_p
                )
                replies = {
                    play: play.take_reply(completion) for play, completion in zip(prompts, completions, strict=True)
                }
                steps = {play: partial(play.step, reply) for play, reply in replies.items() if reply}
                self._ask("step", steps, Play.take_step)
        finally:
            self._close(plays)
        return [play.episode() for play in plays]

    def _ask(self, call: str, calls: Mapping[Play, Callable[[], Any]], take: Callable[[Play, Any], None]) -> None:
        """An environment that raises or hangs costs its own rollout its reward, and nothing more."""
        futures = {play: self._workers[play].start(function) for play, function in calls.items()}
        late = wait(futures.values(), self._settings.timeout_s).not_done
        for play, future in futures.items():
            if future in late:
                future.cancel()
                self._stuck.add(play)
                play.fail(f"the environment's {call} timed out after {self._settings.timeout_s:g} s")
                continue
            try:
                take(play, future.result())
            except Exception as error:
                play.fail(f"the environment's {call} failed: {describe(error)}")

    def _next_prompt(self, play: Play) -> Prompt | None:
        settings = play.request.settings
        try:
            unread = play.unread_ids()
        except Exception as error:
            play.fail(f"the environment's messages do not fit the chat template: {describe(error)}")
            return None
        room = self._engine.context_tokens - len(play.token_ids) - len(unread)
        if room <= 0 and not play.turns:
            play.fail(
                f"the prompt has {len(play.token_ids):,} tokens, and the model reads {self._engine.context_tokens:,}"
            )
            return None
        budget = min(room, settings.max_tokens - play.generated_tokens, settings.max_turn_tokens or room)
        if budget <= 0 or play.turns >= self._settings.max_turns:
            play.run_out()
            return None
        play.extend(unread)
        return Prompt(tuple(play.token_ids), budget, derived_seed(play.request.seed, f"turn {play.turns}"))

    def _close(self, plays: Sequence[Play]) -> None:
        futures = {play: self._workers[play].start(play.close) for play in plays}
        wait([future for play, future in futures.items() if play not in self._stuck], self._settings.timeout_s)
        wait([futures[play] for play in self._stuck], min(_CLOSE_AFTER_TIMEOUT_S, self._settings.timeout_s))
        errors = [future.exception() for future in futures.values() if future.done() and not future.cancelled()]
        if error := next(filter(None, errors), None):
            logger.warning("An environment's close() raised %s. Its rollout stands.", type(error).__name__)
        for worker in self._workers.values():
            worker.stop()
