"""The logs of NeMo Gym, the coding agents and VitaBench."""

import json
from statistics import mean

import pytest

from rubricdb.importers import import_files

from support import logs
from support.logs import CALL, CHAT, gym_line, mini_trajectory, openhands_line, read, reply, swe_report, user, write


def replies(rollout):
    return [message for message in rollout.messages if message["role"] == "assistant"]


def figures(rollout):
    return [*(rollout.details[name] for name in ("model_calls", "input_tokens")), rollout.generated_tokens]


def test_gym_lines_keep_their_ids_in_any_order(tmp_path):
    lines = [gym_line(_ng_task_index=4, _ng_rollout_index=n, agent_ref={"name": "sums"}, info={"a": 1}) for n in (0, 1)]
    found = read(write(tmp_path, {"r.jsonl": lines}))
    assert read(write(tmp_path, {"r.jsonl": lines[::-1]})).ids == found.ids[::-1]
    assert list(found.tasks) == ["sums-4"]
    assert list(found.warnings) == ["left out 'info'"]


def test_gym_failures_have_no_reward_and_are_read_once(tmp_path, cli):
    failure = gym_line(reward=0.0, _ng_failure_class="judge_failed", _ng_failure_judge_error="down")
    path = write(tmp_path / "log", {"r.jsonl": [gym_line(_ng_task_index=0)], "r_failures.jsonl": [failure]})
    found = read(path)
    assert [(one.reward, one.error) for one in found.rollouts] == [(1, None), (None, "judge_failed: down")]
    assert "r_failures.jsonl" in found.warnings["failures"]
    imported = cli("import", path.parent, "--json")
    assert imported.json["read"][0]["rollouts"] == 2


def test_a_gym_folder_is_warned_of_only_for_what_is_amiss(tmp_path, ledger, caplog):
    line = logs.gym_line(_ng_task_index=0)
    folder = tmp_path / "gym"
    write(folder, {"a.jsonl": [line], "a_aggregate_metrics.json": [{"mean/reward": 1}]})
    assert (import_files(ledger, folder)["added"], caplog.messages) == (1, [])
    write(folder, {"a_failures.jsonl": [line | {"reward": 0}], "b.jsonl": [line | {"reward": 0.5}]})
    import_files(ledger, folder)
    assert ledger.run("gym").stats()["mean_reward"] == 0.75
    assert "a.jsonl has the same agent and `_ng_task_index`" in caplog.text


@pytest.mark.parametrize(("ending", "log"), [("traj", logs.swe_trajectory(replay_config=None)), ("traj.json", None)])
def test_a_file_that_is_named_after_its_instance_names_its_task(ending, log, tmp_path):
    log = log or logs.mini_trajectory(instance_id=None)
    rollouts = [read(write(tmp_path, {f"a__a-{number}.{ending}": log})).rollouts[0] for number in (1, 2)]
    assert [rollout.task for rollout in rollouts] == ["a__a-1", "a__a-2"]
    assert rollouts[0].id != rollouts[1].id


def test_openhands_needs_no_test_result_and_finds_a_report(tmp_path):
    line = {"instance_id": "a-1", "history": [{"source": "user", "action": "message", "args": {"content": "Fix it."}}]}
    write(tmp_path / "logs" / "a-1", {"report.json": {"a-1": {"resolved": True}}})
    assert read(write(tmp_path, {"output.jsonl": [line]})).rollouts[0].reward == 1


def test_gym_counts_may_be_text(tmp_path):
    line = gym_line(response={"usage": {"output_tokens": "7"}})
    assert read(write(tmp_path, {"r.jsonl": [line]})).rollouts[0].generated_tokens == 7


def test_gym_transitions_give_their_last(tmp_path):
    steps = [[CHAT[0], *logs.ITEMS[:end]] for end in (2, 3)]
    line = gym_line(responses_create_params={"input": []}, response={"output": steps, "contains_transitions": True})
    found = read(write(tmp_path, {"r.jsonl": [line]}))
    assert (found.rollouts[0].messages, found.rollouts[0].prompt_messages) == (CHAT, 1)
    assert list(found.warnings) == ["transitions"]


def test_an_older_swe_agent_file_is_named_by_its_task_and_gets_its_last_result(tmp_path):
    history = [user("Like so.") | {"is_demo": True}, reply("ls") | {"is_demo": True}, user("Fix it."), reply("submit")]
    steps = [{"action": "", "observation": "Refused."}, {"action": "submit", "observation": "diff"}]
    log = {"history": [*history[:3], history[3] | {"action": "submit"}], "trajectory": steps, "info": {}}
    found = read(write(tmp_path, {"sums-2.traj": log}))
    assert found.rollouts[0].messages[2:] == [user("Fix it."), reply("submit"), user("diff")]
    assert (found.rollouts[0].prompt_messages, found.tasks["sums-2"].prompt) == (3, "Fix it.")


REPORTS = {
    "beside it": ("run/trajs/sums-1/report.json", {"sums-1": swe_report("test_c")}, 0),
    "among the logs": ("run/logs/sums-1/report.json", swe_report("test_c"), 0),
    "of another instance": ("run/trajs/sums-1/report.json", {"sums-2": swe_report("test_c")}, None),
}


@pytest.mark.parametrize("case", REPORTS)
@pytest.mark.parametrize("log", [logs.swe_trajectory(), mini_trajectory()], ids=["swe-agent", "mini-swe-agent"])
def test_the_reward_is_swe_benchs(case, log, tmp_path):
    name, report, reward = REPORTS[case]
    found = read(write(tmp_path, {"run/trajs/sums-1/sums-1.traj": log, name: report}))
    assert found.rewards == [reward]
    assert found.outcomes == ([] if reward is None else [("FAIL_TO_PASS", "fail"), ("PASS_TO_PASS", "pass")])
    assert all("test_c" in verdict.reason for verdict in found.verdicts[:1])


@pytest.mark.parametrize(
    ("log", "error", "truncated"),
    [
        (mini_trajectory("LimitsExceeded"), None, True),
        (mini_trajectory("RateLimitError"), "RateLimitError", False),
        (logs.swe_trajectory(info={"exit_status": "submitted (exit_cost)"}), None, True),
        (logs.swe_trajectory(info={"exit_status": "exit_api"}), "exit_api", False),
        (openhands_line(error="RuntimeError: Agent reached maximum iteration in headless mode."), None, True),
        (openhands_line(error="The sandbox died."), "The sandbox died.", False),
    ],
)
def test_running_out_is_no_error(log, error, truncated, tmp_path):
    (rollout,) = read(write(tmp_path, {"log.json": log})).rollouts
    assert (rollout.error, rollout.truncated, rollout.reward) == (error, truncated, None)


def test_mini_swe_agent_may_use_the_responses_api(tmp_path):
    answers = [{"object": "response", "output": [item], "usage": {"output_tokens": 7}} for item in logs.ITEMS[::2]]
    log = mini_trajectory(messages=[CHAT[0], answers[0], logs.ITEMS[1] | {"extra": {}}, answers[1]])
    (rollout,) = read(write(tmp_path, {"log.json": log})).rollouts
    assert (rollout.messages, rollout.generated_tokens) == (CHAT, 14)


def test_the_calls_of_one_openhands_reply_are_one_message(tmp_path):
    second = CALL | {"id": "c2"}
    results = [{"observation": "run", "content": "4", "tool_call_metadata": {"tool_call_id": n}} for n in ("c1", "c2")]
    events = [logs.openhands_call(CALL, second), results[0], logs.openhands_call(second, second), results[1]]
    found = read(write(tmp_path, {"output.jsonl": [openhands_line(*events, report=swe_report())]}))
    both = reply(None, tool_calls=[CALL, second])
    assert found.rollouts[0].messages == [CHAT[0], both, CHAT[2], CHAT[2] | {"tool_call_id": "c2"}]
    assert found.rewards == [1]


def test_vitabenchs_rubrics_are_verdicts(tmp_path):
    found = read(write(tmp_path, {"run.json": logs.vita_results(("Adds up.", True), (None, False))}))
    assert [(verdict.judge, verdict.outcome) for verdict in found.verdicts] == [
        ("vitabench", "pass"),
        ("vitabench", "fail"),
    ]
    assert [rubric.criterion for rubric in found.rubrics.values()] == ["", "Adds up."]
    assert found.tasks["delivery-0"].prompt == "Ask for a sum."


def test_the_public_swe_agent_log_gives_its_figures(public_data):
    found = read(public_data / "swe-agent/sweagenttestrepo-1c2844.traj")
    (rollout,) = found.rollouts
    assert (figures(rollout), rollout.details["cost"]) == ([5, 7141, 243], pytest.approx(0.01952))
    assert (len(rollout.messages), len(replies(rollout)), rollout.reward) == (12, 5, None)
    assert replies(rollout)[-1]["tool_calls"][0]["function"]["name"] == "submit"
    assert (rollout.task, rollout.policy, list(found.warnings)) == ("SWE-agent__test-repo-i1", "gpt-4o", ["end"])


def test_the_public_mini_swe_agent_log_gives_its_figures(public_data):
    (rollout,) = read(public_data / "mini-swe-agent/github_issue.traj.json").rollouts
    assert (len(rollout.messages), len(replies(rollout)), rollout.reward) == (22, 10, None)


def test_the_public_openhands_log_gives_its_figures(public_data):
    (rollout,) = read(public_data / "openhands/output_first1.jsonl").rollouts
    assert (figures(rollout), rollout.details["events"], rollout.details["cost"]) == ([23, 565_158, 2558], 49, 0)
    assert (len(rollout.messages), len(replies(rollout)), rollout.reward) == (47, 23, None)


def test_the_public_gym_logs_give_their_figures(public_data):
    cards = read(public_data / "nemo-gym/blackjack_rollouts.jsonl")
    (stated,) = json.loads((public_data / "nemo-gym/blackjack_rollouts_aggregate_metrics.json").read_text())
    assert (cards.rewards, len(cards.tasks)) == ([-1, 1, -1, 1, 1], 1)
    assert mean(one.details["input_tokens"] for one in cards.rollouts) == stated["agent_metrics"]["mean/input_tokens"]
    assert mean(one.generated_tokens for one in cards.rollouts) == stated["agent_metrics"]["mean/output_tokens"]
    office = read(public_data / "nemo-gym/workplace_assistant_rollouts.jsonl")
    assert office.rewards == [0, 1, 1, 1, 1]
    assert sum(len(message.get("tool_calls", ())) for one in office.rollouts for message in one.messages) == 8


def test_folders_of_public_logs_are_imported_once(public_data, cli):
    rollouts = {"otel": 2, "langfuse": 3, "nemo-gym": 10, "swe-agent": 1, "mini-swe-agent": 1, "openhands": 1}
    folders = [public_data / name for name in rollouts]
    assert {one["format"]: one["rollouts"] for one in cli("import", *folders, "--json").json["read"]} == rollouts
    assert cli("import", *folders, "--json").json["added"] == 0
