"""A rank that `Followers` started. Its arguments are its number, the number of ranks, and where they meet."""

import os
import signal
import sys
import threading

from .place import Place


def _end_with_the_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_the_parent, daemon=True).start()
    signal.signal(signal.SIGINT, lambda *_: None)  # A Ctrl-C is rank 0's to handle.
    rank, size = int(sys.argv[1]), int(sys.argv[2])
    from .crew import follow

    follow(Place(rank, size, rank, size, sys.argv[3]))


if __name__ == "__main__":
    main()
