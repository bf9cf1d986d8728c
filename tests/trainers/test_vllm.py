"""Both vLLM engines against a stand-in, and what they ask of it against the source of the real release."""

import json
import re
import signal
import sys
import tomllib

import pytest

from rubricdb.trainers.rollouts.vllm_local import LocalVllm
from rubricdb.trainers.rollouts.vllm_server import VllmServer

from support import fake_vllm
from support.processes import REPOSITORY, run, setting
from support.recipe_runs import TWO_ROLES, write_run
from support.scripted_judge import refusal
from support.servers import serving
from support.vllm_source import VllmSource

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

VLLM = setting("rollout.engine=vllm", "rollout.temperature=0.7", "train.lr=0.05", "train.precision=fp32")
WARNING = "may be sampling from old weights"


@pytest.fixture(scope="module")
def source(vllm_wheel):
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert vllm_wheel.name.startswith("vllm-" + re.search(r"vllm>=([\d.]+)", " ".join(extras["vllm"]))[1])
    return VllmSource(vllm_wheel)


@pytest.fixture
def server(tiny_model):
    fake = fake_vllm.Server(tiny_model)
    with serving(fake) as url:
        fake.flags = [*VLLM, "--set", f"rollout.base_url={url}"]
        yield fake


@pytest.fixture
def calls(monkeypatch):
    made = []
    for name, module in fake_vllm.modules(made).items():
        monkeypatch.setitem(sys.modules, name, module)
    return made


def gaps(cli):
    rows = cli("sql", "SELECT metrics FROM steps ORDER BY step", "--json").json
    return [json.loads(row["metrics"])["logprob_gap"] for row in rows]


def train_and_resume(cli, config, *flags):
    results = [cli("train", config, *flags, "--set", f"steps={steps}") for steps in (2, 3)]
    assert [(result.status, WARNING in result.err) for result in results] == [(0, False)] * 2, results[-1].err
    assert len(gaps(cli)) == 3 and max(gaps(cli)) < 1e-3


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_a_server_gets_new_weights_after_every_update_and_resume(config, folder, server, cli, source, lora_rank):
    flags = [*server.flags, "--set", f"model.lora_rank={lora_rank}"]
    train_and_resume(cli, config, *flags)
    assert cli("evaluate", config, *flags, "--checkpoint", 0, "--set", "eval.samples=1", "--json").json["rollouts"] == 2
    assert (server.weights.adapters, (folder / ".weights").exists()) == ({}, False)
    bodies = {
        "/v1/completions": "CompletionRequest",
        "/v1/load_lora_adapter": "LoadLoRAAdapterRequest",
        "/v1/unload_lora_adapter": "UnloadLoRAAdapterRequest",
    }
    for path, keys in {(request.path, tuple(request.body or ())) for request in server.requests}:
        assert source.has_route(path) and (path not in bodies or set(keys) <= source.fields(bodies[path])), path


def test_the_stand_ins_replies_have_the_releases_fields(tiny_model, source):
    body = {"model": "base", "prompt": [5], "max_tokens": 2, "seed": 0, "stop_token_ids": [], "temperature": 1}
    for more in ({"logprobs": 0, "return_token_ids": True}, {"logprobs": 5}):
        (choice,) = fake_vllm.Server(tiny_model).respond("/v1/completions", body | more).body["choices"]
        assert choice.keys() <= source.fields("CompletionResponseChoice")
        assert choice["logprobs"].keys() <= source.fields("CompletionLogProbs")
    assert {"token_ids", "logprobs", "finish_reason"} <= source.fields("CompletionOutput")
    assert {"request_id", "finished", "outputs"} <= source.signature("RequestOutput", "__init__").parameters.keys()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_in_process_weights_go_in_after_each_wake_and_resume(config, cli, calls, source, lora_rank):
    train_and_resume(
        cli, config, *VLLM, *setting(f"model.lora_rank={lora_rank}", "rollout.options.enable_sleep_mode=true")
    )
    assert [named for _, method, _, named in calls if method == "sleep"] == [{"level": 1 if lora_rank else 2}] * 3
    for name, method, given, named in {(*call[:2], len(call[2]), *call[3]): call for call in calls}.values():
        if method == "__init__":
            assert named.keys() <= source.fields("EngineArgs" if name == "LLM" else name)
        else:
            source.signature(name, method).bind(*given, **named)
        if method == "collective_rpc":
            source.signature("GPUModelRunner", *given).bind(**named["kwargs"])


@pytest.mark.parametrize("engine", [LocalVllm, VllmServer])
def test_a_run_that_skips_the_push_gets_a_warning(config, server, calls, cli, monkeypatch, engine):
    monkeypatch.setattr(engine, "load", lambda self, folder: None)
    result = cli(
        "train", config, *(VLLM if engine is LocalVllm else server.flags), *setting("steps=2", "model.lora_rank=0")
    )
    assert result.err.count(WARNING) == 1 and gaps(cli)[0] < 1e-3 < 0.1 < gaps(cli)[1]


@pytest.mark.parametrize(
    ("flaw", "lora_rank", "fix"),
    [
        ("takes_weights", 0, "VLLM_SERVER_DEV_MODE=1"),
        ("takes_weights", 4, "--enable-lora"),
        ("processed_logprobs", 4, "ignore the temperature"),
    ],
)
def test_a_server_that_was_started_wrongly_is_refused(config, folder, tiny_model, cli, flaw, lora_rank, fix):
    with serving(fake_vllm.Server(tiny_model, **{flaw: False})) as url:
        result = cli("train", config, *VLLM, *setting(f"rollout.base_url={url}", f"model.lora_rank={lora_rank}"))
    assert (result.status, fix in result.err, folder.exists()) == (2, True, False)


def test_a_server_that_goes_away_stops_the_run_with_a_checkpoint(config, server, cli):
    sound = server.respond
    server.respond = lambda path, body: refusal(404, "Gone.") if len(server.requests) > 35 else sound(path, body)
    result = cli("train", config, *server.flags)
    assert (result.status, "failed on /v1/completions (HTTP 404: Gone.)" in result.err) == (1, True)
    assert cli("sql", "SELECT step FROM checkpoints", "--json").json == [{"step": 1}]
    server.respond = sound
    assert cli("train", config, *server.flags, "--set", "steps=2").status == 0
    assert cli("runs", "--json").json[0]["branch"] == 0 and max(gaps(cli)) < 1e-3


def test_an_engine_that_dies_while_the_judge_works_costs_no_update(config, cli, calls, monkeypatch):
    monkeypatch.setattr(fake_vllm._Llm, "sleep", lambda self, level: 1 / 0)
    result = cli("train", config, *VLLM, "--set", "rollout.options.enable_sleep_mode=true")
    assert (result.status, "vLLM failed (ZeroDivisionError" in result.err) == (1, True)
    assert cli("sql", "SELECT step FROM checkpoints", "--json").json == [{"step": 1}]


KILLED_WHILE_STARTING = """
import multiprocessing, os, signal, time
from rubricdb.trainers.rollouts.orphans import OrphanGuard

guard = OrphanGuard()
with guard:
    multiprocessing.get_context("spawn").Process(target=time.sleep, args=[60]).start()
    while not guard._known:
        time.sleep(0.05)
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_an_engines_process_does_not_outlive_a_trainer_that_is_killed():
    # The child holds the output's pipes, so this returns only once it has ended.
    assert run(sys.executable, "-c", KILLED_WHILE_STARTING, status=-signal.SIGKILL, timeout=40).stdout == ""


@pytest.mark.parametrize(
    "settings", [TWO_ROLES, ("recipe=online-rubrics", "lifecycle.pairs=1")], ids=["generator", "control"]
)
def test_the_server_gets_the_weights_of_whichever_role_plays(
    cli, config, tmp_path, tiny_model, server, judge_server, settings
):
    server.context_tokens = 2048
    result = cli(
        "train", write_run(tmp_path, tiny_model, judge_server.url), *server.flags, *setting(*settings, "steps=4")
    )
    assert result.status == 0, result.err
    assert len(gaps(cli)) == 4 and max(gaps(cli)) < 1e-3
