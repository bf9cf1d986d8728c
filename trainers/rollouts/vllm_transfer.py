"""Sends a whole model by vLLM's weight transfer: over NCCL to servers, and by CUDA IPC to an engine in process.

vLLM's sender moves the tensors, and drives the receiving end through a client that has four methods.
"""

import base64
import logging
import math
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from ...schemas.settings import Settings

logger = logging.getLogger("rubricdb")

_PACKAGE = "vllm.distributed.weight_transfer"
_DEVICES = ("cuda",)
_IPC_BUFFER_BYTES = 2**30


@dataclass(frozen=True)
class WeightStream:
    """One pass over a model's tensors, and the name, dtype and shape of each, which the receiver needs first."""

    layout: list[tuple[str, Any, tuple[int, ...]]]
    tensors: Iterator[tuple[str, Any]]

    def drain(self) -> None:
        """Finishes the pass. Under ZeRO 3 each tensor is a collective, so every rank must, even one that failed."""
        for _ in self.tensors:
            pass


def why_no_transfer(settings: Settings, device_type: str) -> str | None:
    """What keeps the trainer from transferring weights, if anything does."""
    assert settings.model is not None
    if settings.model.lora_rank:
        return "they are an adapter's"
    if settings.rollout.weights_dir:
        return "rollout.weights_dir is set"
    if device_type not in _DEVICES:
        return "the trainer has no GPU"
    if find_spec("vllm") is None:
        return "the trainer lacks the vllm extra"
    return None


def warn_of_files(settings: Settings, why_files: str | None) -> None:
    """Tells the user if a whole model has to be written out each time that it is sent."""
    assert settings.model is not None
    if why_files and not settings.model.lora_rank:
        logger.warning("The whole model goes to vLLM as files, and not by its weight transfer, since %s.", why_files)


class _Source:
    """vLLM's `WeightSource`. A sender keeps one for good, so each round puts its stream in it."""

    stream: WeightStream

    def metadata(self) -> list[Any]:
        entry = import_module(_PACKAGE).ParamMeta
        return [entry(name=name, dtype=dtype, shape=shape) for name, dtype, shape in self.stream.layout]

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return self.stream.tensors


def _connect(init_info: Any, client: Any, source: _Source) -> Any:
    return import_module(_PACKAGE).WeightTransferTrainerFactory.trainer_init(init_info, client=client, source=source)


class NcclSender:
    """Rank 0's end of one NCCL group with all the servers' GPUs. Making one waits for them to join."""

    def __init__(self, client: Any, gpus: int, *, is_on_one_host: bool) -> None:
        network = import_module("vllm.utils.network_utils")
        init_info = import_module(f"{_PACKAGE}.nccl_engine").NCCLTrainerInitInfo(
            master_address="127.0.0.1" if is_on_one_host else network.get_ip(),
            master_port=network.get_open_port(),
            world_size=1 + gpus,
            packed=True,
            rank=0,
        )
        self._source = _Source()
        self._sender = _connect(init_info, client, self._source)

    def send(self, weights: WeightStream) -> None:
        self._source.stream = weights
        self._sender.send_weights()

    def close(self) -> None:
        self._sender.shutdown()


class IpcSender:
    """Sends to a `vllm.LLM` on this rank's GPU. All ranks send together, each to its own."""

    def __init__(self, llm: Any) -> None:
        self._client = _LlmClient(llm)
        self._source = _Source()
        self._sender: Any = None

    def send(self, weights: WeightStream, prepare: Callable[[], None]) -> None:
        """Calls `prepare` and sends. If either fails, that is raised only once the other ranks have finished."""
        self._client.attempt(prepare)
        if self._sender is None:
            largest = max(math.prod(shape) * dtype.itemsize for _, dtype, shape in weights.layout)
            # Only a rank 0 calls its engine, so every rank says that it is.
            init_info = import_module(f"{_PACKAGE}.ipc_engine").IPCTrainerInitInfo(
                packed=True, packed_buffer_size_bytes=max(_IPC_BUFFER_BYTES, largest), rank=0
            )
            self._sender = _connect(init_info, self._client, self._source)
        self._source.stream = weights
        self._sender.send_weights()
        if self._client.failure:
            raise self._client.failure


class _LlmClient:
    """The sender's client for a `vllm.LLM`. It holds an error back, since the ranks meet after every chunk."""

    def __init__(self, llm: Any) -> None:
        self._llm = llm
        self.failure: Exception | None = None

    def attempt(self, call: Callable[..., None], *arguments: Any) -> None:
        if self.failure is None:
            try:
                call(*arguments)
            except Exception as error:
                self.failure = error

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        self.attempt(self._llm.init_weight_transfer_engine, {"init_info": init_info})

    def start_weight_update(self) -> None:
        self.attempt(self._llm.start_weight_update)

    def update_weights(self, update_info: dict[str, Any]) -> None:
        # The engine is another process, and its messages cannot hold the handles as they are.
        handles = base64.b64encode(pickle.dumps(update_info["ipc_handles"])).decode()
        sendable = update_info | {"ipc_handles": None, "ipc_handles_pickled": handles}
        self.attempt(self._llm.update_weights, {"update_info": sendable})

    def finish_weight_update(self, weight_version: str | None = None) -> None:
        self.attempt(self._llm.finish_weight_update, weight_version)
