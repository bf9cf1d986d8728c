"""Run as `python -m support.two_ranks MODEL OUT RANK SIZE`: makes the same updates on any number of ranks."""

import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM

from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.rules.parts import ALLOWED
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Rollout
from rubricdb.trainers.learning.learner import Learner
from rubricdb.trainers.learning.packing import pack, rollout_ids
from rubricdb.trainers.learning.process_group import ProcessGroup
from rubricdb.trainers.model import head, saving
from rubricdb.trainers.model.loading import load_model
from rubricdb.trainers.placement import Placement

from support.formulas import own_loss
from support.sequences import joined

CASES = {
    "zero 1, lora": {"train.zero": 1, "model.lora_rank": 4},
    "zero 2, offloaded": {"train.zero": 2, "train.offload": "optimizer"},
    "zero 2, lora, grpo": {"train.zero": 2, "model.lora_rank": 4, "recipe": "grpo"},
    "zero 2, a function, two updates": {"train.zero": 2, "train.updates": 2, "loss": "formulas:own_loss"},
    "zero 3, grpo": {"train.zero": 3, "recipe": "grpo"},
    "zero 3, lora": {"train.zero": 3, "model.lora_rank": 4},
    "zero 3, lora, grpo, recomputed": {
        "train.zero": 3,
        "model.lora_rank": 4,
        "recipe": "grpo",
        "train.gradient_checkpointing": True,
    },
}
# Generated tokens and advantage. First, one token of loss 4 for one rank and three of loss 0 for the other.
BATCHES = {
    "1 and 3 tokens": [(1, -4.0), (3, 1e-30)],
    "three on two": [(5, 1.0), (2, -0.5), (9, -1.0)],
    "one on two": [(4, 1.0)],
    "uneven micro-batches": [(n % 7 + 1, (-1) ** n * n / 4) for n in range(1, 10)],
    "several sequences": [((2, 5, 1), 1.0), (3, -0.5), ((4, 2), -1.0), ((1, 1), 0.3)],
    "several sequences, on one rank": [((3, 1, 2), 1.0)],
    "no gradient": [(2, 0.0), (3, 0.0)],
}


def batch_of(shapes, model, settings):
    samples = []
    for n, (generated, advantage) in enumerate(shapes):
        sequences = []
        for length in generated if isinstance(generated, tuple) else [generated]:
            ids = torch.tensor([*range(10, 40), *range(50 + n, 50 + n + length)])
            logprobs = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])[:, 0].tolist()
            tokens = {"token_ids": ids, "loss_mask": [0] * 30 + [1] * length, "logprobs": [0, *logprobs]}
            sequences.append(Rollout(id=n, task="t", **tokens))
        samples.append(Sample(joined(sequences), advantage))
    return Batch(1, 0, samples, settings)


@patch.dict(ALLOWED, {"formulas:own_loss": own_loss})
def updates(model, group, case, batches=BATCHES):
    """AdamW hides a gradient's scale, so its norm is taken too."""
    train = {"lr": 0.001, "warmup_steps": 0, "micro_batch": 2, "precision": "fp32"}
    settings = resolve_settings({"model.name": str(model), "train": train}, CASES[case])
    learner, (initial, _) = Learner(settings, model, group), load_model(settings.model, model, torch.float32, 0)

    def weights():
        return torch.cat([weight.flatten().to("cpu", copy=True) for _, weight in learner.trained_weights()])

    before, losses, norms = weights(), [], []
    for shapes in batches.values():
        whole = batch_of(shapes, initial, settings)
        micro_batches = pack(whole, settings.train, group.size)[group.rank]
        own = {id_ for micro_batch in micro_batches for id_ in rollout_ids(micro_batch)}
        share = replace(whole, samples=[sample for sample in whole if sample.rollout.id in own], whole=whole.size)
        losses.append(learner.update(share, micro_batches).loss)
        norms.append(float(learner.engine.get_global_grad_norm()))
    return {"change": weights() - before, "losses": losses, "norms": norms}


def through_zero_3(model, group, folder):
    """Loads, trains, saves and resumes. Returns the share that this rank held of each model, as it was loaded."""
    shares, from_pretrained = [], AutoModelForCausalLM.from_pretrained

    def load(*arguments, **options):
        loaded = from_pretrained(*arguments, **options)
        held = sum(getattr(weight, "ds_tensor", weight).numel() for weight in loaded.parameters())
        shares.append(held / whole.num_parameters())
        return loaded

    whole = from_pretrained(model)
    names = {"model.name": str(model), "teacher.name": str(model), "rollout.engine": "vllm"}
    settings = resolve_settings(names, {"recipe": "grpo", "train": {"zero": 3, "lr": 0.01, "precision": "fp32"}})
    batch = batch_of(BATCHES["three on two"], whole, settings)
    with patch.object(AutoModelForCausalLM, "from_pretrained", load), patch.object(saving, "_SHARD_BYTES", 1):
        learner = Learner(settings, model, group)
        learner.update(batch, pack(batch, settings.train, group.size)[group.rank])
        learner.export(folder / "initial", initial=True)
        learner.save(folder / "trained")
        resumed = Learner(settings, model, group)
        resumed.load(folder / "trained")
    return {"shares": group.gather(shares), "digest": resumed.weights_sha256(), "folder": str(folder)}


if __name__ == "__main__":
    model, out, rank, size = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4])
    group = ProcessGroup(Placement(rank, size, rank, size, f"{out}.store"))
    head._LOGITS_AT_ONCE = 800  # Three tokens, so that the ranks have different numbers of chunks, or one has none.
    results = {case: updates(model, group, case) for case in CASES}
    results["sharded"] = through_zero_3(model, group, out.parent)
    try:
        updates(model, group, "zero 2, a function, two updates", {"fails on rank 1": [(2, 1.0), (11, 1.0)]})
    except BadInput as error:
        results["error"] = str(error)
    if rank == 0:
        torch.save(results, out)
    group.leave()
