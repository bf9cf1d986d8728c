"""The code of the pages on TRL and on other trainers."""

import math
import re
import shlex
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from rubricdb.ledger import Ledger

from support.walks import blocks


@pytest.mark.slow
@pytest.mark.one_core
def test_the_script_trains_with_a_recipe_and_without(tiny_model, folder, tmp_path, monkeypatch):
    from support import trl_runs

    monkeypatch.chdir(tmp_path)
    script, steered = blocks("docs/trl.md", "python")
    script = script.replace("HuggingFaceTB/SmolLM2-135M-Instruct", str(tiny_model)).replace("steps=20", "steps=1")
    exec(re.sub(r"^attach.*\n", blocks("README.md", "python")[0], script, flags=re.M), {})
    assert (folder / "ledger.duckdb").exists()
    exec(re.sub(r"^attach.*\n", steered, script, flags=re.M), {})
    assert [len(trl_runs.rollouts_in(folder, run)) for run in ("trl-1", "exp-2")] == [8, 8]


class ReplayBuffer:
    """Stands in for verl's."""

    def __init__(self, trainer_mode, sampler_kwargs):
        self.sampler_kwargs = sampler_kwargs

    def sample(self, global_steps, partition_id, batch_size):
        return SimpleNamespace(keys=[f"{partition_id}{global_steps}_{n}_0" for n in range(3)]), {"stale": 0}


def kv_batch_get(keys, partition_id, select_fields):
    scores = (1.0, 0.0, math.nan)
    held = {
        "data_source": ["gsm8k"] * 3,
        "index": [7] * 3,
        "raw_prompt": [[{"role": "user", "content": "Tea?"}]] * 3,
        "responses": [np.array([104, 105])] * 3,
        "rm_scores": [np.array([0, score]) for score in scores],
        "extra_fields": [{"reward_extra_info": {"acc": score}} for score in scores],
    }
    return {name: held[name] for name in select_fields}


def test_the_replay_buffer_records_what_a_stand_in_for_verl_hands_out(folder, monkeypatch):
    tokenizer = SimpleNamespace(decode=lambda ids, skip_special_tokens: bytes(ids.tolist()).decode())
    modules = {
        "transfer_queue": SimpleNamespace(kv_batch_get=kv_batch_get),
        "transformers": SimpleNamespace(AutoTokenizer=SimpleNamespace(from_pretrained=lambda name: tokenizer)),
        "verl.trainer.ppo.v1.replay_buffer": SimpleNamespace(ReplayBuffer=ReplayBuffer),
    }
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    exec(*blocks("docs/other-trainers.md", "python"), names := {})
    words = shlex.split(blocks("docs/other-trainers.md", "sh")[0].replace("\\\n", ""))
    given = dict(word.rpartition("sampler.")[2].removeprefix("sampler_kwargs.").split("=") for word in words)
    options = given | {"ledger": folder, "rubrics": given["rubrics"].strip("[]").split(",")}
    buffer = names[given["name"]](trainer_mode="sync", sampler_kwargs=options)
    for step, partition in ((0, "val"), (1, "train"), (2, "train")):
        assert buffer.sample(global_steps=step, partition_id=partition, batch_size=1)[1] == {"stale": 0}
    with Ledger.open(folder) as ledger:
        run = ledger.run("exp-1")
        assert [(row["id"], row["passed"], row["failed"], row["errors"]) for row in run.rubrics()] == [("acc", 2, 2, 2)]
        assert (run.stats()["mean_reward"], run.stats()["tasks"], run.stats(split="eval")["rollouts"]) == (0.5, 1, 3)
        assert run.show("train1_0_0")["messages"][-1]["content"] == "hi"
