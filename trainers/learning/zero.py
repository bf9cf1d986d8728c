"""DeepSpeed, in a process group that is already there: loading a model for it, and starting its engine."""

import logging
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from transformers.integrations.deepspeed import HfDeepSpeedConfig

from ...schemas.settings import ModelSettings, TrainSettings
from ..model.forward import Forward
from ..model.loading import load_model, require_loadable
from ..placement import Placement
from .process_group import ProcessGroup

# DeepSpeed's own buckets take gigabytes, whatever the model's size.
_BUCKETS = {"cpu": 5_000_000, "cuda": 50_000_000}


@cache
def _deepspeed(device: torch.device, placement: Placement, backend: str) -> Any:
    os.environ.update(DS_ACCELERATOR=device.type, RANK=str(placement.rank), WORLD_SIZE=str(placement.size))
    os.environ.update(LOCAL_RANK=str(placement.local_rank))
    import deepspeed  # It reads the variables above as it is imported.

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", r"`torch\..* is deprecated", FutureWarning)  # It would say so at each collective.
    # Its shared-memory collectives for CPUs take most of a minute to compile.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # pyright: ignore[reportAttributeAccessIssue]
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)
    return deepspeed


@dataclass(frozen=True)
class Zero:
    """How the ranks hold their models: at the stage `train.zero`, in `dtype`. All ranks call each method together."""

    settings: TrainSettings
    group: ProcessGroup
    dtype: torch.dtype

    @property
    def shards_weights(self) -> bool:
        return self.settings.zero == 3

    def load(self, model: ModelSettings, folder: Path, seed: int, setting: str = "model") -> tuple[Any, Any]:
        """As `load_model`. At ZeRO 3 each layer is sharded as it is made, and then filled from rank 0's files."""
        if not self.shards_weights:
            with self.group.failing_together():
                return load_model(model, folder, self.dtype, seed, setting)
        with self.group.failing_together():  # A rank that failed later would leave the others in a collective.
            require_loadable(model, folder, setting)
        _deepspeed(self.group.device, self.group.placement, self.group.backend)
        self._set_timeout(dist.group.WORLD)
        sharding = HfDeepSpeedConfig(self._config())  # transformers shards what it loads for as long as this lives.
        try:
            loaded, tokenizer = load_model(model, folder, self.dtype, seed, setting)
        finally:
            del sharding
        for name, weight in loaded.named_parameters():
            if "lora_" in name:  # PEFT makes these in 32 bits, and DeepSpeed casts no part of a sharded model.
                weight.data = weight.data.to(self.dtype)
        return loaded, tokenizer

    def training_engine(self, model: Any) -> Any:
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        # On the host, PyTorch's fused AdamW stands in for DeepSpeed's CPU Adam, which would have to be compiled.
        optimizer = torch.optim.AdamW(trained, lr=0, fused=self.settings.offload != "none" or None)
        engine = self._engine(model, optimizer)
        if self.settings.zero == 0:  # In bf16 it has taken an empty step, which Adam's bias correction would count.
            optimizer.state.clear()
        return engine

    def frozen_forward(self, model: Any) -> Forward:
        """The passes of a model from `load` that is not trained. At ZeRO 3 they are collectives."""
        model.requires_grad_(False)
        if not self.shards_weights:
            return Forward(model.to(self.group.device), self.group.device)
        forward = Forward(model, self.group.device, self._engine(model, None))
        forward.is_sharing = False  # Every rank must make the same passes.
        return forward

    def gathered(self, weights: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, torch.Tensor]]:
        """Gathers these weights one at a time, since all may not fit. Each is valid until the next."""
        deepspeed = _deepspeed(self.group.device, self.group.placement, self.group.backend)
        for name, weight in weights:
            with deepspeed.zero.GatheredParameters([weight]):
                yield name, weight.detach()

    def _engine(self, model: Any, optimizer: torch.optim.Optimizer | None) -> Any:
        deepspeed = _deepspeed(self.group.device, self.group.placement, self.group.backend)
        config = self._config()
        engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config, dist_init_required=False)[0]
        self._set_timeout(dist.group.WORLD)
        self._set_timeout(engine.data_parallel_group)  # A copy of the world, which does not inherit its timeout.
        return engine

    def _set_timeout(self, group: Any) -> None:
        group.set_timeout(timedelta(seconds=self.settings.timeout_s))

    def _config(self) -> dict[str, Any]:
        settings = self.settings
        bucket = _BUCKETS[self.group.device.type]
        zero: dict[str, Any] = {
            "stage": settings.zero,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "stage3_prefetch_bucket_size": bucket,
        }
        if settings.offload != "none":
            zero["offload_optimizer"] = {"device": "cpu"}
        if settings.offload == "all":
            zero["offload_param"] = {"device": "cpu"}
        return {
            "train_micro_batch_size_per_gpu": settings.micro_batch,
            "gradient_accumulation_steps": 1,
            "gradient_clipping": settings.max_grad_norm,
            "bf16": {"enabled": self.dtype == torch.bfloat16},
            "zero_optimization": zero,
            "zero_force_ds_cpu_optimizer": False,
        }


def set_step_settings(engine: Any, settings: TrainSettings, lr: float) -> None:
    for group in engine.optimizer.param_groups:
        group.update(lr=lr, betas=(settings.beta1, settings.beta2), weight_decay=settings.weight_decay)
    # The engine clips without ZeRO, and the optimizer with it, whose own value a checkpoint would bring back.
    engine._config.gradient_clipping = engine.optimizer.clip_grad = settings.max_grad_norm
