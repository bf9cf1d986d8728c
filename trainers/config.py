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
from ..ledger.log.locations import scheme_of
from ..ledger.orchestrator.plan import Plan
from ..ledger.orchestrator.user_code import import_own_parts
from ..ledger.reports.runs import find_run
from ..ledger.reports.training import first_seed
from ..ledger.rules.parts import Parts
from ..ledger.rules.recipes import resolve_settings
from ..plugins.loading import load_object
from ..schemas.calls import Judge, Policy, Reflector, Scorer
from ..schemas.dotted import differences
from ..schemas.errors import BadInput, suggest
from ..schemas.settings import JudgeSettings, Settings
from ..schemas.values import Source
from .environments.loading import Environments
from .environments.simulated_user import shared_endpoint
from .placement import placement_from_launcher

logger = logging.getLogger("rubricdb")


@dataclass(frozen=True)
class Config:
    run: str
    settings: Settings
    folder: Path  # What its paths are relative to.

    def path(self, name: str) -> Path:
        return self.folder / Path(name).expanduser()

    @property
    def is_served(self) -> bool:
        return bool(self.settings.model and self.settings.model.base_url)


def _parsed(path: Path, overrides: Sequence[Mapping[str, Any]], needs: Sequence[str]) -> Config:
    layers = [read_toml(path), *map(dict, overrides)]
    runs = [layer.pop("run") for layer in layers if "run" in layer]
    settings = resolve_settings(*layers, where=f"{path} with --set" if any(layers[1:]) else str(path))
    given = {"run": runs} | {name: getattr(settings, name) for name in needs}
    for name, value in given.items():
        if not value:
            listing = f"{', '.join(('run', *needs[:-1]))} and {needs[-1]}"
            raise BadInput(f"{path}: the setting {name!r} is missing. A config needs {listing}.")
    if isinstance(runs[-1], bool) or not isinstance(runs[-1], str | int):
        raise BadInput(f"{path}: run should be a name in quotes.")
    return Config(str(runs[-1]), settings, path.absolute().parent)


def read_judges(
    path: Path, overrides: Sequence[Mapping[str, Any]], name: str | None
) -> tuple[Config, dict[str, Judge]]:
    """Reads a config that needs only `run` and `judges`, and makes its judges: all, or the one of this name."""
    config = _parsed(path, overrides, ["judges"])
    judges = config.settings.judges
    if name is not None and name not in judges:
        hint = suggest(name, judges) or f" It has: {', '.join(judges)}."
        raise BadInput(f"{path}: there is no judge {name!r}.{hint}")
    return config, {one: _judge(config, one, settings) for one, settings in judges.items() if name in (None, one)}


def read_judge(path: Path, overrides: Sequence[Mapping[str, Any]], name: str | None) -> tuple[Config, str, Judge]:
    """As `read_judges`, for a command that takes one. With no name, the config must have only one."""
    config, judges = read_judges(path, overrides, name)
    if len(judges) > 1:
        raise BadInput(f"{path}: name a judge with --judge. It has: {', '.join(judges)}.")
    return config, *judges.popitem()


def read_config(path: Path, overrides: Sequence[Mapping[str, Any]] = ()) -> Config:
    config = _parsed(path, overrides, ["tasks", "model"])
    settings = config.settings
    if settings.simulator is not None:
        raise BadInput(f"{path}: 'simulator' is a setting of rubricdb simulate, and means nothing to a real run.")
    if settings.reflector and (settings.reflector.judge is None) == (settings.reflector.catalogue is None):
        raise BadInput(f"{path}: give one of 'reflector.judge' and 'reflector.catalogue'.")
    scheme = scheme_of(settings.rollout.weights_dir or "")
    if scheme:
        raise BadInput(f"{path}: rollout.weights_dir is a folder that vLLM can read too, and not at {scheme}://.")
    behind_urls = [name for name, judge in settings.judges.items() if judge.base_url]
    parts = {"reflector.judge": settings.reflector, "typer.judge": settings.typer}
    named = {setting: part.judge for setting, part in parts.items() if part} | settings.user_judges
    for setting, judge in named.items():
        if judge and judge not in behind_urls:
            hint = suggest(judge, behind_urls) or f" Give [judges.{judge}] a base_url and a model."
            raise BadInput(f"{path}: {setting} names {judge!r}, and there is no such judge with a URL.{hint}")
    import_own_parts(settings, config.folder)
    return config


def require_weights(config: Config, command: str) -> None:
    """Refuses a served model for a command that trains."""
    if config.is_served:
        raise BadInput(
            f"model.base_url names a served model, whose weights rubricdb {command} cannot reach. "
            "rubricdb collect runs the recipe on it with no update. To train, leave it out; a vLLM server then goes "
            "in rollout.base_url."
        )


def with_launcher_world_size(config: Config) -> Config:
    """The config with `train.ranks` set to the world size, if `torchrun` or `deepspeed` started this process."""
    placement = placement_from_launcher()
    settings = config.settings
    if placement is None or placement.size == settings.train.ranks:
        return config
    if settings.train.ranks > 1:
        logger.warning(
            "The launcher started %d ranks, so train.ranks is that, not %d.", placement.size, settings.train.ranks
        )
    train = settings.train.model_copy(update={"ranks": placement.size})
    return replace(config, settings=settings.model_copy(update={"train": train}))


def trained_run(ledger: Ledger, run: str) -> tuple[int, Settings]:
    """The step that a run of `rubricdb train` has reached, and its settings there."""
    row = find_run(database_of(ledger), run)
    settings = ledger.settings(run) if row["source"] == "train" else None
    if row["source"] == "collect":
        raise BadInput(f"Run {run!r} was made by rubricdb collect, which trains no weights.")
    if settings is None:
        raise BadInput(f"Run {run!r} was not made by rubricdb train, so it has no model to go with it.")
    return row["step"], settings


def initial_seed(ledger: Ledger, config: Config) -> int:
    """The seed of the run's first weights: the one it started with, so that they can always be made again."""
    recorded = first_seed(database_of(ledger), config.run)
    return config.settings.seed if recorded is None else recorded


def require_unchanged(config: Config, recorded: Settings | None, names: tuple[str, ...], fix: str) -> None:
    """Refuses a change to any setting that starts with one of `names`. `fix` ends the message."""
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
        judge = LlmJudge(name=name, **settings.model_dump() | prompts)
        if name in config.settings.user_judges.values():
            judge.endpoint = shared_endpoint(name, settings)
        return judge
    found = load_object(settings.function, f"judges.{name}.function", config.folder)
    if isinstance(found, Judge) and not isinstance(found, type):
        return found
    return FunctionJudge(found, settings.timeout_s)


def reflector_of(config: Config, judges: Mapping[str, Judge]) -> Reflector | None:
    """The config's reflector. It shares the server of its judge, if that is among `judges`."""
    settings = config.settings.reflector
    if settings and settings.catalogue:
        return CatalogueReflector(read_rubrics(config.path(settings.catalogue)), settings.min_share)
    if not settings or not settings.judge:
        return None
    own = config.settings.judges.get(settings.judge)
    judge = judges.get(settings.judge) or (own and _judge(config, settings.judge, own))
    if not isinstance(judge, LlmJudge):
        raise BadInput(f"reflector.judge names {settings.judge!r}, and there is no such judge with a URL.")
    return LlmReflector(judge)


def plan_of(config: Config, policy: Policy, scorer: Scorer | None = None, source: Source = "train") -> Plan:
    """The driver's plan for a config. Reads its tasks and rubrics, and makes its judges."""
    settings = config.settings
    assert settings.tasks is not None
    import_own_parts(settings, config.folder)  # Again, in case a config that was read since has parts of these names.
    judges: dict[str, Any] = {name: _judge(config, name, judge) for name, judge in settings.judges.items()}
    typer = settings.typer
    pool = first_pool(settings, config.folder)
    tasks, eval_tasks = read_task_files(settings.tasks, config.folder)
    environments = Environments(settings, config.folder)
    if "generator" in Parts(settings).requirements:
        environments.require_fit_for_a_generator(tasks.tasks.values())
    plan = Plan(
        run=config.run,
        source=source,
        settings=settings,
        tasks=tasks,
        eval_tasks=eval_tasks,
        rubrics=pool.rubrics,
        policy=policy,
        judges=judges,
        reflector=reflector_of(config, judges),
        typer=LlmTyper(judges[typer.judge], read_task_types(config.path(typer.types))) if typer else None,
        skills=pool.skills,
        scorer=scorer,
    )
    _require_runnable(plan, environments)
    return plan


def _require_runnable(plan: Plan, environments: Environments) -> None:
    wanted = Parts(plan.settings).requirements
    for tasks in (plan.tasks, plan.eval_tasks):
        unjudged = plan.without_rubrics(tasks) if "rubrics or task reward" in wanted else ()
        environments.require_runnable(tasks, set(tasks.tasks if "task reward" in wanted else unjudged))
    bare = environments.without_tools(plan.briefs())
    if bare and getattr(plan.settings.reward, "grounding", False):
        raise BadInput(
            f"env.name: the Generator is rewarded only for tasks that rest on tool calls, and {bare!r} has no tools. "
            "Name an environment that has, or set reward.grounding = false or lifecycle.generator_steps = 0."
        )
