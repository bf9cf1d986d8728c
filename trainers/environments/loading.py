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
from .lookup import Lookup
from .protocol import Environment
from .qa import QuestionAnswering

logger = logging.getLogger("rubricdb")

_BUILT_IN: dict[str, Any] = {"qa": QuestionAnswering, "lookup": Lookup}


class EnvFactory(NamedTuple):
    """Makes a new environment for each rollout."""

    make: Callable[[], Environment]
    settings: EnvSettings


def _load_class(settings: EnvSettings, where: str, folder: Path) -> Any:
    name = settings.name
    if name not in _BUILT_IN and ":" not in name:
        hint = suggest(name, _BUILT_IN) or f" Choose from {', '.join(_BUILT_IN)}, or name your own as module:Class."
        raise BadInput(f"{where}.name: there is no environment {name!r}.{hint}")
    kind = _BUILT_IN.get(name) or load_object(name, f"{where}.name", folder)
    if not callable(kind):
        raise BadInput(f"{where}.name: {name} is not a class.")
    missing = [method for method in ("reset", "step") if not hasattr(kind, method)]
    if missing and inspect.isclass(kind):
        raise BadInput(f"{where}.name: {name} has no {' and no '.join(missing)}. See docs/training.md.")
    try:
        inspect.signature(kind).bind(**settings.options)
    except TypeError as error:
        raise BadInput(f"{where}.options: these do not fit {name}: {error}.") from None
    return kind


def _ask(kind: Any, check: str, task: Task) -> str | None:
    """What an environment's class objects to in a task, if it has that check."""
    return getattr(kind, check)(task) if hasattr(kind, check) else None


class Environments:
    """A run's environments, by name. `env` takes every task if `envs` is empty, and else those that name none."""

    def __init__(self, settings: Settings, folder: Path) -> None:
        self._settings: dict[str | None, EnvSettings] = {**settings.envs}
        if not settings.envs or settings.env.name != EnvSettings().name or settings.env.options:
            self._settings[None] = settings.env
        self._classes = {
            name: _load_class(own, "env" if name is None else f"envs.{name}", folder)
            for name, own in self._settings.items()
        }

    def _name_for(self, task: Task) -> str | None:
        is_plain = len(self._classes) == 1 and (None in self._classes or task.environment is None)
        return next(iter(self._classes)) if is_plain else task.environment

    def env_factory(self, task: Task) -> EnvFactory:
        name = self._name_for(task)
        if name not in self._classes:
            raise BadInput(f"The task {task.id!r} is for the environment {name!r}, which is no longer under 'envs'.")
        settings = self._settings[name]
        return EnvFactory(lambda: self._classes[name](**deepcopy(settings.options)), settings)

    def require_runnable(self, tasks: TaskSet, scored: Collection[str]) -> None:
        """Refuses a task that cannot be rolled out, or has no reward though it is among those to be `scored`."""
        names = [name for name in self._classes if name]
        unused_answers: list[str] = []
        for id_, task in tasks.tasks.items():
            name = self._name_for(task)
            if name not in self._classes:
                hint = (name and suggest(name, names)) or f" Choose from {', '.join(names)}."
                said = f"there is no environment {name!r} under 'envs'" if name else "the task names no 'environment'"
                raise BadInput(f"{tasks.places[id_]}: {said}.{hint}")
            problem = _ask(self._classes[name], "problem_with", task)
            if problem:
                raise BadInput(f"{tasks.places[id_]}: {problem}.")
            why_unscored = _ask(self._classes[name], "why_unscored", task)
            if why_unscored and id_ in scored:
                raise BadInput(f"{tasks.places[id_]}: {why_unscored}.")
            if why_unscored and task.answer:
                unused_answers.append(f"{tasks.places[id_]}: {why_unscored}")
        if unused_answers:
            count = f"{len(unused_answers):,} of {len(tasks.tasks):,}"
            logger.warning("%s tasks get no reward for their answer. The first is %s.", count, unused_answers[0])

    def without_tools(self, tasks: Iterable[Task]) -> str | None:
        """The name of an environment of these tasks that is known to have no tools."""
        used = (self._settings[self._name_for(task)].name for task in tasks)
        return next((name for name in used if name in _BUILT_IN), None)
