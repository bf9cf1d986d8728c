"""From `env.name` to something that makes environments, checked before a model is loaded."""

import inspect
from collections.abc import Callable, Iterable
from copy import deepcopy
from pathlib import Path
from typing import Any

from ...plugins.loading import load_object
from ...schemas.errors import BadInput, suggest
from ...schemas.settings import EnvSettings
from ...schemas.task_rows import TaskSet
from .lookup import Lookup
from .protocol import Environment
from .qa import QuestionAnswering

_BUILT_IN: dict[str, Any] = {"qa": QuestionAnswering, "lookup": Lookup}


def environment_factory(settings: EnvSettings, folder: Path, task_sets: Iterable[TaskSet]) -> Callable[[], Environment]:
    name = settings.name
    if name not in _BUILT_IN and ":" not in name:
        hint = suggest(name, _BUILT_IN) or f" Choose from {', '.join(_BUILT_IN)}, or name your own as module:Class."
        raise BadInput(f"env.name: there is no environment {name!r}.{hint}")
    kind = _BUILT_IN.get(name) or load_object(name, "env.name", folder)
    if not callable(kind):
        raise BadInput(f"env.name: {name} is not a class.")
    if missing := [method for method in ("reset", "step") if inspect.isclass(kind) and not hasattr(kind, method)]:
        raise BadInput(f"env.name: {name} has no {' and no '.join(missing)}. See docs/training.md.")
    try:
        inspect.signature(kind).bind(**settings.options)
    except TypeError as error:
        raise BadInput(f"env.options: these do not fit {name}: {error}.") from None
    if problem_with := getattr(kind, "problem_with", None):
        for tasks in task_sets:
            for id_, task in tasks.tasks.items():
                if problem := problem_with(task):
                    raise BadInput(f"{tasks.places[id_]}: {problem}.")
    return lambda: kind(**deepcopy(settings.options))  # pyright: ignore[reportReturnType]
