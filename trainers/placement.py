"""A process's rank and world size."""

import os
from typing import NamedTuple


class Placement(NamedTuple):
    """A rank's place among the others.

    `store_file` is the rendezvous of ranks that `LocalLauncher` started. Under `torchrun` or `deepspeed` there is none.
    """

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1
    store_file: str | None = None


def placement_from_launcher() -> Placement | None:
    """The placement that `torchrun` or `deepspeed` gave this process, if one of them started several ranks."""
    size = int(os.environ.get("WORLD_SIZE") or 1)
    if size == 1 or "RANK" not in os.environ or "MASTER_ADDR" not in os.environ:
        return None
    local_size = int(os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("LOCAL_SIZE") or 1)
    return Placement(int(os.environ["RANK"]), size, int(os.environ.get("LOCAL_RANK", 0)), local_size)
