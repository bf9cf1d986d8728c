"""From the settings to an engine, and an agent around it."""

import resource
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from ..config import Config
from ..environments.loading import Environments
from ..environments.roles import env_factory_for
from ..model.source import model_source
from .agent import Agent
from .chat import Chat
from .engine import Engine, SeparateEngine
from .served_model import ServedModel
from .tool_check import tool_problem
from .vllm_local import LocalVllm
from .vllm_servers import VllmServers

if TYPE_CHECKING:
    import torch


def start_vllm(config: Config, device: "torch.device", *, is_rank_0: bool = True) -> SeparateEngine:
    from ..model.loading import pick_dtype

    settings = config.settings
    if settings.rollout.base_url:
        return VllmServers(settings, device.type, is_rank_0=is_rank_0)
    assert settings.model is not None
    dtype = str(pick_dtype(settings.train.precision, device)).removeprefix("torch.")
    gpu = device.index if device.type == "cuda" else None
    return LocalVllm(settings, model_source(settings.model, config.folder), dtype, gpu)


def agent_of(
    config: Config,
    engine: Engine | ServedModel,
    chat: Chat | None,
    on_progress: Callable[[str], None] = lambda text: None,
) -> Agent:
    # Each environment's event loop takes three descriptors, and a shell often allows 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    open_steps = config.settings.rollout.lag + 1
    wanted = 1024 + 8 * config.settings.rollout.concurrency * open_steps
    with suppress(ValueError, OSError):
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard))
    factory_for = partial(env_factory_for, Environments(config.settings, config.folder), config.settings)
    return Agent(engine, chat, factory_for, on_progress, tool_problem(chat) if chat else None)
