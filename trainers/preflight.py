"""What can be found wrong before a model is loaded, each with its fix."""

from contextlib import closing
from importlib.util import find_spec

from ..judges.llm.judge import LlmJudge
from ..ledger.plan import Plan
from ..schemas.errors import BadInput, missing_extra
from ..schemas.settings import Settings
from .rollouts.vllm_server import VllmServer

_FOR_TRAINING = ("torch", "deepspeed", "transformers", "peft")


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
            server.require_fit()
