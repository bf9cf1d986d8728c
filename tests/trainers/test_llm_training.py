"""`train` with a judge behind a URL."""

import json

import pyarrow.parquet as pq
import pytest

from rubricdb.trainers.distributed.trainer import DistributedTrainer

from support.processes import commit_files, setting
from support.scripted_judge import completion, refusal, sensibly
from support.servers import Response, free_port, serving

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

KEY = "zq81-test-key-7f3a"


@pytest.fixture
def judged(config, judge_server):
    text = config.read_text().replace('{ catalogue = "pairs.toml" }', '{ judge = "main" }\nrubrics = "pairs.toml"')
    main = f'judges.main = {{ base_url = "{judge_server.url}", model = "judge", retries = 0, max_error_rate = 0.2 }}'
    config.write_text(text.replace('judges.checks.function = "parity:check"', main))
    return config


@pytest.fixture
def no_model(monkeypatch):
    monkeypatch.setattr(DistributedTrainer, "start", lambda *_: pytest.fail("the model was loaded"))


def test_an_outage_checkpoints_and_stops_and_resuming_reaches_the_weights_of_an_unbroken_run(
    judged, judge_server, tmp_path, cli
):
    unbroken = cli("train", judged, "--ledger", tmp_path / "unbroken", "--json").json
    judge_server.requests = []
    judge_server.answer = lambda request: refusal(503) if len(judge_server.requests) > 14 else sensibly(request)
    stopped = cli("train", judged)
    assert (stopped.status, "Stopped in step 2" in stopped.err, "Traceback" in stopped.err) == (1, True, False)
    assert cli("sql", "SELECT step FROM checkpoints", "--json").json == [{"step": 1}]
    judge_server.answer = sensibly
    assert cli("train", judged, "--json").json["weights_sha256"] == unbroken["weights_sha256"]
    assert (cli("runs", "--json").json[0]["branch"], cli("replay").status) == (0, 0)
    assert "Judge calls: 1 (0 failed), 100 tokens in and 10 out" in cli("show", "1-0000-0").out


@pytest.mark.parametrize(
    ("assignments", "fix"),
    [
        (["judges.main.base_url=http://127.0.0.1:{closed}/v1"], "Start the server"),
        (["judges.main.base_url=localhost:8000"], "an address such as http://localhost:8000/v1"),
        (["judges.main.api_key_env=UNSET_KEY"], "UNSET_KEY is not set. Export the key"),
        (["judges.main.function=parity:check"], "base_url is for a judge behind a URL"),
        (["judges.other.model=m"], "both base_url and model"),
        (["reflector.judge=mian"], "Did you mean 'main'"),
        (["typer.judge=main", "typer.types=pairs.toml"], "Start each with a line [[types]]"),
        (["env=nowhere:Shop"], "cannot import 'nowhere'"),
        (["rollout.engine=vllm"], 'pip install ".[vllm]"'),
        (["rollout.engine=vllm", "rollout.base_url=http://127.0.0.1:{closed}"], "Start it as: VLLM_ALLOW_RUNTIME"),
        (["rollout.engine=vllm", "rollout.top_p=0.9"], "top_p must be 1 with vLLM"),
    ],
)
def test_what_is_wrong_is_said_before_the_model_loads(judged, folder, cli, no_model, monkeypatch, assignments, fix):
    monkeypatch.setattr("rubricdb.trainers.preflight.find_spec", lambda name: None if name == "vllm" else name)
    result = cli("train", judged, *setting(*(one.format(closed=free_port()) for one in assignments)))
    assert (result.status, fix in result.err, folder.exists()) == (2, True, False), result.err


@pytest.mark.parametrize(
    "assignment",
    [
        f"judges.main.api_key={KEY}",
        f"judges.main.api_key_env={KEY}",
        f"judges.main.api_key_env={KEY.replace('-', '')}",
        f"judges.main.base_url=http://user:{KEY}@127.0.0.1:1/v1",
        f"judges.main.base_url=http://{KEY}@127.0.0.1:1/v1",
        f"judges.main.base_url=http://127.0.0.1:1/v1?code={KEY}",
        f"judges.main.extra_body={{ api_key = '{KEY}' }}",
        f"judges.main={{ api_key = '{KEY}'",
    ],
)
def test_a_key_given_as_a_setting_is_refused_and_not_repeated(judged, folder, cli, no_model, assignment):
    result = cli("train", judged, "--set", assignment)
    assert (result.status, "7f3a" in result.out + result.err, folder.exists()) == (2, False, False)


def test_a_key_that_the_server_repeats_is_in_no_event_and_no_message(judged, judge_server, folder, cli, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", KEY)
    keyed = setting("judges.main.api_key_env=JUDGE_KEY", "judges.main.max_error_rate=1", "steps=2")
    with serving(lambda request: refusal(401, f"Bad key: {request.headers['authorization']}")) as url:
        refused = cli("train", judged, *keyed, "--set", f"judges.main.base_url={url}")
    echoes = [
        refusal(401, f"Bad key {KEY}"),
        Response(500, "x" * 280 + KEY),  # Where a cause is cut short.
        completion("x" * 90 + KEY),
        completion({"fives": {"verdict": "pass", "reason": KEY}, "diagnosis": {"faults": [KEY]}}),
    ]
    judge_server.answer = lambda request: echoes[len(judge_server.requests) % 4]
    trained = cli("train", judged, *keyed, "--set", "judges.main.concurrency=1")
    events = json.dumps([pq.read_table(path).to_pylist() for path in commit_files(folder)], default=str)
    assert (refused.status, trained.status, "Bad key [secret]" in events) == (2, 0, True)
    assert KEY[:6] not in events + refused.err + trained.err + trained.out


def test_tasks_without_types_are_typed_once_and_those_of_the_file_win(judged, judge_server, tmp_path, cli):
    rows = [
        {"prompt": "Odd", "answer": "hidden"},
        {"prompt": "Even"},
        {"prompt": "Far"},
        {"prompt": "A", "types": "own"},
    ]
    (tmp_path / "train.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "types.toml").write_text("".join(f'[[types]]\nid = "{n}"\ndefinition = "D"\n' for n in "xyz"))

    def answer(request):
        if request.data("task") != [{"instructions": "Far"}]:
            return sensibly(request)
        return completion({"types": ["Z"]} if len(request.data("types")) == 1 else {"types": [], "nearest": ["z"]})

    judge_server.answer = answer
    typer = setting("typer.judge=main", "typer.types=types.toml", "rollout.batch=4")
    assert [cli("train", judged, *typer, "--set", f"steps={n}").status for n in (1, 2)] == [0, 0]
    asked = [request for request in judge_server.requests if request.data("types")]
    assert len(asked) == 4 and not any("hidden" in request.prompt for request in asked)
    by_type = cli("stats", "--by", "task_type", "--json").json
    assert {row["task_type"]: row["rollouts"] for row in by_type} == {"own": 8, "x": 8, "y": 8, "z": 8}
    assert cli("replay").status == 0


def test_check_tries_a_rollout_and_the_judge_and_records_nothing_of_it(judged, judge_server, folder, cli, monkeypatch):
    judge_server.answers_in_turn(completion("Looks fine to me"))
    failed = cli("train", judged, "--check")
    assert (failed.status, "Looks fine to me" in failed.err, len(judge_server.requests)) == (1, True, 1)
    with monkeypatch.context() as broken:
        broken.setenv("KILL_AT_RESET", "not a number")
        assert "reset failed: ValueError" in cli("train", judged, "--check").err
    assert not folder.exists()
    judge_server.answer = sensibly
    passed = cli("train", judged, "--check", "--set", "steps=1", "--json")
    assert (passed.json["step"], "check: the judge main gave fives fail" in passed.err) == (1, True)
    assert cli("sql", "SELECT count(*) AS n FROM rollouts", "--json").json == [{"n": 8 + 2 * 4}]


def test_a_config_can_unset_the_temperature_and_name_azures_version(judged, judge_server, cli):
    text = judged.read_text().replace("retries = 0", 'temperature = "none"')
    judged.write_text(text.replace(judge_server.url, f"{judge_server.url}?api-version=2024-10-21"))
    assert cli("train", judged, "--set", "steps=1").status == 0
    sent = {(request.path, "temperature" in request.body) for request in judge_server.requests}
    assert sent == {("/v1/chat/completions?api-version=2024-10-21", False)}
    recorded = json.loads(cli("sql", "SELECT settings::VARCHAR AS text FROM runs", "--json").json[0]["text"])
    assert (recorded["judges"]["main"]["temperature"], cli("replay").status) == (None, 0)


def test_from_step_discards_the_step_that_an_outage_left_open(judged, judge_server, cli):
    judge_server.answers_in_turn(refusal(503))
    assert "over 4 rollouts  4 failed calls" in cli("train", judged).err
    judge_server.answer = sensibly
    assert cli("train", judged, "--from-step", 0, "--set", "steps=1").status == 0
    assert (cli("runs", "--json").json[0]["branch"], cli("stats", "--json").json["verdicts"]) == (1, 8)
