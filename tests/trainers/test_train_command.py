import shutil
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM

from support.processes import snapshot

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


def test_a_whole_run_with_a_users_environment_and_judge(config, folder, cli):
    result = cli("train", config, "--json")
    assert (result.json["run"], result.json["step"], len(result.json["weights_sha256"])) == ("tiny", 4, 64)
    assert "step 4/4" in result.err and "held-out reward before training" in result.err
    assert [row["step"] for row in result.json["held_out"]] == [0, 4]
    assert [row["action"] for row in cli("why", "fives", "--json").json["decisions"]] == ["add", "activate"]
    assert cli("replay").status == 0
    before = snapshot(folder)
    assert cli("train", config, "--json").json == result.json
    assert snapshot(folder) == before


def test_a_dry_run_tries_a_rollout_and_the_judge_and_records_nothing(config, cli, monkeypatch):
    result = cli("train", config, "--dry-run", "--json")
    assert (result.status, result.json) == (0, {"run": "tiny", "step": 0, "dry_run": True})
    assert "check: a rollout of t0" in result.err and "check: the judge checks" in result.err
    monkeypatch.setenv("KILL_AT_RESET", "not a number")
    failed = cli("train", config, "--dry-run")
    assert (failed.status, "The check failed" in failed.err) == (1, True)
    assert cli("runs", "--json").json == []


def test_training_on_equals_training_in_one_go_and_evaluation_shows_no_skill(config, folder, tmp_path, cli):
    cli("train", config)
    resumed = cli("train", config, "--set", "steps=6", "--json").json
    whole = cli("train", config, "--set", "steps=6", "--ledger", tmp_path / "whole", "--json").json
    assert resumed["weights_sha256"] == whole["weights_sha256"]
    assert list(folder.glob("checkpoints/*/*")) == [Path(resumed["checkpoint"])]
    assert "Mind fives." in cli("show", "6-0000-0").out
    assert "Mind fives." not in cli("show", "eval-6-0000-0").out


def test_a_resume_that_cannot_work_is_refused(config, folder, cli):
    checkpoint = cli("train", config, "--set", "steps=1", "--json").json["checkpoint"]
    before = snapshot(folder)
    changed = cli("train", config, "--set", "model.lora_rank=8")
    assert (changed.status, "model.lora_rank cannot change from 4 to 8" in changed.err) == (2, True)
    assert snapshot(folder) == before
    next(Path(checkpoint).glob("deepspeed/*model_states.pt")).write_bytes(b"")
    assert "cannot be loaded" in cli("train", config).err
    shutil.rmtree(checkpoint)
    assert "is gone" in cli("train", config).err


def test_other_weights_under_the_same_name_are_refused(config, tiny_model, tmp_path, cli):
    shutil.copytree(tiny_model, tmp_path / "base")
    cli("train", config, "--set", "model.name=base", "--set", "steps=1")
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    model.lm_head.weight.data *= 1.1
    model.save_pretrained(tmp_path / "base")
    result = cli("train", config, "--set", "model.name=base")
    assert (result.status, "other weights" in result.err) == (2, True)


def test_a_run_whose_environment_always_fails_does_not_pass_for_trained(config, cli, monkeypatch):
    monkeypatch.setenv("KILL_AT_RESET", "not a number")
    result = cli("train", config, "--set", "steps=1")
    assert (result.status, result.err.count("reset failed: ValueError")) == (1, 3)  # The step, and both evaluations.


def test_a_model_that_does_not_load_writes_nothing(config, folder, tmp_path, cli):
    (tmp_path / "empty").mkdir()
    result = cli("train", config, "--set", "model.name=empty")
    assert (result.status, "model.name: 'empty' cannot be loaded" in result.err, folder.exists()) == (2, True, False)


def test_with_no_judge_a_run_says_so_and_one_with_nothing_to_learn_stops_with_a_checkpoint(tmp_path, tiny_model, cli):
    (tmp_path / "tasks.jsonl").write_text('{"question": "Say a million.", "answer": 1000000}')
    (tmp_path / "qa.toml").write_text(f'run = "qa"\ntasks.train = "tasks.jsonl"\nmodel.name = "{tiny_model}"')
    settings = ("recipe=grpo", "gate=equal-rewards", "rollout.max_tokens=3", "train.max_empty_steps=2")
    result = cli("train", tmp_path / "qa.toml", *(word for setting in settings for word in ("--set", setting)))
    assert result.status == 1
    assert "task reward alone" in result.err and "2 steps in a row had nothing to learn from" in result.err
    assert cli("sql", "SELECT step FROM checkpoints", "--json").json == [{"step": 2}]
