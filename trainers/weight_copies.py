"""Versions of the weights for the `transformers` engine: copies of what trains, lent to the trainer's own model."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from .config import Config
from .distributed.trainer import DistributedTrainer
from .rollouts.agent import Agent
from .rollouts.engine import BatchedEngine, BatchSampler, Completion, Prompt
from .rollouts.engines import agent_of

if TYPE_CHECKING:
    from torch import Tensor

Weights = dict[str, "Tensor"]

_FOLDER = "older-weights"  # Within a checkpoint.


class WeightCopies:
    """The versions that open steps sample with. The sampler and the trainer take turns on the device."""

    holds_one = False

    def __init__(self, config: Config, started: Callable[[], DistributedTrainer]) -> None:
        self._config = config
        self._started = started
        self._versions: dict[int, tuple[Weights, Agent]] = {}
        self._thread = ThreadPoolExecutor(1)  # One for all steps, since torch starts a pool of threads for each.

    def publish(self, version: int) -> None:
        if version not in self._versions:
            trainer = self._started()
            with trainer.on_the_device():
                self._keep(version, {name: weight.clone() for name, weight in trainer.learner.trained_weights()})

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
        trainer = self._started()
        sampler = _Lending(trainer, self._sampler, weights, self._thread)
        agent = agent_of(self._config, BatchedEngine(sampler), trainer.learner.chat, lambda text: None)
        self._versions[version] = weights, agent

    @cached_property
    def _sampler(self) -> BatchSampler:
        from .rollouts.transformers_engine import TransformersEngine

        learner = self._started().learner
        return TransformersEngine(learner.model, learner.device)


@dataclass(frozen=True)
class _Lending:
    """Samples with these `weights` in the place of the model's own."""

    trainer: DistributedTrainer
    sampler: BatchSampler
    weights: Weights
    thread: ThreadPoolExecutor

    @property
    def context_tokens(self) -> int:
        return self.sampler.context_tokens

    def generate(
        self, prompts: Sequence[Prompt], end_ids: Collection[int], temperature: float, top_p: float
    ) -> list[Completion]:
        sample = partial(self.sampler.generate, prompts, end_ids, temperature, top_p)
        return self.thread.submit(self._lent, sample).result()

    def _lent(self, sample: Callable[[], list[Completion]]) -> list[Completion]:
        with self.trainer.on_the_device():
            parameters = {name: self.trainer.learner.model.get_parameter(name) for name in self.weights}
            own = {name: parameter.data for name, parameter in parameters.items()}
            try:
                for name, parameter in parameters.items():
                    parameter.data = self.weights[name]
                return sample()
            finally:
                for name, parameter in parameters.items():
                    parameter.data = own[name]
