"""Every recipe takes real DeepSpeed steps through its own path, on a tiny random model.

A scripted server proposes, grades and coaches, and the Generator's and the skill writer's replies are scripted.
"""

import gc
import json
import sys
from itertools import count
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

from support.processes import setting
from support.recipe_runs import OWN_AGENT, script_the_writing, write_run

pytestmark = [pytest.mark.slow, pytest.mark.one_core]

SELF_PLAY = ("recipe=arise-rl", "env=places:Shop", "reward.probes=2", "reward.min_probes=1", "lifecycle.pool_size=2")
SELF_PLAY += ("lifecycle.generator_steps=1", "lifecycle.generator_batch=1", "rollout.batch=1")


class Trained:
    def __init__(self, cli, config, ledger, settings):
        self._cli, self.config, self._flags = cli, config, ["--ledger", ledger, "--json"]
        self.result = self("train", config, *setting(*settings))
        self.weights = self.result["weights_sha256"]
        self.metrics = [
            json.loads(row["metrics"]) for row in self("sql", "FROM steps WHERE rollouts > 0 ORDER BY step")
        ]
        self.norms = [metrics["grad_norm"] for metrics in self.metrics]
        assert any(self.norms)
        gaps = [metrics["max_logprob_gap"] for metrics in self.metrics]
        assert max(gap for gap in gaps if gap is not None) < 0.01
        assert self("replay")["mismatches"] == []

    def __call__(self, *arguments):
        result = self._cli(*arguments, *self._flags)
        assert result.status == 0, result.err
        return result.json

    def prompt(self, rollout):
        return [message["content"] for message in self("show", rollout)["messages"][:2]]

    @property
    def generator_weights(self):
        return (Path(self.result["checkpoint"]) / "generator/weights-sha256.txt").read_text()


@pytest.fixture(autouse=True)
def freed_engines(monkeypatch):
    """DeepSpeed's hooks keep a model alive, and these tests load dozens in one process."""
    import deepspeed

    started, initialize = [], deepspeed.initialize
    monkeypatch.setattr(deepspeed, "initialize", lambda **given: started.append(initialize(**given)) or started[-1])
    yield
    while started:
        started.pop()[0].destroy()
    gc.collect()


@pytest.fixture
def train(cli, tmp_path, tiny_model, judge_server, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "places", raising=False)
    script_the_writing(monkeypatch, AutoTokenizer.from_pretrained(tiny_model))
    config, numbers = write_run(tmp_path, tiny_model, judge_server.url), count()
    return lambda *settings, at=None: Trained(cli, config, tmp_path / f"ledger-{at or next(numbers)}", settings)


def test_arise_rl_trains_both_roles_on_a_generated_task_and_distils_only_through_an_open_gate(train, tmp_path):
    gated = (*SELF_PLAY, "gate.warmup_steps=0")
    train(*gated, "gate.threshold=-9", "steps=1", at="open")
    opened, shut, plain = (
        train(*gated, "gate.threshold=-9", at="open"),
        train(*gated, "gate.threshold=9"),
        train(*SELF_PLAY, "gate=none"),
    )
    for with_lessons, without, ungated in zip(opened.norms, shut.norms, plain.norms, strict=True):
        assert with_lessons != pytest.approx(without, rel=1e-4) and without == pytest.approx(ungated, rel=1e-5)
    if not torch.cuda.is_available():  # A GPU need not add in the same order twice.
        assert (shut.weights, shut.generator_weights) == (plain.weights, plain.generator_weights)
    assert opened.generator_weights != shut.generator_weights != shut.weights != opened.weights
    assert [[metrics["distilled"] for metrics in run.metrics] for run in (opened, shut)] == [[4, 4], [0, 0]]
    assert opened.prompt("2-0000-0") == shut.prompt("2-0000-0") and opened.prompt("2-0000-0")[1].startswith(
        "Price of tea"
    )
    assert "Take care, and be brief." in opened.prompt("2-0000-g0")[0]
    assert opened("why", opened("show", "2-0000-0")["task"])["details"]["parent"].startswith("1-new-")
    assert opened("retrain", opened.config, "--to", tmp_path / "again")["matches"] or torch.cuda.is_available()


def test_the_skill_library_shows_a_skill_that_the_policy_wrote(train):
    run = train(
        "recipe=skill-library", "skills=skills.toml", "guidance.warmup_steps=0", "guidance.explore=1", "steps=3"
    )
    scores = run("sql", "FROM skill_scores ORDER BY step")
    assert scores[-1]["skills"] == ["count_up", "be_sure"]
    assert all(
        -10 < logprob / tokens < -1
        for logprob, tokens in zip(scores[-1]["logprobs"], scores[-1]["tokens"], strict=True)
    )
    shown = next(row["id"] for row in run("rollouts") if row["skills"] == ["be_sure"])
    assert run.prompt(shown)[1].startswith('SKILL:{"skill_name":"be_sure"') and "}\nName a " in run.prompt(shown)[1]
    assert 2 in {reward for row in run("sql", "SELECT rewards FROM advantages") for reward in row["rewards"]}


def test_rised_inspired_plays_two_environments_steers_and_distils(train):
    settings = [
        "recipe=rised-inspired",
        "rubrics=vocabulary.toml",
        "guidance.min_verdicts=1",
        "guidance.min_fail_rate=0",
    ]
    settings += [f'envs.place-{n}={{name="places:Even", options={{system="You are in place {n}."}}}}' for n in (0, 1)]
    run = train(*settings)
    assert [run.prompt(f"1-000{n}-0")[0] for n in range(4)] == [f"You are in place {n % 2}." for n in range(4)]
    assert run.prompt("2-0000-3")[0].endswith("Avoid these mistakes:\n- Rambles on.")
    assert run.metrics[0]["distilled"] and run.weights != train(*settings, "gate.weight=0").weights


@pytest.mark.parametrize("recipe", ["grpo", "vade", "dapo", "arise"])
def test_the_samplers_and_the_refill(train, recipe):
    run = train(f"recipe={recipe}", *["gate.oversample=1", "rollout.group=2", "rollout.batch=4"] * (recipe == "dapo"))
    batches = run("sql", "SELECT refill, paths FROM batches")
    assert any(row["refill"] for row in batches) == (recipe == "dapo")
    assert batches[-1]["paths"][0] == {"vade": "largest draw", "arise": "fallback"}.get(recipe, "uniform")


@pytest.fixture
def trained(monkeypatch):
    """The token sequences that the model trains on, as they come."""
    from rubricdb.trainers.model.forward import Forward

    read, scored = [], Forward._scores
    monkeypatch.setattr(Forward, "_scores", lambda self, ids, *rest: read.extend(ids) or scored(self, ids, *rest))
    return read


def test_ruscarl_samples_with_the_scaffold_and_trains_without_it(train, trained, tiny_model):
    run = train("recipe=ruscarl")
    assert "Do (+1 points): Is right." in run.prompt("1-0000-0")[0]
    texts = AutoTokenizer.from_pretrained(tiny_model).batch_decode(trained)
    assert len(texts) > 16 and all("Name a" in text and "Is right." not in text for text in texts)


def test_a_skill_shown_in_a_later_turn_is_taken_out_for_training_and_retraining(train, trained, tiny_model, tmp_path):
    (tmp_path / "pair.toml").write_text('[[rubrics]]\ncriterion = "Is calm."\nskill = "Breathe slowly."\n')
    shown_in_step_2 = ("rubrics=pair.toml", "lifecycle.every=1", "lifecycle.activate_at=0.99", "lifecycle.retire_at=1")
    run = train("recipe=arise", "env=places:Coached", "guidance.as_scaffold=true", *shown_in_step_2)
    assert "Breathe slowly." in run("show", "2-0000-0")["messages"][3]["content"]
    assert [(one["logprob_gap"] is None, one["max_logprob_gap"] is None) for one in run.metrics] == [(0, 0), (1, 1)]
    assert run("retrain", run.config, "--to", tmp_path / "again")["matches"] or torch.cuda.is_available()
    texts = AutoTokenizer.from_pretrained(tiny_model).batch_decode(trained)
    assert len(texts) >= 32 and all("Once more." in text and "Breathe" not in text for text in texts)


def test_online_rubrics_compare_with_the_first_weights(train):
    common = ("recipe=online-rubrics", "lifecycle.pairs=2", "rollout.batch=1")
    run, unmoved = train(*common, "train.lr=0.1"), train(*common, "train.lr=0")
    assert sum(row["status"] == "retired" and row["passed"] + row["failed"] == 4 for row in run("rubrics")) == 2

    def are_equal(*ids):
        return all(run("show", id_)["messages"] == unmoved("show", id_)["messages"] for id_ in ids)

    assert are_equal("2-0000-c0", "2-0000-c1") and not are_equal("2-0000-0", "2-0000-1")


def test_a_teacher_changes_the_update_and_opcds_memory_changes_it_again(train, tiny_model):
    common = (f"teacher={tiny_model}", "gate.warmup_steps=0", "rollout.batch=1")
    plain, gkd, opcd = (
        train("recipe=gkd", *common, "gate.weight=0"),
        train("recipe=gkd", *common),
        train("recipe=opcd", *common),
    )
    assert len({plain.weights, gkd.weights, opcd.weights}) == 3
    # The teacher is the model that the run started from, so without a memory it has nothing to teach at first.
    first = [run.norms[0] for run in (plain, gkd, opcd)]
    assert first[0] == pytest.approx(first[1], rel=1e-3) != first[2]


def test_rler_proposes_and_prunes(train):
    run = train("recipe=rler")
    judged = run("sql", "SELECT judge, count(*) AS n FROM verdicts WHERE outcome != 'error' GROUP BY ALL")
    assert {row["judge"] for row in judged if row["n"] >= 16} == {"checks", "main"}
    decided = {
        (row["action"], row["subject"].partition("/")[2]) for row in run("history", "--kind", "rubric") if row["step"]
    }
    assert {("add", "always"), ("retire", "always"), ("keep", "sometimes")} <= decided


THROUGH_THE_GATEWAY = {
    "a scaffold, with a lag": ("recipe=ruscarl", "rollout.lag=1", "train.lr=1e-6"),
    "a teacher": ("recipe=arise-rl", "lifecycle.generator_steps=0", "gate.shape=open", "gate.warmup_steps=0"),
}


@pytest.mark.parametrize("case", THROUGH_THE_GATEWAY)
def test_an_agent_with_a_sub_agent_is_trained_and_retrained_to_the_same_weights(train, tmp_path, case):
    run = train(*OWN_AGENT, *THROUGH_THE_GATEWAY[case])
    shown = run("show", run("rollouts")[0]["id"])
    assert [len(one["messages"]) - one["prompt_messages"] for one in shown["details"]["gateway_sequences"]] == [1, 3]
    assert any(metrics["distilled"] for metrics in run.metrics) == (case == "a teacher")
    retrained = run("retrain", run.config, "--to", tmp_path / "again")
    assert (retrained["matches"], retrained["weights_sha256"]) == (True, run.weights)
