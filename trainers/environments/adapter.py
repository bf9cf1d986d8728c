"""What the built-in environments have beyond the public `Environment` protocol."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...schemas.facts import Task
from ...schemas.settings import EnvSettings, TaskFiles
from ...schemas.values import Message


class Adapter(ABC):
    """What an `env.name` stands for. It checks its options when it is made, and makes an environment for each rollout.

    One is made for each step, so that must be cheap. `where` is its place in the config: `env`, or `envs.NAME`.
    """

    has_tools = True  # Or may have.
    plays_written_tasks = True  # Those that a Generator writes.
    task_files: TaskFiles | None = None  # The config's `tasks`, which is set once the adapter is made.

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        self.settings = settings
        self.where = where
        self.folder = folder

    @abstractmethod
    def make(self) -> Any:
        """A new environment. This is called in the rollout's own thread."""

    def settings_for(self, task: Task) -> EnvSettings:
        """The limits that the scheduler holds a rollout of this task to."""
        return self.settings

    def problem_with(self, task: Task) -> str | None:
        """Why the task cannot be played, if it cannot."""
        return None

    def why_unscored(self, task: Task) -> str | None:
        """Why the task will get no reward, if that is known."""
        return None

    def require_ready(self) -> None:
        """Raises `BadInput` if a server or a sandbox that it needs is not there. Called once, before a run."""
        return None


class StillWaiting(Exception):
    """From `reset`: other rollouts hold what this one needs. It is closed and made anew, with a new deadline."""


class Score(NamedTuple):
    """What a rollout earned. `details` are recorded with it."""

    reward: float | None = None
    terms: Mapping[str, float] | None = None
    details: Mapping[str, Any] | None = None


class ScoredAtTheEnd(ABC):
    """An environment that scores the finished rollout, also one that ran out of turns or tokens."""

    @abstractmethod
    async def score(self, messages: list[Message]) -> Score:
        """What is added to the steps' rewards. `messages` is the whole transcript."""
