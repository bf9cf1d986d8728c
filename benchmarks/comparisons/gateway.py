"""Whole steps on the lookup task: by an agent on the OpenAI SDK through the gateway, and by the built-in class."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .bench import Bench, Row, Target, require

_ALIKE_WITHIN = 0.02
_BESIDE = "the built-in environment"


def compare(bench: Bench) -> Iterator[Row]:
    def trial(way: str) -> dict[str, Any]:
        with bench.folder() as folder:
            return bench.ours("train_lookup", way, *((2, 1) if bench.small else (4, 4)), folder)

    results = bench.rounds({way: partial(trial, way) for way in ("function", "built-in", "command")})
    tokens = [one["tokens"] for own in results.values() for one in own]
    require(max(tokens) / min(tokens) - 1 <= _ALIKE_WITHIN, f"the work differs: {results}.")
    seconds = {way: [one["seconds"] for one in own] for way, own in results.items()}
    at_most = Target(1.1, at_most=True)
    yield Row(
        "Step through the gateway, agent as a function, s", seconds["function"], _BESIDE, seconds["built-in"], at_most
    )
    yield Row(
        "The same as a command, with 32 starts of Python and the SDK, s",
        seconds["command"],
        _BESIDE,
        seconds["built-in"],
    )
