"""Starts DeepSpeed on one rank, with nothing listening beyond this host."""

import atexit
import logging
import os
import shutil
import socket
import tempfile
from functools import cache
from typing import Any

import torch
import torch.distributed

from ...schemas.settings import TrainSettings

_BUCKET = 5_000_000  # DeepSpeed's own buckets take gigabytes, whatever the model's size.


@cache
def _deepspeed(device: torch.device) -> Any:
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    os.environ.update(DS_ACCELERATOR=device.type, GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    import deepspeed  # It reads the variables above as it is imported.

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    # One rank has no use for shared-memory collectives, which take most of a minute to compile.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # pyright: ignore[reportAttributeAccessIssue]
    backend = "nccl" if device.type == "cuda" else "gloo"
    if not torch.distributed.is_initialized():
        # A file, since the default rendezvous listens on every interface.
        folder = tempfile.mkdtemp(prefix="rubricdb-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        torch.distributed.init_process_group(backend, init_method=f"file://{folder}/store", rank=0, world_size=1)
        atexit.register(torch.distributed.destroy_process_group)
    deepspeed.init_distributed(backend, auto_mpi_discovery=False, verbose=False)
    return deepspeed


def start_engine(model: Any, settings: TrainSettings, device: torch.device, dtype: torch.dtype) -> Any:
    deepspeed = _deepspeed(device)
    config = {
        "train_micro_batch_size_per_gpu": settings.micro_batch,
        "gradient_accumulation_steps": 1,
        "gradient_clipping": settings.max_grad_norm,
        "bf16": {"enabled": dtype == torch.bfloat16},
        "zero_optimization": {
            "stage": settings.zero,
            "reduce_bucket_size": _BUCKET,
            "allgather_bucket_size": _BUCKET,
            "stage3_prefetch_bucket_size": _BUCKET,
        },
    }
    optimizer = torch.optim.AdamW([parameter for parameter in model.parameters() if parameter.requires_grad])
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config, dist_init_required=False)[0]


def gathered(parameters: list[Any], device: torch.device) -> Any:
    """A context in which these are whole, which under ZeRO 3 they otherwise are not."""
    return _deepspeed(device).zero.GatheredParameters(parameters)
