"""Broadcasts from the first rank, which alone touches the ledger. Every rank makes these calls, in the same order."""

from collections.abc import Callable
from typing import Any, TypeVar

from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from ...schemas.errors import RubricdbError, RunStopped, describe

T = TypeVar("T")


def is_first_rank() -> bool:
    return PartialState().is_main_process


def send(message: Any) -> None:
    broadcast_object_list([message])


def receive() -> Any:
    (message,) = broadcast_object_list([None])
    if isinstance(message, Exception):
        raise message
    return message


def on_first_rank(work: Callable[[], T]) -> T:
    """Runs `work` on the first rank. Every rank gets its result, or its error."""
    if not is_first_rank():
        return receive()
    try:
        result = work()
    except Exception as error:
        # Else the other ranks would wait for the first until they time out.
        send(error if isinstance(error, RubricdbError) else RunStopped(f"The first rank failed. {describe(error)}"))
        raise
    send(result)
    return result
