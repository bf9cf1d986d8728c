"""Forward passes that skip what is not needed: the logits of other positions, and repeats of a prompt or a prefix."""

import inspect
import logging
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NamedTuple, cast

import torch
from torch.utils.checkpoint import checkpoint
from transformers.cache_utils import DynamicCache, DynamicLayer

from .head import ChunkedHead, Score, chunked_head, tokens_per_chunk

logger = logging.getLogger("rubricdb")

_SHORTEST_PREFIX = 16  # Below this, a pass of its own costs more than it saves.
_WORTH_A_PASS = 64  # Tokens saved, for a pass over the distinct prompts.


class Scored(NamedTuple):
    """For each scored token of a sequence: its log-probability, and the detached entropy of its distribution."""

    logprobs: torch.Tensor
    entropy: torch.Tensor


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


def _logprobs_and_entropy(logits: torch.Tensor, tokens: torch.Tensor, temperature: float) -> torch.Tensor:
    logprobs = _logprobs(logits, tokens, temperature)
    probabilities = (logits.detach().float() / temperature).softmax(-1)
    entropy = -probabilities.xlogy_(probabilities).sum(-1)
    return torch.stack([logprobs, entropy], dim=1)


def _scores_of_whole_logits(logits: torch.Tensor, tokens: torch.Tensor, score: Score) -> torch.Tensor:
    """Scores logits that the model made all at once. If they are many, only a chunk at a time is held in 32 bits."""
    size = tokens_per_chunk(logits.shape[1])
    if len(tokens) <= size:
        return score(logits, tokens)
    chunks = zip(logits.split(size), tokens.split(size), strict=True)
    return torch.cat([cast(torch.Tensor, checkpoint(score, *chunk, use_reentrant=False)) for chunk in chunks])


class Forward:
    """A model's forward passes, which `call` makes: the model itself, or DeepSpeed's engine around it."""

    def __init__(self, model: Any, device: torch.device, call: Any = None) -> None:
        self._model = model
        self._call = call or model
        self._device = device
        base = model.get_base_model() if hasattr(model, "get_base_model") else model
        self._parameters = inspect.signature(base.forward).parameters
        self._selects_columns = "logits_to_keep" in self._parameters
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
        output = self._output(ids, attended, cache, columns, keep_cache=keep_cache)
        logits = output.logits if self._selects_columns else output.logits[:, list(columns)]
        return logits, output.get(self._cache_name)

    def _output(
        self, ids: torch.Tensor, attended: torch.Tensor, cache: Any, columns: Sequence[int], *, keep_cache: bool
    ) -> Any:
        inputs = {"input_ids": ids, "attention_mask": attended, self._cache_name: cache}
        if "position_ids" in self._parameters:
            inputs["position_ids"] = (attended.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        if self._selects_columns:
            inputs["logits_to_keep"] = self.tensor(columns)
        return self._call(**inputs, use_cache=keep_cache or cache is not None)

    @cached_property
    def _head(self) -> ChunkedHead | None:
        ids = self.tensor([[0]])
        head = chunked_head(self._model, lambda: self.logits(ids, torch.ones_like(ids), None, [0], keep_cache=False)[0])
        if head is None:
            logger.warning("This model's logits cannot be computed in chunks, so long rollouts will take more memory.")
        return head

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
        return self._scores(sequences, positions, partial(_logprobs, temperature=temperature))

    def scored(
        self, sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]], temperature: float
    ) -> list[Scored]:
        """As `generated_logprobs`, with the entropy at each position."""
        scores = self._scores(sequences, positions, partial(_logprobs_and_entropy, temperature=temperature))
        return [Scored(own[:, 0], own[:, 1].detach()) for own in scores]

    def _scores(
        self, sequences: Sequence[Sequence[int]], positions: Sequence[Sequence[int]], score: Score
    ) -> list[torch.Tensor]:
        head = self._head  # Finding it takes a pass, which under ZeRO 3 every rank must make, chunks or not.
        pairs = zip(sequences, positions, strict=True)
        # Less its last token, whose logits give the first that was generated.
        prompts = [tuple(sequence[: min(own, default=len(sequence)) - 1]) for sequence, own in pairs]
        cached, attended_before, cache = self._shared_prompts(prompts, list(map(len, sequences)))
        rests = [sequence[start:] for sequence, start in zip(sequences, cached, strict=True)]
        ids, attended = map(self.tensor, _padded(rests))
        rows = [row for row, own in enumerate(positions) for _ in own]
        flat = [position - start for own, start in zip(positions, cached, strict=True) for position in own]
        tokens = ids[rows, flat]
        before = [position - 1 for position in flat]  # A token's logits are those of the column before it.
        columns = sorted(set(before))
        index = {column: n for n, column in enumerate(columns)}
        places = [index[column] for column in before] if self._selects_columns else before
        attended = torch.cat([attended_before, attended], dim=1)
        run = partial(self._output, ids, attended, cache, columns, keep_cache=False)
        width = len(columns) if self._selects_columns else ids.shape[1]
        if head and len(ids) * width > tokens_per_chunk(head.layer.out_features):
            with head.scoring(rows, places, tokens, score):
                scores = run().logits
        else:
            scores = _scores_of_whole_logits(run().logits[rows, places], tokens, score)
        return list(scores.split([len(own) for own in positions]))
