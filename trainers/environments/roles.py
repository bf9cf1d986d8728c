"""The environment for a request, by its role: the task's own, that one's tools alone, or a single reply."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...plugins.worker import called
from ...schemas.calls import RolloutRequest
from ...schemas.errors import BadInput
from ...schemas.facts import Task
from ...schemas.parts import SelfPlayLifecycle
from ...schemas.settings import EnvSettings, Settings
from ...schemas.values import Message
from .loading import EnvFactory, Environments
from .own_agent import AGENT
from .protocol import Environment, Step, as_step, close_environment, opening_messages
from .qa import QuestionAnswering

_NO_MORE = "No more tool calls. Reply with the JSON object now."


class GeneratorEnvironment:
    """Lets the Generator call another environment's tools. It starts from its brief, and ends with no tool call."""

    def __init__(self, inner: Environment, rounds: int, *, needs_tools: bool = True) -> None:
        self._inner = inner
        self._rounds_left = rounds
        self._needs_tools = needs_tools
        self.tools: Sequence[Mapping[str, Any]] = ()

    async def reset(self, task: Task, seed: int) -> list[Message]:
        await called(self._inner.reset, task, seed)
        self.tools = getattr(self._inner, "tools", ())
        if self._needs_tools and not self.tools:
            raise BadInput("it has no tools for the Generator to explore. See reward.grounding")
        return opening_messages(task)

    async def step(self, message: Message) -> Step:
        if not message.get("tool_calls") or not self._rounds_left:
            return Step(done=True)
        results = as_step(await called(self._inner.step, message))
        if not results.messages:
            return Step(done=True)
        self._rounds_left = 0 if results.done else self._rounds_left - 1
        if self._rounds_left:
            return Step(results.messages)
        return Step([*results.messages, {"role": "user", "content": _NO_MORE}])

    async def close(self) -> None:
        await close_environment(self._inner)


def env_factory_for(environments: Environments, settings: Settings, request: RolloutRequest) -> EnvFactory:
    if request.role == "writer":
        return EnvFactory(QuestionAnswering, EnvSettings())
    env_factory = environments.env_factory(request.task, with_user=request.role != "generator")
    if request.role != "generator":
        return env_factory
    if env_factory.settings.name == AGENT:  # Its tools are out of reach, so the Generator writes from its brief.
        env_factory = EnvFactory(QuestionAnswering, EnvSettings())
    rounds = getattr(settings.lifecycle, "tool_rounds", SelfPlayLifecycle().tool_rounds)
    needs_tools = getattr(settings.reward, "grounding", False)
    limits = env_factory.settings.model_copy(update={"max_turns": rounds + 1})
    return EnvFactory(lambda: GeneratorEnvironment(env_factory.make(), rounds, needs_tools=needs_tools), limits)
