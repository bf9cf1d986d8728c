"""`collect` and `evaluate` on a served model, whose server and judge are scripted."""

import json
import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from rubricdb.ledger.rules.recipes import recipe_names

from support.processes import setting
from support.scripted_judge import PAIR, completion, refusal, sensibly
from support.scripted_model import call, says

KEY = "policy-key-4711"
WITH_NO_EXTRAS = """
import sys
sys.modules.update(dict.fromkeys("torch transformers deepspeed trl peft vllm starlette mcp websockets".split()))
from rubricdb.cli.main import main
main(sys.argv[1:])
"""


@pytest.fixture
def served(tmp_path, model_server, judge_server, monkeypatch):
    """The config of an ARISE run."""
    monkeypatch.setenv("POLICY_KEY", KEY)
    model_server.answer = lambda request: says(f"It is {request.body['seed'] % 2}.")
    for name, numbers in (("train", range(6)), ("dev", range(6, 8))):
        rows = ({"id": f"t{n}", "prompt": f"What is {n} mod 2?", "answer": str(n % 2)} for n in numbers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "served.toml").write_text(f"""
        run = "api"
        steps = 3
        tasks = {{ train = "train.jsonl" }}
        model = {{ name = "served", base_url = "{model_server.url}", api_key_env = "POLICY_KEY", retries = 1 }}
        rollout = {{ batch = 2, group = 2 }}
        eval.samples = 2
        lifecycle = {{ every = 1, min_applicable = 2 }}
        reflector.judge = "main"
        judges.main = {{ base_url = "{judge_server.url}", model = "judge" }}
    """)
    return tmp_path / "served.toml"


def rows(cli, query):
    return [tuple(row.values()) for row in cli("sql", query, "--json").json]


def has_written(folder):
    return any(folder.rglob("*.parquet"))


def test_arise_finds_a_rubric_and_a_skill_for_a_served_model(cli, served, model_server, folder, tmp_path):
    from streamlit.testing.v1 import AppTest

    from rubricdb.dashboard import serving

    model_server.answer = lambda request: says(f"1 {request.headers['authorization']}", reasoning_content="I wonder.")
    result = cli("collect", served, "--check", "--json")
    assert result.json == {"run": "api", "step": 3} and "check: the judge main gave" in result.err
    assert "Note:" not in result.err
    assert PAIR["skill"] in model_server.requests[-1].prompt
    assert cli("skill", "export", tmp_path / "skills").status == 0
    assert PAIR["skill"] in next((tmp_path / "skills").rglob("SKILL.md")).read_text()
    (run,) = cli("runs", "--json").json
    assert (run["source"], run["branch"]) == ("collect", 0)
    for command in ("verify", "replay", "audit", "why checks-its-work", "why 1-0000-0", "stats --by step"):
        assert cli(*command.split()).status == 0, command
    reply = cli("show", "1-0000-0", "--json").json["messages"][-1]
    assert reply == {"role": "assistant", "content": "1 Bearer [secret]", "reasoning_content": "I wonder."}
    assert "I wonder." in cli("show", "1-0000-0").out
    assert KEY not in cli("sql", "FROM runs", "--json").out
    overview = AppTest.from_file(str(serving.SCRIPT), default_timeout=60).run()  # The page that reads updates' metrics.
    assert not overview.exception and not overview.error


def test_it_goes_on_after_an_outage_and_pays_for_nothing_twice(cli, served, model_server, judge_server):
    def answer(request):
        if len(model_server.requests) > 4:
            model_server.outage = refusal(503, "Down.")
        return model_server.outage or says("1")

    model_server.answer = answer
    stopped = cli("collect", served)
    assert stopped.status == 1 and "the model 'served'" in stopped.err and "HTTP 503: Down." in stopped.err
    assert rows(cli, "SELECT count(*), count(error) FROM rollouts") == [(4, 0)]
    model_server.outage = None
    model_server.answer = lambda request: says("1")
    model_server.requests.clear()
    assert "Resuming after step 1" in cli("collect", served).err
    assert len(model_server.requests) == 8
    assert rows(cli, "SELECT count(*), count(error), max(branch) FROM rollouts") == [(12, 0, 0)]
    assert rows(cli, "SELECT count(*) FROM settings_changes") == [(0,)]
    model_server.outage = refusal(503)
    assert cli("collect", served, "--json").json == {"run": "api", "step": 3}


@pytest.mark.parametrize("command", ["collect", "evaluate"])
def test_an_outage_amid_an_evaluation_keeps_the_groups_that_had_ended(cli, served, model_server, monkeypatch, command):
    monkeypatch.setattr("rubricdb.trainers.rollouts.agent._SLICE_S", 60)  # They end in the slice that fails.

    def answer(request):
        if "What is 7" in request.prompt:
            model_server.outage = refusal(503)
        return model_server.outage or says("0")

    model_server.answer = answer
    flags = setting("steps=1", "tasks.eval=dev.jsonl", "rollout.concurrency=1")
    stopped = cli(command, served, *flags)
    assert stopped.status == 1 and "gives no replies" in stopped.err
    model_server.outage = None
    model_server.answer = lambda request: says("0")
    model_server.requests.clear()
    assert cli(command, served, *flags).status == 0
    assert [request.prompt for request in model_server.requests] == ["What is 7 mod 2?"] * 2
    (held_out,) = cli("stats", "--by", "step", "--split", "eval", "--json").json
    assert (held_out["scored_rollouts"], held_out["mean_reward"]) == (4, 0.5)


def test_a_server_that_fails_every_real_request_stops_the_run_after_one_step(cli, served, model_server):
    model_server.answer = lambda request: refusal(500, "Out of memory.")
    result = cli("collect", served)
    assert result.status == 1 and "Stopped after step 1" in result.err and "Out of memory." in result.err


@pytest.mark.slow
@pytest.mark.one_core
def test_with_no_extras_it_plays_tools_beside_a_user_and_resumes_after_a_kill(cli, served, model_server, judge_server):
    def start():
        arguments = [sys.executable, "-c", WITH_NO_EXTRAS, "collect", served, *flags]
        return subprocess.Popen(arguments, stderr=subprocess.DEVNULL)

    def answer(request):
        if len(model_server.requests) == 5:  # The first of the second group.
            released.wait(60)
        return says("1") if request.body["messages"][-1]["role"] == "tool" else says(None, call("look"))

    released = threading.Event()
    model_server.answer = answer
    judge_server.answer = lambda request: (
        completion("###STOP###") if "<scenario>" in request.prompt else sensibly(request)
    )
    served.with_name("room.py").write_text("class Room:\n  def reset(self): ...\n  def look(self): return 'Seen.'")
    rows_of_tasks = ({"prompt": f"{n}?", "answer": "1", "user_scenario": "Be curious."} for n in range(3))
    *training, held_out = map(json.dumps, rows_of_tasks)
    served.with_name("train.jsonl").write_text("\n".join(training))
    served.with_name("dev.jsonl").write_text(held_out)
    flags = setting("env.name=trl", "env.options.factory=room:Room", "env.user.judge=main")
    flags += setting("steps=1", "rollout.concurrency=1", "tasks.eval=dev.jsonl")
    with start() as process:
        deadline = time.monotonic() + 60
        while len(model_server.requests) < 5 or rows(cli, "SELECT count(*) FROM diagnoses") != [(2,)]:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.2)
        process.kill()
    released.set()
    assert start().wait() == 0
    assert len(model_server.requests) == 2 * (4 + 2) + 1
    assert sum(request.data("transcript") is not None for request in judge_server.requests) == 4 + 2
    assert rows(cli, "SELECT count(*), sum(reward) FROM rollouts") == [(6, 6)]
    said = [message["content"] for message in cli("show", "1-0000-0", "--json").json["messages"][-3:]]
    assert said == ["Seen.", "1", "###STOP###"]
    assert model_server.requests[0].body["tools"][0]["function"].keys() == {"name", "description", "parameters"}


def test_sigterm_stops_it_with_what_was_answered_on_record(cli, served, model_server):
    def answer(request):
        if request is model_server.requests[-1] and len(model_server.requests) == 5:
            os.kill(os.getpid(), signal.SIGTERM)
        return says("1")

    model_server.answer = answer
    assert cli("collect", served, "--set", "rollout.concurrency=1").status == 143
    assert "Resuming after step 1" in cli("collect", served).err


@pytest.mark.parametrize("recipe", recipe_names())
def test_a_recipe_runs_or_is_refused_by_name_with_nothing_written(cli, served, folder, tmp_path, recipe):
    tasks = ({"prompt": f"{n}?", "answer": "1", "rubrics": ["Is short."]} for n in range(6))
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    (tmp_path / "faults.toml").write_text('[[rubrics]]\nid = "rambles"\ncriterion = "It rambles."\nweight = -1')
    served.write_text(served.read_text().replace("lifecycle =", "#"))
    steps = 2 if recipe in ("arise-rl", "ruscarl") else 1  # Their second step is of another kind.
    flags = setting(f"recipe={recipe}", f"steps={steps}", "rubrics=faults.toml")
    if recipe == "arise-rl":
        flags += setting("lifecycle.generator_steps=1", "lifecycle.pool_size=2", "lifecycle.max_tries=4")
        flags += setting("reward.grounding=false")
    result = cli("collect", served, *flags, "--json")
    if recipe in ("gkd", "opcd", "skill-library"):
        assert result.status == 2 and f"The recipe {recipe!r}" in result.err and "log-probabilit" in result.err
        assert not has_written(folder)
    else:
        assert result.status == 0, result.err
        assert cli("replay", "--json").json["mismatches"] == []


def test_a_lag_overlaps_the_steps(cli, served):
    result = cli("collect", served, *setting("rollout.lag=1", "lifecycle.every=2"))
    assert result.status == 0 and "Note:" not in result.err
    assert cli("replay", "--json").json["mismatches"] == []


def test_a_dry_run_names_the_settings_that_mean_nothing_and_records_nothing(cli, served, folder):
    flags = setting("train.lr=0.1", "model.lora_rank=8", "rollout.engine=vllm", "model.chat_options.thinks=false")
    result = cli("collect", served, "--dry-run", *flags, "--json")
    assert result.json == {"run": "api", "step": 0, "dry_run": True} and not has_written(folder)
    assert "not used: model.lora_rank, train.lr." in result.err
    assert "not used: model.chat_options.thinks, rollout.engine." in result.err


REFUSED = {
    "train": "rubricdb collect runs",
    "worker": "rubricdb collect runs",
    "retrain --to again": "rubricdb collect runs",
    "collect --set model.api_key_env=UNSET_KEY": "model.api_key_env: the environment variable UNSET_KEY is not set",
    "collect --set model.extra_body.odd=1": "Unrecognized request argument supplied: odd",
    "collect --set model.extra_body.stream=true": "cannot set 'stream'",
    "collect --set rollout.engine=vllm --set rollout.base_url=http://127.0.0.1:1": "give one of model.base_url",
    "evaluate": "tasks.eval is not set",
    "evaluate --set tasks.eval=dev.jsonl --checkpoint 3": "has no checkpoints",
}


@pytest.mark.parametrize("line", REFUSED)
def test_what_is_refused_before_anything_is_written(cli, served, folder, line):
    result = cli(*line.split(), served)
    assert result.status == 2 and REFUSED[line] in result.err
    assert not has_written(folder)


def test_evaluate_starts_a_run_that_collect_goes_on_with(cli, served, model_server):
    flags = setting("tasks.eval=dev.jsonl", "steps=1")
    first = cli("evaluate", served, *flags, "--json").json
    assert (first["step"], first["split"], first["rollouts"], len(model_server.requests)) == (0, "eval", 4, 4)
    assert cli("collect", served, *flags).status == 0
    assert len(model_server.requests) == 4 + 4 + 4
    last = cli("evaluate", served, *flags, "--json").json
    assert (last["step"], [row["id"] for row in last["rubrics"]][:1]) == (1, ["checks-its-work"])
    assert len(model_server.requests) == 4 + 4 + 4
    model_server.allowed = {"reasoning_effort"}
    other = cli("evaluate", served, *flags, "--set", "model.extra_body.reasoning_effort=low", "--json").json
    assert (other["split"], len(model_server.requests)) == ("probe", 4 + 4 + 4 + 4)
    for command in ("collect", "evaluate"):
        assert "model.name cannot change" in cli(command, served, *flags, "--set", "model.name=other").err


@pytest.mark.slow
@pytest.mark.one_core
def test_loaded_weights_are_collected_on_and_no_command_takes_over_the_others_run(cli, config, served):
    small = setting("rollout.batch=1", "rollout.group=2", "eval.samples=1", "eval.every=1")
    assert cli("collect", config, *small, "--set", "steps=2", "--json").json == {"run": "tiny", "step": 2}
    before, after = (row["mean_reward"] for row in cli("stats", "--by", "step", "--split", "eval", "--json").json)
    assert before == after
    assert cli("evaluate", config, *small, "--json").json["step"] == 2
    assert "was made by rubricdb collect" in cli("train", config).err
    assert "was made by rubricdb collect" in cli("retrain", config, "--to", config.with_name("again")).err
    assert cli("simulate", "--steps", "1", "--batch", "1", "--group", "2", "--tasks", "8").status == 0
    assert "was made by rubricdb simulate" in cli("collect", config, "--run", "simulated").err
    assert "is not its own" in cli("evaluate", served, "--run", "simulated").err


AGENT = """
from openai import OpenAI

def play(base_url, api_key):
    ask = OpenAI(base_url=base_url, api_key=api_key, max_retries=0).chat.completions.create
    tools = [{"type": "function", "function": {"name": "look"}}]
    messages = [{"role": "user", "content": "Look."}]
    reply = ask(model="any", messages=messages, tools=tools, tool_choice="required").choices[0].message
    messages += [reply, {"role": "tool", "tool_call_id": reply.tool_calls[0].id, "content": "Seen."}]
    return float(ask(model="any", messages=messages, tools=tools, stop="!").choices[0].message.content == "Done")
"""


def test_an_agent_reaches_a_served_model_through_the_gateway(cli, served, model_server, tmp_path):
    def answer(request):
        is_made_to_call = request.body.get("tool_choice") == "required"
        return says(None, call("look", "id-1"), reasoning_content="Hm.") if is_made_to_call else says("Done! More.")

    model_server.answer = answer
    (tmp_path / "looker.py").write_text(AGENT)
    flags = setting("env.name=agent", "env.options.function=looker:play", "rollout.batch=1")
    assert cli("collect", served, *flags, "--set", "steps=1").status == 0
    rollout = cli("show", "1-0000-0", "--json").json
    assert (rollout["reward"], rollout["error"], rollout["generated_tokens"]) == (1, None, 10)
    assert [message["role"] for message in rollout["messages"]] == ["user", "assistant", "tool", "assistant"]

    def fail(request):
        model_server.outage = refusal(503)
        return model_server.outage

    model_server.answer = fail
    assert "gives no replies" in cli("collect", served, *flags).err
    assert rows(cli, "SELECT count(*), count(error) FROM rollouts") == [(2, 0)]
