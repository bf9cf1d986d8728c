"""The memory of each of two CPU ranks that load a model at ZeRO 3, beside one rank that loads it whole."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from .bench import Bench, Row, Target, require

_MOMENTS = {
    "loading": ("peak while loading", Target(0.75, at_most=True)),
    "loaded": ("once loaded", Target(0.6, at_most=True)),
    "starting": ("peak while DeepSpeed starts", None),
}


def compare(bench: Bench) -> Iterator[Row]:
    model = bench.ours("sharding_rank", "make", bench.scratch, 2 if bench.small else 16)

    def trial(zero: int, size: int) -> list[Any]:
        (bench.scratch / "store").unlink(missing_ok=True)
        with ThreadPoolExecutor(size) as pool:
            one_rank = partial(bench.ours, "sharding_rank", "load", bench.scratch, zero)
            return list(pool.map(one_rank, range(size), [size] * size))

    results = bench.rounds({"sharded": partial(trial, 3, 2), "whole": partial(trial, 2, 1)})
    digests = {rank["digest"] for trials in results.values() for ranks in trials for rank in ranks}
    require(len(digests) == 1, "the ranks loaded different weights.")
    beside = f"one rank at ZeRO 2, with {model['megabytes']:,.0f} MB of weights"
    for moment, (name, target) in _MOMENTS.items():
        whole = [ranks[0][moment] for ranks in results["whole"]]
        for rank in range(2):
            sharded = [ranks[rank][moment] for ranks in results["sharded"]]
            yield Row(f"Rank {rank} of 2 at ZeRO 3, {name}, MB", sharded, beside, whole, target)
