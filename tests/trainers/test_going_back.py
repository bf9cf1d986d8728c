"""`retrain`, `train --from-step` and `evaluate`."""

import shutil
import sys
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

from rubricdb.ledger import Ledger
from rubricdb.ledger.rules.parts import ALLOWED

from support.processes import setting, snapshot
from support.tiny_model import save_tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


def test_retraining_reaches_the_same_weights_with_no_judge_environment_or_tasks(config, folder, tmp_path, cli):
    cli("train", config, "--set", "steps=2")
    changed = setting("train.lr=0.02", "train.max_grad_norm=0.01", "train.micro_batch=1", "rollout.temperature=0.8")
    cli("train", config, *changed, "--set", "steps=5")
    trained = cli("train", config, *changed, *setting("steps=4", "seed=1"), "--from-step", 2, "--json").json
    for name in ("parity.py", "train.jsonl", "dev.jsonl", "pairs.toml"):
        (tmp_path / name).unlink()
    del sys.modules["parity"]
    shutil.rmtree(folder / "checkpoints")
    before = snapshot(folder)
    again = cli("retrain", config, "--to", tmp_path / "again", "--json")
    assert [again.json[name] for name in ("step", "weights_sha256", "matches")] == [4, trained["weights_sha256"], True]
    assert "recorded train.lr" in again.err and snapshot(folder) == before
    assert AutoModelForCausalLM.from_pretrained(tmp_path / "again") and AutoTokenizer.from_pretrained(
        tmp_path / "again"
    )
    assert "is there already" in cli("retrain", config, "--to", tmp_path / "again").err
    assert (
        "as they were recorded" in cli("retrain", config, "--to", tmp_path / "other", "--set", "advantage=outcome").err
    )
    smaller = save_tiny_model(tmp_path / "smaller", vocab_size=20)
    assert "lacks" in cli("retrain", config, "--to", tmp_path / "other", "--set", f"model.name={smaller}").err
    assert "They differ" in cli("retrain", config, "--to", tmp_path / "other", "--set", "train.lr=0.5").out


def test_each_steps_recorded_settings_decide_its_rate_and_a_recorded_loss_is_not_imported(config, tmp_path, cli):
    (tmp_path / "mine.py").write_text("def loss(logprobs, advantages):\n    return -advantages * logprobs")
    own = setting("loss=mine:loss", "train.schedule=linear", "train.warmup_steps=0", "train.updates=2")
    early = cli("train", config, *own, "--set", "steps=2", "--json").json
    late = cli("train", config, *own, "--set", "steps=4", "--json").json
    rates = cli("sql", "SELECT (metrics->>'lr')::DOUBLE AS lr, policy_version FROM steps ORDER BY step", "--json").json
    assert [tuple(row.values()) for row in rates] == [(0.01, 1), (0.005, 2), (0.005, 3), (0.0025, 4)]
    del ALLOWED["mine:loss"]
    assert "--allow-import mine:loss" in cli("retrain", config, "--to", tmp_path / "unasked").err
    for steps, trained in ((2, early), (9, late)):
        flags = ("--allow-import", "mine:loss", "--set", f"steps={steps}", "--to", tmp_path / str(steps), "--json")
        assert cli("retrain", config, *flags).json["weights_sha256"] == trained["weights_sha256"]
    del ALLOWED["mine:loss"]
    assert cli("retrain", config, "--to", tmp_path / "gspo", "--set", "loss=gspo", "--json").json["matches"] is False
    assert "keep their scale" in cli("retrain", config, "--to", tmp_path / "half", "--set", "loss=dr-grpo").err


def test_from_step_branches_at_any_step_and_keeps_the_weights_that_it_leaves(config, folder, cli):
    first = cli("train", config, "--json").json
    assert "the steps 0 to 4" in cli("train", config, "--from-step", 5).err
    assert "no run 'new'" in cli("train", config, "--from-step", 0, "--run", "new").err
    same = cli("train", config, "--from-step", 3, "--json")
    assert same.json["weights_sha256"] == first["weights_sha256"] and "steps 1 to 3 are trained again" in same.err
    other = cli("train", config, "--from-step", 0, "--set", "train.lr=0.03", "--json").json
    assert other["weights_sha256"] != first["weights_sha256"]
    assert [branch["from_step"] for branch in cli("runs", "--json").json[0]["branches"]] == [3, 0]
    assert Path(first["checkpoint"]).is_dir() and Path(same.json["checkpoint"]).is_dir()
    assert (cli("stats", "--json").json["rollouts"], cli("replay").status) == (32, 0)

    shutil.rmtree(other["checkpoint"])
    assert "--from-step 4" in cli("train", config).err
    assert cli("train", config, "--from-step", 4, "--json").json["weights_sha256"] == other["weights_sha256"]


@pytest.fixture
def with_a_retirement(config, tmp_path, monkeypatch):
    (tmp_path / "moody.py").write_text("import os\ndef check():\n    return 'RELAPSED' not in os.environ")
    text = (
        config.read_text()
        .replace("parity:check", "moody:check")
        .replace("keep_checkpoints = 1", "keep_checkpoints = 2")
    )
    config.write_text('rubrics = "pairs.toml"\n' + text.replace("checkpoint_every = 5", "checkpoint_every = 2"))
    return config


def test_evaluate_judges_retired_rubrics_and_warns_of_a_relapse(with_a_retirement, folder, cli, monkeypatch):
    config = with_a_retirement
    held_out = cli("train", config, "--json").json["held_out"]
    trained = [cli(report, "--json").json for report in ("stats", "rubrics", "history", "runs")]
    kept = cli("evaluate", config, "--checkpoint", 2, "--json").json
    assert (kept["step"], kept["rollouts"], kept["retention"][0]["retained"], kept["warnings"]) == (2, 4, True, [])

    monkeypatch.setenv("RELAPSED", "1")
    result = cli("evaluate", config, "--json").json
    assert result.keys() >= trained[0].keys() and result["mean_reward"] == held_out[-1]["mean_reward"]
    assert [(row["id"], row["status"], row["failed"]) for row in result["rubrics"]] == [("fives", "retired", 4)]
    assert "fives retired at step 2, and now passes 0.0%" in result["warnings"][0]
    with Ledger.open(folder) as ledger:
        probed = ledger.sql("SELECT DISTINCT task FROM rollouts WHERE split = 'probe'")["task"]
        assert set(probed) == {row["task"] for row in ledger.run().rollouts(steps=(1, 2))}
        assert ledger.run().stats(split="eval", steps=(4, 4))["rollouts"] == 4
        assert ledger.sql("SELECT count(*) FROM driver_claims").item() == 1

    before = snapshot(folder)
    assert "NO" in cli("evaluate", config).out and snapshot(folder) == before
    assert [cli(report, "--json").json for report in ("stats", "rubrics", "history", "runs")] == trained
    (folder.parent / "kind.py").write_text("def check():\n    return True")
    assert cli("evaluate", config, "--set", "judges.checks.function=kind:check", "--json").json["warnings"] == []
    assert cli("train", config, "--set", "steps=5").status == cli("replay").status == 0


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_evaluate_plays_the_checkpoints_weights_on_todays_tasks(config, tmp_path, cli, lora_rank):
    own = setting(f"model.lora_rank={lora_rank}", "steps=2", "train.lr=0.1")
    trained = cli("train", config, *own, "--json").json
    assert "--checkpoint takes 0, 2" in cli("evaluate", config, *own, "--checkpoint", 1).err
    (tmp_path / "dev.jsonl").write_text('{"id": "new", "prompt": "New", "rubrics": ["Is new."]}')
    for step in (0, 2):
        result = cli("evaluate", config, *own, "--checkpoint", step, "--json").json
        assert (result["tasks"], result["rollouts"], result["rubrics"][-1]["id"][:6]) == (1, 2, "new/1@")
    query = "SELECT step, id FROM rollouts WHERE task = 'new' AND id LIKE '%-0' ORDER BY step"
    before, after = (cli("show", row["id"], "--json").json["messages"] for row in cli("sql", query, "--json").json)
    assert before != after  # They draw the same random numbers, so the weights alone differ.
    assert (result["split"], cli("stats", "--split", "eval", "--json").json["rollouts"]) == ("probe", 8)
    (tmp_path / "dev.jsonl").write_text('{"id": "new", "prompt": "New", "rubrics": ["Is old."]}')
    assert cli("evaluate", config, *own, "--json").json["rubrics"][-1]["id"] != result["rubrics"][-1]["id"]

    weights = next(Path(trained["checkpoint"]).glob("*.safetensors"))
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    assert "does not hold the weights" in cli("evaluate", config, *own, "--set", "eval.samples=1").err
    (tmp_path / "dev.jsonl").write_text('{"id": "new", "prompt": "Changed"}')
    assert "Give this a new id" in cli("evaluate", config, *own).err


def test_a_run_with_no_model_is_refused(config, simulated, tmp_path, cli):
    for command in (["evaluate"], ["retrain", "--to", tmp_path / "new"]):
        assert "not made by rubricdb train" in cli(*command, config, "--run", "simulated").err
        assert "There is no run 'tiny'" in cli(*command, config).err


def test_a_redacted_run_goes_on_from_its_checkpoint_and_cannot_be_retrained(config, tmp_path, cli):
    cli("train", config, "--set", "steps=1")
    clean = ("--ledger", tmp_path / "clean")
    assert cli("copy", tmp_path / "clean", "--redact", r"Again\.").status == 0
    refused = cli("retrain", config, "--to", tmp_path / "again", *clean)
    assert (refused.status, "has no token ids" in refused.err) == (2, True)
    resumed, original = (cli("train", config, "--set", "steps=2", *flags, "--json").json for flags in (clean, ()))
    assert resumed["weights_sha256"] == original["weights_sha256"]
