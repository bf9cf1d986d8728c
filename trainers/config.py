"""A training config, with every file and function that it names read and checked."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..importers.rubric_file import read_rubrics
from ..importers.task_file import read_tasks
from ..importers.text import read_toml
from ..judges.catalogue import CatalogueReflector
from ..judges.function import FunctionJudge
from ..ledger.plan import Plan
from ..ledger.rules.recipes import resolve_settings
from ..plugins.loading import load_object
from ..schemas.calls import Judge, Policy
from ..schemas.errors import BadInput
from ..schemas.settings import JudgeSettings, Settings
from ..schemas.task_rows import TaskSet
from .environments.loading import environment_factory
from .environments.protocol import Environment


@dataclass(frozen=True)
class Config:
    run: str
    settings: Settings
    folder: Path  # What its paths are relative to.

    def path(self, name: str) -> Path:
        return self.folder / Path(name).expanduser()


def read_config(path: Path, overrides: Sequence[Mapping[str, Any]] = ()) -> Config:
    layers = [read_toml(path), *map(dict, overrides)]
    runs = [layer.pop("run") for layer in layers if "run" in layer]
    settings = resolve_settings(*layers, where=f"{path} with --set" if any(layers[1:]) else str(path))
    for name, value in (("run", runs), ("tasks", settings.tasks), ("model", settings.model)):
        if not value:
            raise BadInput(f"{path}: the setting {name!r} is missing. A config needs run, tasks and model.")
    if settings.simulator is not None:
        raise BadInput(f"{path}: 'simulator' is a setting of rubricdb simulate, and means nothing to a real run.")
    if settings.reflector is not None and settings.reflector.catalogue is None:
        raise BadInput(f"{path}: the setting 'reflector.catalogue' is missing.")
    if isinstance(runs[-1], bool) or not isinstance(runs[-1], str | int):
        raise BadInput(f"{path}: run should be a name in quotes.")
    return Config(str(runs[-1]), settings, path.absolute().parent)


def _judge(config: Config, name: str, settings: JudgeSettings) -> Judge:
    found = load_object(settings.function, f"judges.{name}.function", config.folder)
    return (
        found if isinstance(found, Judge) and not isinstance(found, type) else FunctionJudge(found, settings.timeout_s)
    )


def plan_of(config: Config, policy: Policy) -> tuple[Plan, Callable[[], Environment]]:
    settings = config.settings
    assert settings.tasks is not None
    reflector = None
    if settings.reflector and settings.reflector.catalogue:
        reflector = CatalogueReflector(
            read_rubrics(config.path(settings.reflector.catalogue)), settings.reflector.min_share
        )
    plan = Plan(
        run=config.run,
        source="train",
        settings=settings,
        tasks=read_tasks(config.path(settings.tasks.train)),
        eval_tasks=read_tasks(config.path(settings.tasks.eval)) if settings.tasks.eval else TaskSet(),
        rubrics=read_rubrics(config.path(settings.rubrics)) if settings.rubrics else [],
        policy=policy,
        judges={name: _judge(config, name, judge) for name, judge in settings.judges.items()},
        reflector=reflector,
    )
    return plan, environment_factory(settings.env, config.folder, [plan.tasks, plan.eval_tasks])
