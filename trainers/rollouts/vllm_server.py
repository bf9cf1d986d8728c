"""A client of one vLLM server."""

import asyncio
import math
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ...plugins.servers import cause_of, client_for, read_key
from ...schemas.errors import BadInput, RunStopped
from ...schemas.settings import Settings
from .engine import Completion, Prompt, Sampling

QUICK_S = 30.0
_CACHE_RESETS = 10
# Whatever a request leaves out, the server takes from the model's generation_config.json.
_PLAIN_SAMPLING = {"top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "frequency_penalty": 0}
_PLAIN_SAMPLING |= {"presence_penalty": 0, "n": 1}
_FOR_LORA = "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True vllm serve MODEL --enable-lora --max-lora-rank RANK"
_FOR_ALL_WEIGHTS = "VLLM_SERVER_DEV_MODE=1 vllm serve MODEL"


class ServerFailure(RunStopped):
    """A server did not answer a request, or refused it with `status`."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    def __reduce__(self) -> Any:
        return RunStopped, self.args


class VllmServer:
    """One server's routes. Call `connect` first, and every method on one event loop."""

    def __init__(self, url: str, settings: Settings) -> None:
        assert settings.model is not None
        self._settings = settings.rollout
        self._is_lora = bool(settings.model.lora_rank)
        self.root = url.removesuffix("/v1")
        self.is_on_this_host = urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")
        self._key = read_key(settings.rollout.api_key_env, "rollout")
        # Its retries are over in two seconds: enough for a dropped connection, and too soon for a restarted server.
        self._client = client_for(self.root, self._key, retries=2)

    async def connect(self) -> int:
        """Finds the server's model, and returns how many tokens that reads."""
        try:
            listed = (await self.get("/v1/models"))["data"]
            (base, *_) = (card for card in listed if not card.get("parent"))
            self._base = base["id"]
            return int(base["max_model_len"])
        except ServerFailure as error:
            lacks_key = error.status in (401, 403)
            fix = "Give its key's variable as rollout.api_key_env." if lacks_key else self._how_to_start()
            raise BadInput(f"rollout.base_url: {error} {fix}") from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise BadInput(f"rollout.base_url: the server at {self.root} is not vLLM. {self._how_to_start()}") from None

    def _how_to_start(self) -> str:
        return f"Start it as: {_FOR_LORA if self._is_lora else _FOR_ALL_WEIGHTS} --logprobs-mode processed_logprobs"

    async def require_usable(self) -> None:
        """Checks that the server takes weights, and that its log-probabilities follow the temperature."""
        try:
            if self._is_lora:  # Where the route exists, it refuses the empty name.
                await self.post("/v1/load_lora_adapter", {"lora_name": "", "lora_path": ""}, QUICK_S)
            else:
                await self.post("/resume", {}, QUICK_S)  # A trainer that was killed may have left it paused.
        except ServerFailure as error:
            if error.status != 400:
                raise BadInput(
                    f"rollout.base_url: the server takes no weights. {error} {self._how_to_start()}"
                ) from None
        if self._settings.temperature == 1:
            return
        if math.isclose(await self._top_gap(1.0), await self._top_gap(2.0), rel_tol=0.2):
            raise BadInput(
                f"rollout.base_url: the log-probabilities of {self.root} ignore the temperature. {self._how_to_start()}"
            )

    async def _top_gap(self, temperature: float) -> float:
        """How far the likeliest token is ahead of the fifth."""
        body = {"model": self._base, "prompt": [1, 2, 3], "max_tokens": 1, "temperature": temperature, "logprobs": 5}
        reply = await self.post("/v1/completions", body | _PLAIN_SAMPLING | {"return_tokens_as_token_ids": True})
        ranked = sorted(reply["choices"][0]["logprobs"]["top_logprobs"][0].values(), reverse=True)[:5]
        return ranked[0] - ranked[-1]

    async def transfer_backend(self) -> str | None:
        """The backend in the server's `--weight-transfer-config`, if it has one and tells."""
        with suppress(ServerFailure, LookupError, TypeError):
            info = await self.get("/server_info?config_format=json")
            return info["vllm_config"]["weight_transfer_config"]["backend"]
        return None

    async def drop_cached_prefixes(self) -> None:
        for _ in range(_CACHE_RESETS):
            if (await self.post("/reset_prefix_cache", {}, QUICK_S))["success"]:
                return
            await asyncio.sleep(1)
        raise RunStopped(
            f"The vLLM server at {self.root} keeps the prefixes that it cached with the old weights. "
            "Is another client using it?"
        )

    async def complete(self, prompt: Prompt, sampling: Sampling, adapter: str | None) -> Completion:
        body = _PLAIN_SAMPLING | {
            "model": adapter or self._base,
            "prompt": list(prompt.token_ids),
            "max_tokens": prompt.max_tokens,
            "temperature": sampling.temperature,
            "seed": prompt.seed,
            "stop_token_ids": sorted(sampling.end_ids),
            "logprobs": 0,
            "return_token_ids": True,
        }
        reply = await self.post("/v1/completions", body)
        with suppress(LookupError, TypeError):
            choice = reply["choices"][0]
            ids = choice["token_ids"]
            logprobs = choice["logprobs"]["token_logprobs"]
            if ids and len(ids) == len(logprobs) and choice["finish_reason"] in ("stop", "length"):
                return Completion(ids, logprobs)
        raise ServerFailure(f"The vLLM server at {self.root} broke off a completion, or gave no token ids for it.")

    async def get(self, path: str) -> Any:
        return await self._answer(path, self._client.get(path, cast_to=object), QUICK_S)

    async def post(self, path: str, body: Any, timeout_s: float | None = None, *, retries: bool = True) -> Any:
        options: Any = {} if retries else {"max_retries": 0}
        request = self._client.post(path, cast_to=object, body=body, options=options)
        return await self._answer(path, request, timeout_s or self._settings.timeout_s)

    async def _answer(self, path: str, request: Any, timeout_s: float) -> Any:
        from openai import APIError

        try:
            async with asyncio.timeout(timeout_s):
                return await request
        except (APIError, TimeoutError, ValueError) as error:
            cause = cause_of(error, self._key)
            status = getattr(error, "status_code", None)
            raise ServerFailure(f"The vLLM server at {self.root} failed on {path} ({cause}).", status) from None

    async def close(self) -> None:
        await self._client.close()
