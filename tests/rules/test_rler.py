"""RLER's rules, with its worked examples under their numbers."""

import pytest

from rubricdb.judges import LlmJudge, LlmReflector
from rubricdb.schemas import Episode

from support.acting import Adviser, by_sample, calling, each, number, said, steps
from support.scripted_judge import completion, refusal

SCORES = {
    "a": [1, 1, 1, 1],
    "b": [1, 0, 1, 0],
    "c": [1, 0.5, 1, 1],
    "d": [1, 0, 0, 0],
    "e": [0.5, 0, 0.5, 0],
    "f": [1, 0.5, 0, 0.5],
    "g": [0, 0, 0.5, 0],
}


def proposing(*names):
    items = [{"title": name, "description": f"Is {name}.", "weight": -1 if "bad" in name else 1} for name in names]
    return Adviser(contrast=lambda request: items)


def drive(ledger, judge, reflector, rubrics=(), policy=lambda request: said(str(number(request))), **settings):
    given = {
        "policy": each(policy),
        "judge": judge,
        "reflector": reflector,
        "settings": {"rollout.group": 4} | settings,
    }
    return ledger.drive("x", recipe="rler", tasks=[{"id": "t", "prompt": "Why?", "rubrics": list(rubrics)}], **given)


def statuses(ledger):
    return {row["id"].removeprefix("t/"): row["status"] for row in ledger.run().rubrics()}


def test_1_a_fault_is_rated_as_described_and_logged_as_desired(ledger, judge_server):
    ratings = [[2, 1, 0], [2, 0, 2], [2, 2, 0], [2, 1, 1]]

    def answer(request):
        if request.data("existing") is not None:
            return completion({"positive_rubrics": [], "negative_rubrics": [{"title": "Rude", "description": "2"}]})
        return completion({"score": ratings[int(request.data("response")[0])][int(request.data("description")[0])]})

    judge_server.answer, judge = answer, LlmJudge(judge_server.url, "judge")
    (batch,) = steps(drive(ledger, judge, LlmReflector(judge), ["0", "1"]), 1)
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"] == [0.75, 0, 1, 0.5]
    assert [sample.advantage for sample in batch] == pytest.approx([0.5071, -1.5213, 1.1832, -0.1690], abs=1e-4)
    logged = ledger.sql("SELECT score, outcome FROM verdicts WHERE rubric = 't/rude' ORDER BY rollout").rows()
    assert logged == [(1, "pass"), (0, "fail"), (1, "pass"), (0.5, "fail")]
    assert (len(judge_server.requests), statuses(ledger)) == (1 + 12, dict.fromkeys(["1", "2", "rude"], "active"))


def pruned(ledger, scores):
    (batch,) = steps(drive(ledger, by_sample(scores), proposing(*scores), **{"lifecycle.max_added": 7}), 1)
    assert ledger.run().replay()["mismatches"] == []
    return batch, [id_ for id_, status in statuses(ledger).items() if status == "retired"]


def test_2_no_spread_and_the_sixth_retire_and_why_says_that_it_is_not_mastery(ledger):
    batch, retired = pruned(ledger, SCORES)
    whys = {id_: ledger.run().why(f"t/{id_}") for id_ in SCORES}
    assert [64 * why.decisions[-1].evidence["variance"] for why in whys.values()] == [0, 16, 3, 12, 4, 8, 3]
    assert [(id_, whys[id_].decisions[-1].cause) for id_ in retired] == [("a", "no spread"), ("g", "outside the top 5")]
    assert "says nothing of mastery: in group 1-0000, 0 of 4 passed" in str(whys["g"])
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"][0] == 5.5 / 7 and len(batch) == 4


def test_3_a_rubric_with_an_error_stays_takes_no_place_and_leaves_every_reward_of_its_group(ledger):
    _, retired = pruned(ledger, SCORES | {"b": [1, 0, "error", 0]})
    assert (retired, ledger.run().why("t/b").decisions[-1].cause) == (["a"], "unjudged")
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"][0] == 4.5 / 6


def test_3_an_outage_retires_nothing_and_trains_nothing(ledger):
    batch, retired = pruned(ledger, {id_: ["error"] * 4 for id_ in SCORES})
    assert (len(batch), retired) == (0, [])


def test_evolved_rubrics_outlive_a_restart_and_no_description_comes_twice(ledger):
    judge = by_sample({"1": SCORES["a"], "a": SCORES["a"], "bad": SCORES["b"], "c": SCORES["c"]})
    steps(drive(ledger, judge, proposing("a", "bad"), ["Is polite."]), 1)
    steps(drive(ledger, judge, proposing("A", "bad", " POLITE", "c"), ["Is polite."]), 2)
    assert statuses(ledger) == {"1": "active", "a": "retired", "bad": "active", "c": "active"}
    assert [row["passed"] for row in ledger.run().rubrics()] == [8, 4, 4, 3]


def test_a_task_that_a_refill_brings_again_is_pruned_on_all_its_rollouts(ledger):
    def judge(rollout):
        return rollout.id != "1-0000-0"

    steps(drive(ledger, judge, proposing("a"), gate={"name": "refill", "max_rounds": 2}), 1)
    assert ledger.run().why("t/a").decisions[-1].evidence["scores"] == [0] + [1] * 7


def test_five_are_taken_positives_first_and_none_is_asked_for_while_ten_are_active(ledger):
    asked = []

    def contrast(request):
        asked.append(len(request.rubrics))
        return proposing("bad", *(f"n{len(asked)}{n}" for n in range(6))).contrast(request)

    steps(drive(ledger, lambda: "error", Adviser(contrast=contrast)), 3)
    assert asked == [0, 5] and len(statuses(ledger)) == 10 and "bad" not in statuses(ledger)


@pytest.mark.parametrize("reply", [completion("No."), completion({"positive_rubrics": "many"}), refusal(400)])
def test_a_bad_reply_adds_nothing_and_a_grade_out_of_range_is_an_error(ledger, judge_server, reply):
    judge_server.answer = lambda request: completion({"score": 3}) if request.data("response") else reply
    judge = LlmJudge(judge_server.url, "judge", retries=0, max_error_rate=1)
    steps(drive(ledger, judge, LlmReflector(judge), ["Is polite."]), 1)
    assert [(row["id"], row["errors"]) for row in ledger.run().rubrics()] == [("t/1", 4)]


def test_transcripts_that_are_too_long_give_way_to_final_answers(ledger, judge_server):
    found = completion({"positive_rubrics": [{"title": "Short", "description": "Is short."}]})
    judge_server.answers_in_turn(refusal(400, "This exceeds the context length."), found)
    reflector = LlmReflector(LlmJudge(judge_server.url, "judge"))
    steps(drive(ledger, lambda: True, reflector, policy=lambda _: calling([("search", {})], "Tea.")), 1)
    whole, answers = (request.data("responses") for request in judge_server.requests)
    assert (whole[0][1]["content"], answers, [*statuses(ledger)]) == ("Found.", ["Tea."] * 4, ["short"])


def test_no_final_answer_is_rated_0_with_no_call_and_the_environments_terms_are_weighed(ledger):
    def policy(request):
        unanswered = Episode(messages=calling([("search", {})]).messages[:2], terms={"search": 1})
        return said("Tea.", terms={"format": 0.5}) if number(request) else unanswered

    def judge(rollout):
        return 0.5 if rollout.answer else 1 / 0

    weights = {"reward.rubric_weight": 0.6, "reward.terms": {"format": 0.2, "search": 0.2}}
    steps(drive(ledger, judge, proposing("a", "bad"), policy=policy, **weights), 1)
    assert ledger.run().why("1-0000").decisions[-1].evidence["rewards"] == [0.2, 0.1, 0.1, 0.1]
    assert [(one["score"], one["judge"]) for one in ledger.run().show("1-0000-0")["verdicts"]] == [
        (0, "built-in"),
        (1, "built-in"),
    ]
