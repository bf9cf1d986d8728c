from math import comb

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.reports.figures import wilson_interval
from rubricdb.schemas import Rollout, Task, Verdict

from support import toy
from support.processes import SMALL_SIMULATION


@pytest.fixture
def run(ledger):
    rewards = {"a": [1, 0, 0, 1], "b": [1, 1, 1, None], "c": [None]}
    rollouts = [
        Rollout(id=f"{task}{n}", task=task, step=n + 1, reward=reward, policy=f"p{n % 2}")
        for task, own in rewards.items()
        for n, reward in enumerate(own)
    ]
    judged = [("a0", "pass", "llm"), ("a0", "fail", "human"), ("a1", "pass", "llm"), ("a2", "error", "llm")]
    verdicts = [Verdict(rollout=id_, rubric="r", outcome=outcome, judge=judge) for id_, outcome, judge in judged]
    held_out = Rollout(id="e", task="e", step=1, split="eval", reward=0.5)
    ledger.run("x").record([*rollouts, held_out], verdicts, tasks=[Task(id="a", types=["one", "two"])])
    return ledger.run("x")


def test_stats(run):
    stats = run.stats()
    tasks = [(4, 2), (3, 3)]
    assert [stats[name] for name in ("tasks", "rollouts", "scored_rollouts", "verdicts")] == [3, 9, 7, 4]
    assert stats["mean_reward"] == pytest.approx(5 / 7)
    assert stats["pass_at_k"] == pytest.approx(
        {str(k): sum(1 - comb(n - c, k) / comb(n, k) for n, c in tasks) / 2 for k in (1, 2, 3)}
    )
    assert stats["pass_hat_k"] == pytest.approx(
        {str(k): sum(comb(c, k) / comb(n, k) for n, c in tasks) / 2 for k in (1, 2, 3)}
    )
    assert (run.stats(split="eval")["mean_reward"], run.stats(split="eval")["pass_at_k"]) == (0.5, {})
    assert run.stats(split="probe")["mean_reward"] is None


def test_stats_by(run):
    def sizes(by, **within):
        return {row[by]: row["rollouts"] for row in run.stats_by(by, **within)}

    assert sizes("task_type") == {"one": 4, "two": 4, "untyped": 5}
    assert sizes("policy") == {"p0": 5, "p1": 4}
    assert sizes("step", steps=(2, 9), at_step=3) == {2: 2, 3: 2}


def test_stats_give_the_reward_that_was_trained_on(ledger, cli, run):
    def policy(requests):
        return [{"messages": [{"role": "assistant", "content": "Hello."}]} for _ in requests]

    def judge(rollout):
        return toy.sample_of(rollout) < rollout.step

    toy.train(toy.drive(ledger, recipe="ruscarl", policy=policy, judge=judge), 2)
    driven = ledger.run("toy")
    assert (driven.stats()["mean_reward"], driven.stats()["mean_trained_reward"]) == (None, 0.375)
    assert [row["mean_trained_reward"] for row in driven.stats_by("step")] == [0.25, 0.5]
    assert driven.stats(steps=(2, 2))["mean_trained_reward"] == 0.5
    assert driven.stats(split="eval")["mean_trained_reward"] is run.stats()["mean_trained_reward"] is None
    assert "trained on   0.375" in cli("stats", "--run", "toy").out
    assert "trained on" in cli("stats", "--by", "step", "--run", "toy").out


def test_a_persons_verdict_counts_unless_one_judge_is_asked_for(run):
    assert [(row["passed"], row["failed"], row["errors"]) for row in run.rubrics() + run.rubrics("llm")] == [
        (1, 1, 1),
        (2, 0, 1),
    ]
    assert [row["id"] for row in run.rollouts(rubric="r", outcome="fail")] == ["a0"]
    assert [(verdict["judge"], verdict["counts"]) for verdict in run.show("a0")["verdicts"]] == [
        ("llm", False),
        ("human", True),
    ]


def test_a_run_with_only_held_out_rollouts_reports_on_those(ledger):
    ledger.run("x").record([Rollout(id="e", task="t", split="eval")], [Verdict(rollout="e", rubric="r", outcome=True)])
    assert ledger.run("x").stats()["rollouts"] == ledger.sql("SELECT passed FROM pass_rates").item() == 1


def test_wilson_interval():
    assert wilson_interval(1204, 1239) == pytest.approx([0.961, 0.980], abs=5e-4)
    assert (wilson_interval(0, 5)[0], wilson_interval(5, 5)[1], wilson_interval(0, 0)) == (0, 1, None)


@pytest.mark.parametrize("step", [15, 18])
def test_at_step_equals_a_run_that_stopped_there(simulated, tmp_path, cli, step):
    assert cli("simulate", *SMALL_SIMULATION, "--steps", step, "--ledger", tmp_path / "stopped").status == 0
    with Ledger.open(simulated) as longer, Ledger.open(tmp_path / "stopped") as stopped:
        longer.run().record(verdicts=[Verdict(rollout="7-0000-0", rubric="late", outcome=True, judge="human")])
        expected = toy.reports(stopped.run())
        assert all(expected.values())
        assert toy.reports(longer.run(), at_step=step) == expected != toy.reports(longer.run())


def test_why_reads_as_documented(ledger):
    def judge(rollout):
        failing = 4 if rollout.step <= 2 else 2 if rollout.step <= 4 else 0
        return {"6-0001-3": False, "6-0001-2": None, "6-0001-1": "error"}.get(
            rollout.id, toy.sample_of(rollout) >= failing
        )

    toy.train(toy.drive(ledger, judge=judge), 6)
    assert str(ledger.run().why("tidy")).splitlines() == [
        "tidy (General) was retired at step 6 by rule arise-lifecycle v1: mastered.",
        "  Is tidy.",
        "  92.9% passed (13 of 14; 95% interval 68.5 to 98.7) in steps 5-6; the threshold is 90%.",
        "  Not counted: 1 not applicable, 1 judge error. Judge: main. Its skill was hidden.",
        "  step 0  add       by the config: named in the run's rubrics",
        "  step 2  activate  0.0%",
        "  step 4  hide      50.0%",
        "  step 6  retire    92.9%",
        "  Warning: It retired at step 6 on thin evidence: 13 of 14 passed, and the 95% interval reaches down to "
        "68.5%, below the threshold of 90%.",
        "  Still failing: 6-0001-3   rubricdb show 6-0001-3",
    ]
    assert toy.actions(ledger.run(), "tidy/skill") == [(0, "add"), (2, "activate"), (4, "hide"), (6, "delete")]
    assert str(ledger.run().why("tidy", at_step=5)).startswith("tidy (General) is active. The last decision was hide")
