"""Runs a user's agent for one rollout: a command in processes of its own, or a function in a thread."""

import asyncio
import inspect
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Awaitable, Callable, Sequence
from itertools import dropwhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from ...plugins.call_thread import CallThread
from ...plugins.worker import Worker
from ...schemas.errors import CallFailed, describe
from ...schemas.facts import Task

LARGEST_RESULT = 2**20
_OUTPUT_KEPT = 1500
_TASK_FIELDS = {"id", "prompt", "answer", "messages", "types", "environment", "data"}
_SUPERVISOR = Path(__file__).with_name("supervisor.py")


class Assignment(NamedTuple):
    """What an agent is given. A function takes those of these that it names."""

    task: Task
    seed: int
    base_url: str
    api_key: str


# Is given the end of what the agent printed, or of its traceback, once it has ended.
OnOutput = Callable[[str], object]
# Runs the agent to its end and returns its result, or raises `CallFailed`. Cancelling it ends the agent.
Program = Callable[[Assignment, OnOutput], Awaitable[Any]]


async def run_command(command: Sequence[str], folder: Path, assignment: Assignment, on_output: OnOutput) -> Any:
    """Runs the command in `folder`, and returns what it wrote to RUBRICDB_RESULT, if anything."""
    with tempfile.TemporaryDirectory(prefix="rubricdb-agent-", ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        (scratch / "task.json").write_text(json.dumps(assignment.task.model_dump(include=_TASK_FIELDS)), "ascii")
        with (scratch / "output.txt").open("w+b") as output:
            supervisor = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", _SUPERVISOR, *command),
                cwd=folder,
                env=os.environ | _variables(assignment, scratch),
                stdin=asyncio.subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            assert supervisor.stdin is not None
            try:
                await supervisor.wait()
            finally:
                supervisor.stdin.close()
                status = await supervisor.wait()
                output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_KEPT))
                on_output(output.read(_OUTPUT_KEPT).decode(errors="replace"))
        if status:
            raise CallFailed(f"it exited with status {status}")
        return _read_result(scratch / "result.json")


def _variables(assignment: Assignment, scratch: Path) -> dict[str, str]:
    host = urlsplit(assignment.base_url).hostname
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), host]))
    return {
        "OPENAI_BASE_URL": assignment.base_url,
        "OPENAI_API_BASE": assignment.base_url,  # Its older name, which some frameworks read first.
        "OPENAI_API_KEY": assignment.api_key,
        "RUBRICDB_TASK": str(scratch / "task.json"),
        "RUBRICDB_RESULT": str(scratch / "result.json"),
        "RUBRICDB_SEED": str(assignment.seed),
        "no_proxy": direct,
        "NO_PROXY": direct,
    }


def _read_result(path: Path) -> Any:
    if not path.exists():
        return None
    if not path.is_file() or path.stat().st_size > LARGEST_RESULT:
        raise CallFailed(f"RUBRICDB_RESULT should be a file of at most {LARGEST_RESULT:,} bytes")
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CallFailed(f'RUBRICDB_RESULT should hold JSON such as {{"reward": 1.0}}: {error}') from None


async def run_function(
    function: Callable[..., Any], parameters: Sequence[str], assignment: Assignment, on_output: OnOutput
) -> Any:
    """Calls the function with these fields of the assignment. It gets a thread of its own, since it may block."""
    arguments = {name: getattr(assignment, name) for name in parameters}
    try:
        with CallThread() as thread:
            (result,) = await thread.call(lambda: [function(**arguments)])  # In a list, or it would be awaited here.
        return await _in_a_loop_of_its_own(result) if inspect.isawaitable(result) else result
    except (Exception, SystemExit) as error:
        on_output(_agents_traceback(error)[-_OUTPUT_KEPT:])
        raise CallFailed(f"it raised {describe(error)}") from error


def _agents_traceback(error: BaseException) -> str:
    """Where the agent's function raised, without the frames that called it."""
    callers = {__file__, inspect.getfile(CallThread), inspect.getfile(Worker)}
    frames = dropwhile(lambda frame: frame.filename in callers, traceback.extract_tb(error.__traceback__))
    return "".join(traceback.format_list(list(frames)))


async def _in_a_loop_of_its_own(awaitable: Awaitable[Any]) -> Any:
    """Awaits it elsewhere, or a blocking client within it would keep its own call from being answered."""
    worker = Worker()
    try:
        return await asyncio.wrap_future(worker.start(lambda: awaitable))
    finally:
        worker.stop()
