"""Whole steps on the lookup task: by an agent on the OpenAI SDK through the gateway, and by the built-in class."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .bench import Bench, Row, Target, require

_ALIKE_WITHIN = 0.02
_BESIDE = "the built-in environment"


def _figures(bench: Bench, way: str) -> tuple[list[float], list[float], list[float]]:
    """For each round: the seconds of a step this way, those of them outside the model, and of a built-in step."""

    def trial(way: str) -> dict[str, Any]:
        with bench.folder() as folder:
            return bench.ours("train_lookup", way, *((2, 1) if bench.small else (4, 4)), folder)

    ours, built_in = bench.rounds({one: partial(trial, one) for one in (way, "built-in")}).values()
    tokens = [one["tokens"] for one in ours + built_in]
    require(max(tokens) / min(tokens) - 1 <= _ALIKE_WITHIN, f"the work differs: {tokens} tokens.")
    return [one["seconds"] for one in ours], [one["outside"] for one in ours], [one["seconds"] for one in built_in]


def compare(bench: Bench) -> Iterator[Row]:
    whole, outside, built_in = _figures(bench, "function")
    yield Row("A gateway step's time outside the model, s", outside, "the whole step", whole, Target(0.1, at_most=True))
    yield Row("Step through the gateway, agent as a function, s", whole, _BESIDE, built_in, Target(1.1, at_most=True))


def compare_a_command(bench: Bench) -> Iterator[Row]:
    whole, _, built_in = _figures(bench, "command")
    yield Row("The same as a command, with 32 starts of Python and the SDK, s", whole, _BESIDE, built_in)
