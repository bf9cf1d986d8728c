"""A rank that `LocalLauncher` started. Its arguments are its rank, the world size and the rendezvous file."""

import os
import signal
import sys
import threading

from ..placement import Placement
from . import sigterm
from .launcher import interrupt_then_exit


def _end_with_the_parent() -> None:
    os.read(0, 1)
    interrupt_then_exit(signal.SIGUSR1, threading.Event())


def main() -> None:
    signal.signal(signal.SIGINT, lambda *_: None)  # A Ctrl-C is rank 0's to handle.
    sigterm.defer()
    signal.signal(signal.SIGUSR1, lambda *_: sys.exit(1))
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    rank, size = map(int, sys.argv[1:3])
    from .trainer import serve

    serve(Placement(rank, size, rank, size, sys.argv[3]))


if __name__ == "__main__":
    main()
