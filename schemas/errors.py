"""The errors that rubricdb raises on purpose. Each message is meant for a person."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import cast


class RubricdbError(Exception):
    """The base of every error below."""


class BadInput(RubricdbError, ValueError):
    """A file, setting, id or call that cannot be used. Nothing was written."""


class Conflict(BadInput):
    """Something was sent again under the same key or id, with other content."""


class NewerFormat(BadInput):
    """The ledger was written by a newer release."""


class DamagedLedger(RubricdbError):
    """A commit is missing, or is not what was written."""


class LedgerUnreachable(RubricdbError, ConnectionError):
    """A broker or bucket gives no answer, or refuses. What was acknowledged is kept; the rest may be sent again."""


class DriverReplaced(RubricdbError):
    """Another process has taken over the run."""


class RunStopped(RubricdbError):
    """The run cannot make progress. All that it recorded is kept."""


class Preempted(RunStopped):
    """SIGTERM stopped the run."""


class PolicyOutage(RunStopped):
    """The policy's server has stopped answering."""


class CallFailed(RubricdbError):
    """A model behind a URL gave no usable answer. The message is the cause, as it is recorded."""


# What users' code may raise without ending the run. A judge that runs a model's program can meet exit().
USER_CODE_ERRORS = (Exception, SystemExit)


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known words, to append to a message; empty if none is near."""
    by_folded = {name.casefold(): name for name in known}
    nearest = [by_folded[name] for name in get_close_matches(word.casefold(), by_folded, n=3, cutoff=0.6)]
    return f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""


def describe(error: BaseException) -> str:
    """An exception from someone else's code, as a cause to record."""
    if isinstance(error, CallFailed):
        return str(error)
    return f"{type(error).__name__}: {error}"[:2000].removesuffix(": ")


def innermost(error: BaseException) -> BaseException:
    """The first error within a task group's, whose own message names no cause. Any other error is itself."""
    if not isinstance(error, BaseExceptionGroup):
        return error
    group = cast("BaseExceptionGroup[BaseException]", error)
    return innermost(group.exceptions[0])


def missing_extra(packages: Iterable[str], extra: str) -> str:
    return (
        f"This needs {', '.join(packages)}. Install the extra from where rubricdb came: "
        f'pip install ".[{extra}]" in a clone, "FILE.whl[{extra}]" for a wheel, or "rubricdb[{extra}] @ git+URL".'
    )
