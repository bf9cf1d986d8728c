"""Forward passes that skip what is not needed: logits of other positions, and repeats of a shared beginning."""

import inspect
from collections.abc import Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any, cast

import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import DynamicCache, DynamicLayer

_SHORTEST_PREFIX = 16  # Below this, a pass of its own costs more than it saves.
_LOGITS_AT_ONCE = 2**27


def _logprobs(logits: torch.Tensor, tokens: torch.Tensor, temperature: float) -> torch.Tensor:
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, tokens, reduction="none")


class Forward:
    """`call` is the model itself, or DeepSpeed's engine around it."""

    def __init__(self, model: Any, device: torch.device, call: Any = None) -> None:
        self._call, self._device = call or model, device
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._takes = inspect.signature(base.forward).parameters
        self._cache_name = "cache" if "cache" in self._takes else "past_key_values"
        # A sliding window or a recurrent state would count the padding between a prefix and the rest.
        full_attention = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
        self._can_share = full_attention and "position_ids" in self._takes
        self.may_share = True

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)

    def logits(
        self, ids: torch.Tensor, attended: torch.Tensor, cache: Any, columns: Sequence[int], *, keep_cache: bool
    ) -> tuple[torch.Tensor, Any]:
        """`attended` covers the cache too. Returns the logits of these columns of `ids`, and the new cache."""
        inputs = {"input_ids": ids, "attention_mask": attended, self._cache_name: cache}
        if "position_ids" in self._takes:
            inputs["position_ids"] = (attended.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        if selects := "logits_to_keep" in self._takes:
            inputs["logits_to_keep"] = self.tensor(columns)
        output = self._call(**inputs, use_cache=keep_cache or cache is not None)
        return output.logits if selects else output.logits[:, list(columns)], output.get(self._cache_name)

    def shared_prefix(self, sequences: Sequence[Sequence[int]], limit: int) -> tuple[int, Any]:
        """The length of what all begin with, up to `limit`, and its cache for each. Gradients flow through it."""
        columns = islice(zip(*sequences, strict=False), limit)
        prefix = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        if not (self._can_share and self.may_share) or len(sequences) < 2 or len(prefix) < _SHORTEST_PREFIX:
            return 0, None
        ids = self.tensor([prefix])
        _, cache = self.logits(ids, torch.ones_like(ids), None, [0], keep_cache=True)
        cache.reorder_cache(self.tensor([0] * len(sequences)))
        return len(prefix), cache

    def generated_logprobs(
        self, sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]], temperature: float
    ) -> list[torch.Tensor]:
        """For each sequence, the log-probabilities of its tokens at these positions."""
        needed = sorted({position for own in positions for position in own})
        shared, cache = self.shared_prefix(sequences, needed[0] - 1)
        width = max(map(len, sequences))
        ids = self.tensor([[*sequence, *[0] * (width - len(sequence))] for sequence in sequences])
        # By length, never by id or loss mask: tool output is attended to, and an end token may equal the padding.
        attended = self.tensor([[1] * len(sequence) + [0] * (width - len(sequence)) for sequence in sequences])
        before = [position - 1 - shared for position in needed]
        logits, _ = self.logits(ids[:, shared:], attended, cache, before, keep_cache=False)
        column = {position: index for index, position in enumerate(needed)}
        rows = [row for row, own in enumerate(positions) for _ in own]
        flat = [position for own in positions for position in own]
        picked = logits[rows, [column[position] for position in flat]]
        del logits
        size = max(1, _LOGITS_AT_ONCE // picked.shape[1])
        pieces = list(zip(picked.split(size), ids[rows, flat].split(size), strict=True))
        # In 32 bits, a long rollout's logits take tens of gigabytes. So each piece's are made again for its gradient.
        score = _logprobs if len(pieces) == 1 else partial(checkpoint, _logprobs, use_reentrant=False)
        logprobs = torch.cat([cast(torch.Tensor, score(*piece, temperature)) for piece in pieces])
        return list(logprobs.split([len(own) for own in positions]))
