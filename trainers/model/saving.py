"""Saving a model whose weights arrive one at a time, as under ZeRO 3, without ever holding them all."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import safe_open
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME

from .loading import NamedWeights, save_model

_SHARD_BYTES = 2**31
_LAYER = re.compile(r".*?\.\d+\.|.*")


def save_weights(model: Any, weights: NamedWeights, folder: Path) -> None:
    """Saves `model` with these weights in place of its own, in the form that `from_pretrained` and vLLM load.

    They are an adapter's or the whole model's, sorted by name. Each need only be valid until the next.
    """
    if isinstance(model, PeftModel):
        save_model(model, folder, {name: weight.to("cpu", copy=True) for name, weight in weights})
        return
    saved = model.state_dict().keys()
    buffers = {name: buffer for name, buffer in model.named_buffers() if name in saved}
    files: list[Path] = []
    for shard in _shards(weights, buffers):
        # transformers gives the tensors the names and shapes that they had in the model's original files.
        model.save_pretrained(folder, state_dict=shard, max_shard_size=2**62)
        files.append((folder / SAFE_WEIGHTS_NAME).rename(folder / f"model-{len(files) + 1:05d}.safetensors"))
    if len(files) == 1:
        files[0].rename(folder / SAFE_WEIGHTS_NAME)
    else:
        _write_index(files, folder)


def _shards(weights: NamedWeights, first: dict[str, torch.Tensor]) -> Iterator[dict[str, torch.Tensor]]:
    """Copies of the weights, a file's worth at a time. A layer stays whole, since saving may fuse its tensors."""
    shard = dict(first)
    for _, layer in groupby(weights, lambda named: _LAYER.findall(named[0])[0]):
        if sum(weight.nbytes for weight in shard.values()) >= _SHARD_BYTES:
            yield shard
            shard.clear()
        shard.update((name, weight.to("cpu", copy=True)) for name, weight in layer)
    yield shard


def _write_index(files: list[Path], folder: Path) -> None:
    weight_map = {}
    for file in files:
        with safe_open(file, "pt") as tensors:
            weight_map |= dict.fromkeys(tensors.keys(), file.name)
    index = {"metadata": {"total_size": sum(file.stat().st_size for file in files)}, "weight_map": weight_map}
    (folder / SAFE_WEIGHTS_INDEX_NAME).write_text(json.dumps(index, indent=2) + "\n", "utf-8")
