"""`rubricdb train` with a lag, and stopped by SIGTERM."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.orchestrator.batch import recorded_steps
from rubricdb.trainers import phase_clock, training
from rubricdb.trainers.background import BackgroundSampler
from rubricdb.trainers.distributed.rank import Rank

from support.tiny_model import write_config


def flags(*settings):
    return [word for setting in ("steps=6", "lifecycle.every=3", *settings) for word in ("--set", setting)]


def rows(cli, query):
    return cli("sql", query, "--json").json


def sampled(folder):
    with Ledger.open(folder) as ledger:
        steps = recorded_steps(ledger._database, "tiny", 1, 6)
        return [(one.rollout.policy_version, one.rollout.token_ids) for step in steps for one in step.batch]


def terminate_in(monkeypatch, method, call):
    real = getattr(Rank, method)
    calls = []

    def terminating(*arguments):
        calls.append(1)
        if len(calls) == call:
            signal.raise_signal(signal.SIGTERM)
        return real(*arguments)

    monkeypatch.setattr(Rank, method, terminating)


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("model", ["model.lora_rank=4", "model.lora_rank=0"])
def test_a_lagged_run_samples_with_each_steps_own_weights_however_it_is_stopped(
    config, folder, tmp_path, cli, monkeypatch, model
):
    train = ["train", config, *flags("rollout.lag=2", "rollout.max_logprob_gap=1e-4", model)]
    with monkeypatch.context() as patch:
        patch.setattr(training, "background_sampler", lambda *_: None)
        cli(*train, "--ledger", tmp_path / "between-updates")
    unbroken = cli(*train, "--ledger", tmp_path / "unbroken", "--json").json

    with monkeypatch.context() as patch:
        roll_out = BackgroundSampler.roll_out

        def stuck_in_step_4(sampler, requests):
            if requests[0].step == 4:
                sampler._stop.wait(60)
            return roll_out(sampler, requests)

        patch.setattr(BackgroundSampler, "roll_out", stuck_in_step_4)
        terminate_in(patch, "update", call=2)
        assert cli(*train).status == 128 + signal.SIGTERM
    (checkpoint,) = folder.glob("checkpoints/*/step-000002-*")
    assert (checkpoint / "older-weights/1.safetensors").exists()
    resumed = cli(*train, "--json")

    assert (resumed.json["weights_sha256"], "are gone" in resumed.err) == (unbroken["weights_sha256"], False)
    assert "moves far within the lag" in resumed.err and "from another model" not in resumed.err
    assert sampled(folder) == sampled(tmp_path / "between-updates")
    assert cli("runs", "--json").json[0]["branches"] == []
    metrics = [json.loads(row["metrics"]) for row in rows(cli, "SELECT metrics FROM steps ORDER BY step")]
    assert [one["staleness/max"] for one in metrics] == [0, 1, 2, 2, 2, 2]
    assert cli("replay").status == 0
    retrained = cli("retrain", *train[1:], "--to", tmp_path / "again", "--json").json
    assert retrained["weights_sha256"] == unbroken["weights_sha256"]


@pytest.mark.slow
@pytest.mark.one_core
def test_sigterm_saves_every_finished_step_in_the_checkpoint_dir(config, folder, tmp_path, cli, monkeypatch):
    train = ["train", config, *flags("train.checkpoint_dir=scratch", "steps=4")]
    unbroken = cli(*train, "--ledger", tmp_path / "unbroken", "--json").json
    for method, call, finished in (("start", 1, None), ("begin_rollouts", 3, 1), ("update", 1, 2)):
        with monkeypatch.context() as patch:
            terminate_in(patch, method, call)
            stopped = cli(*train)
        assert (stopped.status, "Stopped by SIGTERM" in stopped.err) == (128 + signal.SIGTERM, True)
        assert finished is None or rows(cli, "SELECT max(step) AS step FROM checkpoints") == [{"step": finished}]
    resumed = cli(*train, "--json").json

    assert resumed["weights_sha256"] == unbroken["weights_sha256"]
    assert cli("runs", "--json").json[0]["branches"] == []
    assert {str(path) for path in tmp_path.glob("scratch/*/*")} == {unbroken["checkpoint"], resumed["checkpoint"]}
    assert not (folder / "checkpoints").exists()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    last = json.loads(rows(cli, "SELECT metrics FROM steps WHERE step = 4")[0]["metrics"])
    assert min(last["seconds/sampling"], last["seconds/training"]) > 0


def test_a_checkpoint_dir_that_cannot_be_written_is_refused_at_the_start(tmp_path, folder, cli, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    result = cli("train", write_config(tmp_path, "none"), *flags("train.checkpoint_dir=train.jsonl/saved"))
    assert (result.status, "train.jsonl is not a folder" in result.err, folder.exists()) == (2, True, False)


def test_the_phases_of_a_step_add_up(monkeypatch):
    monkeypatch.setattr(phase_clock, "time", SimpleNamespace(monotonic=iter([0, 1, 3, 7, 8, 13, 15]).__next__))
    clock = phase_clock.PhaseClock()
    for phase in ("rolling out", "judging", "rolling out", "training"):
        clock.enter(phase)
    spent = {name.removeprefix("seconds/"): value for name, value in clock.take().items() if value}
    assert spent == {"other": 1, "sampling": 3, "judging": 4, "training": 5, "step": 13}
    assert clock.take()["seconds/step"] == 2
