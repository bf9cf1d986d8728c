"""Both vLLM engines against a stand-in, and what they ask of it against the source of the real release."""

import json
import re
import signal
import sys
import tomllib
from collections import defaultdict
from urllib.parse import parse_qsl

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, Qwen3_5Config, Qwen3_5ForConditionalGeneration, Qwen3MoeConfig

from rubricdb.ledger.rules.randomness import derived_seed
from rubricdb.trainers.rollouts import vllm_transfer, vllm_weights
from rubricdb.trainers.rollouts.vllm_local import LocalVllm

from support import fake_vllm
from support.processes import REPOSITORY, run, setting
from support.recipe_runs import OWN_AGENT, TWO_ROLES, write_run
from support.scripted_judge import refusal
from support.servers import serving
from support.tiny_model import tiny_tokenizer
from support.vllm_source import VllmSource

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

VLLM = setting("rollout.engine=vllm", "rollout.temperature=0.7", "train.lr=0.05", "train.precision=fp32")
REFUSAL = "does not take the weights"
WARNING = "may be sampling from old weights"
AS_FILES = "goes to vLLM as files"


@pytest.fixture(scope="module")
def source(vllm_wheel):
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert vllm_wheel.name.startswith("vllm-" + re.search(r"vllm>=([\d.]+)", " ".join(extras["vllm"]))[1])
    return VllmSource(vllm_wheel)


@pytest.fixture
def server(tiny_model):
    fake = fake_vllm.Server(tiny_model, transfer="nccl")
    with serving(fake) as fake.url:
        fake.flags = [*VLLM, "--set", f"rollout.base_url={fake.url}"]
        yield fake


@pytest.fixture
def second_server(tiny_model, server):
    fake = fake_vllm.Server(tiny_model, transfer="nccl")
    with serving(fake) as fake.url:
        fake.flags = [*VLLM, "--set", f"rollout.base_url={json.dumps([server.url, fake.url])}"]
        yield fake


@pytest.fixture
def transfers(calls, monkeypatch):
    """The stand-in's weight transfer needs no GPU."""
    monkeypatch.setattr(vllm_transfer, "_DEVICES", ("cpu",))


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
    """Returns what the last start said."""
    results = [cli("train", config, *flags, "--set", f"steps={steps}") for steps in (2, 3)]
    assert [(result.status, WARNING in result.err) for result in results] == [(0, False)] * 2, results[-1].err
    assert len(gaps(cli)) == 3 and max(gaps(cli)) < 1e-3
    return results[-1].err


def check_calls(calls, source):
    for name, method, given, named in {(*call[:2], len(call[2]), *call[3]): call for call in calls}.values():
        if method == "__init__":
            assert named.keys() <= source.fields("EngineArgs" if name == "LLM" else name)
        else:
            source.signature(name, method).bind(*given, **named)
        if method == "collective_rpc":
            source.signature("GPUModelRunner", *given).bind(**named["kwargs"])
        if method == "update_weights":
            assert given[0]["update_info"].keys() <= source.fields("IPCWeightTransferUpdateInfo")
        if method == "trainer_init":
            assert source.methods("VLLMWeightSyncClient") <= set(dir(named["client"]))


def check_requests(requests, source):
    bodies = {
        "/v1/completions": "CompletionRequest",
        "/v1/load_lora_adapter": "LoadLoRAAdapterRequest",
        "/v1/unload_lora_adapter": "UnloadLoRAAdapterRequest",
    }
    for address, keys in {(request.path, tuple(request.body or ())) for request in requests}:
        path, _, query = address.partition("?")
        taken = source.route(path) | (source.fields(bodies[path]) if path in bodies else set())
        assert path == "/collective_rpc" or {*keys, *dict(parse_qsl(query))} <= taken, path


@pytest.mark.parametrize("way", ["adapter", "files", "transfer"])
def test_every_server_gets_new_weights_after_every_update_and_resume(
    config, folder, server, second_server, transfers, calls, cli, source, way
):
    servers = [server, second_server]
    second_server.transfer = "nccl" if way == "transfer" else None
    flags = [*second_server.flags, *setting(f"model.lora_rank={4 if way == 'adapter' else 0}", "train.zero=3")]
    said = train_and_resume(cli, config, *flags)
    assert said.count(AS_FILES) == ("without --weight-transfer-config" in said) == (way == "files")
    assert cli("evaluate", config, *flags, "--checkpoint", 0, "--set", "eval.samples=1", "--json").json["rollouts"] == 2
    assert [(one.weights.adapters, one.ranks, one.is_paused) for one in servers] == [({}, None, False)] * 2
    assert not (folder / ".weights").exists()
    assert ("/collective_rpc" in {request.path for request in server.requests}) == (way == "files")
    check_requests(server.requests, source)
    check_calls(calls, source)

    # The turns that went to a server are those of whole groups, and each server had one of a step's two.
    seeds = [{request.body.get("seed") for request in one.requests if request.body} for one in servers]
    homes = defaultdict(set)
    for row in cli("sql", """SELECT id, "group" FROM rollouts WHERE split = 'train' """, "--json").json:
        for turn in (0, 1):
            seed = derived_seed(derived_seed(0, row["id"]), f"turn {turn}")
            homes[row["group"]] |= {number for number in (0, 1) if seed in seeds[number]}
    assert sorted(map(list, homes.values())) == [[0]] * 3 + [[1]] * 3


def test_what_else_a_transfer_uses_is_in_the_release(source):
    assert all(source.defines("vllm.utils.network_utils", name) for name in ("get_ip", "get_open_port"))
    assert "rank_offset" in source.fields("NCCLWeightTransferInitInfo")
    assert "weight_transfer_config" in source.fields("VllmConfig") and "backend" in source.fields(
        "WeightTransferConfig"
    )


@pytest.mark.parametrize("family", ["experts", "qwen_3_5"])
def test_a_transfer_has_the_tensors_that_a_checkpoint_has(tmp_path, tiny_qwen_3_5, family):
    sizes = {"vocab_size": 8, "hidden_size": 8, "moe_intermediate_size": 4, "num_experts": 2, "num_hidden_layers": 1}
    experts = Qwen3MoeConfig(**sizes, num_attention_heads=1, num_key_value_heads=1, tie_word_embeddings=True)
    AutoModelForCausalLM.from_config(experts).save_pretrained(tmp_path / "experts")
    model = AutoModelForCausalLM.from_pretrained(tmp_path / "experts" if family == "experts" else tiny_qwen_3_5)
    model.save_pretrained(tmp_path / "saved")
    stream = vllm_weights.weight_stream(model, sorted(model.named_parameters()), torch.device("cpu"), False)
    sent = dict(stream.tensors)
    assert stream.layout == [(name, one.dtype, one.shape) for name, one in sent.items()]
    assert sent.keys() != dict(model.named_parameters()).keys()
    torch.testing.assert_close(sent, load_file(tmp_path / "saved/model.safetensors"), rtol=0, atol=0)


def test_the_stand_ins_replies_have_the_releases_fields(tiny_model, source):
    body = {"model": "base", "prompt": [5], "max_tokens": 2, "seed": 0, "stop_token_ids": [], "temperature": 1}
    for more in ({"logprobs": 0, "return_token_ids": True}, {"logprobs": 5}):
        (choice,) = fake_vllm.Server(tiny_model).respond("/v1/completions", body | more).body["choices"]
        assert choice.keys() <= source.fields("CompletionResponseChoice")
        assert choice["logprobs"].keys() <= source.fields("CompletionLogProbs")
    assert {"token_ids", "logprobs", "finish_reason"} <= source.fields("CompletionOutput")
    assert {"request_id", "finished", "outputs"} <= source.signature("RequestOutput", "__init__").parameters.keys()


@pytest.mark.parametrize("way", ["adapter", "files", "transfer"])
def test_in_process_weights_go_in_after_each_wake_and_resume(config, cli, calls, transfers, source, way):
    own = {"adapter": [], "files": ["model.lora_rank=0", "rollout.weights_dir=sent"], "transfer": ["model.lora_rank=0"]}
    said = train_and_resume(cli, config, *VLLM, *setting(*own[way], "rollout.options.enable_sleep_mode=true"))
    assert (AS_FILES in said) == any(method == "collective_rpc" for _, method, _, _ in calls) == (way == "files")
    levels = [named["level"] for _, method, _, named in calls if method == "sleep"]
    assert levels == [1 if way == "adapter" else 2] * 3
    check_calls(calls, source)


def test_an_engine_that_takes_no_weights_is_refused(config, folder, calls, cli, monkeypatch):
    monkeypatch.setattr(LocalVllm, "load", lambda self, folder: None)
    result = cli("train", config, *VLLM, *setting("model.lora_rank=0"))
    assert (result.status, REFUSAL in result.err, list(folder.glob("*"))) == (1, True, [])
    assert "since the trainer has no GPU" in result.err or torch.cuda.is_available()


def test_one_server_of_two_that_takes_no_weights_is_named(config, folder, second_server, transfers, cli):
    second_server.weights.finish_update = lambda: None
    result = cli("train", config, *second_server.flags, *setting("model.lora_rank=0"))
    assert (result.status, list(folder.glob("*"))) == (1, [])
    assert f"{second_server.url.removesuffix('/v1')} {REFUSAL}" in " ".join(result.err.split())


def test_an_engine_that_stops_taking_weights_gets_a_warning(config, calls, cli, monkeypatch):
    load = LocalVllm.load
    loads = iter([load, load])  # The check's scrambled weights, and the first real ones.
    monkeypatch.setattr(LocalVllm, "load", lambda *given: next(loads, lambda *_: None)(*given))
    result = cli("train", config, *VLLM, *setting("steps=2", "model.lora_rank=0"))
    assert result.err.count(WARNING) == 1 and gaps(cli)[0] < 1e-3 < 0.1 < gaps(cli)[1]


@pytest.fixture(scope="module")
def tiny_qwen_3_5(tmp_path_factory):
    """With its vision tower, as it is published."""
    folder = tmp_path_factory.mktemp("qwen")
    tokenizer = tiny_tokenizer()
    text = {"vocab_size": len(tokenizer), "hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.2}
    text |= {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
    text |= {f"linear_num_{kind}_heads": 2 for kind in ("key", "value")}
    text |= {f"linear_{kind}_head_dim": 8 for kind in ("key", "value")}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    torch.manual_seed(0)
    Qwen3_5ForConditionalGeneration(Qwen3_5Config(text_config=text, vision_config=vision)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_qwen_3_5s_adapter_has_the_names_that_vllm_looks_for(config, tiny_qwen_3_5, calls, cli, source, monkeypatch):
    for name in ("Qwen3VLForConditionalGeneration", "Qwen3_5ForCausalLMBase"):
        assert fake_vllm.TEXT_PREFIX in source.renamed_prefixes(name)
    flags = [*VLLM, *setting(f"model.name={tiny_qwen_3_5}", "steps=2")]
    result = cli("train", config, *flags)
    assert result.status == 0, result.err
    assert len(gaps(cli)) == 2 and max(gaps(cli)) < 1e-3
    assert cli("evaluate", config, *flags, "--set", "eval.samples=1").status == 0

    monkeypatch.setattr(vllm_weights, "_TEXT_HALVES", ())  # The names stay as transformers has them.
    result = cli("train", config, *flags, "--run", "unrenamed")
    assert (result.status, REFUSAL in result.err) == (1, True)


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
    server.respond = lambda path, body: refusal(404, "Gone.") if len(server.requests) > 65 else sound(path, body)
    result = cli("train", config, *server.flags)
    assert (result.status, "failed on /v1/completions (HTTP 404: Gone.)" in result.err) == (1, True)
    assert cli("sql", "SELECT step FROM checkpoints", "--json").json == [{"step": 1}]
    server.respond = sound
    assert cli("train", config, *server.flags, "--set", "steps=2").status == 0
    assert cli("runs", "--json").json[0]["branch"] == 0 and max(gaps(cli)) < 1e-3


def test_an_engine_that_dies_while_the_judge_works_costs_no_update(config, cli, transfers, monkeypatch):
    monkeypatch.setattr(fake_vllm._Llm, "sleep", lambda self, level: 1 / 0)
    result = cli("train", config, *VLLM, *setting("rollout.options.enable_sleep_mode=true", "model.lora_rank=0"))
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


def test_an_agent_is_served_through_the_gateway_from_a_vllm_server(cli, server, tmp_path, tiny_model, judge_server):
    config = write_run(tmp_path, tiny_model, judge_server.url)
    result = cli("train", config, *server.flags, *setting("recipe=grpo", *OWN_AGENT))
    assert result.status == 0, result.err
    assert max(gaps(cli)) < 1e-3 and cli("stats", "--json").json["scored_rollouts"] == 16
