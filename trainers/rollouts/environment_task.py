"""Runs an environment's methods in one asyncio task, as a context that is held from `reset` to `close` needs."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from ...plugins.worker import Worker, called
from ...schemas.errors import innermost


def _settle(set_outcome: Callable[[Any], None], outcome: Any) -> None:
    with suppress(InvalidStateError):  # Its caller has given up on it.
        set_outcome(outcome)


class EnvironmentTask:
    """One task, in a thread of its own, that makes calls in turn. Cancelling a call's future interrupts only that call.

    `close` is the environment's. It is also called if a task group that the environment holds open fails.
    """

    def __init__(self, close: Callable[[], Any]) -> None:
        self._close = close
        self._worker = Worker()
        self._calls: asyncio.Queue[tuple[Callable[[], Any], Future[Any]]] = asyncio.Queue()
        self._task: asyncio.Task[Any] | None = None
        self._running: Future[Any] | None = None
        self._is_stopped = False
        self._worker.start(self._serve)

    def start(self, function: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.add_done_callback(self._interrupt_if_cancelled)
        self._worker.call_soon(self._calls.put_nowait, (function, future))
        return future

    def stop(self) -> None:
        self._is_stopped = True
        self._worker.stop()

    def _interrupt_if_cancelled(self, future: Future[Any]) -> None:
        def interrupt() -> None:
            if self._task and self._running is future:
                self._task.cancel()

        if future.cancelled() and not self._is_stopped:
            self._worker.call_soon(interrupt)

    async def _serve(self) -> None:
        self._task = asyncio.current_task()
        try:
            while True:
                await self._run(*await self._calls.get())
        except asyncio.CancelledError:
            if self._is_stopped:
                raise
        # A task group cancels its host when a child fails, until the host leaves it. Leaving raises the cause.
        failure: BaseException = RuntimeError("its task was cancelled, as when one of its background tasks fails")
        try:
            await called(self._close)
        except asyncio.CancelledError:
            pass
        except Exception as error:
            failure = innermost(error)
        if self._running:
            _settle(self._running.set_exception, failure)
        self._worker.start(self._refuse_calls, failure)

    async def _run(self, function: Callable[[], Any], future: Future[Any]) -> None:
        if future.cancelled():
            return
        self._running = future
        try:
            _settle(future.set_result, await called(function))
        except asyncio.CancelledError:
            if self._is_stopped or not future.cancelled():
                raise
            assert self._task is not None
            self._task.uncancel()
        except SystemExit as error:  # It would end the loop.
            _settle(future.set_exception, RuntimeError(f"it called exit({error.code!r})"))
        except Exception as error:
            _settle(future.set_exception, innermost(error))
        self._running = None

    async def _refuse_calls(self, failure: BaseException) -> None:
        while True:
            function, future = await self._calls.get()
            if function == self._close:
                _settle(future.set_result, None)
            else:
                _settle(future.set_exception, failure)
