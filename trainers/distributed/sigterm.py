"""SIGTERM on a rank other than 0. Slurm and torchrun signal every rank, and a checkpoint needs them all."""

import signal

_was_received = False


def _note(*_: object) -> None:
    global _was_received
    _was_received = True


def defer() -> None:
    """From now on, SIGTERM does not end this process. It is only noted, for rank 0 to act on."""
    signal.signal(signal.SIGTERM, _note)


def was_received() -> bool:
    return _was_received
