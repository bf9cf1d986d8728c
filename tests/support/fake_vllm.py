"""A stand-in for vLLM 0.32, as a server and as a module. It samples with transformers, and has vLLM's traps:
weights come only when sent, cached prefixes keep the old ones, a deep sleep forgets them, and an adapter's names that
its model lacks are skipped. Its weight transfer follows vLLM's calls, with queues for NCCL and plain tensors for CUDA's
handles.
"""

import base64
import pickle
import shutil
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from types import SimpleNamespace

import torch
from peft import PeftConfig, get_peft_model, load_peft_weights, set_peft_model_state_dict
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from rubricdb.trainers.rollouts.engine import Prompt
from rubricdb.trainers.rollouts.transformers_engine import TransformersEngine

from .servers import Response

# Where a model that also sees images has its text layers, in the names that vLLM takes.
TEXT_PREFIX = "model.language_model."

_NCCL = defaultdict(SimpleQueue)  # What each rank of the group has been sent.
_LOADING = threading.Lock()


def _load(path, **options):
    """One at a time: transformers patches its classes while it loads, and two servers at once leave them patched."""
    with _LOADING:
        return AutoModelForCausalLM.from_pretrained(path, **options)


class Weights:
    def __init__(self, base):
        self.base, self.adapters = base, {}
        self._config = f"{base}/config.json"
        self.received = None
        self.loaded = self.cached = _load(base)

    def reload(self, path):
        self.loaded = _load(path)

    def finish_update(self):
        """Loads what was received as a checkpoint, which has to be whole."""
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(self._config, folder)
            save_file({name: one.clone() for name, one in self.received.items()}, f"{folder}/model.safetensors")
            self.loaded, report = _load(folder, output_loading_info=True)
        assert not report["missing_keys"] and not report["unexpected_keys"]
        self.received = None

    def drop_prefixes(self):
        self.cached = self.loaded
        return True

    def add(self, name, path):
        model = get_peft_model(_load(self.base), PeftConfig.from_pretrained(path))
        tensors = load_peft_weights(str(path))
        if hasattr(AutoConfig.from_pretrained(self.base), "vision_config"):
            tensors = {key.replace(TEXT_PREFIX, "model."): one for key, one in tensors.items() if TEXT_PREFIX in key}
        set_peft_model_state_dict(model, tensors)
        self.adapters[name] = model.eval()

    def sample(self, adapter, ids, max_tokens, seed, stop_token_ids, temperature):
        engine = TransformersEngine(self.cached if adapter is None else self.adapters[adapter], torch.device("cpu"))
        (completion,) = engine.generate([Prompt(ids, max_tokens, seed)], stop_token_ids, temperature, 1.0)
        return *completion, "stop" if completion.token_ids[-1] in stop_token_ids else "length"


def _error(status, message):
    return Response(status, {"error": {"message": message, "type": "Error", "param": None, "code": status}})


class Server:
    context_tokens = 256
    gpus = 2

    def __init__(self, base, *, takes_weights=True, processed_logprobs=True, transfer=None):
        self.weights, self.requests = Weights(base), []
        self.transfer, self.ranks, self.is_paused, self.version = transfer, None, False, "default"
        self._takes_weights, self._processed = takes_weights, processed_logprobs
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            self.requests.append(request)
            return self.respond(request.path, request.body)

    def respond(self, path, body):
        if path == "/v1/models":
            cards = [{"id": name, "parent": "base", "max_model_len": None} for name in self.weights.adapters]
            return Response(
                200,
                {
                    "object": "list",
                    "data": [{"id": "base", "parent": None, "max_model_len": self.context_tokens}, *cards],
                },
            )
        if path == "/v1/completions":
            if body["model"] not in ("base", *self.weights.adapters):
                return _error(404, "No such model.")
            if self.is_paused:
                return Response(200, {"choices": [{"token_ids": [], "finish_reason": "abort"}]})
            return Response(200, {"object": "text_completion", "choices": [self._choice(body)]})
        if not self._takes_weights:
            return Response(404, {"detail": "Not Found"})
        if path == "/reset_prefix_cache":
            return Response(200, {"success": self.weights.drop_prefixes()})
        if path == "/collective_rpc":
            assert body["method"] == "reload_weights"
            return Response(200, {"results": [self.weights.reload(body["kwargs"]["weights_path"])]})
        if not path.startswith("/v1/"):
            return Response(200, self._for_training(path, body) or {})
        if path == "/v1/unload_lora_adapter":
            if self.weights.adapters.pop(body["lora_name"], None) is None:
                return _error(404, "No such adapter.")
        elif not body["lora_name"] or body["lora_name"] in self.weights.adapters:
            return _error(400, "No name, or one that is taken.")
        else:
            self.weights.add(body["lora_name"], body["lora_path"])
        return Response(200, "Success")

    def _for_training(self, path, body):
        match path:
            case "/server_info?config_format=json":
                return {"vllm_config": {"weight_transfer_config": self.transfer and {"backend": self.transfer}}}
            case "/get_world_size":
                return {"world_size": self.gpus}
            case "/pause":
                self.is_paused = self.weights.drop_prefixes()
            case "/resume":
                self.is_paused = False
                self.weights.drop_prefixes()
            case "/init_weight_transfer_engine":
                first = body["init_info"]["rank_offset"]
                self.ranks = range(first, first + self.gpus)
            case "/start_weight_update":
                assert self.is_paused and self.transfer == "nccl"
                self.weights.received = {}
            case "/update_weights":
                for rank in self.ranks:
                    self.weights.received |= zip(body["update_info"]["names"], _NCCL[rank].get(timeout=60), strict=True)
            case "/finish_weight_update":
                self.weights.finish_update()
            case "/shutdown_weight_transfer_engine":
                self.ranks = None
            case "/update_weight_version":
                self.version = body["new_version"]
            case _:
                assert path == "/weight_info"
                return {"weight_version": self.version}

    def _choice(self, body):
        temperature = body["temperature"] if self._processed else 1.0
        if body["logprobs"]:
            top = (
                (self.weights.cached(torch.tensor([body["prompt"]])).logits[0, -1] / temperature)
                .log_softmax(-1)
                .topk(5)
            )
            ranked = {f"token_id:{id_}": value for value, id_ in zip(top[0].tolist(), top[1].tolist(), strict=True)}
            return {"logprobs": {"top_logprobs": [ranked]}}
        adapter = None if body["model"] == "base" else body["model"]
        asked = (body[name] for name in ("prompt", "max_tokens", "seed", "stop_token_ids"))
        ids, logprobs, finish_reason = self.weights.sample(adapter, *asked, temperature)
        tokens = {"token_ids": ids, "prompt_token_ids": body["prompt"]} if body["return_token_ids"] else {}
        return {
            "index": 0,
            "text": "",
            "logprobs": {"token_logprobs": logprobs},
            "finish_reason": finish_reason,
        } | tokens


class Recorded:
    """Notes each call as (class, method, positional arguments, named ones), to be held against vLLM's source."""

    def __init__(self, name, target, calls):
        self.__dict__.update(_name=name, _target=target, _calls=calls)

    def __getattr__(self, attribute):
        found = getattr(self._target, attribute)
        if isinstance(found, Recorded) or not callable(found):
            return found
        return lambda *given, **named: (
            self._calls.append((self._name, attribute, given, named)) or found(*given, **named)
        )


class _Llm:
    def __init__(self, calls, model, logprobs_mode="raw_logprobs", weight_transfer_config=None, **_):
        self._transfer = weight_transfer_config
        self._weights, self._processed = Weights(model), logprobs_mode == "processed_logprobs"
        self._asleep, self._waiting = set(), []
        self.model_config = SimpleNamespace(max_model_len=256)
        self.llm_engine = Recorded("LLMEngine", self, calls)
        self.engine_core = Recorded("MPClient", self, calls)

    def sleep(self, level):
        self._asleep = {"weights", "kv_cache"}
        if level == 2:
            self._weights.loaded = self._weights.cached = self._weights.base = None

    def wake_up(self, tags=None):
        self._asleep -= set(tags or self._asleep)

    def collective_rpc(self, method, kwargs):
        assert method == "reload_weights" and "weights" not in self._asleep
        self._weights.reload(kwargs["weights_path"])

    def init_weight_transfer_engine(self, request):
        assert self._transfer == {"backend": "ipc"} and request == {"init_info": {"packed": True}}

    def start_weight_update(self):
        assert "weights" not in self._asleep
        self._weights.received = {}

    def update_weights(self, request):
        info = request["update_info"]
        assert info["ipc_handles"] is None
        tensors = pickle.loads(base64.b64decode(info["ipc_handles_pickled"]))
        self._weights.received |= zip(info["names"], tensors, strict=True)

    def finish_weight_update(self, weight_version):
        self._weights.finish_update()

    def reset_prefix_cache(self):
        return self._weights.drop_prefixes()

    def add_lora(self, request):
        assert request.lora_int_id not in self._weights.adapters and "weights" not in self._asleep
        self._weights.add(request.lora_int_id, request.lora_path)

    def remove_lora(self, number):
        del self._weights.adapters[number]

    def add_request(self, id_, prompt, params, lora_request):
        self._waiting.append((id_, prompt["prompt_token_ids"], params, lora_request and lora_request.lora_int_id))

    def step(self):
        """Ends one request, the newest, since a real engine ends them in no order."""
        assert not self._asleep
        id_, prompt, params, adapter = self._waiting.pop()
        asked = (params.max_tokens, params.seed, params.stop_token_ids, params.temperature if self._processed else 1.0)
        ids, logprobs, finish_reason = self._weights.sample(adapter, prompt, *asked)
        by_id = [{token: SimpleNamespace(logprob=value)} for token, value in zip(ids, logprobs, strict=True)]
        output = SimpleNamespace(token_ids=ids, logprobs=by_id, finish_reason=finish_reason)
        return [SimpleNamespace(request_id=id_, finished=True, outputs=[output])]

    def shutdown(self, timeout):
        pass


class _Sender:
    """The trainer's end of a weight transfer. Only NCCL's has a `world_size`."""

    def __init__(self, init_info, client, source):
        assert init_info.rank == 0 and init_info.packed
        self._info, self._client, self._source = init_info, client, source
        self._is_nccl = hasattr(init_info, "world_size")
        client.init_weight_transfer_engine({"packed": True} | ({"rank_offset": 1} if self._is_nccl else {}))

    def send_weights(self):
        self._client.start_weight_update()
        self._broadcast() if self._is_nccl else self._share()
        self._client.finish_weight_update()

    def _broadcast(self):
        layout = self._source.metadata()
        with ThreadPoolExecutor(1) as pool:
            receiving = pool.submit(self._client.update_weights, {"names": [name for name, _, _ in layout]})
            tensors = list(self._source)
            assert [(name, one.dtype, tuple(one.shape)) for name, one in tensors] == layout
            for rank in range(1, self._info.world_size):
                _NCCL[rank].put([one for _, one in tensors])
            receiving.result()

    def _share(self):
        for name, tensor in self._source:
            assert tensor.nbytes <= self._info.packed_buffer_size_bytes
            self._client.update_weights({"names": [name], "ipc_handles": [tensor]})

    def shutdown(self):
        assert all(queue.empty() for queue in _NCCL.values())


def modules(calls):
    def made_by(name, make):
        return lambda **named: calls.append((name, "__init__", (), named)) or make(**named)

    def trainer_init(init_info, *, client, source):
        return Recorded("TrainerWeightTransferEngine", _Sender(init_info, client, source), calls)

    _NCCL.clear()
    factory = Recorded("WeightTransferTrainerFactory", SimpleNamespace(trainer_init=trainer_init), calls)
    transfer = "vllm.distributed.weight_transfer"
    llm = made_by("LLM", lambda **named: Recorded("LLM", _Llm(calls, **named), calls))
    return {
        "vllm": SimpleNamespace(LLM=llm, SamplingParams=made_by("SamplingParams", SimpleNamespace), __spec__=True),
        transfer: SimpleNamespace(
            WeightTransferTrainerFactory=factory, ParamMeta=made_by("ParamMeta", lambda **named: tuple(named.values()))
        ),
        f"{transfer}.nccl_engine": SimpleNamespace(NCCLTrainerInitInfo=made_by("NCCLTrainerInitInfo", SimpleNamespace)),
        f"{transfer}.ipc_engine": SimpleNamespace(IPCTrainerInitInfo=made_by("IPCTrainerInitInfo", SimpleNamespace)),
        "vllm.utils.network_utils": SimpleNamespace(get_open_port=lambda: 1),
        "vllm.sampling_params": SimpleNamespace(RequestOutputKind=SimpleNamespace(FINAL_ONLY=2)),
        "vllm.lora.request": SimpleNamespace(LoRARequest=made_by("LoRARequest", SimpleNamespace)),
    }
