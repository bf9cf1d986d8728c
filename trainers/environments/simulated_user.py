"""`env.user`: a simulated user around another environment, which keeps the tools and the reward."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...judges.llm.endpoint import Endpoint
from ...judges.llm.prompting import read_prompts
from ...judges.llm.user import END_MARKER, LlmUser, Utterance
from ...plugins.worker import called, shared_worker
from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall, Task
from ...schemas.settings import EnvSettings, JudgeSettings
from ...schemas.task_row import last_question
from ...schemas.thinking import without_thinking
from ...schemas.values import Message
from .adapter import Adapter, Score, ScoredAtTheEnd
from .protocol import Step, as_step, close_environment
from .scenario import SCENARIO_FIELDS, has_its_own_opening, scenario_of

_ENDPOINTS: dict[tuple[str, str, str | None], Endpoint] = {}


def shared_endpoint(name: str, judge: JudgeSettings) -> Endpoint:
    """This process's one endpoint for a judge that plays users, so that its limits hold across all that it does."""
    key = name, judge.model_dump_json(exclude={"prompts"}), os.environ.get(judge.api_key_env or "")
    if key not in _ENDPOINTS:
        _ENDPOINTS[key] = Endpoint(judge, name)
    return _ENDPOINTS[key]


class UserAdapter(Adapter):
    """Puts a user around each environment that `inner` makes."""

    def __init__(self, inner: Adapter, judges: Mapping[str, JudgeSettings], folder: Path) -> None:
        super().__init__(inner.settings, inner.where, folder)
        assert inner.settings.user is not None
        name = inner.settings.user.judge
        judge = judges[name]
        prompts = read_prompts(folder / Path(judge.prompts).expanduser() if judge.prompts else None)
        self.inner = inner
        self.has_tools = inner.has_tools
        self.plays_written_tasks = inner.plays_written_tasks
        self._user = LlmUser(shared_endpoint(name, judge), prompts["user"])
        shared_worker()  # Now, or the first rollouts' threads could each start one.

    def make(self) -> Any:
        return WithUser(self.inner.make(), self._user)

    def settings_for(self, task: Task) -> EnvSettings:
        return self.inner.settings_for(task)

    def problem_with(self, task: Task) -> str | None:
        if not scenario_of(task):
            fields = ", ".join(map(repr, SCENARIO_FIELDS))
            return f"the task {task.id!r} has no scenario for {self.where}.user. Give it one of {fields}"
        return self.inner.problem_with(task if has_its_own_opening(task) else _opened_with(task, "Hello."))

    def why_unscored(self, task: Task) -> str | None:
        return self.inner.why_unscored(task)

    def require_ready(self) -> None:
        self.inner.require_ready()


def _opened_with(task: Task, words: str) -> Task:
    messages = task.messages and [*task.messages, {"role": "user", "content": words}]
    return task.model_copy(update={"prompt": words, "messages": messages})


def _said_aloud(message: Message) -> str:
    return without_thinking(last_question([message | {"role": "user"}])).strip()


class WithUser(ScoredAtTheEnd):
    """Gives a message with tool calls to the inner environment, and any other to the user.

    The user is shown only `_talk`, to which nothing is added but what the two sides say to each other.
    """

    def __init__(self, inner: Any, user: LlmUser) -> None:
        self._inner = inner
        self._user = user
        self._scenario = ""
        self._talk: list[Utterance] = []
        self._calls: list[ModelCall] = []
        self._marker: str | None = None
        if hasattr(inner, "guide"):
            self.guide = inner.guide

    @property
    def tools(self) -> Sequence[Mapping[str, Any]]:
        return getattr(self._inner, "tools", ())

    async def reset(self, task: Task, seed: int) -> Any:
        """Unless the task has them, the user's first words are asked for, and become the inner environment's prompt."""
        self._scenario = scenario_of(task)
        for message in task.messages or ():
            if message.get("role") in ("user", "assistant") and not message.get("tool_calls"):
                self._talk.append(Utterance(message["role"] == "user", _said_aloud(message)))
        if not has_its_own_opening(task):
            words = END_MARKER.sub("", await self._ask()).strip()
            if not words:
                raise CallFailed("the simulated user ended the talk before it had said anything")
            task = _opened_with(task, words)
            self._talk.append(Utterance(True, words))
        elif not task.messages:
            self._talk.append(Utterance(True, task.prompt))
        return await called(self._inner.reset, task, seed)

    async def step(self, message: Message) -> Step:
        if message.get("tool_calls"):
            return await called(self._inner.step, message)
        self._talk.append(Utterance(False, _said_aloud(message)))
        words = await self._ask()
        self._talk.append(Utterance(True, words))
        answer = [{"role": "user", "content": words}]
        marker = END_MARKER.search(words)
        if marker is None:
            return Step(answer)
        self._marker = marker[1]
        if isinstance(self._inner, ScoredAtTheEnd):
            return Step(answer, done=True)
        last = as_step(await called(self._inner.step, message))
        return Step(answer, last.reward, True, last.terms)

    async def score(self, messages: list[Message]) -> Score:
        score = await self._inner.score(messages) if isinstance(self._inner, ScoredAtTheEnd) else Score()
        about = {
            "judge": self._user.endpoint.name,
            "ended_with": self._marker,
            "prompt_tokens": sum(call.prompt_tokens or 0 for call in self._calls),
            "completion_tokens": sum(call.completion_tokens or 0 for call in self._calls),
        }
        return score._replace(details={**(score.details or {}), "user": about})

    async def close(self) -> None:
        await close_environment(self._inner)

    async def _ask(self) -> str:
        asking = shared_worker().start(self._user.answer, self._scenario, list(self._talk), self._calls)
        return await asyncio.wrap_future(asking)
