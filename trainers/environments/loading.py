"""Loads the environments that `env` and `envs` name, and checks them before a model is loaded."""

import inspect
import logging
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from ...plugins.loading import load_object
from ...schemas.errors import BadInput, suggest
from ...schemas.facts import Task
from ...schemas.settings import EnvSettings, Settings
from ...schemas.task_rows import TaskSet
from .adapter import Adapter
from .harbor.adapter import HarborAdapter
from .lookup import Lookup
from .mcp_servers import McpAdapter
from .openenv_server import OpenEnvAdapter
from .own_agent import AGENT, OwnAgent
from .protocol import Environment
from .python_tools import FunctionsAdapter, TrlAdapter
from .qa import QuestionAnswering
from .simulated_user import UserAdapter

logger = logging.getLogger("rubricdb")

_CLASSES: dict[str, Any] = {"qa": QuestionAnswering, "lookup": Lookup}
_ADAPTERS: dict[str, type[Adapter]] = {
    AGENT: OwnAgent,
    "tools": FunctionsAdapter,
    "trl": TrlAdapter,
    "mcp": McpAdapter,
    "openenv": OpenEnvAdapter,
    "harbor": HarborAdapter,
}


class EnvFactory(NamedTuple):
    """Makes a new environment for each rollout."""

    make: Callable[[], Environment]
    settings: EnvSettings


class _ClassAdapter(Adapter):
    """A class that follows the `Environment` protocol: a built-in one, or the user's."""

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        name = settings.name
        self.has_tools = name not in _CLASSES
        self._class = _CLASSES.get(name) or load_object(name, f"{where}.name", folder)
        if not callable(self._class):
            raise BadInput(f"{where}.name: {name} is not a class.")
        missing = [method for method in ("reset", "step") if not hasattr(self._class, method)]
        if missing and inspect.isclass(self._class):
            raise BadInput(f"{where}.name: {name} has no {' and no '.join(missing)}. See docs/environments.md.")
        try:
            inspect.signature(self._class).bind(**settings.options)
        except TypeError as error:
            raise BadInput(f"{where}.options: these do not fit {name}: {error}.") from None

    def make(self) -> Any:
        return self._class(**deepcopy(self.settings.options))

    def problem_with(self, task: Task) -> str | None:
        return self._ask("problem_with", task)

    def why_unscored(self, task: Task) -> str | None:
        return self._ask("why_unscored", task)

    def _ask(self, check: str, task: Task) -> str | None:
        """What the class objects to in a task, if it has that check."""
        return getattr(self._class, check)(task) if hasattr(self._class, check) else None


def _load_adapter(settings: EnvSettings, where: str, folder: Path) -> Adapter:
    name = settings.name
    built_in = [*_CLASSES, *_ADAPTERS]
    if name not in built_in and ":" not in name:
        hint = suggest(name, built_in) or f" Choose from {', '.join(built_in)}, or name your own as module:Class."
        raise BadInput(f"{where}.name: there is no environment {name!r}.{hint}")
    return _ADAPTERS.get(name, _ClassAdapter)(settings, where, folder)


class Environments:
    """A run's environments, by name. `env` takes every task if `envs` is empty, and else those that name none."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        by_name: dict[str | None, EnvSettings] = {**settings.envs}
        if not settings.envs or settings.env.name != EnvSettings().name or settings.env.options:
            by_name[None] = settings.env
        self._adapters = {
            name: _load_adapter(own, "env" if name is None else f"envs.{name}", folder) for name, own in by_name.items()
        }
        for adapter in self._adapters.values():
            adapter.task_files = settings.tasks
        for name, adapter in self._adapters.items():
            if adapter.settings.user:
                self._adapters[name] = UserAdapter(adapter, settings.judges, folder)

    def _name_for(self, task: Task) -> str | None:
        is_plain = len(self._adapters) == 1 and (None in self._adapters or task.environment is None)
        return next(iter(self._adapters)) if is_plain else task.environment

    def env_factory(self, task: Task, *, with_user: bool = True) -> EnvFactory:
        name = self._name_for(task)
        if name not in self._adapters:
            raise BadInput(f"The task {task.id!r} is for the environment {name!r}, which is no longer under 'envs'.")
        adapter = self._adapters[name]
        if isinstance(adapter, UserAdapter) and not with_user:
            adapter = adapter.inner
        return EnvFactory(adapter.make, adapter.settings_for(task))

    def require_ready(self) -> None:
        """Refuses to start without the servers and the sandboxes that the environments need."""
        for adapter in self._adapters.values():
            adapter.require_ready()

    def require_runnable(self, tasks: TaskSet, scored: Collection[str]) -> None:
        """Refuses a task that cannot be rolled out, or has no reward though it is among those to be `scored`."""
        names = [name for name in self._adapters if name]
        unused_answers: list[str] = []
        for id_, task in tasks.tasks.items():
            name = self._name_for(task)
            if name not in self._adapters:
                hint = (name and suggest(name, names)) or f" Choose from {', '.join(names)}."
                said = f"there is no environment {name!r} under 'envs'" if name else "the task names no 'environment'"
                raise BadInput(f"{tasks.places[id_]}: {said}.{hint}")
            problem = self._adapters[name].problem_with(task)
            if problem:
                raise BadInput(f"{tasks.places[id_]}: {problem}.")
            why_unscored = self._adapters[name].why_unscored(task)
            if why_unscored and id_ in scored:
                raise BadInput(f"{tasks.places[id_]}: {why_unscored}.")
            if why_unscored and task.answer:
                unused_answers.append(f"{tasks.places[id_]}: {why_unscored}")
        if unused_answers:
            count = f"{len(unused_answers):,} of {len(tasks.tasks):,}"
            logger.warning("%s tasks get no reward for their answer. The first is %s.", count, unused_answers[0])

    def require_fit_for_a_generator(self, tasks: Iterable[Task]) -> None:
        for adapter in (self._adapters.get(self._name_for(task)) for task in tasks):
            if adapter and not adapter.plays_written_tasks:
                raise BadInput(
                    f"{adapter.where}.name: {adapter.settings.name!r} cannot play the tasks that a Generator writes, "
                    "which have no folder and no tests. Choose a recipe with no Generator."
                )

    def without_tools(self, tasks: Iterable[Task]) -> str | None:
        """The name of an environment of these tasks that is known to have no tools."""
        used = (self._adapters[self._name_for(task)] for task in tasks)
        return next((adapter.settings.name for adapter in used if not adapter.has_tools), None)
