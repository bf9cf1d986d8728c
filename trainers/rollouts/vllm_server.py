"""A vLLM server as the rollout engine. It reads new weights from a folder that it shares with the trainer."""

import asyncio
import math
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...plugins.servers import cause_of, client_for, read_key
from ...plugins.worker import Worker
from ...schemas.errors import BadInput, RunStopped
from ...schemas.settings import Settings
from .engine import Completion, Prompt, Sampling

_QUICK_S = 30.0
_CACHE_RESETS = 10
# Whatever a request leaves out, the server takes from the model's generation_config.json.
_PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "frequency_penalty": 0}
_PLAIN_SAMPLING |= {"presence_penalty": 0, "n": 1}
_FOR_LORA = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True vllm serve MODEL --enable-lora --max-lora-rank RANK"
_FOR_ALL_WEIGHTS = "VLLM_SERVER_DEV_MODE=1 vllm serve MODEL"


class _Refusal(RunStopped):
    def __init__(self, message: str, status: int | None) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> Any:
        return RunStopped, self.args


class VllmServer:
    """A client of the server. Every rank has one, and only rank 0's sends weights."""

    wants_whole_batches = False

    def __init__(self, settings: Settings, *, is_rank_0: bool = True) -> None:
        assert settings.model and settings.rollout.base_url
        self._settings = settings.rollout
        self._is_rank_0 = is_rank_0
        self._is_lora = bool(settings.model.lora_rank)
        self._root = settings.rollout.base_url.removesuffix("/v1")
        self._key = read_key(settings.rollout.api_key_env, "rollout")
        # Its retries are over in two seconds: enough for a dropped connection, and too soon for a restarted server.
        self._client = client_for(self._root, self._key, retries=2)
        self._worker = Worker()
        self._adapter: str | None = None
        try:
            listed = self._call("get", "/v1/models", timeout_s=_QUICK_S)["data"]
            (base, *_) = (card for card in listed if not card.get("parent"))
            self._base = base["id"]
            self.context_tokens = int(base["max_model_len"])
        except _Refusal as error:
            fix = (
                "Give its key's variable as rollout.api_key_env."
                if error.status in (401, 403)
                else self._how_to_start()
            )
            raise BadInput(f"rollout.base_url: {error} {fix}") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise BadInput(
                f"rollout.base_url: the server at {self._root} is not vLLM. {self._how_to_start()}"
            ) from None

    def _how_to_start(self) -> str:
        return f"Start it as: {_FOR_LORA if self._is_lora else _FOR_ALL_WEIGHTS} --logprobs-mode processed_logprobs"

    def require_usable(self) -> None:
        """Checks that the server takes weights, and that its log-probabilities follow the temperature."""
        try:
            if self._is_lora:  # Where the route exists, it refuses the empty name.
                self._call("post", "/v1/load_lora_adapter", {"lora_name": "", "lora_path": ""}, _QUICK_S)
            else:
                self._call("post", "/reset_prefix_cache", {}, _QUICK_S)
        except _Refusal as error:
            if error.status != 400:
                raise BadInput(
                    f"rollout.base_url: the server takes no weights. {error} {self._how_to_start()}"
                ) from None
        if self._settings.temperature != 1 and math.isclose(self._top_gap(1.0), self._top_gap(2.0), rel_tol=0.2):
            raise BadInput(f"rollout.base_url: its log-probabilities ignore the temperature. {self._how_to_start()}")

    def _top_gap(self, temperature: float) -> float:
        """How far the likeliest token is ahead of the fifth."""
        body = {"model": self._base, "prompt": [1, 2, 3], "max_tokens": 1, "temperature": temperature, "logprobs": 5}
        reply = self._call("post", "/v1/completions", body | _PLAIN_SAMPLING | {"return_tokens_as_token_ids": True})
        ranked = sorted(reply["choices"][0]["logprobs"]["top_logprobs"][0].values(), reverse=True)[:5]
        return ranked[0] - ranked[-1]

    def load(self, folder: Path) -> None:
        if self._is_lora:
            if self._is_rank_0:
                self._call("post", "/v1/load_lora_adapter", {"lora_name": folder.name, "lora_path": str(folder)})
            self._unload()
            self._adapter = folder.name
        elif self._is_rank_0:
            self._call("post", "/collective_rpc", {"method": "reload_weights", "kwargs": {"weights_path": str(folder)}})
            self._worker.call(self._drop_cached_prefixes)

    async def _drop_cached_prefixes(self) -> None:
        for _ in range(_CACHE_RESETS):
            if (await self._request("post", "/reset_prefix_cache", {}, _QUICK_S))["success"]:
                return
            await asyncio.sleep(1)
        raise RunStopped("vLLM keeps the prefixes that it cached with the old weights. Is another client using it?")

    def _unload(self) -> None:
        if self._is_rank_0 and self._adapter:
            with suppress(_Refusal):  # One that lingers is never asked for again.
                self._call("post", "/v1/unload_lora_adapter", {"lora_name": self._adapter}, _QUICK_S)

    def sleep(self) -> None:
        """Does nothing: the server has devices of its own."""

    def submit(self, prompt: Prompt, sampling: Sampling) -> Future[Completion]:
        return self._worker.start(self._complete, prompt, sampling)

    def work(self) -> bool:
        return False

    def close(self) -> None:
        self._unload()
        self._worker.call(self._client.close)
        self._worker.stop()

    async def _complete(self, prompt: Prompt, sampling: Sampling) -> Completion:
        body = _PLAIN_SAMPLING | {
            "model": self._adapter or self._base,
            "prompt": list(prompt.token_ids),
            "max_tokens": prompt.max_tokens,
            "temperature": sampling.temperature,
            "seed": prompt.seed,
            "stop_token_ids": sorted(sampling.end_ids),
            "logprobs": 0,
            "return_token_ids": True,
        }
        reply = await self._request("post", "/v1/completions", body, self._settings.timeout_s)
        with suppress(LookupError, TypeError):
            choice = reply["choices"][0]
            ids, logprobs = choice["token_ids"], choice["logprobs"]["token_logprobs"]
            if ids and len(ids) == len(logprobs) and choice["finish_reason"] in ("stop", "length"):
                return Completion(ids, logprobs)
        raise RunStopped(f"The vLLM server at {self._root} broke off a completion, or gave no token ids for it.")

    def _call(self, method: str, path: str, body: Any = None, timeout_s: float | None = None) -> Any:
        return self._worker.call(self._request, method, path, body, timeout_s or self._settings.timeout_s)

    async def _request(self, method: str, path: str, body: Any, timeout_s: float) -> Any:
        from openai import APIError

        try:
            async with asyncio.timeout(timeout_s):
                if method == "get":
                    return await self._client.get(path, cast_to=object)
                return await self._client.post(path, cast_to=object, body=body)
        except (APIError, TimeoutError, ValueError) as error:
            cause = cause_of(error, self._key)
            status = getattr(error, "status_code", None)
            raise _Refusal(f"The vLLM server at {self._root} failed on {path} ({cause}).", status) from None
