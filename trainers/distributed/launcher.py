"""Starts the other ranks as this process's children, for `train.ranks` without `torchrun` or `deepspeed`."""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress

from ...schemas.errors import RubricdbError
from ..placement import Placement

_TO_NOTICE_S = 3.0
_TO_END_S = 30.0


class RankLost(RubricdbError):
    """A rank has died or hangs. No checkpoint can be saved without it."""


def is_a_collectives_timeout(error: BaseException) -> bool:
    """Gloo has no class for it. NCCL's watchdog ends the process instead of raising."""
    return re.search(r"Timed out waiting \d+ms", str(error)) is not None


def ranks_timed_out(timeout_s: float) -> RankLost:
    return RankLost(
        f"A rank kept the others waiting for more than train.timeout_s, {timeout_s:g} s. Raise that if it was only "
        "slow. All that was recorded is kept, and the same command resumes."
    )


def interrupt_then_exit(interruption: signal.Signals, has_unwound: threading.Event, message: str = "") -> None:
    """Signals the main thread, so that it closes its environments, and exits if it has not unwound in time.

    A wait inside NCCL or the rendezvous is out of a signal's reach.
    """
    signal.pthread_kill(threading.main_thread().ident or 0, interruption)
    if not has_unwound.wait(_TO_END_S):
        print(message, end="", file=sys.stderr, flush=True)
        os._exit(1)


class LocalLauncher:
    """Ranks 1 and up. Each exits when its standard input closes, so none outlives this process, however that ends."""

    def __init__(self, size: int) -> None:
        self._folder = tempfile.mkdtemp(prefix="rubricdb-")
        self.placement = Placement(0, size, 0, size, f"{self._folder}/store")
        command = [sys.executable, "-P", "-m", __package__ or ""]
        self._processes = [
            subprocess.Popen(
                [*command, str(rank), str(size), f"{self.placement.store_file}"], stdin=subprocess.PIPE, stdout=2
            )
            for rank in range(1, size)
        ]
        self.is_awaited = False
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def lost_rank(self, within_s: float = 0) -> RankLost | None:
        deadline = time.monotonic() + within_s
        while True:
            for rank, process in enumerate(self._processes, 1):
                status = process.poll()
                if status is not None:
                    how = f"was killed by signal {-status}, perhaps for want of memory" if status < 0 else "failed"
                    return RankLost(f"Rank {rank} {how}. All that was recorded is kept, and the same command resumes.")
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.05)

    def _watch(self) -> None:
        """Interrupts rank 0 if a rank that it waits for has died. Gloo raises only at the next collective."""
        while not self._ended.wait(1):
            lost = self.lost_rank() if self.is_awaited else None
            if lost and not self._ended.wait(_TO_NOTICE_S):
                return interrupt_then_exit(signal.SIGINT, self._ended, f"Error: {lost}\n")

    def end(self, *, were_told_to_exit: bool) -> None:
        self._ended.set()
        if were_told_to_exit:
            for process in self._processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TO_END_S)
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.close()
        for process in self._processes:
            try:
                process.wait(_TO_END_S)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
