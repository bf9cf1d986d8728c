"""Runs TRL's own generation, and reads from it what every rank sampled."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from accelerate.utils import gather_object
from transformers.utils.chat_template_utils import get_json_schema

from ...schemas.calls import Episode
from ...schemas.errors import BadInput
from ...schemas.facts import Rollout, Task
from ...schemas.secrets import masked, secrets_in
from ...schemas.storable import storable
from .reward_functions import RewardFunctions, as_written
from .rows import Prompt, Row, as_messages, guided, task_of, unguided

Tensors = dict[str, Any]


class Sampled(NamedTuple):
    task: Task
    episode: Episode
    values: list[float]  # Of each reward function.
    advantage: float


class _Scored(NamedTuple):
    """One rank's share of a generation."""

    prompts: list[Prompt]
    completions: list[Prompt]
    completion_ids: list[list[int]]
    values: list[list[float]]


def _secrets_of_the_process() -> list[str]:
    """The secrets in this process's environment, which a model with a shell can print."""
    variables = {name: value for name, value in os.environ.items() if name not in ("PWD", "OLDPWD")}
    return sorted(secrets_in(variables), key=len, reverse=True)


def _tool_schemas(trainer: Any) -> list[dict[str, Any]] | None:
    if len(trainer.environment_factories or ()) > 1:  # Each rollout was offered only some of them.
        return None
    with suppress(Exception):  # The chat template reports a tool that has no schema, in its own words.
        return [storable(get_json_schema(tool)) for tool in trainer.tools] or None
    return None


class TrlSampler:
    """Wraps a trainer's generation and reward methods, and turns their results into episodes."""

    def __init__(self, trainer: Any, task_column: str | None) -> None:
        self.trainer = trainer
        self.functions = RewardFunctions(trainer)
        self.model_name: str | None = getattr(trainer.model.config, "name_or_path", None) or None
        self._task_column = task_column
        self._secrets = _secrets_of_the_process()
        self._tools = _tool_schemas(trainer)
        self._generate = trainer._generate_and_score_completions
        self._calculate_rewards = trainer._calculate_rewards
        self._plain_prompts: list[Prompt | None] = []
        self._scored: _Scored | None = None
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        self._end_ids = {*getattr(trainer, "eos_token_ids", ()), tokenizer.eos_token_id, tokenizer.pad_token_id}

    def task_of(self, row: Row) -> Task:
        return task_of(row, self._task_column, self._secrets)

    def local_slice(self, of_all_ranks: Sequence[Any]) -> list[Any]:
        size = len(of_all_ranks) // self.trainer.accelerator.num_processes
        rank = self.trainer.accelerator.process_index
        return list(of_all_ranks[rank * size : (rank + 1) * size])

    def sample(self, rows: list[Row], guidance: Sequence[str] = ()) -> tuple[Tensors, list[Sampled]]:
        """Generates for these rows. Returns this rank's tensors to train on, and every rank's rollouts in order."""
        tasks = [self.task_of(row) for row in rows]  # First, since a rollout_func writes into the rows.
        texts = guidance or [""] * len(rows)
        self._plain_prompts = [row["prompt"] if text else None for row, text in zip(rows, texts, strict=True)]
        shown = [
            row | {"prompt": guided(row["prompt"], text)} if text else row
            for row, text in zip(rows, texts, strict=True)
        ]
        tensors = self._generate(shown)
        scored, self._scored = self._scored, None
        if scored is None or not len(rows) == len(scored.values) == len(tensors["advantages"]):
            raise BadInput(
                f"{type(self.trainer).__name__} scores or drops completions in a way of its own, which attach() cannot "
                "follow. Call Run.record from it."
            )
        episodes = (self._episode(scored, tensors, n) for n in range(len(rows)))
        return tensors, gather_object(
            list(map(Sampled, tasks, episodes, scored.values, tensors["advantages"].tolist()))
        )

    def calculate_rewards(self, inputs: list[Row], prompts: list[Any], completions: list[Any], ids: list[Any]) -> Any:
        """Stands in for TRL's. Reward functions get the dataset's own prompts, so that a skill cannot sway them."""
        if any(plain is not None for plain in self._plain_prompts):
            pairs = zip(prompts, self._plain_prompts, strict=True)
            asked = [shown if plain is None else unguided(shown, plain) for shown, plain in pairs]
        else:
            asked = prompts
        sampled = storable(prompts), storable(completions)  # Copies, since a reward function may edit what it is given.
        rewards = self._calculate_rewards(inputs, asked, completions, ids)
        values = [list(map(as_written, row)) for row in self.local_slice(rewards.tolist())]
        self._scored = _Scored(*sampled, ids, values)
        return rewards

    def _episode(self, scored: _Scored, tensors: Tensors, n: int) -> Episode:
        prompt = as_messages(scored.prompts[n], "user")
        completion_ids = list(scored.completion_ids[n])
        messages = [*prompt, *as_messages(scored.completions[n], "assistant")]
        fields = self._tokens(tensors, n, completion_ids)
        safe = masked(messages, self._secrets)
        if safe != messages:  # The ids would spell the secret out.
            fields = {"generated_tokens": fields["generated_tokens"]}
        return Episode(
            messages=safe,
            prompt_messages=len(prompt),
            tools=self._tools,
            truncated=bool(completion_ids) and completion_ids[-1] not in self._end_ids,
            **self.functions.outcome(scored.values[n]),
            **fields,
        )

    def _tokens(self, tensors: Tensors, n: int, completion_ids: list[int]) -> dict[str, Any]:
        def of_the_completion(name: str) -> list[Any] | None:
            return tensors[name][n, : len(completion_ids)].tolist() if name in tensors else None

        prompt_ids = tensors["prompt_ids"][n][tensors["prompt_mask"][n].bool()].tolist()
        # mask_truncated_completions empties both masks.
        trained = of_the_completion("tool_mask") or of_the_completion("completion_mask") or []
        logprobs = of_the_completion("sampling_per_token_logps")
        has_logprobs = logprobs and len(logprobs) == len(completion_ids) and all(map(math.isfinite, logprobs))
        return {
            "token_ids": [*prompt_ids, *completion_ids],
            "loss_mask": [False] * len(prompt_ids) + list(map(bool, trained)),
            "logprobs": [0.0] * len(prompt_ids) + logprobs if logprobs and has_logprobs else None,
            "generated_tokens": sum(trained) or len(completion_ids),
        }

    def rollouts(self, sampled: Sequence[Sampled], prefix: str, first_slot: int, **place: Any) -> Iterator[Rollout]:
        """The samples as rollouts, named as a driver names them. Each `num_generations` in a row are a group."""
        size = self.trainer.num_generations_eval if place.get("split") == "eval" else self.trainer.num_generations
        for n, one in enumerate(sampled):
            group = f"{prefix}-{first_slot + n // size:04d}"
            names = {"id": f"{group}-{n % size}", "group": group, "task": one.task.id, "policy": self.model_name}
            yield Rollout(**names, **place, **dict(one.episode))
