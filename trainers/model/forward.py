"""Forward passes that skip what is not needed: the logits of other positions, and repeats of a prompt or a prefix."""

import inspect
from collections.abc import Sequence
from functools import partial
from itertools import takewhile
from typing import Any, cast

import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import DynamicCache, DynamicLayer

_SHORTEST_PREFIX = 16  # Below this, a pass of its own costs more than it saves.
_WORTH_A_PASS = 64  # Tokens saved, for a pass over the distinct prompts.
_LOGITS_AT_ONCE = 2**27


def _padded(rows: Sequence[Sequence[int]]) -> tuple[list[list[int]], list[list[int]]]:
    """Right-padded ids, and the attention mask. That goes by length, since an end token may equal the padding."""
    width = max(map(len, rows))
    ids = [[*row, *[0] * (width - len(row))] for row in rows]
    return ids, [[1] * len(row) + [0] * (width - len(row)) for row in rows]


def _common_prefix(sequences: Sequence[Sequence[int]]) -> list[int]:
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False))]


def tokens_when_sharing(prompts: Sequence[tuple[int, ...]], lengths: Sequence[int], cached: int = 0) -> int:
    """The tokens of a pass that computes equal prompts once, less `cached` that all begin with.

    Prompts and the rests are padded apart, which can cost more than it saves.
    """
    longest_rest = max(length - len(prompt) for prompt, length in zip(prompts, lengths, strict=True))
    return len(set(prompts)) * (max(map(len, prompts)) - cached) + len(prompts) * longest_rest


def _is_worth_sharing(prompts: Sequence[tuple[int, ...]], lengths: Sequence[int]) -> bool:
    cached = len(_common_prefix(prompts))
    plain = len(prompts) * (max(lengths) - cached)
    return plain - tokens_when_sharing(prompts, lengths, cached) >= _WORTH_A_PASS


def _logprobs(logits: torch.Tensor, tokens: torch.Tensor, temperature: float) -> torch.Tensor:
    return -torch.nn.functional.cross_entropy(logits.float() / temperature, tokens, reduction="none")


class Forward:
    """A model's forward passes, which `call` makes: the model itself, or DeepSpeed's engine around it."""

    def __init__(self, model: Any, device: torch.device, call: Any = None) -> None:
        self._call = call or model
        self._device = device
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._parameters = inspect.signature(base.forward).parameters
        self._cache_name = "cache" if "cache" in self._parameters else "past_key_values"
        # A sliding window or a recurrent state would count the padding between a prefix and the rest.
        full_attention = all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)
        full_attention &= "local" not in getattr(model.config, "attention_layers", ())  # GPT-Neo's name for a window.
        self.can_share = full_attention and "position_ids" in self._parameters
        self.is_sharing = self.can_share

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._device)

    def logits(
        self, ids: torch.Tensor, attended: torch.Tensor, cache: Any, columns: Sequence[int], *, keep_cache: bool
    ) -> tuple[torch.Tensor, Any]:
        """The logits of these columns of `ids`, and the new KV cache. The mask `attended` covers the cache too."""
        inputs = {"input_ids": ids, "attention_mask": attended, self._cache_name: cache}
        if "position_ids" in self._parameters:
            inputs["position_ids"] = (attended.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        selects = "logits_to_keep" in self._parameters
        if selects:
            inputs["logits_to_keep"] = self.tensor(columns)
        output = self._call(**inputs, use_cache=keep_cache or cache is not None)
        return output.logits if selects else output.logits[:, list(columns)], output.get(self._cache_name)

    def shared_prefix(self, sequences: Sequence[Sequence[int]], limit: int) -> tuple[int, Any]:
        """The length of the common prefix, up to `limit`, and its KV cache for each row. Gradients flow through it."""
        prefix = _common_prefix(sequences)[:limit]
        if not self.is_sharing or len(sequences) < 2 or len(prefix) < _SHORTEST_PREFIX:
            return 0, None
        ids = self.tensor([prefix])
        _, cache = self.logits(ids, torch.ones_like(ids), None, [0], keep_cache=True)
        cache.reorder_cache(self.tensor([0] * len(sequences)))
        return len(prefix), cache

    def _shared_prompts(
        self, prompts: Sequence[tuple[int, ...]], lengths: Sequence[int]
    ) -> tuple[list[int], torch.Tensor, Any]:
        """For each prompt: how many of its tokens the cache holds, and where. Equal ones are computed once."""
        distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        shortest = min(map(len, prompts))
        if not self.is_sharing or not shortest or not _is_worth_sharing(prompts, lengths):
            shared, cache = self.shared_prefix(prompts, shortest)
            return [shared] * len(prompts), self.tensor([[1] * shared] * len(prompts)), cache
        shared, cache = self.shared_prefix(list(distinct), shortest)
        ids, attended = map(self.tensor, _padded(list(distinct)))
        _, cache = self.logits(ids[:, shared:], attended, cache, [0], keep_cache=True)
        rows = self.tensor([distinct[prompt] for prompt in prompts])
        cache.reorder_cache(rows)
        return list(map(len, prompts)), attended[rows], cache

    def generated_logprobs(
        self, sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]], temperature: float
    ) -> list[torch.Tensor]:
        """For each sequence, the log-probabilities of its tokens at these positions."""
        pairs = zip(sequences, positions, strict=True)
        # Less its last token, whose logits give the first that was generated.
        prompts = [tuple(sequence[: min(own, default=len(sequence)) - 1]) for sequence, own in pairs]
        cached, attended_before, cache = self._shared_prompts(prompts, list(map(len, sequences)))
        rests = [sequence[start:] for sequence, start in zip(sequences, cached, strict=True)]
        ids, attended = map(self.tensor, _padded(rests))
        rows = [row for row, own in enumerate(positions) for _ in own]
        flat = [position - start for own, start in zip(positions, cached, strict=True) for position in own]
        column = {position: index for index, position in enumerate(sorted(set(flat)))}
        attended = torch.cat([attended_before, attended], dim=1)
        logits, _ = self.logits(ids, attended, cache, [position - 1 for position in column], keep_cache=False)
        picked = logits[rows, [column[position] for position in flat]]
        del logits
        size = max(1, _LOGITS_AT_ONCE // picked.shape[1])
        pieces = list(zip(picked.split(size), ids[rows, flat].split(size), strict=True))
        # In 32 bits, a long rollout's logits take tens of gigabytes. So each piece's are made again for its gradient.
        score = _logprobs if len(pieces) == 1 else partial(checkpoint, _logprobs, use_reentrant=False)
        logprobs = torch.cat([cast(torch.Tensor, score(*piece, temperature)) for piece in pieces])
        return list(logprobs.split([len(own) for own in positions]))
