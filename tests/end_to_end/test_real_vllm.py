"""A running vLLM, where one is installed. Its own build needs a GPU, so these skip in CI."""

import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from support.processes import rubricdb, setting
from support.servers import running

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")]

CACHE_BYTES = 200_000_000


@pytest.fixture(scope="module")
def tiny_model(tmp_path_factory):
    """vLLM's attention kernels need larger heads than the other tests' model has."""
    from support.tiny_model import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("model"), hidden_size=128, num_attention_heads=2)


def train_and_resume(config, *assignments):
    """The rate is so high that weights one update old would show."""
    flags = setting("rollout.engine=vllm", "rollout.temperature=0.7", "train.lr=0.02", *assignments)
    for steps in (2, 3):
        rubricdb("train", config, *flags, "--set", f"steps={steps}")
    metrics = [json.loads(row["metrics"]) for row in rubricdb("sql", "SELECT metrics FROM steps")]
    rounding = 0.1 if metrics[0]["device"] == "cuda" else 1e-3
    assert len(metrics) == 3 and max(row["logprob_gap"] for row in metrics) < rounding


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_in_process(config, folder, lora_rank):
    options = f"{{ enforce_eager = true, max_model_len = 256, kv_cache_memory_bytes = {CACHE_BYTES} }}"
    train_and_resume(config, f"model.lora_rank={lora_rank}", f"rollout.options={options}")


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_as_a_server(config, folder, tmp_path, tiny_model, lora_rank):
    import torch

    command = [Path(sys.executable).with_name("vllm"), "serve", tiny_model, "--logprobs-mode", "processed_logprobs"]
    command += ["--enforce-eager", "--max-model-len", 256, "--kv-cache-memory-bytes", CACHE_BYTES]
    command += ["--gpu-memory-utilization", 0.3, "--dtype", "bfloat16" if torch.cuda.is_available() else "float32"]
    command += ["--enable-lora"] * bool(lora_rank)
    variables = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True"} if lora_rank else {"VLLM_SERVER_DEV_MODE": "1"}
    variables |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_NO_USAGE_STATS": "1"}
    with running(command, tmp_path / "log", env=os.environ | variables) as url:
        train_and_resume(config, f"model.lora_rank={lora_rank}", f"rollout.base_url={url}")
