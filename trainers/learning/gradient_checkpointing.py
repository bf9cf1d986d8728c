"""Gradient checkpointing. Transformers' own switch works only in training mode, which would turn dropout on."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer


class GradientCheckpointing:
    """While `is_on`, each layer's activations are made again in the backward pass instead of being kept."""

    def __init__(self, model: Any) -> None:
        self.is_on = False
        for layer in (module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)):
            layer.forward = partial(self._forward, layer.forward)

    def _forward(self, forward: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        if not self.is_on or not torch.is_grad_enabled():
            return forward(*arguments, **named)
        return checkpoint(partial(forward, **named), *arguments, use_reentrant=False)
