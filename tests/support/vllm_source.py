"""Reads signatures, fields and routes out of a vLLM wheel, which cannot be imported without a GPU's libraries."""

import ast
import zipfile
from inspect import Parameter, Signature

_FILES = {
    "LLM": "entrypoints/llm.py",
    "RLOfflineMixin": "entrypoints/rl/offline.py",
    "ParamMeta": "distributed/weight_transfer/base.py",
    "TrainerInitInfo": "distributed/weight_transfer/base.py",
    "VLLMWeightSyncClient": "distributed/weight_transfer/base.py",
    "TrainerWeightTransferEngine": "distributed/weight_transfer/base.py",
    "WeightTransferTrainerFactory": "distributed/weight_transfer/factory.py",
    "NCCLTrainerInitInfo": "distributed/weight_transfer/nccl_engine.py",
    "NCCLWeightTransferInitInfo": "distributed/weight_transfer/nccl_common.py",
    "IPCTrainerInitInfo": "distributed/weight_transfer/ipc_engine.py",
    "IPCWeightTransferUpdateInfo": "distributed/weight_transfer/ipc_engine.py",
    "VllmConfig": "config/vllm.py",
    "WeightTransferConfig": "config/weight_transfer.py",
    "EngineArgs": "engine/arg_utils.py",
    "LLMEngine": "v1/engine/llm_engine.py",
    "MPClient": "v1/engine/core_client.py",
    "SamplingParams": "sampling_params.py",
    "LoRARequest": "lora/request.py",
    "GPUModelRunner": "v1/worker/gpu_model_runner.py",
    "Qwen3VLForConditionalGeneration": "model_executor/models/qwen3_vl.py",
    "Qwen3_5ForCausalLMBase": "model_executor/models/qwen3_5.py",
    "RequestOutput": "outputs.py",
    "CompletionOutput": "outputs.py",
    "CompletionRequest": "entrypoints/openai/completion/protocol.py",
    "CompletionResponseChoice": "entrypoints/openai/completion/protocol.py",
    "CompletionLogProbs": "entrypoints/openai/completion/protocol.py",
    "LoadLoRAAdapterRequest": "entrypoints/serve/lora/protocol.py",
    "UnloadLoRAAdapterRequest": "entrypoints/serve/lora/protocol.py",
}


class VllmSource:
    def __init__(self, wheel):
        with zipfile.ZipFile(wheel) as archive:
            wanted = {f"vllm/{name}" for name in (*_FILES.values(), "utils/network_utils.py")}
            names = [name for name in archive.namelist() if name in wanted or name.endswith("api_router.py")]
            self._texts = {name.removeprefix("vllm/"): archive.read(name).decode() for name in names}

    def _members(self, name):
        """A class's own, after those of its bases that are listed above."""
        tree = ast.parse(self._texts[_FILES[name]])
        found = next(node for node in tree.body if isinstance(node, ast.ClassDef) and node.name == name)
        bases = [base.id for base in found.bases if getattr(base, "id", None) in _FILES]
        return [*(member for base in bases for member in self._members(base)), *found.body]

    def fields(self, name):
        return {node.target.id for node in self._members(name) if isinstance(node, ast.AnnAssign)}

    def methods(self, name):
        return {node.name for node in self._members(name) if isinstance(node, ast.FunctionDef)}

    def defines(self, module, function):
        return f"\ndef {function}(" in self._texts[module.removeprefix("vllm.").replace(".", "/") + ".py"]

    def signature(self, name, method):
        """Without `self`, and with `**kwargs` left out, which would take any mistake."""
        *_, found = (node.args for node in self._members(name) if getattr(node, "name", None) == method)
        defaults = [*[None] * (len(found.args) - len(found.defaults)), *found.defaults, *found.kw_defaults]
        kinds = [Parameter.POSITIONAL_OR_KEYWORD] * len(found.args) + [Parameter.KEYWORD_ONLY] * len(found.kwonlyargs)
        listed = zip([*found.args, *found.kwonlyargs], kinds, defaults, strict=True)
        return Signature([Parameter(a.arg, kind, default=d or Parameter.empty) for a, kind, d in listed][1:])

    def renamed_prefixes(self, name):
        """How a model's class turns the names in a checkpoint or an adapter into its own."""
        nodes = (node for member in self._members(name) for node in ast.walk(member))
        return next(ast.literal_eval(node.value) for node in nodes if getattr(node, "arg", "") == "orig_to_new_prefix")

    def route(self, path):
        """The names of the parameters of the function that serves this path."""
        texts = [text for name, text in self._texts.items() if name.endswith("api_router.py") and f'"{path}"' in text]
        functions = [n for text in texts for n in ast.walk(ast.parse(text)) if isinstance(n, ast.AsyncFunctionDef)]
        found = next(one for one in functions if any(f"'{path}'" in ast.unparse(mark) for mark in one.decorator_list))
        return {argument.arg for argument in found.args.args}
