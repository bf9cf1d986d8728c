"""The tool-calling loop that the environments `tools`, `trl`, `mcp` and `openenv` share."""

import asyncio
import json
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from ...plugins.call_thread import CallThread
from ...schemas.errors import BadInput
from ...schemas.facts import Rollout, Task
from ...schemas.settings import EnvSettings
from ...schemas.validation import validated
from ...schemas.values import Frozen, Message, is_dict
from .adapter import Adapter, Score, ScoredAtTheEnd
from .answers import is_prose, is_right
from .protocol import Step, opening_messages, why_no_opening
from .reward_function import RewardFunction, final_reply, summed


class ToolFailed(Exception):
    """A call failed, and the rollout can go on: the model reads the message. Any other exception breaks the rollout."""


class Tool(NamedTuple):
    """A tool: the `function` part of its OpenAI schema, and a call from its arguments to its result."""

    schema: Mapping[str, Any]
    call: Callable[[dict[str, Any]], Awaitable[str]]
    source: str  # For messages.
    is_hidden: bool = False  # From the policy. A reward may still call it.


def require_distinct(names_and_sources: Iterable[tuple[str, str]]) -> None:
    sources: dict[str, str] = {}
    for name, source in names_and_sources:
        if name in sources:
            raise BadInput(f"Two tools are named {name!r}: one from {sources[name]}, and one from {source}.")
        sources[name] = source


def text_of_blocks(blocks: Iterable[Mapping[str, Any]]) -> str:
    """Content blocks, MCP's or a chat template's, as text. An image or the like becomes a placeholder."""
    lines = []
    for block in blocks:
        content = block.get("resource") or block
        uri = f" {content['uri']!s:.200}" if content.get("uri") else ""
        lines.append(content["text"] if "text" in content else f"[{block.get('type')}{uri}]")
    return "\n".join(lines)


class ToolOptions(Frozen):
    """The options that all four environments take."""

    system: str = ""
    reward: str | None = None


class ToolAdapter(Adapter):
    """The base of their adapters. It reads the options, and loads the reward."""

    options_type: ClassVar[type[ToolOptions]] = ToolOptions
    for_the_reward: ClassVar[tuple[str, ...]] = ()  # Further parameters that a reward may take.

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self.options: Any = validated(self.options_type, settings.options, f"{where}.options", "option")
        self.reward: RewardFunction | None = None
        if self.options.reward is not None:
            self.reward = RewardFunction(self.options.reward, f"{where}.options.reward", folder, self.for_the_reward)

    def problem_with(self, task: Task) -> str | None:
        return why_no_opening(task)

    def why_unscored(self, task: Task) -> str | None:
        if self.reward or has_checkable_answer(task):
            return None
        problem = "its 'answer' is prose" if task.answer else "it has no 'answer'"
        return f"{problem}, so the environment {self.settings.name!r} needs a function as {self.where}.options.reward"


def has_checkable_answer(task: Task) -> bool:
    return bool(task.answer) and not is_prose(task.answer or "")


class ToolEnvironment(ScoredAtTheEnd):
    """Makes the policy's tool calls, in order, until a reply has none. A subclass says what the tools are."""

    def __init__(self, adapter: ToolAdapter) -> None:
        self._adapter = adapter
        self._resources = AsyncExitStack()
        self._thread = self._resources.enter_context(CallThread())
        self._tools: dict[str, Tool] = {}
        self._is_over = False  # Set by a subclass whose server ends the episode.
        self.tools: Sequence[Mapping[str, Any]] = ()

    @abstractmethod
    async def _open(self, task: Task, seed: int) -> tuple[Sequence[Tool], list[Message]]:
        """The rollout's tools and first messages. What has to be closed goes into `_resources`."""

    async def reset(self, task: Task, seed: int) -> list[Message]:
        self._task = task
        tools, messages = await self._open(task, seed)
        require_distinct((tool.schema["name"], tool.source) for tool in tools)
        self._tools = {tool.schema["name"]: tool for tool in tools}
        self.tools = [{"type": "function", "function": tool.schema} for tool in tools if not tool.is_hidden]
        self._example_replies = sum(message["role"] == "assistant" for message in messages)
        return _with_system(messages, self._adapter.options.system)

    async def step(self, message: Message) -> Step:
        calls = message.get("tool_calls")
        if not calls:
            return Step(done=True)
        results = []
        for call in calls:
            name = call["function"]["name"]
            try:
                content = await self._call_for_the_policy(name, call["function"].get("arguments"))
            except ToolFailed as error:
                content = f"Error: {error}"
            results.append({"role": "tool", "tool_call_id": call.get("id"), "name": name, "content": content})
        return Step(results, done=self._is_over)

    async def _call_for_the_policy(self, name: str, arguments: Any) -> str:
        offered = [tool["function"]["name"] for tool in self.tools]
        if name not in offered:
            raise ToolFailed(f"there is no tool {name!r:.80}. The tools are: {', '.join(offered)}.")
        if self._is_over:
            raise ToolFailed("the episode has ended.")
        try:
            arguments = arguments if is_dict(arguments) else json.loads(arguments or "{}")
        except ValueError:
            arguments = None
        if not is_dict(arguments):
            raise ToolFailed(f"the arguments of {name} must be a JSON object.")
        return await self._tools[name].call(arguments)

    async def score(self, messages: list[Message]) -> Score:
        if self._task.parent is not None:  # A Generator wrote it, so it lacks what a reward reads.
            return Score()
        scores = await self._own_scores()
        if self._adapter.reward:
            scores.append(await self._adapter.reward.score(self._thread, self._offered_to_the_reward(messages)))
        if scores or not has_checkable_answer(self._task):
            return summed(scores)
        return Score(float(is_right(final_reply(messages), self._task.answer or "")))

    async def _own_scores(self) -> list[Score]:
        """What the class or the server itself makes of the rollout, if it scores it."""
        return []

    def _offered_to_the_reward(self, messages: list[Message]) -> dict[str, Any]:
        loop = asyncio.get_running_loop()
        replies = [position for position, message in enumerate(messages) if message["role"] == "assistant"]
        rollout = Rollout(
            id="unrecorded",
            task=self._task.id,
            messages=messages,
            prompt_messages=next(iter(replies[self._example_replies :]), len(messages)),
            tools=[dict(tool) for tool in self.tools],
        )

        def call_tool(name: str, arguments: Mapping[str, Any] | None = None, /, **named: Any) -> Any:
            """The tool's result. An async reward awaits it."""
            if name not in self._tools:
                raise LookupError(f"there is no tool {name!r}. The tools are: {', '.join(self._tools)}")
            call: Any = self._tools[name].call({**(arguments or {}), **named})
            if self._thread.is_current:
                return self._thread.wait_for(asyncio.run_coroutine_threadsafe(call, loop))
            return call

        answer = final_reply(messages)
        return {"task": self._task, "messages": messages, "answer": answer, "rollout": rollout, "call_tool": call_tool}

    async def close(self) -> None:
        await self._resources.aclose()


def with_observation(task: Task, observation: str, separator: str) -> list[Message]:
    """The task's opening messages, with what the environment said first at the end of the last."""
    problem = why_no_opening(task)
    if problem and not observation:
        raise BadInput(f"it gave no text, and {problem}")
    messages = [dict(message) for message in opening_messages(task)]
    content = messages[-1].get("content") or ""
    if isinstance(content, list):
        content = text_of_blocks(content)
    if observation:
        messages[-1]["content"] = content + separator + observation if content else observation
    return messages


def _with_system(messages: list[Message], system: str) -> list[Message]:
    """The messages after a system prompt. It joins the task's own, since many chat templates take only one."""
    if not system:
        return messages
    first = messages[0]
    if first["role"] == "system" and isinstance(first["content"], str):
        return [{**first, "content": f"{system}\n\n{first['content']}"}, *messages[1:]]
    return [{"role": "system", "content": system}, *messages]
