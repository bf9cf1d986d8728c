"""`rubricdb train` with a lag on vLLM servers, here a stand-in."""

import signal
import threading
from collections import defaultdict

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.rules.randomness import derived_seed
from rubricdb.trainers import training
from rubricdb.trainers.distributed.rank import Rank

from support import fake_vllm
from support.processes import setting
from support.servers import serving

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

STEPS, LAG, BATCH, GROUP = 5, 2, 2, 4
FLAGS = setting(f"steps={STEPS}", f"rollout.lag={LAG}", "lifecycle.every=3", "rollout.engine=vllm", "eval.samples=1")
FLAGS += setting("rollout.max_turn_tokens=2", "train.checkpoint_every=2", "train.keep_checkpoints=3")


def first_seed(rollout):
    return derived_seed(derived_seed(0, rollout), "turn 0")


class Delaying:
    """A server that holds back one step's requests until `release` is set, and notes which weights answer each."""

    def __init__(self, model):
        self.vllm = fake_vllm.Server(model)
        self.answered_by = {}  # By seed.
        self.most_adapters = 0
        self.hold(step=0)

    def hold(self, step):
        self._held = {first_seed(f"{step}-{group:04d}-{n}") for group in range(BATCH) for n in range(GROUP)}
        self.has_held = False
        self.release = threading.Event()

    def __call__(self, request):
        seed = (request.body or {}).get("seed")
        if seed in self._held:
            self.has_held = True
            self.release.wait(60)
        weights = self.vllm.weights
        if seed is not None:
            self.answered_by[seed] = weights.adapters.get(request.body["model"], weights.cached)
        self.most_adapters = max(self.most_adapters, len(weights.adapters))
        return self.vllm(request)


@pytest.fixture
def server(tiny_model):
    fake = Delaying(tiny_model)
    with serving(fake) as url:
        fake.flags = [*FLAGS, *setting(f"rollout.base_url={url}")]
        yield fake
        fake.release.set()


def after_update(patch, number, act):
    real, done = Rank.update, []

    def update(*arguments):
        done.append(real(*arguments))
        if len(done) == number:
            act()
        return done[-1]

    patch.setattr(Rank, "update", update)


def rollouts(folder):
    with Ledger.open(folder) as ledger:
        return ledger.sql("SELECT id, policy_version, reward FROM rollouts WHERE split = 'train' ORDER BY id").rows()


@pytest.mark.parametrize("lora_rank", [4, 0])
def test_each_step_is_sampled_by_its_own_version_however_late(
    config, folder, tmp_path, cli, server, monkeypatch, lora_rank
):
    train = ["train", config, *server.flags, *setting(f"model.lora_rank={lora_rank}"), "--json"]
    with monkeypatch.context() as patch:
        patch.setattr(training, "background_sampler", lambda *_: None)
        between_updates = cli(*train, "--ledger", tmp_path / "between-updates").json

    # Step 4 is for version 1. With adapters it is sampled once the trainer has version 3, and otherwise version 2.
    server.hold(step=4)
    was_under_way = []

    def release():
        was_under_way.append(server.has_held and first_seed("4-0000-0") not in server.answered_by)
        server.release.set()

    server.answered_by.clear()
    with monkeypatch.context() as patch:
        after_update(patch, 3 if lora_rank else 2, release)
        delayed = cli(*train)
    assert (delayed.status, was_under_way) == (0, [True]), delayed.err
    assert "may be sampling from old weights" not in delayed.err  # With a lag it is meant to.
    assert delayed.json["weights_sha256"] == between_updates["weights_sha256"]
    assert rollouts(folder) == rollouts(tmp_path / "between-updates")

    answered = defaultdict(set)
    for id_, version, _ in rollouts(folder):
        answered[version].add(server.answered_by[first_seed(id_)])
    assert [len(weights) for weights in answered.values()] == [1] * (STEPS - LAG)
    assert len(set.union(*answered.values())) == STEPS - LAG
    assert server.most_adapters <= LAG + 1 and not server.vllm.weights.adapters
    assert not (folder / ".weights").exists()

    # Stopped after step 2, with steps 3 and 4 open.
    stopped = tmp_path / "stopped"
    server.hold(step=4)
    with monkeypatch.context() as patch:
        if not lora_rank:  # The checkpoint of step 2 waits for step 4, since it cannot hold that step's weights.
            after_update(patch, 2, server.release.set)
        after_update(patch, 2, lambda: signal.raise_signal(signal.SIGTERM))
        assert cli(*train, "--ledger", stopped).status == 128 + signal.SIGTERM
    server.release.set()
    assert bool(list(stopped.glob("checkpoints/*/step-000002-*/older-adapters/1"))) == bool(lora_rank)
    resumed = cli(*train, "--ledger", stopped)
    assert (resumed.json["weights_sha256"], "are gone" in resumed.err) == (between_updates["weights_sha256"], False)
    assert rollouts(stopped) == rollouts(folder)
    assert cli("replay", "--ledger", stopped).status == 0
