"""What can be found wrong before a run starts, each with its fix."""

from collections.abc import Iterable
from contextlib import closing, suppress
from importlib.util import find_spec

from ..judges.llm.judge import LlmJudge
from ..ledger.orchestrator.plan import Plan
from ..plugins.worker import Worker, called
from ..schemas.errors import BadInput, missing_extra
from ..schemas.facts import Task
from ..schemas.settings import Settings
from ..schemas.task_rows import TaskSet
from .config import Config
from .environments.loading import EnvFactory, Environments
from .rollouts.tool_check import tools_refused
from .rollouts.vllm_server import VllmServer

_FOR_TRAINING = ("torch", "deepspeed", "transformers", "peft", "trl")


def require_extras(settings: Settings, *, plays: bool = True) -> None:
    runs_vllm = plays and settings.rollout.engine == "vllm" and not settings.rollout.base_url
    extra = "vllm" if runs_vllm else "train"
    if missing := [name for name in (*_FOR_TRAINING, *["vllm"] * runs_vllm) if find_spec(name) is None]:
        or_a_server = " Or name a running vLLM server as rollout.base_url." * (missing == ["vllm"])
        raise BadInput(missing_extra(missing, extra) + or_a_server)


def require_servers(plan: Plan) -> None:
    for judge in plan.judges.values():
        if isinstance(judge, LlmJudge):
            judge.require_reachable()
    if plan.settings.rollout.base_url:
        with closing(VllmServer(plan.settings)) as server:
            server.require_usable()


def refuse_tools(config: Config, task_sets: Iterable[TaskSet], problem: str) -> None:
    """For a model that has this `problem` with tools: raises if an environment of the tasks offers any."""
    environments = Environments(config.settings, config.folder)
    one_of_each = {task.environment: task for tasks in task_sets for task in tasks.tasks.values()}
    if any(_offers_tools(environments.env_factory(task), task) for task in one_of_each.values()):
        raise tools_refused(problem)


def _offers_tools(env_factory: EnvFactory, task: Task) -> bool:
    """An environment may learn of its tools in `reset`. If that fails, it is for the rollouts to report."""
    offered = []

    async def look() -> None:
        environment = env_factory.make()
        try:
            await called(environment.reset, task.model_copy(deep=True), 0)
        finally:
            offered.extend(getattr(environment, "tools", None) or ())
            if hasattr(environment, "close"):
                await called(environment.close)

    worker = Worker()
    with suppress(Exception):
        worker.call(look, timeout_s=env_factory.settings.timeout_s)
    worker.stop()
    return bool(offered)
