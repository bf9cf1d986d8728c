"""Samples from the trainer's own model. Rollouts share one row of the batch for as long as their tokens are equal."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from ...schemas.errors import RunStopped
from ..model.forward import Forward
from ..model.loading import context_tokens
from .engine import Completion, Prompt


def _nucleus(probabilities: torch.Tensor, top_p: float) -> torch.Tensor:
    ordered, order = probabilities.sort(dim=-1, descending=True, stable=True)
    kept = ordered.cumsum(-1) - ordered < top_p
    return torch.zeros_like(probabilities).scatter(-1, order, ordered * kept)


class TransformersEngine:
    def __init__(self, model: Any, device: torch.device) -> None:
        self._forward = Forward(model, device)
        self._tensor = self._forward.tensor
        self.context_tokens = context_tokens(model)

    @torch.no_grad()
    def generate(
        self, prompts: Sequence[Prompt], end_ids: Collection[int], temperature: float, top_p: float
    ) -> list[Completion]:
        completions = [Completion([], []) for _ in prompts]
        # Each rollout has its own numbers, so what it samples does not depend on the rest of the batch.
        randoms = [np.random.RandomState(prompt.seed) for prompt in prompts]
        distinct: dict[tuple[int, ...], int] = {}
        rows = {n: distinct.setdefault(tuple(prompt.token_ids), len(distinct)) for n, prompt in enumerate(prompts)}
        ids, attended, cache = self._left_padded(list(distinct))
        while True:
            logits, cache = self._forward.logits(ids, attended, cache, [ids.shape[1] - 1], keep_cache=True)
            logprobs = (logits[:, 0].float() / temperature).log_softmax(-1)
            tokens = self._sample(logprobs, {n: (row, randoms[n].random_sample()) for n, row in rows.items()}, top_p)
            chosen = logprobs[self._tensor(list(rows.values())), self._tensor(tokens)].tolist()
            continuing: dict[tuple[int, int], int] = {}
            next_rows = {}
            for (n, row), token, logprob in zip(rows.items(), tokens, chosen, strict=True):
                completions[n].token_ids.append(token)
                completions[n].logprobs.append(logprob)
                if token not in end_ids and len(completions[n].token_ids) < prompts[n].max_tokens:
                    next_rows[n] = continuing.setdefault((row, token), len(continuing))
            if not next_rows:
                return completions
            rows = next_rows
            parents = [row for row, _ in continuing]
            if parents != list(range(len(ids))):
                cache.reorder_cache(self._tensor(parents))
            ids = self._tensor([[token] for _, token in continuing])
            attended = torch.cat([attended[self._tensor(parents)], torch.ones_like(ids)], dim=1)

    def _left_padded(self, prompts: Sequence[Sequence[int]]) -> tuple[torch.Tensor, torch.Tensor, Any]:
        shared, cache = self._forward.shared_prefix(prompts, min(map(len, prompts)) - 1)
        width = max(map(len, prompts))
        ids = [[*[0] * (width - len(prompt)), *prompt[shared:]] for prompt in prompts]
        attended = [[1] * shared + [0] * (width - len(prompt)) + [1] * (len(prompt) - shared) for prompt in prompts]
        return self._tensor(ids), self._tensor(attended), cache

    def _sample(self, logprobs: torch.Tensor, draws: dict[int, tuple[int, float]], top_p: float) -> list[int]:
        if logprobs.isnan().any():
            raise RunStopped("The model's output is not a number: training has diverged. Try a lower train.lr.")
        probabilities = logprobs.double().exp()
        totals = (_nucleus(probabilities, top_p) if top_p < 1 else probabilities).cumsum(-1)
        picks = [torch.searchsorted(totals[row], totals[row, -1] * draw, right=True) for row, draw in draws.values()]
        return torch.stack(picks).clamp(max=totals.shape[1] - 1).tolist()
