"""Whole GRPO steps, from sampling to the update, on a GPU if there is one."""

from collections.abc import Callable, Iterator
from typing import Any

from .bench import Bench, Row, Target, require

_STEPS, _TOKENS = 2, 64
_ALIKE_WITHIN = 0.1  # Each samples for itself, and a few replies end early.


def compare(bench: Bench) -> Iterator[Row]:
    def trial(run: Callable[..., Any], contender: str) -> dict[str, Any]:
        with bench.folder() as folder:
            return run(contender, _STEPS, 8 if bench.small else _TOKENS, folder)

    results = bench.rounds(
        {"ours": lambda: trial(bench.ours, "train_rubricdb"), "trl": lambda: trial(bench.peer, "train_trl")}
    )
    for ours, theirs in zip(results["ours"], results["trl"], strict=True):
        is_alike = ours["trained"] == theirs["trained"] and abs(ours["tokens"] / theirs["tokens"] - 1) <= _ALIKE_WITHIN
        require(ours["device"] == theirs["device"] and (is_alike or bench.small), f"{ours} differs from {theirs}.")
    speed = {name: [result["tokens"] / result["seconds"] for result in own] for name, own in results.items()}
    work = f"Training step on {results['ours'][0]['device']}, generated tokens/s"
    yield Row(work, speed["ours"], "TRL's GRPOTrainer", speed["trl"], Target(1.5))
