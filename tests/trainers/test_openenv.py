"""The environment `openenv`, with a real OpenEnv server on 127.0.0.1. All but /echoes take one session."""

import json
import os
import sys
import threading
import time
from pathlib import Path

import pytest
from websockets.sync.client import connect
from websockets.sync.server import serve

from rubricdb.schemas import BadInput, Task

from support.servers import free_port, running
from support.tool_play import call, load, names, play, play_group, results

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

SUPPORT = Path(__file__).parents[1] / "support"


@pytest.fixture(scope="module")
def url(openenv_packages, tmp_path_factory):
    command = [sys.executable, "-P", SUPPORT / "openenv_games.py"]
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
    assert "the task has no prompt" in play(environments, task=Task(id="bare")).error


def test_a_server_needs_only_its_websocket(tmp_path):
    def answer(socket):
        for text in socket:
            asked = json.loads(text)
            if asked["type"] == "close":
                return
            is_right = asked["data"] == {"guess": "7"}
            data = {"observation": {"hint": "Guess."}, "reward": float(is_right), "done": is_right}
            socket.send(json.dumps({"type": "observation", "data": data}))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        environments = load(tmp_path, "openenv", url=url, action="guess")
        environments.require_ready()
        assert play(environments, "6", "7").reward == 1
        assert "env.options.action" in play(load(tmp_path, "openenv", url=url)).error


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
        ({"url": url}, r"no OpenEnv server answers at ws://.*/ws"),
        ({"url": f"{url}/line", "action": "way"}, "one of the action's fields: direction, steps"),
        ({"url": f"{url}/line", "api_key_env": "NOT_SET"}, "NOT_SET is not set"),
        ({"url": f"{url}/echo", "user": True}, "the user would get the replies"),
    ]:
        with pytest.raises(BadInput, match=message):
            load(tmp_path, "openenv", **options).require_ready()


SHOP = """
import itertools

_scored = itertools.count()  # So that a group's rewards differ, whatever the model says.

class Shop:
    def reset(self, **row):
        self.cart = []

    def buy(self, item: str):
        self.cart.append(item)
        return f"Bought {item}."

    def get_reward(self):
        return len(self.cart) + next(_scored) / 10

def reward(call_tool):
    return int(call_tool("count")) + next(_scored) / 10
"""


def test_it_takes_a_step_with_the_real_model_beside_an_mcp_server_and_a_trl_class(cli, ledger, tmp_path, url):
    """One run for all three, in which `wait_s` has all six rollouts sampled as one batch."""
    from safetensors.torch import load_file

    # With an example, from which a model this small copies the form of a call.
    turns = [("user", "Buy a fruit."), ("assistant", call("buy", item="pear")), ("user", "Buy a toy.")]
    shopping = {"messages": [{"role": role, "content": content} for role, content in turns]}
    tasks = {"mcp": shopping, "trl": shopping, "openenv": {"prompt": "Be brief."}}
    rows = (json.dumps({"id": name, "environment": name, **task}) for name, task in tasks.items())
    (tmp_path / "tasks.jsonl").write_text("\n".join(rows))
    (tmp_path / "shop.py").write_text(SHOP)
    with running([sys.executable, SUPPORT / "mcp_shop.py"], tmp_path / "log") as address:
        (tmp_path / "config.toml").write_text(f"""
            run = "r"
            recipe = "grpo"
            steps = 1
            seed = 1
            tasks.train = "tasks.jsonl"
            model = {{ name = "HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank = 1 }}
            rollout = {{ batch = 3, group = 2, max_turn_tokens = 28, temperature = 0.8, wait_s = 30 }}
            env.max_turns = 1
            envs.trl.options.factory = "shop:Shop"
            envs.openenv.options.url = "{url}/echoes"
            envs.mcp.options.servers = [{{ url = "{address.replace("/v1", "/mcp")}" }}]
            envs.mcp.options.hidden = ["count", "photo", "fail", "die"]
            envs.mcp.options.reward = "shop:reward"
        """)
        result = cli("train", tmp_path / "config.toml")
    assert result.status == 0, result.err
    rollouts = list(ledger.run().read_rollouts())
    for name, answer in {"mcp": "Bought", "trl": "Bought", "openenv": "You said"}.items():
        first, second = (rollout for rollout in rollouts if rollout.task == name)
        assert first.reward != second.reward and first.token_ids != second.token_ids, name  # So each has a gradient.
        answered = [one for one in (first, second) if one.messages[-1]["content"].startswith(answer)]
        assert answered and all(one.reward >= 1 for one in answered), name
    (weights,) = tmp_path.rglob("adapter_model.safetensors")
    assert any(tensor.any() for name, tensor in load_file(weights).items() if "lora_B" in name)
