"""Versions of the weights for the `transformers` engine: copies of what trains, lent to the trainer's own model."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .config import Config
from .distributed.trainer import DistributedTrainer
from .rollouts.agent import Agent
from .rollouts.engine import BatchedEngine, BatchSampler, Completion
from .rollouts.engines import agent_of

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]

_FOLDER = "older-weights"  # Within a checkpoint.
_TO_PREPARE_A_TURN_S = 0.25


class WeightCopies:
    """The versions that open steps sample with. The sampler and the trainer take turns on the device."""

    holds_one = False

    def __init__(self, config: Config, started: Callable[[], DistributedTrainer]) -> None:
        self._config = config
        self._started = started
        self._versions: dict[int, tuple[Weights, Agent]] = {}
        self._thread = ThreadPoolExecutor(1)  # One for all steps, since torch starts a pool of threads for each.
        self._turn: Future[list[Completion]] | None = None  # The newest.
        self._last_active = 0.0

    @property
    def needs_the_device(self) -> bool:
        """Whether it is sampling, or has paused for no longer than quick tools and the next prompts take."""
        is_sampling = self._turn is not None and not self._turn.done()
        longest_pause_s = self._config.settings.rollout.wait_s + _TO_PREPARE_A_TURN_S
        return is_sampling or time.monotonic() - self._last_active < longest_pause_s

    def publish(self, version: int) -> None:
        if version not in self._versions:
            trainer = self._started()
            with trainer.on_the_device():
                self._keep(version, {name: weight.clone() for name, weight in trainer.learner.trained_weights()})
        self._last_active = time.monotonic()

    def keep_only(self, versions: Collection[int]) -> None:
        self._versions = {version: kept for version, kept in self._versions.items() if version in versions}

    def has(self, version: int) -> bool:
        return version in self._versions

    def agent(self, version: int) -> Agent:
        return self._versions[version][1]

    def save(self, folder: Path, versions: Collection[int]) -> None:
        from safetensors.torch import save_file

        for version in filter(self.has, versions):
            (folder / _FOLDER).mkdir(exist_ok=True)
            save_file(self._versions[version][0], folder / _FOLDER / f"{version}.safetensors")

    def load(self, folder: Path) -> None:
        from safetensors.torch import load_file

        device = self._started().learner.device
        for file in (folder / _FOLDER).glob("*.safetensors"):
            # A copy is aligned in memory as the saved one was, which decides how a CPU's sums round.
            self._keep(int(file.stem), {name: one.to(device, copy=True) for name, one in load_file(file).items()})

    def close(self) -> None:
        self._thread.shutdown()

    def _keep(self, version: int, weights: Weights) -> None:
        sampler = _Version(self._sampler.context_tokens, partial(self._take_a_turn, weights))
        agent = agent_of(self._config, BatchedEngine(sampler), self._started().learner.chat)
        self._versions[version] = weights, agent

    def _take_a_turn(self, weights: Weights, *request: Any) -> list[Completion]:
        self._turn = turn = self._thread.submit(self._generate, weights, *request)
        return turn.result()

    def _generate(self, weights: Weights, *request: Any) -> list[Completion]:
        """Samples with these weights in the place of the model's own."""
        trainer = self._started()
        with trainer.on_the_device():
            parameters = {name: trainer.learner.model.get_parameter(name) for name in weights}
            own = {name: parameter.data for name, parameter in parameters.items()}
            try:
                for name, parameter in parameters.items():
                    parameter.data = weights[name]
                return self._sampler.generate(*request)
            finally:
                for name, parameter in parameters.items():
                    parameter.data = own[name]
                self._last_active = time.monotonic()

    @cached_property
    def _sampler(self) -> BatchSampler:
        from .rollouts.transformers_engine import TransformersEngine

        learner = self._started().learner
        return TransformersEngine(learner.model, learner.device)


class _Version(NamedTuple):
    """A `BatchSampler` for one version."""

    context_tokens: int
    generate: Callable[..., list[Completion]]
