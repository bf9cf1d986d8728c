"""Versions of the weights on vLLM servers: an adapter for each, or else the one whole model that they hold."""

import shutil
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from .config import Config
from .distributed.trainer import DistributedTrainer
from .rollouts.agent import Agent
from .rollouts.engines import agent_of
from .rollouts.vllm_servers import VllmServers
from .weight_sync import WeightSync

_FOLDER = "older-adapters"  # Within a checkpoint.


class ServerVersions:
    """The versions that vLLM servers hold. Rank 0 samples for all the ranks, so no collective waits for a rollout."""

    needs_the_device = False

    def __init__(self, config: Config, started: Callable[[], DistributedTrainer]) -> None:
        self._config = config
        self._started = started
        self._names: dict[int, str] = {}
        self._agent: Agent | None = None

    def has(self, version: int) -> bool:
        return version in self._names

    def name(self, version: int) -> str:
        """The name by which the servers and the workers know this version."""
        return self._names[version]

    def _keep(self, version: int, name: str) -> None:
        if self._agent is None:
            self._agent = agent_of(self._config, self._servers, self._started().learner.chat)
        self._names[version] = name

    def _agent_on(self, adapter: str | None) -> Agent:
        assert self._agent is not None
        return replace(self._agent, engine=self._servers.sampler(adapter))

    @cached_property
    def _servers(self) -> VllmServers:
        return self._started().servers()


class ServedAdapters(ServerVersions):
    """A LoRA adapter for each version. Its files stay while it is in use, since vLLM rereads them after an eviction."""

    holds_one = False

    def __init__(self, config: Config, started: Callable[[], DistributedTrainer]) -> None:
        super().__init__(config, started)
        self._folders: dict[int, Path] = {}
        self._home: WeightSync | None = None

    def publish(self, version: int) -> None:
        if not self.has(version):
            self._servers.unload()  # The adapter with which the trainer checked them.
            folder = self._new_folder()
            self._started().export_for_vllm(folder)
            self._add(version, folder)

    def keep_only(self, versions: Collection[int]) -> None:
        for version in self._names.keys() - set(versions):
            self._servers.remove_adapter(self._names.pop(version))
            shutil.rmtree(self._folders.pop(version), ignore_errors=True)

    def agent(self, version: int) -> Agent:
        return self._agent_on(self._names[version])

    def save(self, folder: Path, versions: Collection[int]) -> None:
        for version in filter(self.has, versions):
            shutil.copytree(self._folders[version], folder / _FOLDER / str(version))

    def load(self, folder: Path) -> None:
        for saved in (folder / _FOLDER).glob("[0-9]*"):
            own = self._new_folder()  # The servers may not see the checkpoint, and it may be deleted first.
            shutil.copytree(saved, own, dirs_exist_ok=True)
            self._add(int(saved.name), own)

    def close(self) -> None:
        self.keep_only(())
        if self._home:
            self._home.clear()

    def _new_folder(self) -> Path:
        self._home = self._home or self._started().weight_sync_for("versions")
        return self._home.new_folder()

    def _add(self, version: int, folder: Path) -> None:
        self._keep(version, folder.name)  # First, so that it is unloaded even if only some servers take it.
        self._folders[version] = folder
        self._servers.add_adapter(folder)


class ServedWholeModel(ServerVersions):
    """One whole model. Only the servers have a version that the trainer has left, so no checkpoint holds one."""

    holds_one = True

    def publish(self, version: int) -> None:
        if not self.has(version):
            self._names.clear()
            self._keep(version, self._started().serve())

    def keep_only(self, versions: Collection[int]) -> None:
        pass

    def agent(self, version: int) -> Agent:
        assert self.has(version)
        return self._agent_on(None)

    def save(self, folder: Path, versions: Collection[int]) -> None:
        pass

    def load(self, folder: Path) -> None:
        pass

    def close(self) -> None:
        pass
