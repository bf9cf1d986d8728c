"""Ends this process's helpers if it is killed. vLLM's engine would else live on, and keep its hold on the GPU."""

import multiprocessing
import subprocess
import sys
import threading
from contextlib import suppress

_WATCHER = """
import contextlib, os, signal, sys
words = sys.stdin.read().split()
for pid in [] if "ended" in words else words:
    with contextlib.suppress(OSError):
        os.kill(int(pid), signal.SIGTERM)
"""


class OrphanGuard:
    """Covers the children that `multiprocessing` starts during its `with` block, from the moment that they appear.

    The guard is a process that waits on a pipe from this one, and so learns of its death.
    """

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-S", "-c", _WATCHER]
        self._watcher = subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, start_new_session=True)
        self._known = set(multiprocessing.active_children())
        self._block_ended = threading.Event()
        self._looking = threading.Thread(target=self._look, daemon=True)

    def __enter__(self) -> None:
        self._looking.start()

    def __exit__(self, *_: object) -> None:
        self._block_ended.set()
        self._looking.join()

    def _look(self) -> None:
        assert self._watcher.stdin is not None
        is_last = False
        while not is_last:
            is_last = self._block_ended.wait(0.05)
            for child in set(multiprocessing.active_children()) - self._known:
                self._known.add(child)
                with suppress(OSError):
                    self._watcher.stdin.write(f"{child.pid}\n".encode())

    def release(self) -> None:
        self._watcher.communicate(b"ended")
