"""Usage: STEPS TOKENS FOLDER [PROMPTS JUDGE_URL]. The first step is not timed.

Gradient checkpointing, TRL's default, is off for speed.
"""

import asyncio
import json
import sys
import time
from typing import Any

import httpx
import torch
import training_task as task
from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from workload import answer

steps, tokens = int(sys.argv[1]), int(sys.argv[2])
prompts, judge_url = (int(sys.argv[4]), sys.argv[5]) if sys.argv[4:] else (task.PROMPTS, None)
ends: list[float] = []
lengths: list[int] = []


class Clock(TrainerCallback):
    def on_step_end(self, *arguments: Any, **named: Any) -> None:
        ends.append(time.perf_counter())


def noise(completions: list[Any], completion_ids: list[list[int]], **others: Any) -> list[float]:
    if ends:
        lengths.extend(map(len, completion_ids))
    return [task.reward(completion[0]["content"]) for completion in completions]


async def judge(completions: list[Any], **others: Any) -> list[float]:
    """Asks about all of a step's completions at once."""

    async def ask(client: httpx.AsyncClient, completion: list[Any]) -> float:
        question = {"role": "user", "content": f"Is this answer clear?\n{completion[0]['content']}"}
        reply = await client.post(f"{judge_url}/chat/completions", json={"model": "judge", "messages": [question]})
        verdicts = json.loads(reply.json()["choices"][0]["message"]["content"])["verdicts"]
        return float(verdicts["clear"]["verdict"] == "pass")

    async with httpx.AsyncClient(timeout=None, trust_env=False) as client:
        return await asyncio.gather(*(ask(client, completion) for completion in completions))


config = GRPOConfig(
    output_dir=sys.argv[3],
    max_steps=steps,
    num_generations=task.GROUP,
    per_device_train_batch_size=task.MICRO_BATCH,
    gradient_accumulation_steps=prompts * task.GROUP // task.MICRO_BATCH,
    max_completion_length=tokens,
    learning_rate=task.LR,
    loss_type="grpo",
    beta=0.0,
    bf16=False,
    model_init_kwargs={"dtype": "float32"},
    gradient_checkpointing=False,
    use_cpu=not torch.cuda.is_available(),
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
rows = [{"prompt": [{"role": "user", "content": prompt}]} for prompt in task.prompts(steps * prompts)]
lora = LoraConfig(r=task.LORA_RANK, lora_alpha=2 * task.LORA_RANK, target_modules="all-linear", task_type="CAUSAL_LM")
rewards = [noise, judge] if judge_url else [noise]
trainer = GRPOTrainer(task.MODEL, rewards, config, Dataset.from_list(rows), callbacks=[Clock()], peft_config=lora)
trainer.train()
answer(seconds=ends[-1] - ends[0], tokens=sum(lengths), trained=len(lengths), device=config.device.type)
