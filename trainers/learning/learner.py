"""One optimizer update for each batch that the ledger gives."""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...ledger.batch import Batch, Sample
from ...ledger.rules.parts import parts_of
from ...schemas.errors import BadInput, RunStopped
from ...schemas.settings import Settings
from .forward import Forward
from .model import fingerprint, load_model, pick_device, pick_dtype
from .zero import gathered, start_engine

_ENGINE_STATE = "deepspeed"
_BASE = "base-fingerprint.txt"


class Update(NamedTuple):
    loss: float
    metrics: dict[str, float]


def _distinct_sequences(batch: Batch) -> list[list[Sample]]:
    """Equal rollouts share one forward pass, and those with no gradient get none. Shortest first, to pad little."""
    equal: dict[tuple[Any, ...], list[Sample]] = defaultdict(list)
    for sample in batch:
        if sample.advantage or batch.needs_reference:
            equal[tuple(sample.rollout.token_ids or ()), tuple(sample.positions)].append(sample)
    # With no gradient at all there is still an update, by the optimizer's momentum, and it needs a backward pass.
    return sorted(equal.values(), key=lambda same: len(same[0].rollout.token_ids or ())) or [[batch.samples[0]]]


class Learner:
    def __init__(self, settings: Settings, folder: Path) -> None:
        assert settings.model is not None
        self.device = pick_device()
        dtype = pick_dtype(settings.train.precision, self.device)
        self.model, self.tokenizer = load_model(settings.model, folder, dtype, settings.seed)
        # Today's, not the batch's: it is how one gets past a full memory.
        self._micro_batch = settings.train.micro_batch
        self._base = fingerprint(self.model)
        self._is_lora = bool(settings.model.lora_rank)
        needs_copy = parts_of(settings).loss.needs_reference and not self._is_lora
        initial = deepcopy(self.model).to(self.device).requires_grad_(False) if needs_copy else None
        self._initial = None if initial is None else Forward(initial, self.device)
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.engine = start_engine(self.model, settings.train, self.device, dtype)
        self._forward = Forward(self.model, self.device, self.engine)

    def update(self, batch: Batch) -> Update:
        settings, size = batch.settings.train, self._micro_batch
        lr = settings.lr * min(1.0, (batch.policy_version + 1) / max(settings.warmup_steps, 1))
        for group in self.engine.optimizer.param_groups:
            group.update(lr=lr, betas=(settings.beta1, settings.beta2), weight_decay=settings.weight_decay)
        sequences = _distinct_sequences(batch)
        loss, gap = 0.0, 0.0
        for start in range(0, len(sequences), size):
            self.engine.set_gradient_accumulation_boundary(start + size >= len(sequences))
            part_loss, part_gap = self._backward(batch, sequences[start : start + size])
            loss, gap = loss + part_loss, max(gap, part_gap)
            if not math.isfinite(loss):
                raise RunStopped(f"The loss of step {batch.step} is not a number, so no update was made.")
            self.engine.step()
        return Update(loss, {"lr": lr, "sequences": len(sequences), "max_logprob_gap": gap})

    def _backward(self, batch: Batch, sequences: Sequence[list[Sample]]) -> tuple[float, float]:
        firsts, temperature = [same[0] for same in sequences], batch.settings.rollout.temperature
        inputs = [first.rollout.token_ids or [] for first in firsts], [first.positions for first in firsts], temperature
        references = self._reference(*inputs) if batch.needs_reference else [None] * len(firsts)
        logprobs = self._forward.generated_logprobs(*inputs)
        loss, gap, gradients = 0.0, 0.0, []
        for same, own, reference in zip(sequences, logprobs, references, strict=True):
            now = np.array(own.tolist())
            shares = [batch.loss(sample, now, reference) for sample in same]
            loss += sum(share.value for share in shares) if np.isfinite(now).all() else math.nan
            gradients.append(np.sum([share.gradient for share in shares], axis=0))
            gap = max(gap, float(np.abs(now - np.array(same[0].rollout.logprobs)[same[0].positions]).max()))
        weights = torch.tensor(np.concatenate(gradients), dtype=torch.float32, device=self.device)
        self.engine.backward((torch.cat(logprobs) * weights).sum())
        return loss, gap

    @torch.no_grad()
    def _reference(self, *inputs: Any) -> list[Any]:
        if self._is_lora:
            with self.model.disable_adapter():
                return [own.tolist() for own in self._forward.generated_logprobs(*inputs)]
        assert self._initial is not None
        return [own.tolist() for own in self._initial.generated_logprobs(*inputs)]

    def weights_sha256(self) -> str:
        """Of the weights that train: with LoRA, the adapter's."""
        digest = sha256()
        for name, weight in sorted(self._trained.items()):
            with gathered([weight], self.device):
                digest.update(name.encode() + weight.detach().float().cpu().numpy().tobytes())
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), _ENGINE_STATE, save_latest=False, exclude_frozen_parameters=True)
        with gathered(list(self._trained.values()), self.device):
            self.model.save_pretrained(folder / "model", **({"save_embedding_layers": False} if self._is_lora else {}))
        self.tokenizer.save_pretrained(folder / "model")
        (folder / _BASE).write_text(self._base, "ascii")

    def load(self, folder: Path) -> None:
        if (folder / _BASE).read_text("ascii") != self._base:
            raise BadInput(
                "model.name now holds other weights than those that this run started from. Put those back, set "
                "model.revision to their commit on the hub, or start a new run with --run."
            )
        self.engine.load_checkpoint(str(folder), _ENGINE_STATE, load_module_strict=False)
