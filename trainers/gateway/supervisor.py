"""A script that runs an agent's command, and then ends every process that the command started.

It stops early when its standard input closes, as it also does if the trainer is killed. It exits with the command's
status, or 128 plus the signal that ended it.
"""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_S = 2.0
_NOT_STARTED = 127


def _end_descendants() -> None:
    end = psutil.Process.terminate
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.Error):
                end(process)
        _, alive = psutil.wait_procs(descendants, timeout=_GRACE_S)
        if end is psutil.Process.kill and alive == descendants:  # Another user's, as after sudo.
            return
        end = psutil.Process.kill


def _wait_for_stdin_to_close() -> None:
    os.read(0, 1)


def supervise(command: list[str]) -> int:
    if sys.platform == "linux":  # So that a daemon whose parent has exited is still found.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        agent = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        print(error, file=sys.stderr)
        return _NOT_STARTED
    is_over = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        is_over.set()

    for wait in (agent.wait, _wait_for_stdin_to_close):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    is_over.wait()
    status = agent.returncode
    _end_descendants()
    if status is None:  # It was stopped early.
        return 1
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
