"""From hidden states to log-probabilities, a chunk of tokens at a time, so that all their logits never exist at once.

The chunks are computed inside one call of the model's output layer. ZeRO 3 therefore gathers that layer once for each
pass, however many chunks a rank has.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch.utils.checkpoint import checkpoint

_LOGITS_AT_ONCE = 2**27  # Half a gigabyte in 32 bits.
_NEAR_ZERO = 2.0**-20

Score = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # From logits and their tokens, a row for each token.


def tokens_per_chunk(vocabulary: int) -> int:
    return max(1, _LOGITS_AT_ONCE // vocabulary)


@dataclass(frozen=True)
class ChunkedHead:
    """A model's output layer, and what the model does to its result: it multiplies by `scale`, then soft-caps."""

    model: Any
    layer: torch.nn.Linear
    scale: float
    cap: float

    def finished(self, raw: torch.Tensor) -> torch.Tensor:
        """The model's logits, from its output layer's result."""
        scaled = raw if self.scale == 1 else raw.float() * self.scale
        return scaled if math.isinf(self.cap) else (scaled.float() / self.cap).tanh() * self.cap

    @contextmanager
    def scoring(self, rows: list[int], columns: list[int], tokens: torch.Tensor, score: Score) -> Iterator[None]:
        """Within this, the model returns in place of its logits the scores of `tokens`, at these rows and columns."""
        size = tokens_per_chunk(self.layer.out_features)
        held = []

        def score_chunk(hidden: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
            return score(self.finished(torch.nn.Linear.forward(self.layer, hidden)), own)

        def score_all(hidden: torch.Tensor) -> torch.Tensor:
            chunks = zip(hidden[rows, columns].split(size), tokens.split(size), strict=True)
            # The backward pass makes each chunk's logits again.
            scores = [checkpoint(score_chunk, *chunk, use_reentrant=False) for chunk in chunks]
            return torch.cat(cast(list[torch.Tensor], scores))

        def hold_scores(_layer: Any, _inputs: Any, scores: torch.Tensor) -> torch.Tensor:
            held.append(scores)
            return scores.new_zeros(1, 1, self.layer.out_features)  # For the model to scale and cap instead.

        def return_scores(_model: Any, _inputs: Any, output: Any) -> None:
            if held:
                output.logits = held.pop()

        with ExitStack() as undo:
            self.layer.forward = cast(Any, score_all)
            undo.callback(delattr, self.layer, "forward")
            # In this order, the scores go through DeepSpeed's hooks on every module, as logits would. Else ranks
            # with and without chunks would differ in their backward passes, which ZeRO 3 refuses.
            undo.enter_context(self.layer.register_forward_hook(hold_scores))
            for module in _with_what_peft_wraps(self.model):
                undo.enter_context(module.register_forward_hook(return_scores, prepend=True))
            yield


def _with_what_peft_wraps(model: Any) -> list[Any]:
    """The modules that return the logits: the model, and with LoRA the two within PEFT's wrapper."""
    return [model, model.base_model, model.get_base_model()] if hasattr(model, "get_base_model") else [model]


@torch.no_grad()
def chunked_head(model: Any, logits_of_a_token: Callable[[], torch.Tensor]) -> ChunkedHead | None:
    """The model's head, or None if it is not a linear layer with at most a scale and a soft cap after it.

    Each family has its own names for those two, so they are measured: one pass runs with known values in place of the
    layer's result.
    """
    layer = model.get_output_embeddings()
    if type(layer) is not torch.nn.Linear:
        return None
    known = torch.linspace(-50, 50, layer.out_features)
    known[:2] = torch.tensor([_NEAR_ZERO, math.inf])
    with layer.register_forward_hook(lambda _, __, raw: known.to(raw.device, copy=True)[None, None]):
        logits = logits_of_a_token().flatten().float().cpu()
    head = ChunkedHead(model, layer, scale=logits[0].item() / _NEAR_ZERO, cap=logits[1].item())
    is_explained = logits.shape == known.shape and torch.allclose(head.finished(known), logits, atol=1e-4)
    return head if is_explained else None
