import pytest

from rubricdb.judges import LlmJudge
from rubricdb.schemas import BadInput, Rollout

from support.scripted_judge import completion, verdicts

REPLIES = {"Please wait.": "pass", "Kindly wait.": "pass", "Thanks.": "pass", "Go away, please.": "fail", "No.": "fail"}


def by_the_words_of_the_criterion(request):
    (rubric,) = request.data("rubrics")
    reply = request.data("transcript")[-1]["content"].casefold()
    return completion(
        verdicts(request, "pass" if any(word in reply for word in rubric["criterion"].split()) else "fail")
    )


@pytest.fixture
def judge(judge_server):
    judge_server.answer = by_the_words_of_the_criterion
    return LlmJudge(judge_server.url, "m")


@pytest.fixture
def run(ledger, judge):
    run = ledger.run("logged")
    run.record(
        [Rollout(id=text, task="t", messages=[{"role": "assistant", "content": text}]) for text in [*REPLIES, "Hm."]]
    )
    run.grade(judge, [{"id": "polite", "criterion": "please"}])
    return run


def test_a_wording_is_held_against_the_labels_and_changes_nothing(run, judge):
    with pytest.raises(BadInput, match="No person has"):
        run.try_rubric("polite", judge, "wait")
    for id_, label in REPLIES.items():
        run.set_verdict(id_, "polite", label, reason="Read it.", by="ann")
    before = (run.rubrics("main"), run.history(), run.stats())
    result = run.try_rubric("polite", judge, "kindly thanks")
    figures = [
        [result[side][name] for name in ("agreement", "sensitivity", "specificity")]
        for side in ("current", "candidate")
    ]
    assert figures == [[2 / 5, 1 / 3, 1 / 2], [4 / 5, 2 / 3, 1]]
    assert [result[name] for name in ("labels", "mended", "broken", "requests")] == [5, 3, 1, 5]
    assert {one["rollout"]: one["candidate"] for one in result["changed"]} == {
        "Please wait.": "fail",
        "Kindly wait.": "pass",
        "Thanks.": "pass",
        "Go away, please.": "fail",
    }
    assert (run.rubrics("main"), run.history(), run.stats()) == before
    with pytest.raises(BadInput, match="would change"):
        run.try_rubric("polite", judge, "please")
    run.revise_rubric("polite", "kindly thanks", reason="Better.")
    later = run.try_rubric("polite", judge, "wait thanks")
    assert (later["current"]["agreement"], later["candidate"]["agreement"], later["requests"]) == (4 / 5, 1, 10)
