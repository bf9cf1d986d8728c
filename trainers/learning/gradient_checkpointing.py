"""Gradient checkpointing. Transformers' own switch works only in training mode, which would turn dropout on."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import Cache
from transformers.modeling_layers import GradientCheckpointingLayer


def _as_it_is_now(value: Any) -> Any:
    """A copy of a KV cache that shares its tensors, and that later passes do not add to. Anything else, unchanged."""
    if not isinstance(value, Cache):
        return value
    cache = copy(value)
    cache.layers = [copy(layer) for layer in value.layers]
    return cache


def _frozen_call(forward: Callable[..., Any], *arguments: Any, **named: Any) -> partial[Any]:
    return partial(forward, *map(_as_it_is_now, arguments), **{key: _as_it_is_now(one) for key, one in named.items()})


class GradientCheckpointing:
    """While `is_on`, each layer's activations are made again in the backward pass instead of being kept."""

    def __init__(self, model: Any) -> None:
        self.is_on = False
        for layer in (module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)):
            layer.forward = partial(self._forward, layer.forward)

    def _forward(self, forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if not self.is_on or not torch.is_grad_enabled():
            return forward(*arguments, **named)
        # A layer adds to the KV cache of a shared prompt, so the second call gets the cache as the first found it.
        calls = [_frozen_call(forward, *arguments, **named), partial(forward, *arguments, **named)]
        return checkpoint(lambda: calls.pop()(), use_reentrant=False)
