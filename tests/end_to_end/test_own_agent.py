"""The example agents train SmolLM2-135M-Instruct through the gateway."""

import json
import sys

import pytest

from support.processes import REPOSITORY, setting

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

CONFIG = REPOSITORY / "examples/agent/config.toml"
SMALL = setting("steps=1", "rollout.batch=1", "rollout.group=2", "model.lora_layers=2", "rollout.wait_s=60")


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def train(run, env, *settings):
        """The example's config with another `env`, and no held-out tasks."""
        text = CONFIG.read_text().partition("[env]")[0].replace(', eval = "../lookup/held_out.jsonl"', "")
        config = tmp_path / "config.toml"
        config.write_text(text.replace('"../', f'"{CONFIG.parent}/../') + f"env = {env}")
        result = cli("train", config, "--run", run, *SMALL, *setting(*settings), "--json")
        assert result.status == 0, result.err
        (step,) = cli("sql", f"FROM steps WHERE run = '{run}'", "--json").json
        assert json.loads(step["metrics"])["max_logprob_gap"] < 0.01
        return result.json["weights_sha256"]

    return train


def test_an_agent_on_the_openai_sdk_reaches_the_weights_of_the_built_in_environment(train, cli, monkeypatch):
    monkeypatch.syspath_prepend(CONFIG.parent)
    agent = '{ name = "agent", options.function = "lookup_agent:play" }'
    assert train("own", agent, "rollout.group=4") == train("built-in", '"lookup"', "rollout.group=4")
    assert {row["reward"] for row in cli("rollouts", "--run", "own", "--json").json} == {0, 1}


def test_an_agent_on_a_public_framework_takes_a_step(train, cli):
    pytest.importorskip("agents")
    command = json.dumps([sys.executable, str(CONFIG.with_name("framework_agent.py"))])
    train("framework", f'{{ name = "agent", options.command = {command} }}', "rollout.max_turn_tokens=8")
    rows = cli("rollouts", "--json").json
    assert [(row["error"], row["reward"] in (0, 1)) for row in rows] == [(None, True)] * 2
    assert [tool["function"]["name"] for tool in cli("show", rows[0]["id"], "--json").json["tools"]] == ["lookup"]
