"""`make FOLDER LAYERS` saves a random model. `load FOLDER ZERO RANK SIZE` is one CPU rank, which reports its memory."""

import json
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["CUDA_VISIBLE_DEVICES"] = ""
# Else glibc keeps freed tensors of up to 32 MB. A real model's are larger, and always go back to the system.
if "MALLOC_MMAP_THRESHOLD_" not in os.environ:
    os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | {"MALLOC_MMAP_THRESHOLD_": "131072"})

import torch
from tokenizers import Tokenizer, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from rubricdb.schemas.settings import ModelSettings, TrainSettings
from rubricdb.trainers.learning.process_group import ProcessGroup
from rubricdb.trainers.learning.zero import Zero
from rubricdb.trainers.model.loading import weights_digest
from rubricdb.trainers.placement import Placement


def make(folder: Path, layers: int) -> dict[str, Any]:
    """The files are in bf16 and the ranks use fp32, so that no weight is just a page of a mapped file."""
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.WordLevel({"a": 0}, "a")))
    for name, width, depth in (("warm-up", 32, 1), ("model", 1024, layers)):
        config = LlamaConfig(hidden_size=width, intermediate_size=4 * width, num_hidden_layers=depth, vocab_size=8192)
        model: Any = LlamaForCausalLM(config)
        model.to(torch.bfloat16).save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    return {"megabytes": 4 * sum(weight.numel() for weight in model.parameters()) / 2**20}


def own_megabytes() -> float:
    """Resident memory that no file backs. Pages of the model's mapped files are the system's to drop."""
    _, resident, of_files, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - of_files) * os.sysconf("SC_PAGE_SIZE") / 2**20


def with_peak(work: Callable[[], Any]) -> tuple[Any, float]:
    done = threading.Event()
    samples = [own_megabytes()]

    def sample() -> None:
        while not done.wait(0.001):
            samples.append(own_megabytes())

    threading.Thread(target=sample, daemon=True).start()
    result = work()
    done.set()
    return result, max(*samples, own_megabytes())


def load(folder: Path, stage: int, rank: int, size: int) -> dict[str, Any]:
    group = ProcessGroup(Placement(rank, size, rank, size, str(folder / "store") if size > 1 else None))
    zero = Zero(TrainSettings.model_validate({"zero": stage}), group, torch.float32)
    zero.training_engine(zero.load(ModelSettings(name="warm-up"), folder, 0)[0])  # For what it imports.
    before = own_megabytes()
    (model, _), loading = with_peak(lambda: zero.load(ModelSettings(name="model"), folder, 0))
    loaded = own_megabytes()
    engine, starting = with_peak(lambda: zero.training_engine(model))
    digest = weights_digest(zero.gathered(engine.module.named_parameters()))
    group.leave()
    return {"loading": loading - before, "loaded": loaded - before, "starting": starting - before, "digest": digest}


if __name__ == "__main__":
    work = {"make": make, "load": load}[sys.argv[1]]
    print(json.dumps(work(Path(sys.argv[2]), *map(int, sys.argv[3:]))))
