"""Starts DeepSpeed in a process group that is already there."""

import logging
import os
import warnings
from functools import cache
from typing import Any

import torch

from ...schemas.settings import TrainSettings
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


def start_engine(model: Any, settings: TrainSettings, group: ProcessGroup, dtype: torch.dtype) -> Any:
    deepspeed = _deepspeed(group.device, group.placement, group.backend)
    bucket = _BUCKETS[group.device.type]
    config = {
        "train_micro_batch_size_per_gpu": settings.micro_batch,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.max_grad_norm,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "zero_optimization": {
            "stage": settings.zero,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
            "stage3_prefetch_bucket_size": bucket,
        },
    }
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad], lr=0)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config, dist_init_required=False)[0]
    if settings.zero == 0:  # In bf16 it has taken an empty step, which Adam's bias correction would count.
        optimizer.state.clear()
    return engine


def set_step_settings(engine: Any, settings: TrainSettings, lr: float) -> None:
    for group in engine.optimizer.param_groups:
        group.update(lr=lr, betas=(settings.beta1, settings.beta2), weight_decay=settings.weight_decay)
    # The engine clips without ZeRO, and the optimizer with it, whose own value a checkpoint would bring back.
    engine._config.gradient_clipping = engine.optimizer.clip_grad = settings.max_grad_norm


def gathered(parameters: list[Any], group: ProcessGroup) -> Any:
    """A context in which these parameters are unsharded, as ZeRO 3 does not keep them. All ranks must enter it."""
    return _deepspeed(group.device, group.placement, group.backend).zero.GatheredParameters(parameters)
