"""Calls users' functions from async code, without letting a plain one block the event loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, Self


class CallThread:
    """One thread, with no event loop, that runs plain functions in turn.

    So they may call `asyncio.run`, and share what is bound to a thread, such as a SQLite connection. Unlike an
    executor's, the thread never keeps the process from ending.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._calls.put(None)

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    async def call(self, function: Callable[..., Any], /, **arguments: Any) -> Any:
        """The function's result. An async function runs in the caller's task."""
        future: Future[Any] = Future()
        self._calls.put((partial(function, **arguments), future))
        result, error = await asyncio.wrap_future(future)
        if error is not None:
            raise error
        return await result if inspect.isawaitable(result) else result

    def wait_for(self, future: Future[Any]) -> Any:
        """The future's result, for a function in this thread. Other calls are made meanwhile, as it may need them."""
        future.add_done_callback(lambda _: self._calls.put((lambda: None, Future())))
        self._serve(until=future.done)
        return future.result()

    def _serve(self, until: Callable[[], bool] = lambda: False) -> None:
        while not until():
            call = self._calls.get()
            if call is None:
                self._calls.put(None)  # For the outer loop, if this is within `wait_for`.
                return
            function, future = call
            if not future.set_running_or_notify_cancel():
                continue
            try:
                future.set_result((function(), None))
            except BaseException as error:  # As a result, since an asyncio future refuses a StopIteration.
                future.set_result((None, error))
