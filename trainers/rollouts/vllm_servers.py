"""The servers of `rollout.base_url` as one rollout engine. All get the weights, and each plays some of the groups."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from ...plugins.worker import Worker
from ...schemas.errors import RubricdbError, RunStopped, describe
from ...schemas.settings import Settings
from .engine import Completion, Engine, Prompt, Sampling
from .vllm_server import QUICK_S, ServerFailure, VllmServer
from .vllm_transfer import NcclSender, WeightStream, why_no_transfer

T = TypeVar("T")


class ServerSampler:
    """Samples from one adapter, or with None from the servers' own weights. Use each in one thread.

    Groups go to the servers in turn, and all of a group's turns to the same one, which has its prefix cached.
    """

    wants_whole_batches = False

    def __init__(self, servers: Sequence[VllmServer], loop: Worker, context_tokens: int, adapter: str | None) -> None:
        self._servers = servers
        self._loop = loop
        self.context_tokens = context_tokens
        self.adapter = adapter
        self._homes: dict[int, VllmServer] = {}

    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]:
        if prompt.group not in self._homes:
            first = next(iter(self._homes), prompt.group)  # Or every rank and worker would start at the same server.
            self._homes[prompt.group] = self._servers[(first + len(self._homes)) % len(self._servers)]
        return self._loop.start(self._homes[prompt.group].complete, prompt, sampling, self.adapter)

    def work(self) -> bool:
        return False


class VllmServers:
    """The engine for `rollout.base_url`. Every rank has one, and only rank 0's sends weights."""

    wants_whole_batches = False

    def __init__(self, settings: Settings, device_type: str = "cpu", *, is_rank_0: bool = True) -> None:
        assert settings.model is not None
        self._settings = settings
        self._device_type = device_type
        self._is_rank_0 = is_rank_0
        self._is_lora = bool(settings.model.lora_rank)
        self._servers = [VllmServer(url, settings) for url in settings.rollout.servers]
        self._loop = Worker()
        self._sender: NcclSender | None = None
        self.weights_name = ""  # By which workers know the last weights that were sent. No name is used twice.
        self.context_tokens = min(self._on_each(VllmServer.connect))
        self._current = self.sampler(None)

    def _on_each(self, call: Callable[[VllmServer], Awaitable[T]]) -> list[T]:
        """Makes the call on all the servers at once."""
        return self._loop.call(lambda: asyncio.gather(*map(call, self._servers)))

    def _post(self, path: str, body: Any = None, timeout_s: float | None = None) -> None:
        self._on_each(lambda server: server.post(path, body or {}, timeout_s))

    def require_usable(self) -> None:
        self._on_each(VllmServer.require_usable)

    def sampler(self, adapter: str | None) -> ServerSampler:
        return ServerSampler(self._servers, self._loop, self.context_tokens, adapter)

    def replicas(self) -> Mapping[str, Engine]:
        adapter = self._current.adapter
        return {
            f"The vLLM server at {server.root}": ServerSampler([server], self._loop, self.context_tokens, adapter)
            for server in self._servers
        }

    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]:
        return self._current.submit(prompt, sampling)

    def work(self) -> bool:
        return False

    def sleep(self) -> None:
        """Does nothing: the servers have devices of their own."""

    @property
    def why_files(self) -> str | None:
        cause = why_no_transfer(self._settings, self._device_type)
        if cause:
            return cause
        for server, backend in zip(self._servers, self._on_each(VllmServer.transfer_backend), strict=True):
            if backend != "nccl":
                return f"""{server.root} was started without --weight-transfer-config '{{"backend": "nccl"}}'"""
            if not server.is_on_this_host and os.environ.get("NCCL_SOCKET_IFNAME") in ("lo", "lo0"):
                return f"NCCL_SOCKET_IFNAME does not name an interface that reaches {server.root}"
        return None

    def load(self, folder: Path) -> None:
        if self._is_rank_0 and self._is_lora:
            self.add_adapter(folder)
            self.remove_adapter(self._current.adapter)
            self.weights_name = folder.name
        elif self._is_rank_0:
            reload = {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}}
            if self._settings.rollout.workers:  # One may be playing a group that another has finished.
                with self._paused():
                    self._post("/collective_rpc", reload)
            else:
                self._post("/collective_rpc", reload)
                self._on_each(VllmServer.drop_cached_prefixes)
        self._current = self.sampler(folder.name if self._is_lora else None)

    def unload(self) -> None:
        """Removes the adapter that `load` gave the servers, if it gave one."""
        if self._is_rank_0:
            self.remove_adapter(self._current.adapter)
        self._current = self.sampler(None)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """Ends the servers' requests and drops their cached prefixes, for the block to replace their weights."""
        self.weights_name = f"weights-{uuid.uuid4().hex[:12]}"
        self._post("/pause")
        # The name changes first, so that no worker takes half of the new weights for the old.
        self._post("/update_weight_version", {"new_version": self.weights_name})
        yield
        self._post("/resume")

    def require_weights(self, name: str) -> None:
        """Raises unless every server has the weights of this name. A request names its adapter, and needs no check."""
        if self._is_lora:
            return
        for server, info in zip(self._servers, self._on_each(lambda one: one.get("/weight_info")), strict=True):
            if info["weight_version"] != name:
                raise ServerFailure(
                    f"The vLLM server at {server.root} lacks the step's weights. If it was restarted, or is not in "
                    "the trainer's rollout.base_url, the trainer has to start again and send them."
                )

    def add_adapter(self, folder: Path) -> None:
        """Loads an adapter under its folder's name."""
        self._post("/v1/load_lora_adapter", {"lora_name": folder.name, "lora_path": str(folder)})

    def remove_adapter(self, name: str | None) -> None:
        async def unload(server: VllmServer) -> None:
            with suppress(ServerFailure):  # One that lingers is never asked for again.
                await server.post("/v1/unload_lora_adapter", {"lora_name": name}, QUICK_S)

        if name:
            self._on_each(unload)

    def receive(self, weights: WeightStream) -> None:
        self._current = self.sampler(None)
        if not self._is_rank_0:
            return
        try:
            self._sender = self._sender or self._connect()
            with self._paused():
                self._sender.send(weights)
        except RubricdbError:
            raise
        except Exception as error:
            raise RunStopped(
                f"The weights could not be sent to vLLM ({describe(error)}). Restart the servers, and the same command "
                "resumes. With rollout.weights_dir set, the weights go as files."
            ) from error

    def _connect(self) -> NcclSender:
        gpus = [reply["world_size"] for reply in self._on_each(lambda server: server.get("/get_world_size"))]
        first_ranks = dict(zip(self._servers, accumulate(gpus, initial=1), strict=False))
        is_on_one_host = all(server.is_on_this_host for server in self._servers)
        return NcclSender(_TransferClient(self._on_each, first_ranks), sum(gpus), is_on_one_host=is_on_one_host)

    def close(self) -> None:
        self.unload()
        if self._sender:
            with suppress(ServerFailure):
                self._post("/shutdown_weight_transfer_engine", timeout_s=QUICK_S)
            self._sender.close()
        self._on_each(VllmServer.close)
        self._loop.stop()


class _TransferClient:
    """The NCCL sender's client. It makes several servers one receiver, so that the weights are broadcast once.

    Nothing is retried, since a server would then wait for a broadcast that is over.
    """

    def __init__(self, on_each: Callable[..., Any], first_ranks: Mapping[VllmServer, int]) -> None:
        self._on_each = on_each
        self._first_ranks = first_ranks

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        def join(server: VllmServer) -> Awaitable[Any]:
            own = init_info | {"rank_offset": self._first_ranks[server]}
            return server.post("/init_weight_transfer_engine", {"init_info": own}, retries=False)

        self._on_each(join)

    def start_weight_update(self) -> None:
        self._post("/start_weight_update", {})

    def update_weights(self, update_info: dict[str, Any]) -> None:
        self._post("/update_weights", {"update_info": update_info})

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        self._post("/finish_weight_update", {"weight_version": weight_version})

    def _post(self, path: str, body: dict[str, Any]) -> None:
        self._on_each(lambda server: server.post(path, body, retries=False))
