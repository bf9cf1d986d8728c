"""Made-up agent rollouts of 50,000 tokens, with the arrays that an inference engine gives."""

from typing import Any

import numpy as np

TOKENS = 50_000
ARRAYS = ("token_ids", "loss_mask", "logprobs")
_VOCABULARY = 150_000
_TURNS = 20
_WORDS = np.array([f"{number:03x} " for number in range(4096)], "S4")


def episode(number: int) -> dict[str, Any]:
    """A prompt, and then replies and tools' answers in turn. Ids follow Zipf's law, and a token has four characters."""
    random = np.random.default_rng(number)
    ids = random.zipf(1.2, TOKENS) % _VOCABULARY
    is_generated = np.arange(TOKENS) * _TURNS // TOKENS % 2 == 1
    texts = (_WORDS[turn % len(_WORDS)].tobytes().decode() for turn in np.split(ids, _TURNS))
    roles = ["user", "assistant", *["tool", "assistant"] * (_TURNS // 2 - 1)]
    return {
        "messages": [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)],
        "reward": float(number % 2),
        "token_ids": ids,
        "loss_mask": is_generated,
        "logprobs": -random.exponential(0.5, TOKENS).astype(np.float32),
    }


def rollout(number: int) -> dict[str, Any]:
    return {"id": f"r{number}", "task": f"t{number // 8}", **episode(number)}
