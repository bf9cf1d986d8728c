"""The environment `mcp`, with servers on stdio and on 127.0.0.1."""

import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from rubricdb.schemas import BadInput
from rubricdb.schemas.secrets import named_secrets

from support.servers import Response, free_port, running, serving
from support.tool_play import call, load, names, play, play_group, results

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

SUPPORT = Path(__file__).parents[1] / "support"
SHOP = [sys.executable, str(SUPPORT / "mcp_shop.py")]
BY_HAND = [sys.executable, "-S", str(SUPPORT / "mcp_by_hand.py")]
COUNT = "def reward(call_tool): return int(call_tool('count'))"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def shop_url(tmp_path):
    with running(SHOP, tmp_path / "log") as address:
        yield address.replace("/v1", "/mcp")


def test_each_rollout_has_its_own_stdio_server_whose_state_the_reward_reads(tmp_path):
    environments = load(tmp_path, "mcp", COUNT, servers=[{"command": SHOP}], reward="own:reward", hidden="count")
    replies = call("buy", item="tea") + call("photo"), call("fail") + call("buy", item=[]), "Done."
    for episode in play_group(environments, *replies, size=2):
        bought, photo, failed, refused = results(episode)
        assert (bought, photo) == ("Bought tea.", "The shop:\n[image]")
        assert failed.startswith("Error: ") and refused.startswith("Error: ")
        assert (names(episode), episode.reward) == (["buy", "photo", "fail", "die"], 1)


def test_an_http_server_that_dies_breaks_the_rollout(tmp_path, shop_url):
    environments = load(tmp_path, "mcp", servers={"shop": {"type": "http", "url": shop_url}})
    assert results(play(environments, call("buy", item="tea"), "Done.")) == ["Bought tea."]
    with pytest.raises(BadInput, match=r"HTTP 404\. The path is usually /mcp"):
        load(tmp_path, "mcp", servers={"url": shop_url.removesuffix("/mcp")}).require_ready()
    assert "step failed: ConnectionError: env.options.servers.shop" in play(environments, call("die")).error
    assert "reset failed: ConnectionError" in play(environments, "Done.").error


def test_every_page_of_tools_is_read_and_only_a_dead_server_breaks_the_rollout(tmp_path):
    environments = load(tmp_path, "mcp", servers=[{"command": BY_HAND[0], "args": BY_HAND[1:]}])
    episode = play(environments, call("refuse"), "Done.")
    assert (names(episode), results(episode)) == (["variable", "spawn", "hang", "die", "refuse"], ["Error: not here"])
    episode = play(environments, call("die"))
    assert episode.reward is None and "Its last output: the disk is full" in episode.error


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize("last", ["Done.", call("hang"), call("die")])
def test_neither_a_server_nor_its_child_outlives_the_rollout(tmp_path, last):
    (tmp_path / "work").mkdir()
    environments = load(tmp_path, "mcp", servers=[{"command": " ".join(BY_HAND), "cwd": "work"}], timeout_s=1)
    episode = play(environments, call("spawn"), last)
    assert (episode.error is None) == (last == "Done.")
    pids = [int(pid) for pid in (tmp_path / "work/pids").read_text().split()]
    deadline = time.monotonic() + 1  # For the signal to land.
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_server_gets_only_the_variables_that_are_named_and_the_model_reads_no_key(tmp_path, monkeypatch):
    for name, value in {"SHOP_KEY": "key-123", "MY_TOKEN": "token-456", "OTHER": "private"}.items():
        monkeypatch.setenv(name, value)
    server = {"command": BY_HAND, "api_key_env": "SHOP_KEY", "env": {"MODE": "test", "TOKEN_env": "MY_TOKEN"}}
    calls = [call("variable", name=name) for name in ("MODE", "OTHER", "SHOP_KEY")]
    calls += [call("variable", name=name, backwards=True) for name in ("SHOP_KEY", "TOKEN")]
    episode = play(load(tmp_path, "mcp", servers=[server]), "".join(calls), "Done.")
    assert results(episode) == ["test", "unset", "[secret]", "321-yek", "654-nekot"]
    assert named_secrets({"env": {"options": {"servers": [server]}}}, os.environ) == ["token-456", "key-123"]


def test_keys_go_into_headers_and_an_outage_is_no_tools_error(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", "key-123")

    def respond(request):
        if (request.headers["Authorization"], request.headers["X-Key"]) != ("Bearer key-123", "key-123"):
            return Response(401)
        answers = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about},
            "tools/list": {"tools": [{"name": "buy", "inputSchema": {"type": "object"}}]},
        }
        method = (request.body or {}).get("method")
        if method in answers:
            return Response(200, {"jsonrpc": "2.0", "id": request.body["id"], "result": answers[method]})
        return Response({"tools/call": 503, "notifications/initialized": 202}.get(method, 400))

    about = {"name": "mock", "version": "1"}
    with serving(respond) as url:
        with pytest.raises(BadInput, match=r"HTTP 401.*api_key_env"):
            load(tmp_path, "mcp", servers=[{"url": url}]).require_ready()
        server = {"url": url, "api_key_env": "SHOP_KEY", "headers": {"X-Key_env": "SHOP_KEY"}}
        error = play(load(tmp_path, "mcp", servers=[server]), call("buy")).error
    assert "step failed" in error and "HTTP 503" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"servers": []}, "at least 1"),
        ({"servers": [{}]}, "either a 'command' or a 'url'"),
        ({"servers": [{"comand": ["x"]}]}, "Did you mean 'command'"),
        ({"servers": [{"command": ["x"], "headers": {}}]}, "'headers' does not go with a 'command'"),
        ({"servers": [{"command": ["x"], "env": {"TOKEN": "abcdef123"}}]}, "looks like a secret"),
        ({"servers": [{"command": BY_HAND, "env": {"TOKEN_env": "NOT_SET"}}]}, r"env\.TOKEN_env: .* is not set"),
        ({"servers": [{"command": ["no-such-program"]}]}, r"servers\.0: .*no-such-program.*not found"),
        ({"servers": [{"command": BY_HAND, "cwd": "nowhere"}]}, "nowhere"),
        ({"servers": [{"command": ["sleep", "60"]}], "timeout_s": 0.3}, "did not answer in time"),
        ({"servers": [{"url": "http://127.0.0.1:PORT/mcp"}]}, r"Its url is http://127\.0\.0\.1"),
        ({"servers": [{"command": BY_HAND}] * 2}, r"Two tools are named 'variable'.*servers\.0.*servers\.1"),
        ({"servers": [{"command": BY_HAND}], "hidden": ["spawm"]}, "Did you mean 'spawn'"),
    ],
)
def test_what_is_wrong_with_a_server_is_named_before_the_run(tmp_path, options, message):
    options = json.loads(json.dumps(options).replace("PORT", str(free_port())))
    with pytest.raises(BadInput, match=message):
        load(tmp_path, "mcp", **options).require_ready()


def test_an_older_mcp_package_is_named(tmp_path, monkeypatch):
    monkeypatch.delattr("mcp.Client")
    monkeypatch.delitem(sys.modules, "rubricdb.trainers.environments.mcp_connection", raising=False)
    with pytest.raises(BadInput, match=r"needs mcp 2\.4 or later.*\[mcp\]"):
        load(tmp_path, "mcp", servers=[{"command": BY_HAND}]).require_ready()
