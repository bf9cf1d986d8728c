"""The environment `openenv`, with a real OpenEnv server on 127.0.0.1. Each of its environments takes one session."""

import json
import os
import sys
import time
from pathlib import Path

import pytest
from websockets.sync.client import connect

from rubricdb.schemas import BadInput, Task

from support.servers import free_port, running
from support.tool_play import call, load, names, play, play_group, results, train_the_real_model

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


@pytest.fixture(scope="module")
def url(openenv_packages, tmp_path_factory):
    command = [sys.executable, "-P", Path(__file__).parents[1] / "support/openenv_games.py"]
    variables = os.environ | {"PYTHONPATH": str(openenv_packages), "FASTMCP_CHECK_FOR_UPDATES": "off"}
    with running(command, tmp_path_factory.mktemp("openenv") / "log", env=variables) as address:
        yield address.removesuffix("/v1")


def test_an_action_of_one_text_is_the_reply_itself(tmp_path, url):
    environments = load(tmp_path, "openenv", url=f"{url}/echo", reset={"topic": "dogs"})
    episode = play(environments, "<think>Hm.</think>Hi", "Bye", task=Task(prompt="Go.", data={"topic": "cats"}))
    assert [message["content"] for message in episode.messages[::2]] == [
        "Go.\n\nTalk of cats.",
        "You said Hi",
        "You said Bye",
    ]
    assert (episode.reward, episode.truncated, episode.tools) == (5, False, None)
    assert play(environments, "Hi", "Bye", task=Task(id="bare")).messages[0]["content"] == "Talk of dogs."


def test_a_step_that_raises_on_the_server_breaks_the_rollout(tmp_path, url):
    episode = play(load(tmp_path, "openenv", url=f"{url}/echo"), "Hi", "crash")
    assert episode.reward is None and "a fault of the server's" in episode.error


def test_another_action_is_one_tool(tmp_path, url):
    environments = load(tmp_path, "openenv", url=f"{url.replace('http', 'ws')}/line/ws")
    right = call("act", direction="right")
    episode = play(environments, call("act", direction="up"), right * 3)
    invalid, first, second, late = results(episode)
    assert "direction: Input should be 'left' or 'right'" in invalid and late == "Error: the episode has ended."
    assert [json.loads(text)["position"] for text in (first, second)] == [1, 2]
    assert (episode.reward, episode.truncated) == (1, False) and "The seed is 7." in episode.messages[1]["content"]
    assert list(episode.tools[0]["function"]["parameters"]["properties"]) == ["direction", "steps"]
    assert play(environments, "I will not.").reward == 0


def test_options_say_which_field_is_the_reply_and_which_the_policy_reads(tmp_path, url):
    environments = load(tmp_path, "openenv", url=f"{url}/line", action="direction", observation="text")
    episode = play(environments, "up", "right", "right")
    assert results(episode)[0].startswith("Error: ") and results(episode)[1:] == ["Moved."] * 2 and episode.reward == 1
    assert names(play(load(tmp_path, "openenv", url=f"{url}/echo", action="tool"), "No.")) == ["act"]
    episode = play(load(tmp_path, "openenv", url=f"{url}/echo", observation="txt"))
    assert "no field 'txt', only" in episode.error


def test_a_tool_environment_gives_its_tools(tmp_path, url):
    environments = load(tmp_path, "openenv", url=f"{url}/calculator")
    calls = call("divide", a=6, b=2) + call("divide", a=6, b=0)
    episode = play(environments, calls, "It is 3.", task=Task(prompt="Go.", answer="3"))
    quotient, failed = results(episode)
    assert (names(episode), quotient, episode.reward) == (["divide"], "3", 1) and "by zero" in failed
    assert episode.messages[1]["content"] == "Go."


def test_a_group_takes_turns_at_one_session_for_longer_than_a_call_may_take(tmp_path, url):
    environments = load(tmp_path, "openenv", url=f"{url}/echo", timeout_s=1.5)
    episodes = play_group(environments, "Hi", "Bye", size=6, pause=lambda: time.sleep(0.17))
    assert [(episode.reward, episode.error) for episode in episodes] == [(5, None)] * 6


def test_a_server_that_others_keep_full_says_what_to_set(tmp_path, url):
    with connect(f"{url.replace('http', 'ws')}/line/ws") as other:
        other.send('{"type": "reset", "data": {}}')
        assert json.loads(other.recv())["type"] == "observation"
        assert "max_concurrent_envs" in play(load(tmp_path, "openenv", url=f"{url}/line", timeout_s=1.5)).error


def test_what_is_wrong_is_named_before_the_run(tmp_path, url):
    for options, message in [
        ({"url": f"http://127.0.0.1:{free_port()}"}, "no OpenEnv server answers"),
        ({"url": url}, "404"),
        ({"url": f"{url}/line", "action": "way"}, "one of the action's fields: direction, steps"),
        ({"url": f"{url}/line", "api_key_env": "NOT_SET"}, "NOT_SET is not set"),
        ({"url": f"{url}/echo", "user": True}, "the user would get the replies"),
    ]:
        with pytest.raises(BadInput, match=message):
            load(tmp_path, "openenv", **options).require_ready()


def test_a_server_takes_a_step_with_the_real_model(cli, ledger, tmp_path, url):
    env = f'{{ name = "openenv", options = {{ url = "{url}/echo" }} }}'
    rollouts = train_the_real_model(cli, ledger, tmp_path, env, {"prompt": "Be brief.", "topic": "cats"}, turn_tokens=4)
    for rollout in rollouts:
        said = [message["content"].strip() for message in rollout.messages if message["role"] == "assistant"]
        assert len(said) == 2 and rollout.reward == len("".join(said))
