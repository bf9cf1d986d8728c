"""examples/hosts: a trainer and two workers that share nothing but a topic and a vLLM server, here a stand-in."""

import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from rubricdb.ledger import Ledger, verify

from support import fake_vllm
from support.browser import chromium, dashboard, settled
from support.processes import COMMAND, REPOSITORY, setting
from support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

CONFIG = REPOSITORY / "examples/hosts/config.toml"
STEPS, BATCH, GROUP = 3, 3, 2
SMALLER = setting(f"steps={STEPS}", f"rollout.batch={BATCH}", f"rollout.group={GROUP}", "env.max_turns=1")
SMALLER += setting("rollout.max_turn_tokens=3", "rollout.worker_timeout_s=2", "eval.samples=1")


@contextmanager
def worker(home, topic, *flags):
    """It plays one group at a time, and its key tells the server which it is."""
    home.mkdir()
    variables = os.environ | {"RUBRICDB_LEDGER": topic, "RUBRICDB_MIRRORS": str(home), "KEY": home.name}
    command = [*COMMAND, "worker", CONFIG, *flags, *setting("rollout.api_key_env=KEY", f"rollout.concurrency={GROUP}")]
    with subprocess.Popen([*command, "--json"], cwd=home, env=variables, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


class Killing:
    """A server that kills one worker in its second group, and holds the other's requests until then."""

    def __init__(self, model):
        self.vllm = fake_vllm.Server(model)
        self.vllm.context_tokens = 2048
        self.doomed = None
        self.asked = Counter()
        self.models = defaultdict(set)
        self._has_killed = threading.Event()

    def __call__(self, request):
        if request.path == "/v1/completions":
            asker = request.headers["authorization"].removeprefix("Bearer ")
            self.asked[asker] += 1
            self.models[asker].add(request.body["model"])
            if asker == "survivor":
                self._has_killed.wait(300)
            elif asker == "doomed" and self.asked[asker] > GROUP:
                self.doomed.kill()
                self._has_killed.set()
                return None
        return self.vllm(request)


def test_two_workers_play_for_a_trainer_and_one_is_killed(topic, tmp_path, tiny_model, chromium_path, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(REPOSITORY / "examples"), *sys.path])
    server = Killing(tiny_model)
    with ExitStack() as stack:
        address, _ = stack.enter_context(dashboard(topic))
        url = stack.enter_context(serving(server))
        flags = setting(f"rollout.base_url={url}", f"model.name={tiny_model}")
        server.doomed, survivor = (
            stack.enter_context(worker(tmp_path / name, topic, *flags)) for name in ("doomed", "survivor")
        )
        page = stack.enter_context(chromium(chromium_path)).new_page()
        page.goto(f"{address}/?run=hosts")
        expect(settled(page).get_by_text("has no runs yet")).to_be_visible()
        flags += setting(f"rollout.weights_dir={tmp_path / 'weights'}")
        trained = cli("train", CONFIG, *flags, *SMALLER, "--ledger", topic)
        assert trained.status == 0, trained.err
        report = json.loads(survivor.communicate(timeout=60)[0])
        assert (server.doomed.wait(), survivor.returncode) == (-signal.SIGKILL, 0)
        expect(page.locator(".rdb-figure").first).to_have_text("3", timeout=60_000)

    everything = STEPS * BATCH * GROUP
    assert (report["finished"], report["rollouts"]) == (True, everything - GROUP)
    with Ledger.open(topic) as ledger:
        counts = ledger.sql("SELECT count(*), count(DISTINCT id) FROM rollouts WHERE split = 'train'").row(0)
        assert counts == (everything, everything)
        claimants = ledger.sql('SELECT count(DISTINCT worker) AS n FROM group_claims GROUP BY "group"')["n"]
        assert claimants.max() == 2
        versions = ledger.sql("SELECT DISTINCT step, policy_version FROM rollouts WHERE split = 'train' ORDER BY step")
        assert versions.rows() == [(1, 0), (2, 0), (3, 1)]
        offered = set(ledger.sql("SELECT weights FROM offers")["weights"])
        assert len(offered) == 2 and server.models["survivor"] == offered
        assert ledger.run().replay()["mismatches"] == []
    assert verify(topic)["ok"]
