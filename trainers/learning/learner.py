"""Trains a model on each batch that the ledger gives. With several ranks, all call each method together."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from ...ledger.orchestrator.batch import Batch, Sample
from ...schemas.calls import ScoreRequest
from ...schemas.errors import BadInput
from ...schemas.settings import Settings, TeacherSettings, TrainSettings
from ..environments.protocol import opening_messages
from ..model.forward import Forward
from ..model.loading import (
    BASE_FINGERPRINT,
    context_tokens,
    fingerprint,
    load_model,
    pick_dtype,
    require_same_base,
    weights_digest,
)
from ..model.saving import save_weights
from ..rollouts.chat import Chat, chat_of
from .gradient_checkpointing import GradientCheckpointing
from .packing import MicroBatch, SplitMicroBatch, pack
from .process_group import ProcessGroup
from .teacher import Teacher, load_teacher
from .update import Update, Updater
from .zero import Zero

logger = logging.getLogger("rubricdb")

_ENGINE_STATE = "deepspeed"


class Learner:
    """A model, its optimizer and DeepSpeed's engine, on one rank."""

    def __init__(self, settings: Settings, folder: Path, group: ProcessGroup | None = None) -> None:
        assert settings.model is not None
        self.group = group = group or ProcessGroup()
        self.device = group.device
        self._settings = settings
        self._folder = folder
        with group.failing_together():
            dtype = pick_dtype(settings.train.precision, self.device)
        if settings.train.offload != "none" and self.device.type == "cpu" and group.rank == 0:
            logger.warning("train.offload saves no memory here, since there is no GPU to offload from.")
        self._zero = Zero(settings.train, group, dtype)
        self.model, self.tokenizer = self._zero.load(settings.model, folder, settings.seed)
        self._loaded_teacher: tuple[TeacherSettings, Teacher] | None = None
        if settings.teacher:
            self._teacher(settings.teacher)
        self._base = fingerprint(self._zero.gathered(self.model.named_parameters()))
        self._is_lora = bool(settings.model.lora_rank)
        self._replica: Any = None
        self._checkpointing = GradientCheckpointing(self.model)
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.engine = self._zero.training_engine(self.model)
        self._forward = Forward(self.model, self.device, self.engine)

    def update(
        self,
        batch: Batch,
        micro_batches: Sequence[MicroBatch | SplitMicroBatch] | None = None,
        current: TrainSettings | None = None,
    ) -> Update:
        """Makes a step's updates on this rank's `micro_batches`, by default the whole batch.

        The `current` settings, not the batch's, say how to save memory: that is how a run gets past running out of it.
        """
        current = current or self._settings.train
        if self._replica is not None:
            self._replica.cpu()
        self._checkpointing.is_on = self._checkpoints_gradients(current)
        self._forward.is_sharing = self.shares_prompts()
        micro_batches = micro_batches or pack(batch, current, shares_prompts=self._forward.is_sharing)[0]
        updater = Updater(self.engine, self.group, self._forward, self._reference, self._taught)
        return updater.update(batch, micro_batches)

    @cached_property
    def chat(self) -> Chat:
        return chat_of(self.tokenizer, self.model.generation_config, self._settings.model)

    @torch.no_grad()
    def score(self, request: ScoreRequest) -> list[list[float]]:
        """The log-probabilities of each text's tokens after the task's prompt, which is cut from the left to fit."""
        texts = [self.chat.ids(text)[: request.max_tokens] for text in request.texts]
        room = max(1, context_tokens(self.model) - max(map(len, texts)))
        prompt = self.chat.opening(opening_messages(request.task), ())[1][-room:]
        size = self._settings.train.micro_batch
        scored = []
        for start in range(0, len(texts), size):
            some = texts[start : start + size]
            positions = [range(len(prompt), len(prompt) + len(text)) for text in some]
            scored += self._forward.generated_logprobs([prompt + text for text in some], positions, 1.0)
        return [own.tolist() for own in scored]

    def require_vocabulary(self, batch: Batch) -> None:
        known = self.model.config.get_text_config().vocab_size
        recorded = (sample.rollout.array("token_ids") for sample in batch)
        if any(ids is not None and ids.max(initial=0) >= known for ids in recorded):
            raise BadInput(f"model.name: step {batch.step} has token ids that this model lacks. It is not the run's.")

    def shares_prompts(self) -> bool:
        """Whether an update computes equal prompts once.

        That takes a pass more, which other ranks may not make. ZeRO 3 would release weights that the pass still needs.
        """
        return self._forward.can_share and self.group.size == 1 and not self._zero.shards_weights

    def _checkpoints_gradients(self, current: TrainSettings) -> bool:
        wanted = current.gradient_checkpointing
        return self.device.type == "cuda" if wanted is None else wanted

    def _taught(self, samples: Sequence[Sample], settings: Settings) -> dict[str, list[float]]:
        return self._teacher(settings.teacher).logprobs(samples, self.chat, settings)

    def _teacher(self, settings: TeacherSettings | None) -> Teacher:
        if settings is None:
            return Teacher(self.model, self._forward, is_collective=self.group.size > 1)
        if self._loaded_teacher is None or self._loaded_teacher[0] != settings:
            teacher = load_teacher(settings, self._folder, self._zero, self.tokenizer)
            self._loaded_teacher = settings, teacher
        return self._loaded_teacher[1]

    @cached_property
    def _initial(self) -> tuple[Any, Forward]:
        """The frozen model before training, and its passes. At ZeRO 3 it is sharded, as the trained one is."""
        assert self._settings.model is not None
        model, _ = self._zero.load(self._settings.model, self._folder, self._settings.seed)
        return model, self._zero.frozen_forward(model)

    @cached_property
    def initial_model(self) -> Any:
        """The model before training, unsharded, for the `transformers` engine to sample from."""
        return self._load_whole() if self._zero.shards_weights else self._initial[0]

    def _load_whole(self) -> Any:
        assert self._settings.model is not None
        with self.group.failing_together():
            model, _ = load_model(self._settings.model, self._folder, self._zero.dtype, self._settings.seed)
        return model.to(self.device).requires_grad_(False)

    @torch.no_grad()
    def _reference(self, *inputs: Any) -> list[Any]:
        if self._is_lora:
            with self.model.disable_adapter():
                return [own.tolist() for own in self._forward.generated_logprobs(*inputs)]
        return [own.tolist() for own in self._initial[1].generated_logprobs(*inputs)]

    def trained_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Gathers the trained weights one at a time, since all may not fit. Each is valid until the next."""
        return self._zero.gathered(sorted(self._trained.items()))

    def saved_weights(self, *, initial: bool = False) -> Iterator[tuple[str, torch.Tensor]]:
        """As `trained_weights`, for all that make up the model or the adapter, now or before training."""
        if not self._is_lora:
            model = self._initial[0] if initial else self.model
            return self._zero.gathered(sorted(model.named_parameters()))
        if initial:  # An adapter starts by adding nothing.
            return ((name, torch.zeros_like(one) if "lora_B" in name else one) for name, one in self.trained_weights())
        return self.trained_weights()

    def whole_model(self) -> Any:
        """An unsharded model with the newest weights, which this rank can run by itself."""
        if not self._zero.shards_weights or self.group.size == 1:
            return self.model
        # Under ZeRO 3 every forward pass is a collective, and the ranks' rollouts end when they please.
        if self._replica is None:
            self._replica = self._load_whole()
        self._replica.to(self.device)
        for name, weight in self.trained_weights():
            self._replica.get_parameter(name).copy_(weight)
        return self._replica

    def weights_sha256(self) -> str:
        """A hash of the weights that train: with LoRA, the adapter's. Only rank 0 works it out."""
        return weights_digest(named for named in self.trained_weights() if self.group.rank == 0)

    def export(self, folder: Path, *, with_tokenizer: bool = True, initial: bool = False) -> None:
        """Saves the model or the adapter, as it is now or was before training, for `from_pretrained` and vLLM."""
        weights = self.saved_weights(initial=initial)
        try:
            if self.group.rank == 0:
                save_weights(self.model, weights, folder)
        finally:
            for _ in weights:  # Every rank joins every gather, even if rank 0's disk is full.
                pass
        if with_tokenizer and self.group.rank == 0:
            self.tokenizer.save_pretrained(folder)

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), _ENGINE_STATE, save_latest=False, exclude_frozen_parameters=True)
        self.export(folder)
        if self.group.rank == 0:
            (folder / BASE_FINGERPRINT).write_text(self._base, "ascii")

    def load(self, folder: Path) -> None:
        with self.group.failing_together():
            require_same_base(folder, self._base)
        self.engine.load_checkpoint(str(folder), _ENGINE_STATE, load_module_strict=False)
