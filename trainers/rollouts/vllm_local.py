"""vLLM on the trainer's own device. It samples between updates, and sleeps during them.

Its engine core is a child process, as vLLM has it by default, so its process groups never meet DeepSpeed's.
"""

import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from importlib import import_module
from itertools import count
from pathlib import Path
from typing import Any

from ...schemas.errors import BadInput, RunStopped, describe
from ...schemas.settings import Settings
from .engine import Completion, Engine, Prompt, Sampling
from .orphans import OrphanGuard
from .vllm_transfer import IpcSender, WeightStream, why_no_transfer

_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)
_SHARE_OF_A_DEVICE = 0.4
_TO_END_S = 20.0
_OF_THE_TRAINERS_GROUP = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "TORCHELASTIC_USE_AGENT_STORE")


@contextmanager
def _alone_on(gpu: int | None, *, transfers: bool) -> Iterator[None]:
    """Sets the variables that vLLM's child process inherits: this GPU alone, and none of the trainer's group."""
    rank = os.environ.get("RANK", "0")
    changes: dict[str, str | None] = dict.fromkeys(_OF_THE_TRAINERS_GROUP)
    if gpu is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        changes["CUDA_VISIBLE_DEVICES"] = visible.split(",")[gpu] if visible else str(gpu)
        # Each engine takes itself for rank 0, and they would all write the same files as they compile.
        caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        changes["VLLM_CACHE_ROOT"] = f"{os.environ.get('VLLM_CACHE_ROOT') or Path(caches, 'vllm')}/rank-{rank}"
    changes |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}
    changes |= {"VLLM_HOST_IP": "127.0.0.1"}
    if transfers:  # CUDA's handles come pickled, from this process.
        changes["VLLM_ALLOW_INSECURE_SERIALIZATION"] = "1"
    before = {name: os.environ.get(name) for name in changes}

    def apply(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    apply(changes)
    try:
        yield
    finally:
        apply(before)


@contextmanager
def _stopping_the_run() -> Iterator[None]:
    """Turns vLLM's errors into `RunStopped`, so that the trainer, whose weights are whole, saves them."""
    try:
        yield
    except Exception as error:
        raise RunStopped(f"vLLM failed ({describe(error)}). Its own log is above. The same command resumes.") from error


def _engine_arguments(settings: Settings, source: str, dtype: str, gpu: int | None, transfers: bool) -> dict[str, Any]:
    assert settings.model is not None
    defaults = {"gpu_memory_utilization": _SHARE_OF_A_DEVICE, "enable_sleep_mode": gpu is not None, "dtype": dtype}
    fixed: dict[str, Any] = {
        "model": source,
        "revision": None if Path(source).is_dir() else settings.model.revision,
        "logprobs_mode": "processed_logprobs",  # The default ignores the temperature.
        "generation_config": "vllm",
    }
    rank = settings.model.lora_rank
    if rank:
        fixed |= {"enable_lora": True, "max_lora_rank": next((n for n in _LORA_RANKS if n >= rank), rank)}
    if transfers:
        fixed["weight_transfer_config"] = {"backend": "ipc"}
    taken = sorted(settings.rollout.options.keys() & fixed)
    if taken:
        raise BadInput(f"rollout.options.{taken[0]} is set by rubricdb. Leave it out.")
    return defaults | settings.rollout.options | fixed


class LocalVllm:
    wants_whole_batches = False

    def __init__(self, settings: Settings, source: str, dtype: str, gpu: int | None) -> None:
        self.why_files = why_no_transfer(settings, "cpu" if gpu is None else "cuda")
        transfers = self.why_files is None
        arguments = _engine_arguments(settings, source, dtype, gpu, transfers)
        os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        self._guard = OrphanGuard()
        with _alone_on(gpu, transfers=transfers), self._guard:
            try:
                self._vllm = import_module("vllm")
                self._llm = self._vllm.LLM(**arguments)
            except Exception as error:
                raise BadInput(
                    f"vLLM did not start ({describe(error)}). Its own log is above. If memory was short, set "
                    "rollout.options.max_model_len or rollout.options.gpu_memory_utilization."
                ) from error
        self._engine = self._llm.llm_engine
        self.context_tokens: int = self._llm.model_config.max_model_len
        self._is_lora = "enable_lora" in arguments
        self._sleeps = arguments["enable_sleep_mode"]
        self._is_asleep = False
        self._adapter: Any = None
        self._sender = IpcSender(self._llm)
        self._failure: Exception | None = None
        self._numbers = count(1)
        self._futures: dict[str, Future[Completion]] = {}

    @_stopping_the_run()
    def load(self, folder: Path) -> None:
        self._wake_the_weights()
        if self._is_lora:
            if self._adapter:
                self._engine.remove_lora(self._adapter.lora_int_id)
            request = import_module("vllm.lora.request").LoRARequest
            self._adapter = request(lora_name=folder.name, lora_int_id=next(self._numbers), lora_path=str(folder))
            self._engine.add_lora(self._adapter)
        else:
            self._llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
        self._wake_the_cache()

    @_stopping_the_run()
    def receive(self, weights: WeightStream) -> None:
        self._sender.send(weights, self._wake_the_weights)
        self._wake_the_cache()

    def _wake_the_weights(self) -> None:
        """The cache comes back later, since loading needs room too."""
        if self._failure:
            raise self._failure
        if self._is_asleep:
            self._llm.wake_up(tags=["weights"])

    def _wake_the_cache(self) -> None:
        if self._is_asleep:
            self._llm.wake_up()
            self._is_asleep = False
        if not self._llm.reset_prefix_cache():
            raise RuntimeError("it kept the prefixes that it had cached with the old weights")

    def replicas(self) -> Mapping[str, Engine]:
        return {"vLLM": self}

    def sleep(self) -> None:
        """Frees the device. A failure waits for the next weights, so that the update can still be made and saved."""
        if self._sleeps and not self._is_asleep:
            try:
                # Level 2 forgets the weights, which with LoRA are the base model's and are never sent.
                self._llm.sleep(level=1 if self._is_lora else 2)
            except Exception as error:
                self._failure = error
            self._is_asleep = True

    @_stopping_the_run()
    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]:
        parameters = self._vllm.SamplingParams(
            temperature=sampling.temperature,
            max_tokens=prompt.max_tokens,
            seed=prompt.seed,
            stop_token_ids=sorted(sampling.end_ids),
            logprobs=0,
            detokenize=False,
            output_kind=import_module("vllm.sampling_params").RequestOutputKind.FINAL_ONLY,
        )
        id_ = str(next(self._numbers))
        tokens = {"type": "token", "prompt_token_ids": list(prompt.token_ids)}
        self._engine.add_request(id_, tokens, parameters, lora_request=self._adapter)
        self._futures[id_] = Future()
        return self._futures[id_]

    @_stopping_the_run()
    def work(self) -> bool:
        if not self._futures:
            return False
        for request in (request for request in self._engine.step() if request.finished):
            (output,) = request.outputs
            logprobs = [choices[id_].logprob for id_, choices in zip(output.token_ids, output.logprobs, strict=True)]
            if output.finish_reason not in ("stop", "length"):
                raise RuntimeError(f"a request ended by {output.finish_reason!r}")
            self._futures.pop(request.request_id).set_result(Completion(list(output.token_ids), logprobs))
        return True

    def close(self) -> None:
        self._engine.engine_core.shutdown(timeout=_TO_END_S)
        self._guard.release()
