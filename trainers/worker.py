"""`rubricdb worker`: plays the groups that a run's trainer offers, against vLLM servers. It loads no model."""

import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from functools import cached_property, partial
from threading import Event
from typing import Any, NamedTuple

from ..judges.llm.health_check import require_reachable
from ..ledger.ledger import Ledger, database_of
from ..ledger.orchestrator.work_queue import RENEWALS_PER_TIMEOUT, Job, WorkQueue
from ..ledger.writer import checked_name
from ..plugins.worker import settled
from ..schemas.calls import RolloutRequest
from ..schemas.errors import BadInput
from ..schemas.facts import Rollout
from ..schemas.settings import Settings
from .config import Config
from .environments.loading import Environments
from .environments.simulated_user import shared_endpoint
from .preflight import require_tokenizer_extras
from .rollouts.agent import Agent, Ended
from .rollouts.chat import Chat
from .rollouts.engines import agent_of
from .rollouts.tokenizer import load_chat
from .rollouts.vllm_server import ServerFailure
from .rollouts.vllm_servers import VllmServers

logger = logging.getLogger("rubricdb")

_OF_THIS_HOST = {"base_url", "api_key_env", "timeout_s", "concurrency"}  # The other settings are the step's.
_SHORTEST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 5.0
_SHARE_OF_A_GROUP = 0.05  # Of the time that one took: how long a group may wait for others to share its commit.


class _Playing(NamedTuple):
    rollouts: Future[list[Rollout]]
    stop: Event
    began: float


def require_fit_for_a_worker(config: Config) -> None:
    """Checks all that needs neither the ledger nor a server."""
    if not config.settings.rollout.workers:
        raise BadInput(
            "This config has no use for a worker. Set rollout.workers = true for the trainer and its workers, "
            'with rollout.engine = "vllm" and a server as rollout.base_url.'
        )
    require_tokenizer_extras()
    Environments(config.settings, config.folder).require_ready()  # Now, and not at the first step.
    for name in set(config.settings.user_judges.values()):
        settled(require_reachable(shared_endpoint(name, config.settings.judges[name])))


class RolloutWorker:
    """One `rubricdb worker`. Each group plays in a thread of its own, and only the caller's touches the ledger."""

    def __init__(self, ledger: Ledger, config: Config, tell: Callable[[str], None]) -> None:
        self._config = config
        self._tell = tell
        self._name = f"{socket.gethostname()}-{os.getpid()}-{uuid.uuid4().hex[:4]}"
        self._queue = WorkQueue(database_of(ledger), checked_name(config.run), self._name)
        self._playing: dict[Job, _Playing] = {}
        self._chat: tuple[Any, Chat] | None = None  # With the settings of the model that it is for.
        self._failure: tuple[Job, float] | None = None  # The last job that a server failed, and when.
        self._pause_s = _SHORTEST_PAUSE_S
        self._stored = 0
        self._cleanups = ExitStack()

    def run(self, stop: Event) -> dict[str, Any]:
        """Works until the run has finished, or `stop` is set."""
        queue = self._queue
        queue.require_workers()
        self._wait_for_the_trainer(stop)
        with self._cleanups, ThreadPoolExecutor(self._config.settings.rollout.concurrency) as threads:
            try:
                while True:
                    queue.catch_up()
                    queue.require_workers()
                    self._store_what_has_ended()
                    if queue.has_finished or stop.is_set():
                        break
                    self._take_more(threads)
                    self._pause()
            finally:
                for playing in self._playing.values():
                    playing.stop.set()
        return {"run": self._config.run, "worker": self._name, "rollouts": self._stored, "finished": queue.has_finished}

    def _wait_for_the_trainer(self, stop: Event) -> None:
        """Waits while the run has not started, or has finished with fewer steps than this worker's config asks for."""
        queue = self._queue
        steps = self._config.settings.steps

        def is_early() -> bool:
            if queue.state.recorded_settings is None:
                return True
            return queue.has_finished and queue.state.finished_steps < steps

        if is_early():
            self._tell(f"Waiting for a trainer to take run {self._config.run} to step {steps}.")
        while is_early() and not stop.is_set():
            time.sleep(_SHORTEST_PAUSE_S)
            queue.catch_up()
            queue.require_workers()

    def _pause(self) -> None:
        if self._playing:
            wait([playing.rollouts for playing in self._playing.values()], self._pause_s)
        else:
            time.sleep(_SHORTEST_PAUSE_S)

    def _store_what_has_ended(self) -> None:
        played: dict[Job, list[Rollout]] = {}
        for job, playing in list(self._playing.items()):
            if job not in self._queue.jobs:  # Another worker was quicker, or the run has a new trainer.
                self._playing.pop(job).stop.set()
            elif playing.rollouts.done():
                del self._playing[job]
                try:
                    played[job] = playing.rollouts.result()
                except ServerFailure as error:
                    self._note_failure(job, error)
                else:
                    self._fit_the_pause(job, time.monotonic() - playing.began)
        stored = self._queue.store(played)
        self._stored += stored
        if stored:
            self._tell(f"Stored {stored} rollouts, up to step {max(job.step for job in played)}.")

    def _fit_the_pause(self, job: Job, took_s: float) -> None:
        between_renewals_s = job.settings.rollout.worker_timeout_s / RENEWALS_PER_TIMEOUT
        self._pause_s = max(_SHORTEST_PAUSE_S, min(_SHARE_OF_A_GROUP * took_s, _LONGEST_PAUSE_S, between_renewals_s))

    def _note_failure(self, job: Job, error: ServerFailure) -> None:
        if not self._is_backing_off():
            logger.warning("%s This worker takes no groups for %g s.", error, 2 * job.settings.rollout.worker_timeout_s)
            self._failure = job, time.monotonic()

    def _is_backing_off(self) -> bool:
        """After a failure, a worker lets its claims lapse, since the others' servers may be sound."""
        if self._failure is None:
            return False
        job, failed_at = self._failure
        has_new_trainer = any(offered.driver != job.driver for offered in self._queue.jobs)
        return not has_new_trainer and time.monotonic() - failed_at < 2 * job.settings.rollout.worker_timeout_s

    def _take_more(self, threads: ThreadPoolExecutor) -> None:
        if self._queue.jobs and not self._playing:  # This may be slow or fail, and a claim would lapse meanwhile.
            self._agent(self._queue.jobs[0])
        concurrency = 0 if self._is_backing_off() else self._config.settings.rollout.concurrency
        for job in self._queue.claim(self._playing.keys(), concurrency):
            stop = Event()
            policy = partial(self._play, self._agent(job), job.weights, stop)
            player = self._queue.player(job, policy, self._settings_for(job))
            self._playing[job] = _Playing(threads.submit(player), stop, time.monotonic())

    def _play(self, agent: Agent, weights: str, stop: Event, requests: Sequence[RolloutRequest]) -> Iterator[Ended]:
        """Plays a group. A name of weights never comes back, so if it is still there, they sampled every token."""
        self._servers.require_weights(weights)
        ended = list(agent.stream(requests, stop))
        self._servers.require_weights(weights)
        return iter(ended)

    def _settings_for(self, job: Job) -> Settings:
        own = self._config.settings.rollout.model_dump(include=_OF_THIS_HOST)
        rollout = job.settings.rollout.model_copy(update=own)
        # A simulated user is sent this host's key, so its address is not taken from the ledger either.
        of_this_host = {"judges": self._config.settings.judges, "tasks": self._config.settings.tasks}
        return job.settings.model_copy(update={"rollout": rollout, **of_this_host})

    def _agent(self, job: Job) -> Agent:
        self._require_same_code(job)
        config = Config(self._config.run, self._settings_for(job), self._config.folder)
        model = config.settings.model
        assert model is not None
        if self._chat is None or self._chat[0] != model:
            self._chat = model, load_chat(model, config.folder)
        sampler = self._servers.sampler(job.weights if model.lora_rank else None)
        return agent_of(config, sampler, self._chat[1])

    def _require_same_code(self, job: Job) -> None:
        """A worker runs only the environments that its own config names, whatever the ledger says."""
        if _environments(job.settings) != _environments(self._config.settings):
            raise BadInput(
                f"Step {job.step} of run {self._config.run!r} has other names or options under 'env' or 'envs' than "
                "this worker's config. Give the worker the trainer's config, and the same --set."
            )

    @cached_property
    def _servers(self) -> VllmServers:
        settings = self._settings_for(self._queue.jobs[0])
        return self._cleanups.enter_context(closing(VllmServers(settings, is_rank_0=False)))


def _environments(settings: Settings) -> dict[str | None, Any]:
    return {key: (env.name, env.options, env.user) for key, env in {None: settings.env, **settings.envs}.items()}
