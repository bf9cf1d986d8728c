import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.schemas import BadInput, DriverReplaced, Episode, Rollout, RunStopped, Verdict
from rubricdb.schemas.decisions import RubricDecided

from support import toy


def rewarding(*rewards):
    return lambda requests: [{"reward": rewards[n % len(rewards)]} for n in range(len(requests))]


def replayed(ledger):
    result = ledger.run("toy").replay()
    return result["decisions"] > 0 and result["mismatches"] == []


def test_a_rubric_lives_through_every_action_and_its_skill_is_shown_only_while_active(ledger):
    passing = {1: 0, 2: 0, 3: 1, 4: 1, 5: 2, 6: 2, 7: 3, 8: 3, 9: 4, 10: 4}
    driver = toy.drive(
        ledger, judge=lambda rollout: toy.sample_of(rollout) < passing[rollout.step], reflector=[toy.PAIR]
    )
    batches = toy.train(driver, 11)
    expected = [(0, "add"), (2, "activate"), (4, "refine"), (6, "hide"), (8, "keep"), (10, "retire")]
    assert toy.actions(ledger.run("toy")) == expected
    shown = [batch.samples[0].rollout.guidance for batch in batches]
    assert shown == [None] * 2 + ["Be tidy."] * 2 + ["Be very tidy."] * 2 + [None] * 5
    (skill,) = ledger.run("toy").skills()
    assert (skill["status"], [revision["seen_by"] for revision in skill["revisions"]]) == ("deleted", [16, 16])
    assert ledger.run("toy").stats(steps=(11, 11))["verdicts"] == 0
    assert replayed(ledger)


def test_a_missing_reward_is_left_out_of_its_group(ledger):
    (batch,) = toy.train(toy.drive(ledger, {"rollout.group": 3}, policy=rewarding(1, None, 0), judge=None), 1)
    assert [(toy.sample_of(s.rollout), round(s.advantage, 6)) for s in batch] == [(0, 1), (2, -1)] * 2
    assert ledger.run("toy").stats()["mean_reward"] == 0.5


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_a_reward_that_is_no_number_is_absent_with_its_cause(ledger, number):
    (batch,) = toy.train(toy.drive(ledger, {"rollout.group": 3}, policy=rewarding(1, number, 0), judge=None), 1)
    assert [round(sample.advantage, 6) for sample in batch] == [1, -1] * 2
    assert ledger.run("toy").show("1-0000-1")["error"] == f"the reward was {number}"


def test_a_judges_nan_is_an_error_and_the_rest_train_as_if_it_were_absent(ledger):
    def judge(rollout):
        return [1.0, float("nan"), 0.0, float("inf")][toy.sample_of(rollout)]

    (batch,) = toy.train(toy.drive(ledger, policy=rewarding(1), judge=judge), 1)
    assert [sample.advantage for sample in batch] == pytest.approx([0.3, 0, -0.3, 0] * 2)
    (rubric,) = ledger.run("toy").rubrics()
    assert (rubric["pass_rate"], rubric["errors"]) == (0.5, 4)


def test_steps_with_every_group_gated_out_are_recorded_and_too_many_stop_the_run(ledger):
    driver = toy.drive(
        ledger, {"gate": "equal-rewards", "train.max_empty_steps": 3}, recipe="grpo", policy=rewarding(1)
    )
    with pytest.raises(RunStopped, match=r"3 steps in a row.*gate dropped every group \(equal rewards\)"):
        toy.train(driver, 10)
    assert [row["action"] for row in ledger.run("toy").history("gate")] == ["drop"] * 6
    assert ledger.sql("SELECT step, policy_version FROM steps ORDER BY 1").rows() == [(1, 0), (2, 0), (3, 0)]
    assert replayed(ledger)


def test_the_gate_keeps_a_group_whose_rewards_differ(ledger):
    policy = rewarding(1, 1, 1, None, 1, 0, 0, 0)
    (batch,) = toy.train(toy.drive(ledger, {"gate": "equal-rewards"}, recipe="grpo", policy=policy), 1)
    assert {sample.rollout.group for sample in batch} == {"1-0001"}
    assert [(row["subject"], row["action"]) for row in ledger.run("toy").history("gate")] == [
        ("1-0000", "drop"),
        ("1-0001", "keep"),
    ]


def test_a_broken_off_rollout_is_kept_but_not_judged_and_its_group_is_no_evidence(ledger):
    def policy(requests):
        return [Episode(error="sandbox crashed", reward=0) if n % 4 == 0 else Episode(reward=n % 2) for n in range(8)]

    (batch,) = toy.train(toy.drive(ledger, policy=policy), 1)
    stats = ledger.run("toy").stats()
    assert (len(batch), stats["rollouts"], stats["scored_rollouts"], stats["verdicts"]) == (6, 8, 6, 6)
    assert ledger.run("toy").priorities() == []


def test_evaluation_shows_no_guidance_decides_nothing_and_is_not_made_twice(ledger):
    asked = []

    def policy(requests):
        asked.extend((request.split, request.guidance) for request in requests)
        return toy.policy(requests)

    driver = toy.drive(ledger, policy=policy, judge=lambda rollout: rollout.split == "eval", eval_tasks=["Held out"])
    toy.train(driver, 3)
    assert driver.evaluate() == driver.evaluate()
    toy.train(driver, 4)
    assert [guidance for split, guidance in asked if split == "eval"] == [""] * 4
    assert ("train", "Be tidy.") in asked
    assert ledger.run("toy").why("tidy").decisions[-1].passed == 0
    assert ledger.run("toy").rubrics(split="eval")[0]["passed"] == 4


def test_a_tasks_own_rubrics_judge_that_task_alone(ledger):
    tasks = [{"id": "a", "prompt": "A", "rubrics": ["Rhymes."]}, {"id": "b", "prompt": "B"}]
    toy.train(toy.drive(ledger, tasks=tasks), 2)
    assert {row["task"] for row in ledger.run("toy").rollouts(rubric="a/1")} == {"a"}
    assert toy.actions(ledger.run("toy"), "a/1") == [(0, "add")]
    assert replayed(ledger)


def test_a_late_verdict_changes_the_pass_rate_but_no_closed_window(ledger):
    driver = toy.drive(ledger)
    toy.train(driver, 3)
    run = ledger.run("toy")
    run.record(
        verdicts=[Verdict(rollout=f"{step}-0000-1", rubric="tidy", outcome=True, judge="human") for step in (1, 3)]
    )
    run.flush()
    toy.train(driver, 4)
    explanation = run.why("tidy")
    assert [moment.passed for moment in explanation.decisions] == [None, 8, 9]
    assert run.rubrics()[0]["passed"] == 18
    assert run.rubrics(at_step=2)[0]["passed"] == 8
    assert [warning[:27] for warning in explanation.warnings] == ["1 late verdict on steps 1-2"]
    assert replayed(ledger)


def test_a_persons_decision_applies_from_the_next_batch(ledger):
    def policy(requests):
        if requests[0].step == 1:
            retirement = RubricDecided(
                run="toy", actor="human", rubric="tidy", version=1, action="retire", reason="Moot."
            )
            toy.append(ledger.folder, retirement)
        return toy.policy(requests)

    toy.train(toy.drive(ledger, policy=policy), 2)
    assert [row["verdicts"] for row in ledger.run("toy").stats_by("step")] == [8, 0]
    assert "was retired at step 0 by human: Moot." in str(ledger.run("toy").why("tidy"))
    assert replayed(ledger)


def test_a_person_overrides_a_rule_that_had_not_seen_them(ledger, monkeypatch):
    driver = toy.drive(ledger, judge=lambda: True)
    toy.train(driver, 1)
    next(driver.batches(2))
    commit = driver._lease.commit

    def race(*arguments):
        toy.append(ledger.folder, RubricDecided(run="toy", actor="human", rubric="tidy", version=1, action="keep"))
        commit(*arguments)

    monkeypatch.setattr(driver._lease, "commit", race)
    driver.finish_step()
    explanation = ledger.run("toy").why("tidy")
    last = explanation.decisions[-1]
    assert (explanation.status, last.action, last.overridden) == ("active", "retire", True)
    assert ledger.run("toy").skills()[0]["status"] == "hidden"
    assert replayed(ledger)


def test_a_second_driver_shuts_out_the_first(folder):
    with Ledger.open(folder) as one, Ledger.open(folder) as other:
        first = toy.drive(one)
        batch = next(first.batches(5))
        assert toy.train(toy.drive(other), 1)[0].samples == batch.samples
        with pytest.raises(DriverReplaced):
            first.finish_step()
        assert one.sql("SELECT count(*) FROM steps").item() == 1


def test_calls_out_of_order_are_refused(ledger):
    driver = toy.drive(ledger)
    with pytest.raises(BadInput, match="needs a batch"):
        driver.finish_step()
    batches = driver.batches(3)
    next(batches)
    head = verify(ledger.folder)["head"]
    for call in (lambda: driver.checkpoint("weights"), lambda: driver.finish_step(float("nan")), lambda: next(batches)):
        with pytest.raises(BadInput):
            call()
    assert verify(ledger.folder)["head"] == head


def test_a_run_that_was_recorded_cannot_be_driven(ledger):
    ledger.run("toy").record([Rollout(id="r", task="t")])
    with pytest.raises(BadInput, match=r"made by Run\.record"):
        toy.drive(ledger)


def test_a_policy_and_a_judge_may_be_async(ledger):
    async def policy(requests):
        return toy.policy(requests)

    async def judge(rollout):
        return toy.half_pass(rollout)

    toy.train(toy.drive(ledger, policy=policy, judge=judge), 1)
    assert ledger.run("toy").rubrics()[0]["pass_rate"] == 0.5


def test_a_training_rollout_from_outside_cannot_steer_a_driven_run(ledger):
    toy.train(toy.drive(ledger), 1)
    with pytest.raises(BadInput, match="driven by a recipe"):
        ledger.run().record([Rollout(id="foreign", task="t0")])
    ledger.run().record([Rollout(id="foreign", task="t0", split="eval")])
    assert (ledger.run().stats()["rollouts"], ledger.run().stats(split="eval")["rollouts"]) == (8, 1)


def test_a_blank_error_is_none_and_a_metric_that_is_no_number_is_null(ledger):
    driver = toy.drive(ledger, policy=lambda requests: [{"reward": 1, "error": ""}] * 8)
    next(driver.batches(1))
    driver.finish_step(metrics={"grad_norm": float("inf")})
    assert ledger.run().stats()["verdicts"] == 8
    assert ledger.sql("SELECT metrics FROM steps").item() == '{"grad_norm":null}'
