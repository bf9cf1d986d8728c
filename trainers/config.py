"""A training config, with every file and function that it names read and checked."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..importers.files.text import read_toml
from ..importers.tasks.pool_file import first_pool, read_rubrics, read_task_types
from ..importers.tasks.task_file import read_task_files
from ..judges.catalogue import CatalogueReflector
from ..judges.function import FunctionJudge
from ..judges.llm.judge import LlmJudge
from ..judges.llm.reflector import LlmReflector
from ..judges.llm.typer import LlmTyper
from ..ledger.ledger import Ledger, database_of
from ..ledger.orchestrator.plan import Plan
from ..ledger.orchestrator.user_code import import_own_parts
from ..ledger.reports.runs import find_run
from ..ledger.rules.parts import Parts
from ..ledger.rules.recipes import resolve_settings
from ..plugins.loading import load_object
from ..schemas.calls import Judge, Policy, Reflector, Scorer
from ..schemas.dotted import differences
from ..schemas.errors import BadInput, suggest
from ..schemas.settings import JudgeSettings, Settings
from .environments.loading import Environments
from .placement import placement_from_launcher

logger = logging.getLogger("rubricdb")


@dataclass(frozen=True)
class Config:
    run: str
    settings: Settings
    folder: Path  # What its paths are relative to.

    def path(self, name: str) -> Path:
        return self.folder / Path(name).expanduser()


def _parsed(path: Path, overrides: Sequence[Mapping[str, Any]], needs: Sequence[str]) -> Config:
    layers = [read_toml(path), *map(dict, overrides)]
    runs = [layer.pop("run") for layer in layers if "run" in layer]
    settings = resolve_settings(*layers, where=f"{path} with --set" if any(layers[1:]) else str(path))
    for name in ("run", *needs):
        if not (runs if name == "run" else getattr(settings, name)):
            listing = f"{', '.join(('run', *needs[:-1]))} and {needs[-1]}"
            raise BadInput(f"{path}: the setting {name!r} is missing. A config needs {listing}.")
    if isinstance(runs[-1], bool) or not isinstance(runs[-1], str | int):
        raise BadInput(f"{path}: run should be a name in quotes.")
    return Config(str(runs[-1]), settings, path.absolute().parent)


def read_judge(path: Path, overrides: Sequence[Mapping[str, Any]], name: str | None) -> tuple[Config, str, Judge]:
    """From a config that needs only `run` and `judges`. With no name, its only judge."""
    config = _parsed(path, overrides, ["judges"])
    judges = config.settings.judges
    name = next(iter(judges)) if name is None and len(judges) == 1 else name
    if name not in judges:
        lack = "name a judge with --judge." if name is None else f"there is no judge {name!r}."
        raise BadInput(f"{path}: {lack}{suggest(name or '', judges) or ' It has: ' + ', '.join(judges) + '.'}")
    return config, name, _judge(config, name, judges[name])


def read_config(path: Path, overrides: Sequence[Mapping[str, Any]] = ()) -> Config:
    config = _parsed(path, overrides, ["tasks", "model"])
    settings = config.settings
    if settings.simulator is not None:
        raise BadInput(f"{path}: 'simulator' is a setting of rubricdb simulate, and means nothing to a real run.")
    if settings.reflector and (settings.reflector.judge is None) == (settings.reflector.catalogue is None):
        raise BadInput(f"{path}: give one of 'reflector.judge' and 'reflector.catalogue'.")
    behind_urls = [name for name, judge in settings.judges.items() if judge.base_url]
    for role, part in (("reflector", settings.reflector), ("typer", settings.typer)):
        if part and part.judge and part.judge not in behind_urls:
            hint = suggest(part.judge, behind_urls) or f" Give [judges.{part.judge}] a base_url and a model."
            raise BadInput(f"{path}: {role}.judge names {part.judge!r}, and there is no such judge with a URL.{hint}")
    import_own_parts(settings, config.folder)
    return config


def with_launcher_world_size(config: Config) -> Config:
    """Under a launcher, it is the launcher that says how many ranks there are."""
    place, settings = placement_from_launcher(), config.settings
    if place is None or place.size == settings.train.ranks:
        return config
    if settings.train.ranks > 1:
        logger.warning(
            "The launcher started %d ranks, so train.ranks is that, not %d.", place.size, settings.train.ranks
        )
    train = settings.train.model_copy(update={"ranks": place.size})
    return replace(config, settings=settings.model_copy(update={"train": train}))


def trained_run(ledger: Ledger, run: str) -> tuple[int, Settings]:
    """The step that it has reached, and its settings there."""
    database = database_of(ledger)
    row = find_run(database, run)
    if row["source"] != "train" or (settings := ledger.settings(run)) is None:
        raise BadInput(f"Run {run!r} was not made by rubricdb train, so it has no model to go with it.")
    return row["step"], settings


def first_seed(ledger: Ledger, config: Config) -> int:
    """The run's own, whatever the setting is now, so that its first weights can always be made again."""
    database = database_of(ledger)
    rows = database.rows("SELECT seed FROM runs WHERE run = $run", {"run": config.run})
    return rows[0]["seed"] if rows else config.settings.seed


def require_unchanged(config: Config, recorded: Settings | None, names: tuple[str, ...], fix: str) -> None:
    changes = differences(recorded.model_dump(), config.settings.model_dump()) if recorded else {}
    for name, (old, new) in changes.items():
        if name.startswith(names):
            raise BadInput(
                f"{name} cannot change from {old!r} to {new!r}, since what run {config.run!r} has saved "
                f"would no longer fit. {fix}"
            )


def _judge(config: Config, name: str, settings: JudgeSettings) -> Judge:
    if settings.function is None:
        prompts: dict[str, Any] = {"prompts": config.path(settings.prompts)} if settings.prompts else {}
        return LlmJudge(name=name, **settings.model_dump() | prompts)
    found = load_object(settings.function, f"judges.{name}.function", config.folder)
    return (
        found if isinstance(found, Judge) and not isinstance(found, type) else FunctionJudge(found, settings.timeout_s)
    )


def _reflector(config: Config, judges: Mapping[str, Any]) -> Reflector | None:
    settings = config.settings.reflector
    if settings and settings.catalogue:
        return CatalogueReflector(read_rubrics(config.path(settings.catalogue)), settings.min_share)
    return LlmReflector(judges[settings.judge]) if settings and settings.judge else None


def plan_of(config: Config, policy: Policy, scorer: Scorer | None = None) -> Plan:
    settings = config.settings
    assert settings.tasks is not None
    import_own_parts(settings, config.folder)  # Again, in case a config that was read since has parts of these names.
    judges: dict[str, Any] = {name: _judge(config, name, judge) for name, judge in settings.judges.items()}
    typer, pool = settings.typer, first_pool(settings, config.folder)
    tasks, eval_tasks = read_task_files(settings.tasks, config.folder)
    plan = Plan(
        run=config.run,
        source="train",
        settings=settings,
        tasks=tasks,
        eval_tasks=eval_tasks,
        rubrics=pool.rubrics,
        policy=policy,
        judges=judges,
        reflector=_reflector(config, judges),
        typer=LlmTyper(judges[typer.judge], read_task_types(config.path(typer.types))) if typer else None,
        skills=pool.skills,
        scorer=scorer,
    )
    _require_runnable(plan, Environments(settings, config.folder))
    return plan


def _require_runnable(plan: Plan, environments: Environments) -> None:
    wanted = Parts(plan.settings).requirements
    for tasks in (plan.tasks, plan.eval_tasks):
        unjudged = plan.without_rubrics(tasks) if "rubrics or task reward" in wanted else ()
        environments.require_runnable(tasks, set(tasks.tasks if "task reward" in wanted else unjudged))
    if (bare := environments.without_tools(plan.briefs())) and getattr(plan.settings.reward, "grounding", False):
        raise BadInput(
            f"env.name: the Generator is rewarded only for tasks that rest on tool calls, and {bare!r} has no tools. "
            "Name an environment that has, or set reward.grounding = false or lifecycle.generator_steps = 0."
        )
