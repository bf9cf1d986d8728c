"""The ranks' process groups, and collectives of Python objects. On one host, nothing listens beyond it."""

import atexit
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ...schemas.errors import BadInput, RubricdbError
from ..placement import Placement

_THIS_HOST = ("127.0.0.1", "localhost")
_WHILE_RANK_0_WORKS = timedelta(days=30)


def pick_device(placement: Placement | None = None) -> torch.device:
    placement = placement or Placement()
    if not torch.cuda.is_available():
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if placement.local_size > count:
        raise BadInput(f"train.ranks: {placement.local_size} ranks need a GPU each, and this host shows {count}.")
    return torch.device("cuda", placement.local_rank)


def _rendezvous(placement: Placement) -> dict[str, Any]:
    """How `init_process_group` finds the other ranks. PyTorch's own way listens on every interface."""
    launched = placement.size > 1 and placement.store_file is None
    if launched and os.environ["MASTER_ADDR"] not in _THIS_HOST:
        return {"init_method": "env://"}
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    os.environ["GLOO_SOCKET_IFNAME"] = loopback
    os.environ.setdefault("NCCL_SOCKET_IFNAME", loopback)  # A vLLM server on another host needs another.
    if not launched:
        folder = tempfile.mkdtemp(prefix="rubricdb-") if placement.store_file is None else None
        if folder:
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
        return {"store": dist.FileStore(placement.store_file or f"{folder}/store", placement.size)}  # pyright: ignore[reportPrivateImportUsage]
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True":
        return {"init_method": "env://"}
    port = int(os.environ["MASTER_PORT"])
    listening = socket.create_server(("127.0.0.1", port)).detach() if placement.rank == 0 else None
    store = dist.TCPStore  # pyright: ignore[reportPrivateImportUsage]
    return {"store": store("127.0.0.1", port, placement.size, placement.rank == 0, master_listen_fd=listening)}


class ProcessGroup:
    """This rank's device, and its link to the others. Making one waits for all the other ranks to make theirs."""

    def __init__(self, placement: Placement | None = None) -> None:
        self.placement = placement = placement or Placement()
        self.rank = placement.rank
        self.size = placement.size
        self.device = pick_device(placement)
        self.backend = "nccl" if self.device.type == "cuda" else "gloo"
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        if placement.local_size > 1 and "OMP_NUM_THREADS" not in os.environ:
            torch.set_num_threads(max(1, torch.get_num_threads() // placement.local_size))
        if not dist.is_initialized():
            # Unless it is told the device, NCCL warns at a barrier. That has been tried on one rank only.
            alone = self.device if self.backend == "nccl" and self.size == 1 else None
            rendezvous = _rendezvous(placement)
            dist.init_process_group(self.backend, rank=self.rank, world_size=self.size, device_id=alone, **rendezvous)
            if self.size == 1:
                atexit.register(dist.destroy_process_group)
        elif dist.get_world_size() != self.size:
            raise BadInput("train.ranks: this process has trained with another number of ranks. Start a new one.")
        # Calls and results go over gloo, since NCCL would hold a GPU while it waits, and soon give up.
        self._control: Any = dist.new_group(backend="gloo", timeout=_WHILE_RANK_0_WORKS) if self.size > 1 else None

    def _barrier(self) -> None:
        """Waits for all ranks by polling, since a wait inside gloo is deaf to Ctrl-C and this one can be long."""
        barrier: Any = dist.barrier(self._control, async_op=True)
        pause_s = 0.0005
        while not barrier.is_completed():
            pause_s = min(2 * pause_s, 0.02)
            time.sleep(pause_s)
        barrier.wait()

    def scatter(self, values: Sequence[Any] | None = None) -> Any:
        """Rank 0 gives a value for each rank, and each gets its own."""
        if self.size == 1:
            return values[0] if values else None
        self._barrier()
        own = [None]
        dist.scatter_object_list(own, None if values is None else list(values), src=0, group=self._control)
        return own[0]

    def gather(self, value: Any) -> list[Any]:
        """Rank 0 gets every rank's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.gather_object(value, values if self.rank == 0 else None, dst=0, group=self._control)
        return values

    def all_gather(self, value: Any) -> list[Any]:
        """Every rank gets every rank's value."""
        values = [value] * self.size
        if self.size > 1:
            self._barrier()
            dist.all_gather_object(values, value, group=self._control)
        return values

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """Raises on every rank if the block fails on one. Else the others would hang in the next collective."""
        try:
            yield
        except RubricdbError as error:
            self.all_gather(error)
            raise
        for error in self.all_gather(None):
            if error:
                raise error

    def leave(self) -> None:
        if self.size > 1:
            dist.barrier(self._control)
            dist.destroy_process_group()
            # Gloo's threads end only with the last reference. One that frees a tensor as Python exits aborts it.
            self._control = None
