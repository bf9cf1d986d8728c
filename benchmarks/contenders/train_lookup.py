"""Usage: WAY STEPS PROMPTS FOLDER. GRPO on `lookup`, built in or through the gateway. The first step is not timed."""

import sys
import time
from pathlib import Path
from typing import Any

from timed_training import train
from workload import answer

from rubricdb.ledger import Ledger
from rubricdb.trainers.learning.learner import Learner
from rubricdb.trainers.rollouts.transformers_engine import TransformersEngine

CONFIG = Path(__file__).parents[2] / "examples/agent/config.toml"
ENVIRONMENTS = {
    "built-in": '"lookup"',
    "function": '{ name = "agent", options.function = "lookup_agent:play" }',
    "command": f'{{ name = "agent", options.command = ["{sys.executable}", "{CONFIG.parent}/lookup_agent.py"] }}',
}


def time_calls(owner: type, method: str, spans: list[tuple[float, float]]) -> None:
    """Has each call of the method note when it began and how long it took."""
    function = getattr(owner, method)

    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        result = function(*arguments)
        spans.append((began, time.perf_counter() - began))
        return result

    setattr(owner, method, timed)


def main(way: str, steps: int, prompts: int, folder: Path) -> None:
    sys.path.append(str(CONFIG.parent))
    shared = CONFIG.read_text().partition("[env]")[0].replace(', eval = "../lookup/held_out.jsonl"', "")
    config = folder / "config.toml"
    config.write_text(shared.replace('"../', f'"{CONFIG.parent}/../') + f"env = {ENVIRONMENTS[way]}")
    ends: list[float] = []
    in_the_model: list[tuple[float, float]] = []
    time_calls(TransformersEngine, "generate", in_the_model)
    time_calls(Learner, "update", in_the_model)
    with Ledger.open(folder / "ledger") as ledger:
        settings = {"steps": steps, "rollout.batch": prompts}
        train(ledger, config, settings, lambda: ends.append(time.perf_counter()))
        generated = ledger.sql("SELECT sum(generated_tokens)::BIGINT FROM rollouts WHERE step > 1").item()
    whole = ends[-1] - ends[0]
    outside = whole - sum(seconds for began, seconds in in_the_model if began > ends[0])
    answer(seconds=whole / (steps - 1), outside=outside / (steps - 1), tokens=generated)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
