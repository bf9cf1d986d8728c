"""Two real ranks: on the CPU, and on GPUs where there are two."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import torch
from transformers import AutoModelForCausalLM

from rubricdb.trainers.learning.process_group import ProcessGroup
from rubricdb.trainers.model.loading import weights_digest

from support import fake_vllm, two_ranks
from support.processes import COMMAND, REPOSITORY, rubricdb, run, setting
from support.recipe_runs import TWO_ROLES, write_run
from support.servers import free_port, serving

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent
ON_TWO_GPUS = pytest.param(
    "gpu", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="there are no two GPUs")
)


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


@pytest.fixture(scope="module", params=["cpu", ON_TWO_GPUS])
def on_two_ranks(request, tiny_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("ranks") / "results"
    variables = os.environ | ({"CUDA_VISIBLE_DEVICES": ""} if request.param == "cpu" else {})

    def rank(number):
        command = [sys.executable, "-m", "support.two_ranks", tiny_model, out, number, 2]
        run(*command, cwd=REPOSITORY / "tests", env=variables, timeout=300)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(rank, range(2)))
    return torch.load(out)


@pytest.mark.parametrize("case", two_ranks.CASES)
def test_two_ranks_match_one_ranks_updates_however_uneven_the_batch(on_two_ranks, tiny_model, case):
    two, one = on_two_ranks[case], two_ranks.updates(tiny_model, ProcessGroup(), case)
    assert two["losses"] == pytest.approx(one["losses"], abs=1e-5)
    assert two["norms"] == pytest.approx(one["norms"], rel=1e-3, abs=1e-6) and min(one["norms"][:4]) > 0.1
    assert (two["change"] - one["change"]).norm() < 1e-3 * one["change"].norm()


def test_at_zero_3_every_model_is_sharded_as_it_loads_and_is_whole_in_its_files(on_two_ranks, tiny_model):
    def digest(folder):
        return weights_digest(sorted(AutoModelForCausalLM.from_pretrained(folder).named_parameters()))

    sharded = on_two_ranks["sharded"]
    folder = Path(sharded["folder"])
    assert sharded["shares"] == [[0.5] * 5] * 2  # The policy, teacher and reference, and the first two again.
    assert digest(folder / "initial") == digest(tiny_model) != digest(folder / "trained") == sharded["digest"]
    assert len(list(folder.glob("trained/*.safetensors"))) > 1


def test_a_token_mean_uses_the_count_over_all_ranks(on_two_ranks):
    assert on_two_ranks["zero 2, offloaded"]["losses"][0] == pytest.approx(1, abs=1e-4)


def test_a_loss_that_fails_on_one_rank_is_reported_by_rank_0(on_two_ranks):
    assert "formulas:own_loss failed. AssertionError: eleven" in on_two_ranks["error"]


LEAVING = """
import sys, time, psutil
from rubricdb.trainers.learning.process_group import ProcessGroup
from rubricdb.trainers.placement import Placement

rank, threads = int(sys.argv[1]), psutil.Process().num_threads
before = threads()
group = ProcessGroup(Placement(rank, 2, rank, 2, sys.argv[2]))
assert group.all_gather(rank) == [0, 1] and threads() > before
group.leave()
while threads() > before:  # The system lists a thread for a moment after it has ended.
    time.sleep(0.01)
"""


def test_leaving_the_group_ends_its_threads_which_could_abort_the_process_as_it_exits(tmp_path, on_the_cpu):
    def rank(number):
        run(sys.executable, "-c", LEAVING, number, tmp_path / "store", timeout=60)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(rank, range(2)))


def test_two_ranks_leave_every_rollout_and_resume_and_retrain_to_the_same_weights(config, folder, tmp_path, on_the_cpu):
    flags = setting("train.ranks=2", "train.zero=3", "model.lora_rank=0", "rollout.batch=8", "train.micro_batch=4")
    flags += setting("recipe=grpo", "lifecycle=none", "loss.kl=0.01")
    config.write_text("\n".join(line for line in config.read_text().splitlines() if "lifecycle" not in line))
    rubricdb("train", config, *flags, "--set", "steps=1")
    (metrics,) = (json.loads(row["metrics"]) for row in rubricdb("sql", "SELECT metrics FROM steps"))
    assert (metrics["micro_batches"], metrics["sequences"], rubricdb("stats")["scored_rollouts"]) == (4, 32, 32)

    (tmp_path / "mine.py").write_text("def loss(logprobs, advantages):\n    return -advantages * logprobs")
    resumed = rubricdb("train", config, *flags, *setting("steps=3", "loss=mine:loss"))
    gaps = rubricdb("sql", "SELECT max((metrics->>'max_logprob_gap')::DOUBLE) AS gap FROM steps")
    assert gaps[0]["gap"] < 1e-3 and rubricdb("replay")["mismatches"] == []
    assert (
        "train.ranks cannot change" in run(*COMMAND, "train", config, *flags, "--set", "train.ranks=1", status=2).stderr
    )
    (tmp_path / "parity.py").unlink()
    again = rubricdb("retrain", config, "--to", tmp_path / "again", "--allow-import", "mine:loss")
    assert (again["weights_sha256"], again["matches"]) == (resumed["weights_sha256"], True)
    saved, retrained = (AutoModelForCausalLM.from_pretrained(one["checkpoint"]) for one in (resumed, again))
    assert all(
        torch.equal(*pair) and pair[0].numel() for pair in zip(saved.parameters(), retrained.parameters(), strict=True)
    )


def test_every_rank_samples_from_the_adapter_that_rank_0_sent_to_a_server(config, folder, tiny_model, on_the_cpu):
    with serving(fake_vllm.Server(tiny_model)) as url:
        flags = setting(
            "train.ranks=2", "train.zero=3", "rollout.engine=vllm", f"rollout.base_url={url}", "train.lr=0.05"
        )
        assert rubricdb("train", config, *flags)["step"] == 4
    assert rubricdb("sql", "SELECT max((metrics->>'max_logprob_gap')::DOUBLE) AS gap FROM steps")[0]["gap"] < 1e-3


def test_two_ranks_at_zero_3_distil_both_roles_as_one_rank_does(tmp_path, tiny_model, judge_server, on_the_cpu):
    flags = setting(*TWO_ROLES, "steps=2", "train.zero=3", "rollout.batch=1", "rollout.group=3", "train.micro_batch=1")
    config, norms = write_run(tmp_path, tiny_model, judge_server.url), []
    for ranks in (1, 2):
        place = ("--ledger", tmp_path / f"on-{ranks}")
        rubricdb("train", config, *flags, *place, "--set", f"train.ranks={ranks}", timeout=300)
        norms.append([json.loads(row["metrics"])["grad_norm"] for row in rubricdb("sql", "FROM steps", *place)])
    assert norms[1] == pytest.approx(norms[0], rel=1e-3) and min(norms[0]) > 0


def watched(*command, until=lambda: False):
    """The process, and the addresses that it and its descendants listened on."""
    process = psutil.Popen([str(part) for part in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    addresses = set()
    while process.poll() is None and not until():
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            connections = [one for member in family for one in member.net_connections()]
            addresses.update(one.laddr.ip for one in connections if one.status == psutil.CONN_LISTEN)
        time.sleep(0.1)
    return process, addresses


def test_the_launchers_reach_the_weights_of_the_one_command_though_sigterm_stops_that(
    config, tmp_path, monkeypatch, on_the_cpu
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    # So that torchrun itself opens no port, as it would on every interface.
    monkeypatch.setenv("TORCH_DISABLE_SHARE_RDZV_TCP_STORE", "1")
    by_file = ["--rdzv-backend=c10d", "--rdzv-conf=store_type=file", f"--rdzv-endpoint={tmp_path / 'rendezvous'}"]
    commands = {
        "own": [*COMMAND],
        "torchrun": [BIN / "torchrun", "--nproc-per-node=2", *by_file, "--local-addr=127.0.0.1", "-m", "rubricdb.cli"],
        "deepspeed": [BIN / "deepspeed", "--num_gpus=2", f"--master_port={free_port()}", "--module", "rubricdb.cli"],
    }
    weights = set()
    for name, command in commands.items():
        flags = setting("steps=2", "rollout.wait_s=10", *["train.ranks=2"] * (name == "own"))
        if name == "own":
            in_step_2 = os.environ | {"KILL_WITH": "SIGTERM", "KILL_RANK": "1", "KILL_AT_RESET": str(2 + 4 + 1)}
            run(*command, "train", config, *flags, "--ledger", tmp_path / name, env=in_step_2, status=143)
            assert rubricdb("sql", "SELECT step FROM checkpoints", "--ledger", tmp_path / name) == [{"step": 1}]
        process, addresses = watched(*command, "train", config, *flags, "--ledger", tmp_path / name, "--json")
        out, err = process.communicate()
        assert (process.returncode, addresses) == (0, {"127.0.0.1"}), err[-3000:]
        (result,) = (json.loads(line) for line in out.splitlines() if line.startswith("{"))
        weights.add(result["weights_sha256"])
        claims = rubricdb("sql", "SELECT count(*) AS n FROM driver_claims", "--ledger", tmp_path / name)
        assert claims == [{"n": 2 if name == "own" else 1}]
    assert len(weights) == 1


STUCK = """
import asyncio, os, pathlib
from parity import Parity

class Stuck(Parity):
    async def step(self, message):
        if os.environ["RANK"] in os.environ["STUCK_RANKS"]:
            self.sandbox = pathlib.Path(__file__).with_name(f"sandbox-{os.environ['RANK']}-{id(self)}")
            self.sandbox.touch()
            await asyncio.sleep(200)
        return await super().step(message)

    async def close(self):
        if hasattr(self, "sandbox"):
            self.sandbox.unlink()
"""


@pytest.mark.parametrize(
    ("victim", "sent", "stuck", "status"),
    [(0, signal.SIGKILL, "1", -9), (0, signal.SIGINT, "1", 130), (1, signal.SIGKILL, "0", 1)],
)
def test_when_one_rank_is_stopped_the_other_closes_its_environments_and_ends(
    config, folder, tmp_path, monkeypatch, on_the_cpu, victim, sent, stuck, status
):
    (tmp_path / "stuck.py").write_text(STUCK)
    monkeypatch.setenv("STUCK_RANKS", stuck)
    command = [*COMMAND, "train", config, *setting("train.ranks=2", "env=stuck:Stuck")]
    leader, _ = watched(*command, until=lambda: len(list(tmp_path.glob("sandbox-*"))) == 2)
    [leader, *leader.children()][victim].send_signal(sent)
    err = leader.communicate(timeout=100)[1]  # The pipes close only when both have ended.
    assert (leader.returncode, list(tmp_path.glob("sandbox-*")), "Traceback" in err) == (status, [], False), err
    assert victim == 0 or "Rank 1 was killed by signal 9" in err


SLOW = """
import asyncio, os, time
from parity import Parity

class SlowOnRank0(Parity):
    async def step(self, message):
        await asyncio.sleep(1.5 if os.environ["RANK"] == "0" else 0)
        return await super().step(message)

def loss(logprobs, advantages):
    if os.environ["RANK"] == "1":
        try:
            time.sleep(200)
        finally:
            os._exit(1)  # Once it is told to end. Else the launcher would give it half a minute.
    return -advantages * logprobs
"""


def test_the_timeout_ends_a_wait_in_an_update_but_not_one_for_rank_0(config, folder, tmp_path, on_the_cpu):
    (tmp_path / "slow.py").write_text(SLOW)
    flags = setting("train.ranks=2", "train.timeout_s=1", "env=slow:SlowOnRank0", "loss=slow:loss")
    err = run(*COMMAND, "train", config, *flags, status=1).stderr
    assert "more than train.timeout_s, 1 s" in err and "Traceback" not in err
    assert rubricdb("stats")["scored_rollouts"] > 0
