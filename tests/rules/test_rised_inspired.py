"""The rules of the RISED-inspired recipe, with their worked examples under their numbers."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest

from rubricdb.judges import LlmJudge
from rubricdb.ledger.rules.gates.profile import choices, mean_profile, profile_of
from rubricdb.ledger.rules.losses import distilled
from rubricdb.schemas import Rubric

from support.acting import by_sample, each, number, said, steps

PROFILES = [
    dict(zip("xyz", map(Fraction, one.split()), strict=True)) for one in ("1 0 0", "1 1/2 0", "1 1/2 0", "0 0 1")
]


def drive(ledger, judge, weights, environments="a", **settings):
    tasks = [{"id": f"{name}{n}", "prompt": f"{name} {n}", "environment": name} for n, name in enumerate(environments)]
    rubrics = [{"id": id_, "criterion": f"Does {id_}.", "weight": weight} for id_, weight in weights.items()]
    given = {"tasks": tasks, "rubrics": rubrics, "policy": each(lambda _: said("No.", 0.0)), "judge": judge}
    return ledger.drive("x", recipe="rised-inspired", settings=settings, **given)


def test_1_the_likest_is_picked_first_and_its_twin_last():
    whole = mean_profile(PROFILES)
    assert list(whole.values()) == [Fraction(3, 4), Fraction(1, 4), Fraction(1, 4)]

    def scores(picked):
        return [str(one.likeness - one.overlap / 2) for one in choices(PROFILES, whole, picked, Fraction(1, 2))]

    assert (scores(0), scores(1)) == (["1/2", "4/7", "4/7", "1/8"], ["1/6", "4/7", "1/14", "1/8"])
    assert [one.rank for one in choices(PROFILES, whole, 3, Fraction(1, 2))] == [2, 1, None, 3]


def test_1_through_the_ledger(ledger):
    def judge(rollout, rubric):
        return number(rollout) < 2 * PROFILES[int(rollout.group[-1])][rubric.id]

    (batch,) = steps(drive(ledger, judge, dict.fromkeys("xyz", 1), "aaaa", rollout={"batch": 2, "group": 2}), 1)
    assert [ledger.run().why(f"1-000{n}").details["rank"] for n in range(4)] == [2, 1, None, None]
    assert {sample.rollout.group for sample in batch} == {"1-0000", "1-0001"}


def test_a_profile_counts_a_fault_as_present_when_it_fails_and_leaves_errors_out():
    rubrics = [Rubric(id="merit"), Rubric(id="fault", weight=-1), Rubric(id="unknown")]
    outcomes = zip(["pass", "not_applicable", "error"], ["fail", "fail", "pass"], ["error"] * 3, strict=True)
    verdicts = [{(rubric.id, 1): one for rubric, one in zip(rubrics, row, strict=True)} for row in outcomes]
    assert profile_of(verdicts, rubrics) == {"merit": Fraction(1, 2), "fault": Fraction(2, 3)}


def test_2_a_group_with_equal_rewards_learns_from_its_rarest_merits(ledger):
    passes = {"z": [True] * 8, "y": [False] * 8, "x": [True] * 2 + [False] * 6, "fault": [False] * 8}
    (batch,) = steps(drive(ledger, by_sample(passes), {"z": 1, "y": 1, "x": 1, "fault": -1}), 1)
    ((advantage, lesson),) = {(sample.advantage, sample.lesson) for sample in batch}
    assert (advantage, lesson) == (0, (0.1, "Show these behaviours:\n- Does x.\n- Does z.", False))
    assert distilled(advantage, lesson.weight, np.array(-2), np.array(-0.5), 10) == pytest.approx(0.15)


def test_3_recurring_faults_steer_the_last_half_of_their_own_environments_groups(ledger):
    counts = {"p": (4, 12, 0), "q": (3, 13, 0), "r": (5, 1, 10), "s": (6, 2, 0)}
    table = {id_: [False] * f + [True] * p + ["error"] * e + [None] * 16 for id_, (f, p, e) in counts.items()}

    def judge(task, rollout, rubric):
        is_counted = task.environment == "a" and rollout.step == 1
        return by_sample(table)(rollout, rubric) if is_counted else rollout.arm == "plain" and None

    batches = steps(drive(ledger, judge, dict.fromkeys(counts, -1), "ab", rollout={"group": 16}), 7)
    guided = [[(s.rollout.task, number(s.rollout)) for s in batch if s.rollout.arm == "guided"] for batch in batches]
    assert guided == [[], *[[("a0", n) for n in range(8, 16)]] * 5, []]
    assert {sample.rollout.guidance for sample in batches[1]} == {None, "Avoid these mistakes:\n- Does s.\n- Does p."}
    assert ledger.run().replay()["mismatches"] == []


def test_environments_take_turns_whatever_their_sizes(ledger):
    steps(drive(ledger, lambda: True, {"x": 1}, "aabbbbcccccccc", rollout={"batch": 2, "group": 2}), 6)
    tasks = Counter(row["task"] for row in ledger.run().rollouts())
    assert sorted(Counter((task[0], count // 2) for task, count in tasks.items()).items()) == [
        (("a", 4), 2),
        (("b", 2), 4),
        (("c", 1), 8),
    ]


def test_a_model_that_judges_sees_no_reward_and_is_told_which_rubrics_are_faults(ledger, judge_server):
    steps(drive(ledger, LlmJudge(judge_server.url, "judge"), {"x": 1, "y": -1}, rollout={"group": 2}), 1)
    request = judge_server.requests[0]
    assert (request.data("verifier"), ["fault" in one for one in request.data("rubrics")]) == (
        [{"cut_off": False}],
        [False, True],
    )
