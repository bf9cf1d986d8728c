"""The skill library's rules, with its worked examples under their numbers."""

import json

import pytest

from rubricdb.ledger.rules.guidance.likelihood import softmax
from rubricdb.ledger.rules.lifecycles.tiers import Entry, upkeep
from rubricdb.schemas import BadInput
from rubricdb.schemas.parts import TiersLifecycle
from rubricdb.schemas.skill_card import trimmed_card

from support.acting import each, number, said, steps


def card(name, **fields):
    return {"skill_name": name, "key_insight": "Look.", "method": ["Look.", "Leap."]} | fields


def drive(ledger, scores, right=lambda request: number(request) < 3, writes=dict, judge=None, rubrics=(), **settings):
    def policy(request):
        return said(json.dumps(writes())) if request.role == "writer" else said("Done.", right(request))

    def scorer(requests):
        return [[[scores.get(json.loads(text)["skill_name"], -50) / 2] * 2 for text in one.texts] for one in requests]

    settings = {"rollout.group": 4, "guidance": {"warmup_steps": 0, "explore": 0, "plain_share": 0.5}} | settings
    given = {"policy": each(policy), "scorer": scorer, "skills": map(card, scores), "judge": judge, "rubrics": rubrics}
    return ledger.drive("x", recipe="skill-library", tasks=["Sum."], eval_tasks=["Add."], settings=settings, **given)


def shown(ledger, **within):
    return ["".join(row["skills"]) for row in ledger.run().rollouts(**within)]


def test_1_the_likeliest_is_shown_to_all_but_the_last_and_to_every_held_out_rollout(ledger):
    driver = drive(ledger, {"b": -2, "a": -1, "c": -3}, **{"rollout.group": 8, "guidance.plain_share": 0.25})
    (batch,) = steps(driver, 1)
    chances = ledger.run().why("1-0000").decisions[1].evidence["probabilities"]
    assert chances == pytest.approx({"a": 0.6652, "b": 0.2447, "c": 0.0900}, abs=1e-4)
    rollout = batch.samples[0].rollout
    assert (rollout.guidance[:24], rollout.guidance[-2:], rollout.placement) == (
        'SKILL:{"skill_name":"a",',
        "}\n",
        "question",
    )
    driver.evaluate()
    assert (shown(ledger), shown(ledger, split="eval")) == (["a"] * 6 + [""] * 2, ["a"] * 4)


def test_1_a_group_is_plain_where_no_skill_leads_by_enough(ledger):
    steps(drive(ledger, {"a": -1} | {f"s{n}": -2 for n in range(9)}), 1)
    chosen = ledger.run().why("1-0000").decisions[1]
    assert (max(chosen.evidence["probabilities"].values()), shown(ledger)) == (
        pytest.approx(0.2320, abs=1e-4),
        [""] * 4,
    )
    assert softmax([1.5775] + [0] * 9, 1)[0] < 0.35 < softmax([1.5785] + [0] * 9, 1)[0]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, "a"), ({"guidance.per_token": True}, ""), ({"guidance.warmup_steps": 1}, "")],
)
def test_a_mean_per_token_and_the_warm_up_keep_a_group_plain(ledger, settings, expected):
    steps(drive(ledger, {"a": -1} | {f"s{n}": -3 for n in range(9)}, **settings), 1)
    assert shown(ledger)[0] == expected


def test_ties_go_to_the_higher_utility_and_then_the_older(ledger):
    scores = {"a": -1, "b": -1}
    driver = drive(
        ledger,
        scores,
        lambda one: one.split == "probe" or number(one) == 3,
        lambda: card("new"),
        **{"guidance.min_probability": 0},
    )
    scores["new"] = -1
    steps(driver, 2)
    assert shown(ledger)[::4] == ["a", "new"]


def test_some_rollouts_explore(ledger):
    steps(drive(ledger, {"a": -1, "b": -9}, **{"rollout.group": 400, "guidance.explore": 0.5}), 1)
    assert shown(ledger).count("b") == pytest.approx(50, abs=15)


@pytest.mark.parametrize(
    ("scores", "right", "rewards", "advantages"),
    [
        ({"a": -1}, 3, [2, 2, 1, 0], [0.9045, 0.9045, -0.3015, -1.5076]),
        ({"a": -1}, 2, [2, 2, 0, 0], [1, 1, -1, -1]),
        ({}, 2, [1, 1, 0, 0], [1, 1, -1, -1]),
    ],
)
def test_2_right_with_a_skill_earns_2_and_the_rollout_keeps_the_verifiers_reward(
    ledger, scores, right, rewards, advantages
):
    (batch,) = steps(drive(ledger, scores, lambda request: number(request) < right), 1)
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"] == rewards
    assert [sample.advantage for sample in batch] == pytest.approx(advantages, abs=1e-4)
    assert ledger.run().stats()["mean_reward"] == right / 4


def test_a_rubric_as_the_verifier_is_right_when_it_passes_even_if_it_is_a_fault(ledger):
    given = {"judge": lambda rollout: [True, False, "error", True][number(rollout)], "reward.verifier": "wrong"}
    steps(drive(ledger, {"a": -1}, lambda _: None, rubrics=[{"criterion": "Wrong.", "weight": -1}], **given), 1)
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"] == [2, 0, 1]


def test_3_utility_follows_the_rewards_of_dropped_groups_too(ledger):
    steps(drive(ledger, {"a": -1}, lambda request: request.step < 3), 3)
    why = ledger.run().why("a")
    assert [moment.evidence["utility"] for moment in why.decisions] == [0, 0.2, 0.38, 0.342]
    assert (why.details["uses"], ledger.run().why("3-0000").status) == (3, "dropped")


def test_4_a_newcomer_evicts_the_worst_and_the_reservoirs_best_comes_back():
    entries = [
        Entry("a", "cache", 0.6),
        Entry("b", "cache", 0.1),
        Entry("c", "reservoir", 0.55),
        Entry("d", "cache", 0.5),
    ]
    changes = [(change.entry.id, change.entry.tier) for change in upkeep(entries, TiersLifecycle(cache=2))]
    assert changes == [("b", "reservoir"), ("c", "cache"), ("d", "reservoir")]
    assert [entry.tier for entry in entries] == ["cache", "reservoir", "cache", "reservoir"]


def test_unused_skills_below_the_cutoff_go_and_then_the_lowest_until_there_is_room():
    entries = [Entry(f"s{n}", "reservoir", n, uses=n == 0) for n in range(30)]
    changes = [(change.entry.id, change.cause) for change in upkeep(entries, TiersLifecycle(reservoir=28))]
    assert changes == [("s1", "unused, and below the cutoff"), ("s0", "the reservoir was full")]


def test_why_tells_how_a_skill_was_written_tried_moved_and_deleted(ledger):
    names = iter(["First Idea", "first_idea", "second", "third", "first_idea"])

    def right(request):
        return request.step != 1 if request.split == "probe" else number(request) == 3

    steps(drive(ledger, {}, right, lambda: card(next(names)), lifecycle={"cache": 1, "reservoir": 1}), 5)
    why = ledger.run().why("first_idea")
    assert [(moment.step, moment.action) for moment in why.decisions] == [
        (1, "add"),
        (2, "keep"),
        (3, "keep"),
        (3, "move"),
        (4, "delete"),
    ]
    for text in ("utility -1: written from 1-0000-3; its trial was wrong", "cache to reservoir", "second has 0.5"):
        assert text in str(why)
    assert ledger.run().why("first_idea-2").decisions[0].evidence["utility"] == 0.5
    assert (ledger.run().stats(split="probe")["rollouts"], ledger.run().replay()["mismatches"]) == (4, [])


@pytest.mark.parametrize(
    "item",
    [
        card(""),
        card("a", key_insight=" "),
        card("a", method=["One."]),
        card("a", method="ab"),
        card("a", problem_type="x" * 340),
    ],
)
def test_a_skill_that_will_not_do_is_rejected(item):
    assert trimmed_card(item) is None


def test_long_fields_and_extra_steps_are_cut():
    cut = trimmed_card(card("n" * 50, key_insight="k" * 200, method=["m" * 120, "b", "c", "d"]))
    assert (len(cut.skill_name), len(cut.key_insight), [len(step) for step in cut.method]) == (40, 160, [100, 1, 1])


def test_a_score_that_is_not_a_number_is_refused(ledger):
    with pytest.raises(BadInput, match="finite logprobs"):
        steps(drive(ledger, {"a": float("nan")}), 1)
