"""Real GRPOTrainers on the tiny model, with a record of their own to hold the ledger against.

Run as `python -m support.trl_runs MODEL FOLDER RANK`, it is one of two ranks.
"""

import json
import os
import sys
from pathlib import Path
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.reading import read_events
from rubricdb.ledger.projections.database import Database
from rubricdb.ledger.projections.views import live
from rubricdb.schemas import Rollout, RubricdbError
from rubricdb.trainers.trl import attach

GRPOTrainer._send_telemetry = lambda self: None  # A test reaches no server.

SKILL = "Mind the fives."
# A random model ends with an odd token half the time, with a multiple of five a fifth of the time, and always answers.
RUBRICS = [{"id": "fives", "criterion": "Ends on a five.", "skill": SKILL}, {"id": "answers", "criterion": "Answers."}]
LIFECYCLE = {"lifecycle.every": 2, "lifecycle.activate_at": 0.6}


def unpublished():
    """Writing the database file takes longer than these trainings, and nothing here needs it."""
    return patch.object(Database, "publish", lambda self: None)


def odd(completion_ids, **_):
    """Ends on an odd token.

    No part of the rubric.
    """
    return [float(ids[-1] % 2) for ids in completion_ids]


async def tenths(completion_ids, **_):
    return [None if ids[0] % 3 == 0 else ids[0] % 15 / 10 for ids in completion_ids]


def fives(completion_ids, **_):
    return [float(ids[-1] % 5 == 0) for ids in completion_ids]


def answers(completions, **_):
    return [1.0] * len(completions)


def tasks(numbers, *, chat=True):
    def prompt(n):
        return [{"role": "user", "content": f"Task {n}"}] if chat else f"Task {n}"

    return Dataset.from_list([{"prompt": prompt(n), "task_id": f"t{n}", "type": f"type-{n % 2}"} for n in numbers])


class Witnessed(GRPOTrainer):
    """`seen` is what a reward function was given, and `trained` what reached the loss."""

    def __init__(self, model, folder, rewards=(odd,), train=None, trainer=None, **config):
        self.seen, self.trained, self.fail_at = [], [], None
        first, *others = rewards

        def witness(prompts, completions, completion_ids, trainer_state, **columns):
            split, step = "train" if self.model.training else "eval", trainer_state.global_step + self.model.training
            if self.fail_at == (split, step, sum(one[:2] == [split, step] for one in self.seen)):
                raise RuntimeError("the sandbox broke")
            rows = zip(columns["task_id"], completion_ids, prompts, completions, strict=True)
            self.seen += [[split, step, *row] for row in rows]
            return first(prompts=prompts, completions=completions, completion_ids=completion_ids, **columns)

        witness.__name__, witness.__doc__ = first.__name__, first.__doc__
        defaults = {"per_device_train_batch_size": 4, "num_generations": 4, "max_completion_length": 4, "max_steps": 2}
        defaults |= {"per_device_eval_batch_size": 4, "learning_rate": 1e-2, "logging_steps": 1, "save_strategy": "no"}
        quiet = {"use_cpu": True, "bf16": False, "report_to": [], "disable_tqdm": True, "gradient_checkpointing": False}
        super().__init__(
            AutoModelForCausalLM.from_pretrained(model),
            [witness, *others],
            GRPOConfig(str(folder), **defaults | quiet | config),
            train_dataset=tasks(range(8)) if train is None else train,
            **{"eval_dataset": tasks([20, 21]), "processing_class": AutoTokenizer.from_pretrained(model)}
            | (trainer or {}),
        )

    def compute_loss(self, model, inputs, *arguments, **named):
        for n, advantage in enumerate(inputs["advantages"].tolist() if self.model.training else ()):
            parts = (inputs[f"{part}_ids"][n][inputs[f"{part}_mask"][n].bool()] for part in ("prompt", "completion"))
            self.trained.append([self.state.global_step + 1, torch.cat(list(parts)).tolist(), advantage])
        return super().compute_loss(model, inputs, *arguments, **named)


def rollouts_in(folder, run="exp"):
    """Those that count, with their tokens, oldest first."""
    with Ledger.open(folder, create=False) as ledger:
        database = database_of(ledger)
        rows = database.rows(f"SELECT DISTINCT commit FROM {live('rollouts')} WHERE run = $run", {"run": run})
        ids = database.query("SELECT id FROM rollouts")["id"].to_pylist()
        return read_events(database.log, Rollout, [row["commit"] for row in rows], "id", ids)


def completion_of(rollout):
    return [id_ for id_, generated in zip(rollout.token_ids, rollout.loss_mask, strict=True) if generated]


def as_seen(folder, run="exp"):
    return sorted([one.split, one.step, one.task, completion_of(one)] for one in rollouts_in(folder, run))


def generated(seen):
    return sorted(one[:4] for one in seen)


def as_trained(folder, run="exp"):
    """As `Witnessed.trained`, in TRL's precision."""
    with Ledger.open(folder, create=False) as ledger:
        query = f"SELECT unnest(rollouts), unnest(advantages) FROM {live('advantages')} WHERE run = $run"
        table = database_of(ledger).query(query, {"run": run})
    advantages = dict(zip(*table.to_pydict().values(), strict=True))
    own = (one for one in rollouts_in(folder, run) if one.split == "train")
    return sorted([one.step, one.token_ids, torch.tensor(advantages.get(one.id, 0.0)).item()] for one in own)


def one_of_two_ranks(model, folder, rank):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo", MASTER_ADDR="127.0.0.1")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    # Each rank holds 6 rows of a generation, so the second group of 4 spans both.
    sizes = {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "per_device_eval_batch_size": 2}
    sizes |= {"eval_strategy": "steps", "eval_steps": 2, "save_strategy": "steps", "ddp_backend": "gloo"}
    steered = {"recipe": "arise", "rubrics": RUBRICS, "settings": LIFECYCLE}
    record = {}
    for run, steps, options in (("plain", 2, {}), ("steered", 3, steered)):
        trainer = Witnessed(model, folder / run, (odd, fives, answers), max_steps=steps, **sizes)
        attach(trainer, run, "task_id", ledger=folder / "ledger", **options)
        trainer.train()
        record[run] = {"seen": trainer.seen, "trained": trainer.trained}
    try:
        trainer.train()
    except RubricdbError as error:
        record["refusal"] = str(error)
    (folder / f"rank-{rank}.json").write_text(json.dumps(record))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    with unpublished():
        one_of_two_ranks(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
