"""The warnings of rubrics that stop applying, and of a collapse after a retirement."""

from random import Random

import pytest

from rubricdb.ledger.audit.evidence import evidence_of
from rubricdb.schemas import Rollout, Verdict

from support import toy
from support.pages import scope_of

NA = "not_applicable"
KINDS = ("collapse", "stops-applying")


def found(run, **within):
    return [(one["kind"], one["subject"]) for one in run.audit(**within) if one["kind"] in KINDS]


def record(ledger, steps, verdicts, reward=lambda step: 0, seed=0):
    """Steps of 4 tasks by 4 rollouts. `verdicts` takes the step, the rollout's number and its group's random number."""
    random = Random(seed)
    rollouts, given = [], []
    for step in steps:
        draws = [random.random() for _ in range(4)]
        for number in range(16):
            id_ = f"{step}-{number}"
            rollouts.append(Rollout(id=id_, task=f"t{number // 4}", step=step, reward=reward(step)))
            outcomes = verdicts(step, number, draws[number // 4]).items()
            given += [Verdict(rollout=id_, rubric=rubric, outcome=outcome) for rubric, outcome in outcomes]
    run = ledger.run("toy")
    run.record(rollouts, given)
    return run


def test_a_live_run_that_drops_a_retired_behaviour_is_warned_of_within_two_steps(ledger):
    def judge(rollout, rubric):
        calls = rollout.step <= 8 and rollout.id != "1-0000-0"
        if rubric.id == "answers":
            return toy.half_pass(rollout) if calls else None
        return calls if rubric.id == "calls" else rollout.step > 4 or toy.half_pass(rollout)

    rubrics = [{"id": id_, "criterion": id_} for id_ in ("calls", "answers", "later")]
    driver = toy.drive(ledger, {"rollout.batch": 4}, judge=judge, rubrics=rubrics)
    run = ledger.run("toy")
    toy.train(driver, 9)
    assert found(run) == []
    toy.train(driver, 10)
    assert found(run) == [("collapse", "calls"), ("stops-applying", "answers")], "though `later` retired after it"
    assert found(run, at_step=8) == []
    collapse, stopped, *_ = run.audit()
    assert collapse["message"].startswith(
        "After calls left the pool at step 2, answers stopped applying at step 9, having applied only where it passed."
    )
    assert "from 99.2% in steps 1-8 to 0.0% in steps 9-10" in stopped["message"]
    for warning in (collapse, stopped):
        evidence = evidence_of(scope_of(ledger), warning)
        assert [point["value"] for point in evidence.curves[0].points][-3:] == [1, 0, 0]
        assert (evidence.examples[0].search.first_step, evidence.curves[0].marked) == (9, [(9, 10)])


def test_a_recorded_run_collapses_where_half_of_its_pool_stops_after_one_was_dropped_and_not_once_it_recovers(ledger):
    def verdicts(step, number, _):
        answers = NA if 8 < step <= 12 else number % 2 == 0
        return {"answers": answers, "brief": number % 3 == 0} | ({"calls": True} if step <= 6 else {})

    assert found(record(ledger, range(1, 13), verdicts)) == [("collapse", "calls"), ("stops-applying", "answers")]
    assert found(record(ledger, range(13, 18), verdicts)) == []


def test_with_no_retirement_a_rubric_that_stops_applying_is_only_that(ledger):
    run = record(ledger, range(1, 13), lambda step, number, _: {"recovers": NA if step > 8 else number % 2 == 0})
    assert found(run) == [("stops-applying", "recovers")]


def test_one_of_many_that_stops_applying_is_no_collapse_unless_it_needed_the_retired_one(ledger):
    def verdicts(step, number, _):
        others = {"a": number % 2 == 0, "b": number % 3 == 0, "recovers": NA if step > 8 else number % 5 == 0}
        return others | ({"dropped": number > 3} if step <= 6 else {})

    assert found(record(ledger, range(1, 13), verdicts)) == [("stops-applying", "recovers")]


def test_a_reward_that_was_learnt_and_then_lost_after_a_retirement_is_a_collapse(ledger):
    def verdicts(step, number, _):
        return {"calls": True} if step <= 24 else {}

    run = record(ledger, range(1, 32), verdicts, reward=lambda step: 5 * (20 < step <= 28))
    assert found(run) == [("collapse", "calls")]
    assert "the task reward fell from 5 in steps 21-28 to 0 in steps 29-31" in run.audit()[0]["message"]


@pytest.mark.parametrize("seed", range(3))
def test_rubrics_that_apply_to_some_tasks_by_chance_raise_no_alarm(ledger, seed):
    def verdicts(_, number, draw):
        shares = {f"r{n}": (n / 10, n / 10 + width) for n, width in enumerate([0.05, 0.1, 0.2, 0.4, 0.6])}
        return {id_: number % 2 == 0 if low <= draw < high else NA for id_, (low, high) in shares.items()}

    run = record(ledger, range(1, 31), verdicts, seed=seed)
    assert [found(run, at_step=step) for step in (10, 20, 30)] == [[], [], []]


def test_a_judge_that_fails_does_not_make_a_rubric_stop_applying(ledger):
    run = record(ledger, range(1, 13), lambda step, number, _: {"a": "error" if step > 8 else number % 2 == 0})
    assert found(run) == []


def collapse_of(run, **within):
    return next(one for one in run.audit(**within) if one["kind"] == "collapse")


def test_a_rubric_that_had_stopped_applying_earlier_neither_hides_a_collapse_nor_is_part_of_it(ledger):
    def verdicts(step, number, _):
        calls = step <= 12 and number > 0
        given = {"early": NA if step > 4 else True, "answers": number % 2 == 0 if calls else NA}
        return given | ({"calls": calls} if step <= 8 else {})

    collapse = collapse_of(record(ledger, range(1, 17), verdicts))
    assert (collapse["subject"], collapse["evidence"]["rubrics"]) == ("calls", ["answers"])
    assert collapse["message"].endswith("Go back to the weights of step 8, and keep the rubric.")


def test_one_fail_beside_a_rubric_that_often_does_not_apply_shows_no_dependence(ledger):
    def verdicts(step, number, _):
        others = {"a": number % 2 == 0, "b": number % 3 == 0, "often": NA if step > 12 or number % 4 == 0 else True}
        return others | ({"dropped": (step, number) != (1, 0)} if step <= 6 else {})

    assert found(record(ledger, range(1, 21), verdicts)) == [("stops-applying", "often")]


def test_rubrics_that_are_each_judged_on_one_task_have_not_left_a_pool(ledger):
    run = record(ledger, range(1, 13), lambda step, number, _: {f"{step}/{number // 4}": True}, lambda step: step <= 8)
    assert found(run) == []


def test_a_fall_to_negative_rewards_is_given_as_it_was_recorded(ledger):
    run = record(
        ledger, range(1, 13), lambda step, *_: {"a": True} if step < 6 else {}, lambda step: 3 - 5 * (step > 8)
    )
    assert "the task reward fell from 3 in steps 1-8 to -2 in steps 9-12" in collapse_of(run)["message"]


def test_a_rubric_whose_judge_is_distrusted_has_not_left_the_pool(ledger):
    run = record(ledger, range(1, 13), lambda *_: {"a": True}, lambda step: step <= 8)
    run.distrust_judge(run.show("1-0")["verdicts"][0]["judge"], (7, 12), reason="It broke.", by="ada")
    assert found(run) == []


def test_held_out_rollouts_show_a_collapse_between_evaluations_and_name_the_step_of_the_retirement(ledger):
    def judge(rollout, rubric):
        return rubric.id == "calls" or (toy.half_pass(rollout) if rollout.step <= 4 else None)

    rubrics = [{"id": id_, "criterion": id_} for id_ in ("calls", "answers")]
    held_out = [{"id": f"held-{number}", "prompt": f"held-{number}"} for number in range(6)]
    driver = toy.drive(ledger, judge=judge, rubrics=rubrics, eval_tasks=held_out)
    driver.evaluate()
    for step in (3, 5, 6):
        toy.train(driver, step)
        driver.evaluate()
    toy.train(driver, 9)
    collapse = collapse_of(ledger.run("toy"), split="eval")
    assert collapse["message"].startswith("After calls left the pool at step 2, answers stopped applying at step 5.")
    assert collapse["message"].endswith("Go back to the weights of step 2, and reinstate the rubric.")
