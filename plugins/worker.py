"""Calls users' functions, plain or async, so that one which hangs can be left behind."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")


class CallTimedOut(Exception):
    """A user's function gave no answer in time."""


async def called(function: Callable[..., Any], *arguments: Any) -> Any:
    result = function(*arguments)
    return await result if inspect.isawaitable(result) else result


class Worker:
    """A thread with an event loop of its own. It never keeps the process from ending."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._tasks: set[asyncio.Task[Any] | None] = set()  # A loop holds them weakly, and one could be collected.
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        self._loop.run_forever()
        self._loop.close()

    def start(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        async def call() -> Any:
            self._tasks.add(asyncio.current_task())
            try:
                return await called(function, *arguments)
            except SystemExit as error:  # It would end the loop, and the caller would wait in vain.
                raise RuntimeError(f"it called exit({error.code!r})") from error
            finally:
                self._tasks.discard(asyncio.current_task())

        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def call_soon(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Has the loop call a plain function, in the order of these calls, and with no task."""
        self._loop.call_soon_threadsafe(function, *arguments)

    def call(self, function: Callable[..., Any], *arguments: Any, timeout_s: float | None = None) -> Any:
        future = self.start(function, *arguments)
        try:
            # Once Polars is imported, Ctrl-C no longer ends a wait that has no timeout.
            if not wait([future], threading.TIMEOUT_MAX if timeout_s is None else timeout_s).done:
                raise CallTimedOut(f"no answer within {timeout_s:g} s")
        finally:
            future.cancel()  # After a Ctrl-C too, or paid calls would go on behind the caller's back.
        return future.result()

    def stop(self) -> None:
        async def wind_down() -> None:
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)
            self._loop.stop()

        asyncio.run_coroutine_threadsafe(wind_down(), self._loop)


@cache
def shared_worker() -> Worker:
    """The one loop that serves all calls, so that users' clients can live across them."""
    return Worker()


def settled(value: Any) -> Any:
    """The value, awaited if it needs that."""
    return shared_worker().call(lambda: value) if inspect.isawaitable(value) else value


def all_settled(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Runs the calls concurrently, on the shared loop."""

    async def gather() -> list[T]:
        return await asyncio.gather(*calls)

    return settled(gather())
