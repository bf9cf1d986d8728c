"""What each way to save memory costs an update. Usage: update.py [--large]

The model is random: 135M parameters, or 1.7B with --large, which needs a GPU. So are the rollouts' tokens.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import Rollout
from rubricdb.trainers.learning.learner import Learner

VOCABULARY = 49_152
SMALL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9}
LARGE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24, "num_attention_heads": 32}
VARIANTS = {
    "all weights": {"train.gradient_checkpointing": False},
    "all weights, recomputing": {"train.gradient_checkpointing": True},
    "all weights, recomputing, ZeRO 3": {"train.gradient_checkpointing": True, "train.zero": 3},
    "LoRA 32, recomputing": {"train.gradient_checkpointing": True, "model.lora_rank": 32},
}
REPEATS = 3


def random_sample(number: int, length: int) -> Sample:
    ids = torch.randint(VOCABULARY, (length,), generator=torch.Generator().manual_seed(number)).tolist()
    mask = [position >= length // 4 for position in range(length)]
    return Sample(Rollout(id=str(number), task="t", token_ids=ids, loss_mask=mask, logprobs=[-11.0] * length), 1.0)


def measure(model: str, variant: str) -> dict[str, Any]:
    on_gpu = torch.cuda.is_available()
    rollouts, length = (32, 2048) if on_gpu else (4, 128)
    settings = resolve_settings({"model.name": model, "train.micro_batch": 4}, VARIANTS[variant])
    learner = Learner(settings, Path(model))
    batch = Batch(1, 0, [random_sample(number, length) for number in range(rollouts)], settings)
    seconds = []
    for _ in range(1 + REPEATS):
        started = time.perf_counter()
        learner.update(batch)
        torch.cuda.synchronize() if on_gpu else None
        seconds.append(time.perf_counter() - started)
    return {
        "device": torch.cuda.get_device_name() if on_gpu else "CPU",
        "tokens_per_s": rollouts * length / sorted(seconds[1:])[REPEATS // 2],
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30 if on_gpu else None,
    }


def main(sizes: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = LlamaForCausalLM(LlamaConfig(vocab_size=VOCABULARY, tie_word_embeddings=True, **sizes))
        model.bfloat16().save_pretrained(folder)
        del model
        PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE())).save_pretrained(folder)
        first = None
        for variant in VARIANTS:  # A process each, so that one's memory does not count for the next.
            done = subprocess.run([sys.executable, __file__, folder, variant], stdout=subprocess.PIPE, check=True)
            result = json.loads(done.stdout.splitlines()[-1])
            first = first or result
            speed, peak = result["tokens_per_s"], result["peak_gib"]
            memory = f", {peak:.1f} GiB ({peak / first['peak_gib']:.2f}x)" if peak else ""
            print(
                f"{result['device']}, {variant}: {speed:,.0f} tokens/s ({speed / first['tokens_per_s']:.2f}x){memory}"
            )


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main(LARGE if "--large" in sys.argv else SMALL)
