"""The other ranks as this process's children, for `train.ranks` without a launcher."""

import os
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
    """No checkpoint can be saved without it."""


def interrupt_then_exit(interruption: signal.Signals, has_worked: threading.Event, last_words: str = "") -> None:
    """Lets the main thread close its environments. NCCL and the rendezvous wait out of a signal's reach, though."""
    signal.pthread_kill(threading.main_thread().ident or 0, interruption)
    if not has_worked.wait(_TO_END_S):
        print(last_words, end="", file=sys.stderr, flush=True)
        os._exit(1)


class LocalLauncher:
    """Each ends when its standard input does, so none outlives this process, however that ends."""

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
        self.are_awaited = False
        self._ended = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def loss(self, within_s: float = 0) -> RankLost | None:
        deadline = time.monotonic() + within_s
        while True:
            for rank, process in enumerate(self._processes, 1):
                if (status := process.poll()) is not None:
                    how = f"was killed by signal {-status}, perhaps for want of memory" if status < 0 else "failed"
                    return RankLost(f"Rank {rank} {how}. All that was recorded is kept, and the same command resumes.")
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.05)

    def _watch(self) -> None:
        """Gloo raises when a peer dies, but only once this rank next turns to it."""
        while not self._ended.wait(1):
            if self.are_awaited and (loss := self.loss()) and not self._ended.wait(_TO_NOTICE_S):
                return interrupt_then_exit(signal.SIGINT, self._ended, f"Error: {loss}\n")

    def end(self, *, were_dismissed: bool) -> None:
        self._ended.set()
        for process in self._processes if were_dismissed else ():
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
