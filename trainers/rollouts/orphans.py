"""Ends this process's helpers if it is killed. vLLM's engine would else live on, and keep its hold on the GPU."""

import subprocess
import sys
from collections.abc import Iterable

_WATCHER = """
import contextlib, os, signal, sys
if not sys.stdin.read():
    for pid in sys.argv[1:]:
        with contextlib.suppress(OSError):
            os.kill(int(pid), signal.SIGTERM)
"""


class OrphanGuard:
    """A process that waits on a pipe from this one. If the pipe closes with nothing said, this one has died."""

    def __init__(self, pids: Iterable[int | None]) -> None:
        command = [sys.executable, "-I", "-S", "-c", _WATCHER, *map(str, pids)]
        self._watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)

    def stand_down(self) -> None:
        self._watcher.communicate(b"They have ended.")
