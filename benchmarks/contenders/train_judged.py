"""Usage: WORK PROMPTS TOKENS LAG JUDGE_URL FOLDER. Times LAG + 1 steps, after as many that fill the pipeline.

The run is cut off there, so later steps are still being sampled. With a lag of 0, nothing overlaps.
"""

import asyncio
import json
import math
import sys
import time
from contextlib import suppress
from itertools import cycle
from pathlib import Path
from random import Random
from statistics import NormalDist
from typing import Any

import training_task as task
from timed_training import train
from train_rubricdb import Noise, write_config
from workload import answer

from rubricdb.ledger import Ledger
from rubricdb.trainers import Step
from rubricdb.trainers.distributed.trainer import DistributedTrainer

MEDIAN_DELAY_S, SIGMA = 0.4, 1.5


def tool_delays(count: int) -> list[float]:
    """The quantiles of a log-normal distribution, shuffled. Every step has the same, and so the same tail."""
    delays = [MEDIAN_DELAY_S * math.exp(SIGMA * NormalDist().inv_cdf((n + 0.5) / count)) for n in range(count)]
    return Random(0).sample(delays, count)


DELAYS = cycle(tool_delays(int(sys.argv[2]) * task.GROUP))


class SlowTool(Noise):
    """Two turns, with a wait between them."""

    async def reset(self, task: Any, seed: int) -> list[Any]:
        self._delays = [next(DELAYS)]
        return await super().reset(task, seed)

    async def step(self, message: dict[str, Any]) -> Step:
        if not self._delays:
            return await super().step(message)
        await asyncio.sleep(self._delays.pop())
        return Step([{"role": "user", "content": "The calculator agrees. Go on."}])


class Timed(Exception):
    pass


def main(work: str, prompts: int, tokens: int, lag: int, url: str, folder: Path) -> None:
    first, last = lag + 2, 2 * lag + 2
    ends: list[float] = []

    def after_step() -> None:
        ends.append(time.perf_counter())
        if len(ends) == last:
            raise Timed

    if lag == 0:  # No group is judged before all have ended.
        stream = DistributedTrainer.roll_out
        DistributedTrainer.roll_out = lambda trainer, requests: iter(list(stream(trainer, requests)))
    (folder / "rubrics.toml").write_text('[[rubrics]]\nid = "clear"\ncriterion = "The answer is clear."')
    settings = {
        "steps": 100,
        "rubrics": "rubrics.toml",
        "env.name": "train_judged:SlowTool" if work == "slow-tools" else "train_rubricdb:Noise",
        "rollout": {"batch": prompts, "max_turn_tokens": tokens, "lag": lag},
        "judges.slow": {"base_url": url, "model": "judge", "concurrency": 256},
    }
    with Ledger.open(folder / "ledger") as ledger:
        with suppress(Timed):
            train(ledger, write_config(folder, 100), settings, after_step)
        timed = f"step BETWEEN {first} AND {last}"
        generated = ledger.sql(f"SELECT sum(generated_tokens)::BIGINT FROM rollouts WHERE {timed}").item()
        passed = ledger.sql(f"SELECT count(*) FROM verdicts WHERE {timed} AND outcome = 'pass'").item()
        updates = [json.loads(text) for text in ledger.sql(f"SELECT metrics FROM steps WHERE {timed}")["metrics"]]
    assert passed == (lag + 1) * prompts * task.GROUP, f"The judge gave {passed} verdicts."
    assert all(update["sequences"] for update in updates), "A step was not trained."
    answer(seconds=ends[-1] - ends[first - 2], tokens=generated, trained=passed)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), sys.argv[5], Path(sys.argv[6]))
