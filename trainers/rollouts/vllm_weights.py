"""Weights on their way to vLLM: named as it expects, and a check that it really takes them."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, groupby
from pathlib import Path
from statistics import median
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers.core_model_loading import revert_weight_conversion

from ...schemas.errors import RunStopped
from ..model.loading import NamedWeights
from .chat import Chat
from .engine import Completion, Engine, Prompt, Sampling, SeparateEngine
from .vllm_transfer import WeightStream

Probes = Mapping[str, list[Completion]]  # By the name of the replica that sampled them.

_ADAPTER = "adapter_model.safetensors"
# transformers loads the text model alone, as `model`. vLLM loads the whole, and skips an adapter's names that it
# lacks. Its text-only classes for these take the whole's names too.
_TEXT_HALVES = ("qwen3_5_text", "qwen3_5_moe_text", "qwen4_exp_text")
_IN_A_LAYER = re.compile(r"\.\d+\.")
_PROBES = ("7 of blue", "Under a q", "so, 41 if", "The zq is", "x = (", "And then", "Oh my", "3 or 9, no", "Was it")
_SMALLEST_CHANGE = 1e-4
_CLEAR_CHANGE = 0.5  # In a log-probability. Rounding does not reach it.
_TIMES_THE_NOISE = 4


def weight_stream(model: Any, parameters: NamedWeights, device: torch.device, scrambled: bool) -> WeightStream:
    """A whole model, ready to be transferred. `parameters` yields each of the model's, unsharded, in order of name."""
    in_a_checkpoint = model.state_dict(keep_vars=True)
    buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in in_a_checkpoint]
    outlines = [
        (name, torch.empty(getattr(tensor, "ds_shape", tensor.shape), dtype=tensor.dtype, device="meta"))
        for name, tensor in [*sorted(model.named_parameters()), *buffers]
    ]
    layout = [(name, outline.dtype, tuple(outline.shape)) for name, outline in _as_saved(model, outlines)]
    # Copies, since vLLM packs many tensors together, and a gathered one is valid only until the next.
    copies = ((name, tensor.detach().to(device, copy=True)) for name, tensor in chain(parameters, buffers))
    saved = _as_saved(model, copies)
    if device.type == "cuda":  # vLLM reads them on streams of its own, which would not wait for the update.
        torch.cuda.synchronize()
    return WeightStream(layout, ((name, _scrambled(name, tensor) if scrambled else tensor) for name, tensor in saved))


def _as_saved(model: Any, tensors: NamedWeights) -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors as a checkpoint has them, which is what vLLM takes. transformers renames, fuses and splits some."""
    # Those that a checkpoint has as one, such as q, k and v, are in one block.
    for _, block in groupby(tensors, lambda named: named[0].rsplit(".", 2)[0]):
        yield from revert_weight_conversion(model, dict(block)).items()


def prepare_for_vllm(folder: Path, model: Any, scrambled: bool) -> None:
    """Gives what `model` saved in this folder the names that vLLM looks for, and scrambles it if asked."""
    if model.config.model_type in _TEXT_HALVES and (folder / _ADAPTER).exists():
        tensors = load_file(folder / _ADAPTER)
        ours = "base_model.model.model."
        _rewrite(folder / _ADAPTER, {key.replace(ours, f"{ours}language_model."): one for key, one in tensors.items()})
    if scrambled:
        _scramble(folder)


def _scramble(folder: Path) -> None:
    """Makes the model or adapter in this folder a very different one, with the same names and shapes."""
    for file in sorted(folder.glob("*.safetensors")):
        tensors = load_file(file)
        if file.name == _ADAPTER:
            config = json.loads((folder / "adapter_config.json").read_text("utf-8"))
            # Each adapter then adds about as much as its layer gives.
            spread = 2 * math.sqrt(config["r"]) / config["lora_alpha"]
            random = torch.Generator().manual_seed(0)
            for key in [key for key in tensors if "lora_B" in key]:
                tensors[key] = tensors[key].clone().normal_(std=spread, generator=random)
        else:
            tensors = {key: _scrambled(key, tensor) for key, tensor in tensors.items()}
        _rewrite(file, tensors)


def _scrambled(name: str, tensor: torch.Tensor) -> torch.Tensor:
    return tensor.roll(1, 0) if tensor.ndim > 1 and _IN_A_LAYER.search(name) else tensor


def _rewrite(file: Path, tensors: dict[str, torch.Tensor]) -> None:
    """Replaces a safetensors file by way of another, since the tensors may be mapped from this one."""
    partial = file.with_suffix(".partial")
    save_file(tensors, partial, {"format": "pt"})
    partial.replace(file)


def probe(engine: SeparateEngine, chat: Chat) -> Probes:
    """One seeded token after each of a few fixed texts, from each of the engine's replicas."""
    return {name: _probe(replica, chat) for name, replica in engine.replicas().items()}


def _probe(engine: Engine, chat: Chat) -> list[Completion]:
    sampling = Sampling(end_ids=(), temperature=1.0, top_p=1.0)
    futures = [engine.submit(Prompt(chat.ids(text), 1, seed), sampling) for seed, text in enumerate(_PROBES)]
    while engine.work():
        pass
    return [future.result() for future in futures]


def send_and_check(send: Callable[[bool], None], probe_all: Callable[[], Sequence[Probes]]) -> None:
    """Sends scrambled weights and then the real ones, and stops the run unless every replica's output changes.

    `send` takes whether to scramble, and `probe_all` gives each rank's `probe`. A real update would not do for this:
    the first may change nothing, or less than rounding does.
    """
    send(True)
    scrambled = probe_all()
    send(False)
    for before, after, again in zip(scrambled, probe_all(), probe_all(), strict=True):
        for name in before:
            noise = _difference(after[name], again[name])
            least = min(_SMALLEST_CHANGE + _TIMES_THE_NOISE * noise, _CLEAR_CHANGE)
            if _difference(before[name], after[name]) <= least:
                raise RunStopped(
                    f"{name} does not take the weights that it is sent: it sampled the same from two very different "
                    "sets, so it would never sample from the trained ones. It skips an adapter whose names are not "
                    "its model's, and says so only with VLLM_LOGGING_LEVEL=DEBUG. Check that it runs model.name, or "
                    "set model.lora_rank = 0 or rollout.engine = 'transformers'."
                )


def _difference(first: Sequence[Completion], second: Sequence[Completion]) -> float:
    """The median gap in log-probability, so that a token which rounding flips does not decide."""
    gaps = []
    for one, other in zip(first, second, strict=True):
        is_same_token = one.token_ids == other.token_ids
        gaps.append(abs(one.logprobs[0] - other.logprobs[0]) if is_same_token else math.inf)
    return median(gaps)
