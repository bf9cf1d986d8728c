"""ARISE-RL's rules, with its worked examples under their numbers."""

import json
from fractions import Fraction

import numpy as np
import pytest

from rubricdb.judges import LlmJudge
from rubricdb.ledger import Batch, Sample
from rubricdb.ledger.orchestrator.batch import Lesson
from rubricdb.ledger.rules.gates.distilling import distilling_weight
from rubricdb.ledger.rules.losses import distilled
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.ledger.rules.rewards.checklist import checked
from rubricdb.schemas import BadInput, Rollout, RunStopped
from rubricdb.schemas.parts import RewardGapGate

from support import toy
from support.acting import Adviser, calling, each, number, said, steps
from support.scripted_judge import refusal, sensibly

COACH = Adviser(coach=lambda request: "Think.")
SEARCH = ("search", {"query": "tea"})
SOLVER_ONLY = {"lifecycle.generator_steps": 0, "gate.warmup_steps": 0}


def drive(ledger, policy, judge, settings, row=None, reflector=COACH, **more):
    tasks = [row or {"id": "t", "prompt": "Seed", "rubrics": list("abcd"), "types": ["travel"]}]
    given = {"tasks": tasks, "policy": each(policy), "judge": judge, "reflector": reflector, "settings": settings}
    return ledger.drive("x", recipe="arise-rl", **given | more)


def assigned(ledger, group):
    return ledger.run().why(group).decisions[-1].evidence


def test_1_rubrics_and_expected_calls_count_alike(ledger):
    expected = [{"name": "search", "arguments": {"query": "tea"}}, {"name": "book", "arguments": {}}]
    row = {"query": "Plan a trip.", "metadata": {"rubrics": list("abcd"), "expected_tools": expected}}
    steps(drive(ledger, lambda _: calling([SEARCH]), lambda rubric: rubric.id != "4", SOLVER_ONLY, row), 1)
    assert assigned(ledger, "1-0000")["rewards"] == [8 / 15] * 8


def written(query="Find tea.", rubrics=("a",), calls=(SEARCH,), expected=(SEARCH,)):
    tools = [{"name": name, "arguments": given} for name, given in expected]
    return calling(calls, json.dumps({"query": query, "rubrics": rubrics, "expected_tools": tools}))


def author_of(probe):
    return int(probe.parent.rpartition("-")[2])


def generator_step(ledger, write, judge, **settings):
    def policy(request):
        return write(number(request)) if request.role == "generator" else calling([SEARCH])

    steps(
        drive(
            ledger,
            policy,
            judge,
            {"gate": "none", "lifecycle.generator_batch": 1, "rollout.group": 10, "reward.max_rubrics": 20} | settings,
        ),
        1,
    )
    found = assigned(ledger, "1-0000")
    return {int(id_[-1]): reward for id_, reward in zip(found["rollouts"], found["rewards"], strict=True)}


def test_1_only_a_full_pass_is_a_success_of_a_probe(ledger):
    rubrics = [f"point {n}" for n in range(19)]

    def judge(rollout, rubric):
        return rubric.id != "1" or number(rollout) < 4 * (author_of(rollout) == 0)

    rewards = generator_step(ledger, lambda n: written(rubrics=rubrics), judge, **{"rollout.group": 2})
    assert rewards == {0: 3, 1: 1}
    assert checked(["pass"] * 19 + ["fail"], resolve_settings({"recipe": "arise-rl"}).reward).value == Fraction("0.76")


def test_2_the_generator_earns_most_where_half_of_the_probes_succeed(ledger):
    def write(n):
        return written(calls=[SEARCH] * (n < 9), expected=[SEARCH] * (n < 9))

    rewards = generator_step(ledger, write, lambda rollout: number(rollout) < author_of(rollout))
    assert list(rewards.values()) == [1, 1.5, 2, 2.5, 3, 2.5, 2, 1.5, 1, 0]
    assert ledger.run().stats(split="probe")["rollouts"] == 9 * 8
    assert ledger.run().replay()["mismatches"] == []


FLAWED = [written(query=""), written(rubrics=[]), written(expected=[("book", {})]), said("{"), written()]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [0, 0, 0, 0, 3]),
        ({"reward.difficulty": False}, [0, 0, 0, 0, 1]),
        ({"reward.grounding": False}, [0, 0, 1, 0, 3]),
    ],
)
def test_a_flawed_task_earns_nothing_and_the_ablations_drop_one_factor_each(ledger, settings, expected):
    settings = settings | {"rollout.group": 5}
    assert (
        list(generator_step(ledger, FLAWED.__getitem__, lambda rollout: number(rollout) < 4, **settings).values())
        == expected
    )


def test_unscored_probes_shrink_the_count_and_too_few_leave_no_reward(ledger):
    def judge(rollout):
        return "error" if number(rollout) >= (4, 3)[author_of(rollout)] else number(rollout) < 2

    assert generator_step(ledger, lambda n: written(), judge, **{"rollout.group": 2}) == {0: 3}


def gate(ledger, last_guided, **settings):
    """Three rubrics of four are a reward of 0.6."""

    def judge(rollout, rubric):
        return last_guided[number(rollout)] if rubric.id == "4" and rollout.arm == "guided" else rubric.id != "4"

    (batch,) = steps(drive(ledger, lambda _: said("Done."), judge, SOLVER_ONLY | settings), 1)
    return batch, ledger.run().why("1-0000")


@pytest.mark.parametrize(("shape", "opening"), [("step", 0), ("sigmoid", 0.5), ("open", 1)])
def test_3_a_gap_of_exactly_the_threshold_does_not_open_the_gate(ledger, shape, opening):
    batch, why = gate(ledger, [False] * 7 + [True], **{"gate.shape": shape})
    assert (why.details["gap"], why.details["opening"], why.details["weight"]) == (0.05, opening, opening / 2)
    assert {sample.lesson for sample in batch} == {Lesson(opening / 2, "Think.", True) if opening else None}
    assert [(sample.rollout.arm, sample.advantage) for sample in batch] == [("plain", 0)] * 8


def test_3_the_weight_warms_up_and_decays():
    weights = [distilling_weight(1, t, RewardGapGate()) for t in (0, 10, 20, 60, 120, 199)]
    assert weights == pytest.approx([0, 0.246167, 0.469856, 0.275, 0.05, 0.05], abs=1e-6)


def test_why_on_a_gate_gives_both_means_the_gap_the_threshold_the_weight_and_the_memory(ledger):
    _, why = gate(ledger, [True] * 4 + ["error"] * 4)
    for text in (
        "0.6 over 8 plain",
        "1 over 4 guided",
        "gap is 0.4",
        "threshold is 0.05",
        "weight 0.5",
        "Memory: Think.",
    ):
        assert text in str(why)
    assert ledger.run().rubrics()[3]["passed"] == 0


def test_under_half_of_an_arm_scored_keeps_the_gate_shut(ledger):
    _, why = gate(ledger, [True] * 3 + ["error"] * 5, **{"gate.shape": "open"})
    assert (why.details["weight"], why.decisions[1].cause) == (0, "too few rollouts have a reward")


def test_a_coach_that_fails_costs_no_guided_rollout_and_no_group(ledger):
    driver = drive(ledger, lambda _: said("Done."), lambda: True, SOLVER_ONLY, reflector=Adviser(coach=lambda _: 1 / 0))
    (batch,) = steps(driver, 1)
    assert (len(batch), batch.distils, ledger.run().stats(split="probe")["rollouts"]) == (8, False, 0)
    assert "the coach gave no memory" in str(ledger.run().why("1-0000"))


def test_4_a_teacher_lowers_the_advantage_of_tokens_that_it_finds_less_likely():
    assert list(distilled(1, 0.3, np.array([-1, -1]), np.array([-3, -15]), 10)) == pytest.approx([0.4, -2])


@pytest.mark.parametrize(("final_reply_only", "expected"), [(True, [1, 0.4, -2]), (False, [0.4, 0.4, -2])])
def test_4_the_solver_distils_its_final_reply_alone(final_reply_only, expected):
    rollout = Rollout(id="r", task="t", token_ids=range(5), loss_mask=[0, 1, 0, 1, 1], logprobs=[0, -1, 0, -1, -1])
    sample = Sample(rollout, 1.0, Lesson(0.3, "Think.", final_reply_only))
    batch = Batch(1, 0, [sample], resolve_settings({"recipe": "arise-rl", "loss.kl": 0}))
    assert list(batch.loss(sample, [-1] * 3, teacher=[-3, -3, -15]).gradient * -3) == pytest.approx(expected)
    with pytest.raises(BadInput, match="pass the teacher's"):
        batch.loss(sample, [-1] * 3)


CYCLE = {"lifecycle": {"generator_steps": 1, "solver_steps": 2, "pool_size": 3, "max_tries": 7}, "rollout.group": 2}
CYCLE |= {"lifecycle.generator_batch": 1, "gate": "none", "reward.difficulty": False}


def test_the_refresh_keeps_valid_new_queries_and_resuming_does_not_undo_it(ledger):
    queries, prompts = ["Find tea!", "\uff46ind  TEA", "held-out?", "", "Find milk.", "seed", "Find jam."], []

    def policy(request):
        prompts.append(request.guidance)
        return written(queries[number(request)]) if request.role == "generator" else calling([SEARCH])

    def driver():
        return drive(ledger, policy, lambda: True, CYCLE, eval_tasks=["Held out"])

    batches = steps(driver(), 2) + steps(driver(), 5)
    assert [batch.role for batch in batches] == ["generator", "policy", "policy", "generator", "policy"]
    kept = {f"task-1-new-000{n}" for n in (0, 4, 6)}
    assert [{sample.rollout.task for sample in batches[n]} for n in (1, 2, 4)] == [kept] * 3
    first, second = (json.loads(one)["candidates"] for one in ledger.sql("FROM task_pools WHERE step > 0")["evidence"])
    assert [[*one][1] for one in first] == ["kept", *["duplicate_of"] * 2, "invalid", "kept", "duplicate_of", "kept"]
    assert (first[1]["duplicate_of"], first[5]["duplicate_of"]) == ("task-1-new-0000", "t")
    assert len(second) == 7 and not any("kept" in one for one in second)
    assert "Avoid the topics of these tasks:\n- Find tea!\n- Find milk." in prompts
    assert "The Generator wrote it in rollout 1-new-0004" in str(ledger.run().why("task-1-new-0004"))
    assert ledger.run().replay()["mismatches"] == []


def writing(request):
    return written(f"Find {request.id}.") if request.role == "generator" else said("Done.", 1.0)


def test_one_task_type_fills_the_generators_whole_batch(ledger):
    (batch,) = steps(drive(ledger, writing, lambda: True, CYCLE | {"lifecycle.generator_batch": 3}), 1)
    assert [sample.rollout.task for sample in batch] == ["write-travel"] * 6


def test_the_written_pool_outlives_a_change_of_the_seeds_but_not_the_generator(ledger):
    def tasks_of_step(step, settings, **more):
        return {one.rollout.task for one in steps(drive(ledger, writing, lambda: True, settings, **more), step)[-1]}

    other = {"id": "u", "prompt": "Other", "rubrics": ["a"]}
    assert tasks_of_step(2, CYCLE) == tasks_of_step(3, CYCLE, row=other) == {f"task-1-new-000{n}" for n in range(3)}
    assert tasks_of_step(4, SOLVER_ONLY, row=other) == {"u"}


def test_a_generators_open_step_is_abandoned_if_the_generator_is_turned_off(ledger):
    assert next(drive(ledger, writing, lambda: True, CYCLE).batches()).role == "generator"
    assert [batch.role for batch in steps(drive(ledger, writing, lambda: True, SOLVER_ONLY), 1)] == ["policy"]


def test_an_outage_that_begins_with_the_guided_arm_stops_the_step_and_resuming_judges_it(ledger, judge_server):
    def driver():
        return drive(
            ledger, lambda request: said(request.guidance), LlmJudge(judge_server.url, "judge", retries=0), SOLVER_ONLY
        )

    judge_server.answer = lambda request: refusal(503) if "Think." in request.prompt else sensibly(request)
    with pytest.raises(RunStopped, match="32 of 32"):
        steps(driver(), 1)
    judge_server.answer = sensibly
    steps(driver(), 1)
    assert ledger.run().why("1-0000").details["guided_count"] == 8


def test_skills_that_are_distilled_are_refined_on_plain_failures_and_why_does_not_call_them_shown(ledger):
    settings = {"guidance": "none", "gate": "reward-gap", "gate.memory": "skills", "lifecycle.every": 1}
    toy.train(toy.drive(ledger, settings, judge=lambda rollout: rollout.step > 2, reflector=[toy.PAIR]), 3)
    assert [action for _, action in toy.actions(ledger.run())] == ["add", "activate", "refine", "retire"]
    assert ledger.run().why("3-0000").details["memory"] == "Be very tidy."
    assert "did not see it" in (why := str(ledger.run().why("tidy"))) and "was shown" not in why


def test_ecr_bench_scores(ledger):
    rubrics = [{"criterion": "a", "weight": 3}, {"criterion": "b"}, {"criterion": "c", "weight": -2}]
    row = {"query": "Plan.", "metadata": {"rubrics": rubrics, "task_type": "route", "city": "Rome"}}
    table = [[True, True, True], [True, False, False], [True, None, True], [True, True, "error"]]
    driver = drive(
        ledger,
        lambda _: said("Done."),
        lambda rollout, rubric: table[number(rollout) % 4][int(rubric.id) - 1],
        SOLVER_ONLY,
        eval_tasks=[row],
    )
    expected = {"rollouts": 3, "mean_share": 7 / 9, "all_passed": 2 / 3, "weighted": (1 + 1 / 4 + 1) / 3}
    assert driver.evaluate().rubric_scores == pytest.approx(expected)
    (by_type,) = ledger.run().stats_by("task_type", split="eval")
    assert (by_type["task_type"], by_type["rubric_scores"]) == ("route", pytest.approx(expected))
    assert json.loads(ledger.sql("SELECT data FROM tasks WHERE prompt = 'Plan.'").item()) == {
        "metadata": {"city": "Rome"}
    }
