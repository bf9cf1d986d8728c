"""The interface of a rollout engine, which samples tokens."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Protocol

from .vllm_transfer import WeightStream


class Prompt(NamedTuple):
    """One turn to sample. Prompts of one `group` start alike, so an engine may keep them together."""

    token_ids: Sequence[int]
    max_tokens: int
    seed: int
    group: int = 0


class Sampling(NamedTuple):
    end_ids: Collection[int]
    temperature: float
    top_p: float


class Completion(NamedTuple):
    """Sampled tokens, with any end token last. `logprobs` are at the sampling temperature, before any top-p."""

    token_ids: list[int]
    logprobs: list[float]


class Engine(Protocol):
    @property
    def context_tokens(self) -> int: ...

    @property
    def wants_whole_batches(self) -> bool:
        """Whether a prompt that comes late has to wait for all those before it."""
        ...

    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]: ...

    def work(self) -> bool:
        """Does some of what has to be done in the caller's thread. False if there was none."""
        ...


class SeparateEngine(Engine, Protocol):
    """An engine with its own copy of the weights."""

    @property
    def why_files(self) -> str | None:
        """Why a whole model has to come by `load`, or None if it can come by `receive`."""
        ...

    def load(self, folder: Path) -> None:
        """Loads a whole model or a LoRA adapter, from a folder whose name was never used before."""
        ...

    def receive(self, weights: WeightStream) -> None:
        """Takes a whole model by vLLM's weight transfer."""
        ...

    def replicas(self) -> Mapping[str, Engine]:
        """An engine for each copy of the weights, by its name in messages."""
        ...

    def sleep(self) -> None:
        """Leaves the device to the trainer until the next weights come."""
        ...

    def close(self) -> None: ...


class BatchSampler(Protocol):
    @property
    def context_tokens(self) -> int: ...

    def generate(
        self, prompts: Sequence[Prompt], end_ids: Collection[int], temperature: float, top_p: float
    ) -> list[Completion]: ...


class BatchedEngine:
    """An engine that samples all that has been submitted in one go."""

    wants_whole_batches = True

    def __init__(self, sampler: BatchSampler) -> None:
        self._sampler = sampler
        self.context_tokens = sampler.context_tokens
        self._waiting: list[tuple[Prompt, Sampling, Future[Completion]]] = []

    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]:
        self._waiting.append((prompt, sampling, Future()))
        return self._waiting[-1][2]

    def work(self) -> bool:
        batch, self._waiting = self._waiting, []
        if batch:
            completions = self._sampler.generate([prompt for prompt, _, _ in batch], *batch[0][1])
            for (_, _, future), completion in zip(batch, completions, strict=True):
                future.set_result(completion)
        return bool(batch)
