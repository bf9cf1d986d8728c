"""What the turn loop needs of whatever samples tokens."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol


class Prompt(NamedTuple):
    token_ids: Sequence[int]
    max_tokens: int
    seed: int


class Completion(NamedTuple):
    """`logprobs` are at the sampling temperature, before any top-p. An end token is the last of `token_ids`."""

    token_ids: list[int]
    logprobs: list[float]


class Engine(Protocol):
    @property
    def context_tokens(self) -> int: ...

    def generate(
        self, prompts: Sequence[Prompt], end_ids: Collection[int], temperature: float, top_p: float
    ) -> list[Completion]: ...
