"""The overview, the health page and the figures behind them, without a browser."""

import json
import math

import pytest

from rubricdb.ledger.reports.curves import curves, overall, reward_counts
from rubricdb.ledger.reports.health import health
from rubricdb.ledger.reports.lifetimes import SKILL_ACTIVE, periods, pool_changes, pool_sizes
from rubricdb.schemas import Episode, Rollout

from support import toy
from support.pages import scope_of, shown, text_of


def slot_of(rollout):
    return int(rollout.id.split("-")[1])


def test_curves_tell_abandoned_steps_and_groups_with_no_signal(ledger):
    def policy(requests):
        return [Episode(reward="-0000-" in one.id and one.id[-1] == "0", generated_tokens=3) for one in requests]

    def judge(rollout):
        return "error" if rollout.id == "1-0001-0" else False

    toy.train(toy.drive(ledger, policy=policy, judge=judge), 3, checkpoint_at=[1])
    toy.train(toy.drive(ledger, policy=policy, judge=judge), 2)
    rows = curves(scope_of(ledger))
    assert [(row["branch"], row["step"], row["abandoned"]) for row in rows] == [
        (0, 1, False),
        (0, 2, True),
        (0, 3, True),
        (1, 2, False),
    ]
    names = ("reward", "no_signal", "judge_errors", "generated_tokens", "loss")
    assert [rows[0][name] for name in names] == [1 / 8, 1 / 2, 1 / 8, 24, 0]


def test_groups_dropped_as_the_batch_was_full_have_no_equal_rewards(ledger):
    def policy(requests):
        return [Episode(reward=slot_of(one) > 0 and toy.half_pass(one), generated_tokens=3) for one in requests]

    toy.train(toy.drive(ledger, recipe="dapo", policy=policy, judge=None, rubrics=[]), 2)
    rows = curves(scope_of(ledger))
    assert [(row["groups"], row["trained"]) for row in rows] == [(6, 8), (6, 8)]
    assert overall(rows, "equal_rewards", "groups") == overall(rows, "no_signal", "groups") == pytest.approx(1 / 6)
    assert rows[0]["earned_reward"] == pytest.approx(rows[0]["reward"])


def test_the_overview_shows_the_reward_that_was_trained_on(ledger):
    def policy(requests):
        return [Episode(messages=[{"role": "assistant", "content": "Hello."}], reward=1) for _ in requests]

    toy.train(toy.drive(ledger, recipe="ruscarl", policy=policy), 2)
    app = shown()
    assert "Task reward 1 step 2 steps 1-2: 1 Trained on 1.5 step 2 steps 1-2: 1.5" in text_of(app)
    assert "trained on" in app.get("vega_lite_chart")[1].proto.spec


def test_a_reward_that_is_trained_on_as_it_is_has_one_tile(ledger):
    toy.train(toy.drive(ledger, policy=lambda requests: [Episode(reward=1) for _ in requests], recipe="grpo"), 1)
    text = text_of(shown())
    assert "Task reward 1" in text and "Trained on" not in text


def test_an_imports_most_failed_rubrics_are_named_by_their_criteria(ledger):
    verdicts = [{"rollout": "r", "rubric": id_, "outcome": id_ == "y"} for id_ in "xy"]
    ledger.run("toy").record([{"id": "r", "task": "t"}], verdicts, rubrics=[{"id": "x", "criterion": "Is kind."}])
    ledger.flush()
    text = text_of(shown())
    assert "failed most Is kind. 1 of 1 failed" in text and "0 of 1 failed" not in text


def test_the_pools_sizes_are_the_sum_of_its_periods(ledger):
    rubrics = [toy.PAIR, toy.PAIR | {"id": "neat", "criterion": "Is neat."}]
    driver = toy.drive(ledger, rubrics=rubrics, judge=lambda rollout: rollout.step > 2)
    toy.train(driver, 6)
    ledger.run().reinstate_rubric("tidy", reason="Too soon.")
    toy.train(driver, 7)
    scope = scope_of(ledger)
    lives = periods(pool_changes(scope), 8)
    sizes = pool_sizes(scope)
    for size in sizes:
        states = [one["state"] for one in lives if one["start"] <= size["step"] < one["end"]]
        assert (size["rubrics"], size["skills"]) == (len(states), states.count(SKILL_ACTIVE))
    assert {size["rubrics"] for size in sizes} >= {1, 2} and any(size["skills"] for size in sizes)


def test_an_import_of_one_step_shows_its_rewards_in_place_of_curves(ledger):
    ledger.run("toy").record([Rollout(id=f"r{n}", task=f"t{n // 2}", reward=n / 100) for n in range(101)])
    counts = reward_counts(scope_of(ledger))
    assert (len(counts), sum(row["rollouts"] for row in counts)) == (21, 101)
    text = text_of(shown())
    assert "Task reward 0.5 step 1 Rollouts 101" in text and "Rollouts by reward" in text


def test_metrics_that_are_not_finite_are_named_and_break_no_chart(ledger):
    driver = toy.drive(ledger)
    for batch in driver.batches(4):
        norm = {2: math.nan, 3: math.inf}.get(batch.step, 0.5)
        metrics = {"grad_norm": norm, "entropy": math.nan, "kl/reference": None, "skipped": batch.step == 3}
        driver.finish_step(None if batch.step == 2 else 1.0, metrics | {"mine": 1.7976e308, "device": "cpu"})
    found = health(scope_of(ledger))
    assert found.values["grad_norm"] == {1: 0.5, 4: 0.5}
    assert found.gaps == {"grad_norm": [2, 3], "entropy": [1, 2, 3, 4], "mine": [1, 2, 3, 4], "loss": [2]}
    app = shown(page="health")
    text = text_of(app)
    for title, steps in {"Loss": "step 2", "Gradient norm": "steps 2-3", "Entropy": "steps 1-4"}.items():
        assert f"{title} toy: NaN, infinite or not measured in {steps}." in text
    assert "mine toy: NaN" in text and "skipped an update in step 3" in text
    specs = [json.loads(one.proto.spec, parse_constant=pytest.fail) for one in app.get("vega_lite_chart")]
    assert specs[1]["layer"][0]["data"]["values"] == [{"from": 1.5, "to": 3.5}]


def test_a_run_with_no_trainer_says_once_what_it_lacks(ledger):
    ledger.run("toy").record([Rollout(id=f"r{n}", task="t", step=n, generated_tokens=n) for n in (1, 2)])
    ledger.flush()
    app = shown(page="health", versus="gone")
    assert text_of(app).count("toy has no record of loss, gradient norm") == 1
    assert "Not shown: gone." in text_of(app)
    assert len(app.get("vega_lite_chart")) == 2  # Length and truncation, which rollouts tell.
