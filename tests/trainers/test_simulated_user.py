"""A simulated user, played by a scripted server, around environments of each kind."""

import json
import threading
import time

import pytest

from rubricdb.importers import read_tasks
from rubricdb.ledger.ledger import Ledger, database_of
from rubricdb.ledger.orchestrator.batch import recorded_steps
from rubricdb.ledger.orchestrator.evaluation.trials import _conditions, _digest
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.trainers.environments.scenario import scenario_of

from support.processes import setting
from support.scripted_judge import completion, refusal, sensibly
from support.scripted_model import call, says

SCENARIO = {"persona": None, "instructions": {"reason_for_call": "You want a refund for order SCENARIO-77."}}
DESK = """
from rubricdb.trainers import Step
from rubricdb.trainers.environments.adapter import Score, ScoredAtTheEnd

class Desk:
    tools = ({"type": "function", "function": {"name": "refund"}},)

    def reset(self, task, seed):
        return [{"role": "system", "content": "POLICY-TEXT"}, {"role": "user", "content": task.prompt}]

    def step(self, message):
        if message.get("tool_calls"):
            return Step([{"role": "tool", "content": "TOOL-RESULT"}], reward=0.25)
        return Step([{"role": "user", "content": "NEVER-SHOWN"}], reward=float(message["content"].endswith("Done.")))

class ScoredDesk(Desk, ScoredAtTheEnd):
    async def score(self, messages):
        return Score(len(messages), details={"last": messages[-1]["content"]})
"""


def is_for_the_user(request):
    return "<scenario>" in request.prompt


def as_the_user(*lines):
    """Says these lines in turn, and judges as usual."""

    def answer(request):
        if not is_for_the_user(request):
            return sensibly(request)
        return completion(lines[min(len(request.body["messages"]) // 2 - 1, len(lines) - 1)])

    return answer


def as_the_agent(request):
    last = request.body["messages"][-1]
    if last["content"] == "A refund, please.":
        return says("<think>THOUGHT</think>Which order?")
    if last["role"] == "user":
        return says("ASIDE", call("refund", "r-1"))
    return says("Done.", reasoning_content="THOUGHT")


def write_tasks(file, *rows):
    file.write_text("\n".join(json.dumps({"id": f"t{n}", **row}) for n, row in enumerate(rows)))


@pytest.fixture
def talk(tmp_path, model_server, judge_server):
    """The config of one step with two rollouts."""
    model_server.answer = as_the_agent
    judge_server.answer = as_the_user("<think>Hm.</think>A refund, please.", "It is 77.", "Thanks! ###STOP###")
    write_tasks(tmp_path / "tasks.jsonl", {"user_scenario": SCENARIO})
    (tmp_path / "desk.py").write_text(DESK)
    (tmp_path / "talk.toml").write_text(f"""
        run = "talk"
        recipe = "grpo"
        steps = 1
        tasks.train = "tasks.jsonl"
        model = {{ name = "served", base_url = "{model_server.url}" }}
        env = {{ name = "desk:Desk", user = {{ judge = "main" }} }}
        rollout = {{ batch = 1, group = 2 }}
        judges.main = {{ base_url = "{judge_server.url}", model = "judge", retries = 1 }}
    """)
    return tmp_path / "talk.toml"


def first_rollout(cli, config, *settings):
    result = cli("collect", config, *setting(*settings))
    assert result.status == 0, result.err
    return cli("show", "1-0000-0", "--json").json


def heard(judge_server):
    """The longest conversation that the user was sent."""
    return max((one.body["messages"] for one in judge_server.requests if is_for_the_user(one)), key=len)


def test_each_side_sees_only_what_is_its_own(cli, talk, model_server, judge_server, tmp_path):
    (tmp_path / "skills.toml").write_text('[[skills]]\nid = "calm"\ntext = "GUIDANCE"')
    rollout = first_rollout(cli, talk, "guidance=skills", "skills=skills.toml")
    system, *said = heard(judge_server)
    assert "SCENARIO-77" in system["content"] and "persona" not in system["content"]
    assert [(one["role"], one["content"]) for one in said] == [
        ("user", "Hi! How can I help you today?"),
        ("assistant", "A refund, please."),
        ("user", "Which order?"),
        ("assistant", "It is 77."),
        ("user", "Done."),
    ]
    to_the_policy = json.dumps([one.body for one in model_server.requests])
    to_the_user = json.dumps([one.body for one in judge_server.requests])
    for hidden in ("POLICY-TEXT", "GUIDANCE", "TOOL-RESULT", "THOUGHT", "ASIDE"):
        assert hidden in to_the_policy and hidden not in to_the_user
    assert "SCENARIO" not in to_the_policy and "NEVER-SHOWN" not in str(rollout)
    assert (rollout["reward"], rollout["truncated"], rollout["generated_tokens"]) == (1.25, False, 15)
    assert rollout["messages"][-1] == {"role": "user", "content": "Thanks! ###STOP###"}
    spent = {"prompt_tokens": 300, "completion_tokens": 30}
    assert rollout["details"]["user"] == {"judge": "main", "ended_with": "STOP", **spent}


@pytest.mark.parametrize("marker", ["TRANSFER", "OUT-OF-SCOPE"])
def test_an_environment_that_is_scored_at_the_end_gets_the_whole_transcript(cli, talk, judge_server, marker):
    judge_server.answer = as_the_user("A refund, please.", "It is 77.", f"###{marker}###")
    rollout = first_rollout(cli, talk, "env.name=desk:ScoredDesk")
    assert rollout["reward"] == 0.25 + 8
    assert (rollout["details"]["last"], rollout["details"]["user"]["ended_with"]) == (f"###{marker}###", marker)


def test_a_policy_cannot_end_the_talk_and_running_out_of_turns_scores_0(cli, talk, model_server, judge_server):
    judge_server.answer = as_the_user("Well?")
    model_server.answer = lambda request: says("###STOP### Done.")
    rollout = first_rollout(cli, talk, "env.max_turns=2")
    assert (rollout["reward"], rollout["truncated"], rollout["details"]["user"]["ended_with"]) == (0, True, None)


OPENINGS = {
    "a prompt": ({"prompt": "Help me."}, ["Help me."]),
    "the scenario as the prompt": ({"prompt": SCENARIO["instructions"]["reason_for_call"]}, ["Asked."]),
    "messages": ({"messages": [{"role": "user", "content": [{"type": "text", "text": "Help."}]}]}, ["Help."]),
    "only a system prompt": ({"messages": [{"role": "system", "content": "SYSTEM"}]}, ["Asked."]),
}


@pytest.mark.parametrize("case", OPENINGS)
def test_who_writes_the_first_message(cli, talk, model_server, judge_server, tmp_path, case):
    row, (opening,) = OPENINGS[case]
    write_tasks(tmp_path / "tasks.jsonl", {"user_scenario": SCENARIO, "answer": "4", **row})
    judge_server.answer = as_the_user("Asked.", "###STOP###")
    model_server.answer = lambda request: says("4")
    assert first_rollout(cli, talk, "env.name=qa")["reward"] == 1
    assert model_server.requests[0].body["messages"][-1]["content"] == opening
    assert [one["content"] for one in heard(judge_server)[2:]] == [opening, "4"]


@pytest.mark.parametrize("failure", [refusal(503, "Down."), completion(""), completion("###STOP###")])
def test_its_outage_is_a_broken_rollout(cli, talk, judge_server, failure):
    judge_server.answer = lambda request: failure
    assert "No rollout had a reward" in cli("collect", talk).err
    rollouts = cli("rollouts", "--json").json
    assert [(one["reward"], "the simulated user" in one["error"]) for one in rollouts] == [(None, True)] * 2


def test_the_judges_limit_holds_across_rollouts_and_judging(cli, talk, judge_server, tmp_path):
    def answer(request):
        with lock:
            under_way.append(under_way[-1] + 1)
        time.sleep(0.02)
        with lock:
            under_way.append(under_way[-1] - 1)
        return scripted(request)

    lock = threading.Lock()
    under_way = [0]
    scripted = judge_server.answer
    judge_server.answer = answer
    write_tasks(tmp_path / "tasks.jsonl", *({"user_scenario": f"Case {n}.", "rubrics": ["Helps."]} for n in range(4)))
    first_rollout(cli, talk, "rollout.batch=4", "rollout.concurrency=4", "judges.main.concurrency=2")
    assert (max(under_way), len(judge_server.requests)) == (2, 8 * 3 + 8)


def test_the_generator_explores_with_no_user_and_its_task_is_its_own_scenario(cli, talk, model_server, judge_server):
    def answer(request):
        is_writing = "Write one new task" in request.prompt
        return says(json.dumps({"query": "WRITTEN", "rubrics": ["Helps.", "Is kind.", "Ends."]}) if is_writing else "4")

    model_server.answer = answer
    judge_server.answer = as_the_user("###STOP###")
    lifecycle = ("lifecycle.generator_steps=1", "lifecycle.pool_size=1", "lifecycle.max_tries=2")
    write_tasks(talk.with_name("tasks.jsonl"), {"user_scenario": SCENARIO, "rubrics": ["Helps."]})
    first_rollout(cli, talk, "recipe=arise-rl", "reflector.judge=main", "reward.grounding=false", *lifecycle)
    scenarios = [one.prompt for one in judge_server.requests if is_for_the_user(one)]
    assert scenarios and all("WRITTEN" in one and "SCENARIO-77" not in one for one in scenarios)


REFUSED = {
    "env.name=agent": "cannot have a simulated user",
    "envs.own.name=agent": "cannot have a simulated user",
    "env.user.judge=mian": "env.user.judge names 'mian', and there is no such judge with a URL. Did you mean 'main'?",
    "envs.qa.user.judge=other": "envs.qa.user.judge names 'other'",
    "tasks.eval=bare.jsonl": "bare.jsonl, line 2: the task 'b' has no scenario for env.user",
}


@pytest.mark.parametrize("given", REFUSED)
def test_what_is_refused_before_the_run(cli, talk, folder, tmp_path, given):
    blank = {"id": "b", "prompt": "Hi.", "user_scenario": {"persona": None}}
    write_tasks(tmp_path / "bare.jsonl", {"id": "a", "prompt": "Hi.", "scenario": "Be rude."}, blank)
    result = cli("collect", talk, "--set", given)
    assert result.status == 2 and REFUSED[given] in result.err
    assert not any(folder.rglob("*.parquet"))


def test_each_of_envs_has_the_user_of_env_unless_it_says_none():
    given = {"env.user.judge": "main", "envs": {"qa": {"user": "none"}, "lookup": {}}}
    settings = resolve_settings(given)
    assert settings.user_judges == {"env.user.judge": "main", "envs.lookup.user.judge": "main"}
    assert resolve_settings(settings.model_dump()) == settings


def test_an_evaluation_with_no_user_has_the_mark_that_older_ledgers_have():
    assert _digest(_conditions(resolve_settings({"model": "m", "envs": {"qa": {}}}))) == "48e538"


@pytest.mark.parametrize(
    ("file", "told", "kept_back"),
    [
        ("tau2-bench/gpt-4.1_airline_1trial.json", ("noah_muller_9847", "book a flight"), "SDZQKO"),
        ("tasks/vitabench_delivery_en_first5.json", ("Impatient", "mild rice noodles"), "gold soup"),
    ],
)
def test_published_tasks_have_scenarios_that_leave_out_how_they_are_graded(public_data, file, told, kept_back):
    tasks = list(read_tasks(public_data / file).tasks.values())
    assert all(map(scenario_of, tasks))
    assert all(words in scenario_of(tasks[0]) for words in told)
    assert kept_back in str(tasks[0].data) and kept_back not in scenario_of(tasks[0])


@pytest.mark.slow
@pytest.mark.one_core
def test_in_training_its_tokens_are_not_in_the_loss(cli, config, talk, judge_server, folder, tmp_path):
    from support.tiny_model import tiny_tokenizer

    write_tasks(tmp_path / "train.jsonl", {"user_scenario": SCENARIO})
    write_tasks(tmp_path / "dev.jsonl", {"id": "held", "user_scenario": "Another."})
    judge_server.answer = as_the_user("USER-FIRST", "USER-SECOND", "###STOP###")
    flags = setting(f"judges.user.base_url={judge_server.url}", "judges.user.model=judge", "env.user.judge=user")
    flags += setting("steps=1", "rollout.batch=1", "rollout.group=2", "env.name=desk:Desk")
    assert cli("train", config, *flags).status == 0
    with Ledger.open(folder) as ledger:
        (step,) = recorded_steps(database_of(ledger), "tiny", 1, 1)
    assert len(step.batch) == 2
    for rollout in (sample.rollout for sample in step.batch):
        pairs = list(zip(rollout.token_ids, rollout.loss_mask, strict=True))
        read = tiny_tokenizer().decode([token for token, is_trained in pairs if not is_trained])
        assert "USER-FIRST" in read and "USER-SECOND" in read and "SCENARIO" not in read
        assert 2 <= sum(rollout.loss_mask) <= 2 * 4
    assert cli("evaluate", config, *flags, "--set", "eval.samples=1", "--json").json["rollouts"] == 1
