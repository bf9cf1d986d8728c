"""One optimizer update for each batch that the ledger gives. With several ranks, all call each method together."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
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
    save_model,
    weights_digest,
)
from ..rollouts.chat import Chat, chat_of
from .gradient_checkpointing import GradientCheckpointing
from .packing import MicroBatch, pack
from .process_group import ProcessGroup
from .teacher import Teacher, load_teacher
from .update import Update, Updater
from .zero import gathered, start_engine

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
            self.model, self.tokenizer = load_model(settings.model, folder, dtype, settings.seed)
            self._loaded_teacher: tuple[TeacherSettings, Teacher] | None = None
            if settings.teacher:
                self._teacher(settings.teacher)
        self._base = fingerprint(self.model)
        self._is_lora = bool(settings.model.lora_rank)
        # Under ZeRO 3 every forward pass is a collective, and the ranks' rollouts end when they please.
        is_sharded = settings.train.zero == 3 and group.size > 1 and settings.rollout.engine == "transformers"
        self._replica = deepcopy(self.model).requires_grad_(False) if is_sharded else None
        self._checkpointing = GradientCheckpointing(self.model)
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self.engine = start_engine(self.model, settings.train, group, dtype)
        self._forward = Forward(self.model, self.device, self.engine)

    def update(
        self, batch: Batch, micro_batches: Sequence[MicroBatch] | None = None, current: TrainSettings | None = None
    ) -> Update:
        """One optimizer step on this rank's `micro_batches`, by default the whole batch.

        The `current` settings, not the batch's, say how to save memory: that is how a run gets past running out of it.
        """
        current = current or self._settings.train
        if self._replica is not None:
            self._replica.cpu()
        self._checkpointing.is_on = self._checkpoints_gradients(current)
        self._forward.is_sharing = self.shares_prompts(current)
        micro_batches = micro_batches or pack(batch, current, shares_prompts=self._forward.is_sharing)[0]
        updater = Updater(self.engine, self.group, self._forward, self._reference, self._taught)
        return updater.update(batch, micro_batches)

    @cached_property
    def chat(self) -> Chat:
        return chat_of(self.tokenizer, self.model, self._settings.model)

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

    def shares_prompts(self, current: TrainSettings) -> bool:
        """Whether an update computes equal prompts once.

        That takes a pass more, which other ranks may not make, and a cache, which gradient checkpointing would fill a
        second time.
        """
        return self._forward.can_share and self.group.size == 1 and not self._checkpoints_gradients(current)

    def _checkpoints_gradients(self, current: TrainSettings) -> bool:
        wanted = current.gradient_checkpointing
        return self.device.type == "cuda" if wanted is None else wanted

    def _taught(self, samples: Sequence[Sample], settings: Settings) -> dict[str, list[float]]:
        return self._teacher(settings.teacher).logprobs(samples, self.chat, settings)

    def _teacher(self, settings: TeacherSettings | None) -> Teacher:
        if settings is None:
            return Teacher(self.model, self._forward, is_collective=self.group.size > 1)
        if self._loaded_teacher is None or self._loaded_teacher[0] != settings:
            teacher = load_teacher(settings, self._folder, self.model.dtype, self.device, self.tokenizer)
            self._loaded_teacher = settings, teacher
        return self._loaded_teacher[1]

    @cached_property
    def initial_model(self) -> Any:
        """The frozen model before training. It is loaded only for a loss or a lifecycle that needs it."""
        assert self._settings.model is not None
        model, _ = load_model(self._settings.model, self._folder, self.model.dtype, self._settings.seed)
        return model.to(self.device).requires_grad_(False)

    @torch.no_grad()
    def _reference(self, *inputs: Any) -> list[Any]:
        if self._is_lora:
            with self.model.disable_adapter():
                return [own.tolist() for own in self._forward.generated_logprobs(*inputs)]
        return [own.tolist() for own in Forward(self.initial_model, self.device).generated_logprobs(*inputs)]

    def trained_weights(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Gathers the trained weights one at a time, since all may not fit. Each is valid until the next."""
        for name, weight in sorted(self._trained.items()):
            with gathered([weight], self.group):
                yield name, weight.detach()

    def whole_model(self) -> Any:
        """An unsharded model with the newest weights, which this rank can run by itself."""
        if self._replica is None:
            return self.model
        self._replica.to(self.device)
        for name, weight in self.trained_weights():
            self._replica.get_parameter(name).copy_(weight)
        return self._replica

    def weights_sha256(self) -> str:
        """A hash of the weights that train: with LoRA, the adapter's. Only rank 0 works it out."""
        return weights_digest(named for named in self.trained_weights() if self.group.rank == 0)

    def export(self, folder: Path, *, with_tokenizer: bool = True) -> None:
        """Saves the model or the adapter, in the form that `from_pretrained` and vLLM load."""
        is_rank_0 = self.group.rank == 0
        whole = {
            id(self._trained[name]): weight.to("cpu", copy=True) for name, weight in self.trained_weights() if is_rank_0
        }
        if not is_rank_0:
            return
        # By identity, so that tied weights stay tied.
        held = self.model.state_dict(keep_vars=True).items()
        state = {name: whole.get(id(value), value) for name, value in held if id(value) in whole or not self._is_lora}
        save_model(self.model, folder, state)
        if with_tokenizer:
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
