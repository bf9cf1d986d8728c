"""SIGTERM, by which Slurm and Kubernetes say that a job is about to lose its machine."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..schemas.errors import Preempted

_MESSAGE = "Stopped by SIGTERM. Every finished step is saved, and the same command resumes from there."


class _Interrupt(KeyboardInterrupt):
    """Unwinds as Ctrl-C does: calls under way are cancelled, environments closed, and answers committed."""


class Preemption:
    """Interrupts the main thread once after a SIGTERM, at the first moment when the weights can still be saved."""

    def __init__(self) -> None:
        self._has_interrupted = False
        self._is_signalled = False
        self._holds = 0
        self._is_safe: Callable[[], bool] = lambda: False

    @contextmanager
    def listening(self, is_safe: Callable[[], bool]) -> Iterator[None]:
        """Handles SIGTERM for the length of the block. While `is_safe` says no, it waits for the end of a hold."""
        if threading.current_thread() is not threading.main_thread():  # Python gives no other thread its signals.
            yield
            return
        self._is_safe = is_safe
        previous = signal.signal(signal.SIGTERM, self._on_signal)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous)
            self._is_signalled = False

    @contextmanager
    def reported(self) -> Iterator[None]:
        """Raises `Preempted` if the block was interrupted, which a library may have turned into an error of its own."""
        try:
            yield
        except BaseException as error:
            if not self._has_interrupted:
                raise
            raise Preempted(_MESSAGE) from error

    @contextmanager
    def held_back(self) -> Iterator[None]:
        """Lets the block end first."""
        self._holds += 1
        try:
            yield
        finally:
            self._holds -= 1
        self._interrupt_if_due()

    def _interrupt_if_due(self) -> None:
        if self._is_signalled and not self._has_interrupted and not self._holds and self._is_safe():
            self._has_interrupted = True
            raise _Interrupt

    def _on_signal(self, *_: object) -> None:
        self._is_signalled = True
        self._interrupt_if_due()
