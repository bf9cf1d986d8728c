"""One rollout of a Harbor task: the policy's shell, and then the verifier."""

import json
import math
import time
from collections.abc import Callable
from contextlib import closing

from ....importers.tasks.harbor_folder import HarborTask
from ....schemas.facts import Task
from ....schemas.values import Message
from ..adapter import Score, ScoredAtTheEnd
from ..protocol import Step, opening_messages
from .results import read_score
from .sandbox import Sandbox

_SHELL = {
    "name": "shell",
    "description": (
        "Runs a bash command in the task's sandbox, which has no network. Files last between calls; `cd` and "
        "variables do not. When the task is done, reply without a call."
    ),
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}


def _command_in(call: Message) -> str | None:
    try:
        command = json.loads(call["function"]["arguments"])["command"]
    except (ValueError, TypeError, KeyError):
        return None
    is_sound = call["function"]["name"] == _SHELL["name"] and isinstance(command, str) and "\0" not in command
    return command if is_sound else None


async def _verified(sandbox: Sandbox) -> Score:
    ran = await sandbox.verify()
    return read_score(sandbox.results, ran, sandbox.task.config.verifier.timeout_sec)


class HarborEnvironment(ScoredAtTheEnd):
    """A shell in a task's sandbox, scored by the task's verifier.

    `turn_s` limits the commands of one reply, and the task's `agent.timeout_sec` those of all replies.
    """

    tools = ({"type": "function", "function": _SHELL},)

    def __init__(
        self,
        find: Callable[[Task], HarborTask],
        sandbox_for: Callable[[HarborTask], Sandbox],
        turn_s: float,
        max_bytes: int,
        system: str,
    ) -> None:
        self._find = find
        self._sandbox_for = sandbox_for
        self._turn_s = turn_s
        self._max_bytes = max_bytes
        self._system = system
        self._sandbox: Sandbox | None = None
        self._left_s = math.inf

    async def reset(self, task: Task, seed: int) -> list[Message]:
        self._sandbox = self._sandbox_for(self._find(task))
        self._left_s = self._sandbox.task.config.agent.timeout_sec or math.inf
        await self._sandbox.build()
        return opening_messages(task, self._system)

    async def step(self, message: Message) -> Step:
        calls = message.get("tool_calls")
        if not calls:
            return Step(done=True)
        began = time.monotonic()
        deadline = began + min(self._turn_s, self._left_s)
        results = []
        for call in calls:
            named = {"tool_call_id": call.get("id"), "name": call["function"]["name"]}
            results.append({"role": "tool", **named, "content": await self._answer(call, deadline)})
        self._left_s -= time.monotonic() - began
        return Step(results, done=self._left_s <= 0)

    async def _answer(self, call: Message, deadline: float) -> str:
        assert self._sandbox is not None
        command = _command_in(call)
        if command is None:
            return "Error: the only tool is `shell`, and it takes `command`, a string."
        if time.monotonic() >= deadline:
            return "[not run: the time was used up]"
        ran = await self._sandbox.run(command, deadline - time.monotonic(), self._max_bytes)
        if ran.status == 0:
            return ran.output or "[no output]"
        ending = f"exit status {ran.status}"
        if ran.status is None:
            ending = f"{'timed out' if ran.timed_out else 'the shell was killed'}, and all processes were ended"
        return f"{ran.output.rstrip()}\n[{ending}]".lstrip("\n")

    async def score(self, messages: list[Message]) -> Score:
        assert self._sandbox is not None
        separate = self._sandbox.task.separate_verifier
        if separate is None:
            score = await _verified(self._sandbox)
        else:
            with closing(self._sandbox_for(separate)) as verifier:
                self._sandbox.end_processes()
                await verifier.build()
                self._sandbox.hand_artifacts_to(verifier)
                score = await _verified(verifier)
        if self._left_s <= 0:
            return score._replace(details={**(score.details or {}), "agent_timed_out": True})
        return score

    async def close(self) -> None:
        sandbox = self._sandbox
        self._sandbox = None
        if sandbox:
            sandbox.close()
