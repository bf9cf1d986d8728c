"""DAPO, VADE, RuscaRL, OnlineRubrics, OPCD and GKD, with their worked examples."""

from collections import Counter

import numpy as np
import pytest

from rubricdb.judges import LlmJudge, LlmReflector
from rubricdb.ledger.rules.guidance.scaffold import criteria_shown
from rubricdb.ledger.rules.kinds import BatchSize
from rubricdb.ledger.rules.parts import Parts
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.ledger.rules.samplers.vade import decayed
from rubricdb.schemas import BadInput
from rubricdb.schemas.parts import ScaffoldGuidance, VadeSampler

from support.acting import Adviser, by_sample, each, number, said, steps
from support.scripted_judge import completion

TASKS = [{"id": f"t{n:02d}", "prompt": f"Task {n}"} for n in range(40)]


def rewards(ledger, group="1-0000"):
    return ledger.run().why(group).decisions[-1].evidence["rewards"]


def dapo(ledger, mixed_slots, **settings):
    def policy(request):
        is_mixed = int(request.id.split("-")[1]) in mixed_slots
        return said("Done.", is_mixed and number(request), generated_tokens=[16_384, 18_432][number(request)])

    settings = {"rollout": {"batch": 2, "group": 2}} | settings
    return steps(ledger.drive("x", recipe="dapo", tasks=TASKS, policy=each(policy), settings=settings), 1)[0]


def test_dapo_plays_rounds_of_three_batches_until_one_is_full_and_the_length_term_opens_no_gate(ledger):
    batch = dapo(ledger, {1, 13, 15})
    assert {sample.rollout.group for sample in batch} == {"1-0001", "1-0013"}
    assert (ledger.run().stats()["tasks_tried"], rewards(ledger, "1-0013")) == (18, [0, 0.5])
    assert Counter(row["detail"] for row in ledger.run().history("gate")) == {
        "equal rewards": 15,
        "mixed rewards": 2,
        "the batch was full": 1,
    }
    assert ledger.run().replay()["mismatches"] == []


@pytest.mark.parametrize("sampler", ["uniform", "vade", "adaptive", "environments"])
def test_a_refill_takes_no_task_again_while_there_are_others(ledger, sampler):
    dapo(ledger, {35}, sampler=sampler, **{"gate.max_rounds": 6})
    assert ledger.run().stats()["tasks_tried"] == 36


def test_dapo_trains_on_what_it_has_after_ten_rounds(ledger):
    assert (len(dapo(ledger, {59, 60})), ledger.run().stats()["rollouts"]) == (2, 10 * 6 * 2)


def test_dapos_loss_clips_higher_and_caps_a_token_at_ten_times_its_advantage():
    loss, ratios = Parts(resolve_settings({"recipe": "dapo"})).loss, np.log([1.25, 1.3, 9, 11])
    up, down = (loss.share(ratios, np.zeros(4), None, advantage, BatchSize(9, 1)) for advantage in (1.0, -1.0))
    assert (up.value, list(up.gradient)) == (pytest.approx(-1.25 - 3 * 1.28), pytest.approx([-1.25, 0, 0, 0]))
    assert (down.value, list(down.gradient)) == (pytest.approx(21.55), pytest.approx([1.25, 1.3, 9, 0]))


def test_vade_example():
    found = decayed({"played": (4, 2), "left": (4, 2)}, {"played": (3, 5)}, VadeSampler())
    assert found == {"played": pytest.approx((3.8, 5.4)), "left": pytest.approx((3.996, 1.998))}


def test_vade_comes_to_favour_tasks_that_are_solved_a_third_of_the_time(ledger):
    def policy(request):
        return said("Done.", number(request) < (8 if request.task.id < "t02" else 24))

    settings = {"rollout": {"batch": 2, "group": 24}}
    batches = steps(ledger.drive("x", recipe="vade", tasks=TASKS[:8], policy=each(policy), settings=settings), 10)
    picks = Counter(sample.rollout.task for batch in batches for sample in batch.samples[::24])
    assert {task for task, count in picks.items() if count > 1} == {"t00", "t01"}
    assert ledger.run().why("t00").decisions[-1].evidence["successes"] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize(
    ("step", "expected"),
    [(1, [10, 9, 7, 6, 4, 3, 1, 0]), (31, [5, 4, 3, 3, 2, 1, 1, 0]), (36, [0] * 8), (150, [0] * 8)],
)
def test_ruscarl_example(step, expected):
    assert criteria_shown(10, 8, step, 150, ScaffoldGuidance()) == expected


def test_ruscarls_halves_round_to_even():
    assert criteria_shown(5, 2, 2, 6, ScaffoldGuidance()) == [2, 0] and criteria_shown(
        3, 2, 2, 6, ScaffoldGuidance()
    ) == [2, 0]


def ruscarl(ledger, policy):
    rubrics = [
        {"criterion": "Is right.", "points": 3},
        {"criterion": "Is short.", "points": 1},
        {"criterion": "Is rude.", "points": -6},
    ]
    table = {"1": [True, False, None, "error"], "2": [False, True, True, None], "3": [True, False, "error", True]}
    given = {"policy": each(policy), "judge": by_sample(table), "settings": {"rollout.group": 4}}
    return steps(ledger.drive("x", recipe="ruscarl", tasks=[{"prompt": "Why?", "rubrics": rubrics}], **given), 2)[0]


def test_ruscarl_rewards_points_and_trains_on_the_plain_prompt(ledger):
    def policy(request):
        prompt = [7] * 5 if request.guidance else [1]
        tokens = {
            "token_ids": [*prompt, 2, 3],
            "loss_mask": [0] * len(prompt) + [1, 1],
            "logprobs": [0] * len(prompt) + [-9, -9],
        }
        return said("Done.", 1 if number(request) == 2 else None, plain_prompt_ids=[1], **tokens)

    batch = ruscarl(ledger, policy)
    first = batch.samples[0]
    assert rewards(ledger) == [3 / 4, -5 / 4, 1 + 1]
    assert (
        "- Do (+3 points): Is right.\n- Do (+1 points): Is short.\n- Avoid (-6 points): Is rude."
        in first.rollout.guidance
    )
    assert (first.token_ids, first.positions) == ([1, 2, 3], [1, 2])
    assert list(batch.loss(first, [-1, -2], [-1, -2]).gradient) == pytest.approx([-first.advantage / 6] * 2)


def test_ruscarl_will_not_train_on_the_scaffold(ledger):
    batch = ruscarl(ledger, lambda _: said("Done.", token_ids=[1, 2], loss_mask=[0, 1], logprobs=[0, -1]))
    with pytest.raises(BadInput, match="needs plain_prompt_ids"):
        batch.loss(batch.samples[0], [-1], [-1])


def test_online_rubrics_hold_for_one_task_and_step_and_the_extractor_is_not_told_whose_answer_is_whose(
    ledger, judge_server
):
    def answer(request):
        criterion = {"criterion": "Cites.", "weight": 3, "quote": "policy"}
        flawed = [criterion | {"criterion": "Weightless.", "weight": weight} for weight in (0, -1, "much", True, None)]
        return completion({"criteria": [criterion, *flawed]})

    judge_server.answer = answer
    given = {
        "tasks": [{"id": "t", "prompt": "Why?", "rubrics": ["Is right."]}],
        "policy": each(lambda request: said(request.role)),
        "judge": lambda rollout, rubric: rubric.id == "1" or number(rollout) == 15,
        "reflector": LlmReflector(LlmJudge(judge_server.url, "judge")),
    }
    steps(ledger.drive("x", recipe="online-rubrics", **given), 2)
    *pairs, merging = judge_server.requests[:9]
    assert {tuple(request.data("responses")) for request in pairs} == {("policy", "initial"), ("initial", "policy")}
    assert (len(judge_server.requests), len(merging.data("criteria"))) == (18, 8)
    assert rewards(ledger) == rewards(ledger, "2-0000") == [1 / 4] * 15 + [1]
    rows = [(row["id"], row["status"], row["passed"] + row["failed"]) for row in ledger.run().rubrics()]
    assert rows == [("t/1", "active", 32), ("t/cites", "retired", 16), ("t/cites-2", "retired", 16)]
    assert ledger.run().stats()["rubric_scores"]["all_passed"] == 1
    assert ledger.run().replay()["mismatches"] == []


@pytest.mark.parametrize(("recipe", "context"), [("opcd", "Think."), ("gkd", "")])
def test_a_fixed_teacher_needs_no_guided_arm_and_only_opcds_reads_the_memory(ledger, recipe, context):
    given = {
        "tasks": TASKS[:1],
        "policy": each(lambda _: said("Done.", 1.0)),
        "reflector": Adviser(coach=lambda _: "Think."),
    }
    given |= {"judge": lambda: True, "settings": {"teacher": "large", "gate.warmup_steps": 1}}
    first, second = steps(ledger.drive("x", recipe=recipe, **given), 2)
    assert (first.distils, ledger.run().stats(split="probe")["rollouts"]) == (False, 0)
    assert [sample.lesson for sample in second] == [(pytest.approx(0.5, abs=1e-3), context, True)] * 8
