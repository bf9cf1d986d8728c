"""Checks made before a run starts: packages, servers and tools. Each error names its fix."""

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
from .environments.protocol import close_environment
from .rollouts.tool_check import tools_refused
from .rollouts.vllm_servers import VllmServers

_FOR_TRAINING = ("torch", "deepspeed", "transformers", "peft", "trl")
_FOR_A_CHAT = ("transformers", "trl")


def require_extras(settings: Settings, *, samples: bool = True) -> None:
    runs_vllm = samples and settings.rollout.engine == "vllm" and not settings.rollout.base_url
    extra = "vllm" if runs_vllm else "train"
    needed = (*_FOR_TRAINING, "vllm") if runs_vllm else _FOR_TRAINING
    missing = [name for name in needed if find_spec(name) is None]
    if missing:
        or_a_server = " Or name a running vLLM server as rollout.base_url." if missing == ["vllm"] else ""
        raise BadInput(missing_extra(missing, extra) + or_a_server)


def require_tokenizer_extras() -> None:
    missing = [name for name in _FOR_A_CHAT if find_spec(name) is None]
    if missing:
        raise BadInput(missing_extra(missing, "train"))


def require_servers(config: Config, plan: Plan) -> None:
    Environments(config.settings, config.folder).require_ready()
    for judge in plan.judges.values():
        if isinstance(judge, LlmJudge):
            judge.require_reachable()
    if plan.settings.rollout.base_url:
        with closing(VllmServers(plan.settings)) as servers:
            servers.require_usable()


def refuse_tools(config: Config, task_sets: Iterable[TaskSet], problem: str) -> None:
    """Raises if an environment of these tasks offers tools, which the model cannot use because of `problem`."""
    environments = Environments(config.settings, config.folder)
    one_of_each = {task.environment: task for tasks in task_sets for task in tasks.tasks.values()}
    if any(_offers_tools(environments.env_factory(task, with_user=False), task) for task in one_of_each.values()):
        raise tools_refused(problem)


def _offers_tools(env_factory: EnvFactory, task: Task) -> bool:
    """Whether the environment has tools after a `reset`. If that fails, it is for the rollouts to report."""
    offered = []

    async def look() -> None:
        environment = env_factory.make()
        try:
            await called(environment.reset, task.model_copy(deep=True), 0)
        finally:
            offered.extend(getattr(environment, "tools", None) or ())
            await close_environment(environment)

    worker = Worker()
    with suppress(Exception):
        worker.call(look, timeout_s=env_factory.settings.timeout_s)
    worker.stop()
    return bool(offered)
