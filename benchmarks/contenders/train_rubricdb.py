"""Usage: STEPS TOKENS FOLDER. The first step is not timed."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import training_task as task
from timed_training import train
from workload import answer

from rubricdb.ledger import Ledger
from rubricdb.trainers import Step
from rubricdb.trainers.environments.qa import QuestionAnswering

CONFIG = f"""
run = "bench"
recipe = "grpo"
tasks.train = "tasks.jsonl"
env.name = "train_rubricdb:Noise"
loss.kl = 0
model = {{ name = "{task.MODEL}", lora_rank = {task.LORA_RANK} }}
rollout = {{ batch = {task.PROMPTS}, group = {task.GROUP} }}
train = {{ lr = {task.LR}, micro_batch = {task.MICRO_BATCH}, precision = "fp32", gradient_checkpointing = false }}
"""


class Noise(QuestionAnswering):
    async def step(self, message: dict[str, Any]) -> Step:
        return Step(reward=task.reward(message["content"]), done=True)


def write_config(folder: Path, tasks: int) -> Path:
    lines = (json.dumps({"prompt": prompt, "answer": "0"}) for prompt in task.prompts(tasks))
    (folder / "tasks.jsonl").write_text("\n".join(lines))
    (folder / "config.toml").write_text(CONFIG)
    return folder / "config.toml"


def main(steps: int, tokens: int, folder: Path) -> None:
    config = write_config(folder, steps * task.PROMPTS)
    ends: list[float] = []
    with Ledger.open(folder / "ledger") as ledger:
        settings = {"steps": steps, "rollout.max_turn_tokens": tokens}
        train(ledger, config, settings, lambda: ends.append(time.perf_counter()))
        generated = ledger.sql("SELECT sum(generated_tokens)::BIGINT FROM rollouts WHERE step > 1").item()
        updates = [json.loads(text) for text in ledger.sql("SELECT metrics FROM steps WHERE step > 1")["metrics"]]
    trained = sum(update["sequences"] for update in updates)
    answer(seconds=ends[-1] - ends[0], tokens=generated, trained=trained, device=updates[0]["device"])


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
