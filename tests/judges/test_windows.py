from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.judges import LlmJudge
from rubricdb.judges.llm.windows import in_windows
from rubricdb.schemas import BadInput, Case, JudgingSettings, Rollout, Rubric, Task

from support.scripted_judge import completion, refusal


@given(st.lists(st.integers(0, 400), min_size=1, max_size=30), st.integers(1000, 3000))
def test_windows_fit_overlap_and_show_every_word(lengths, size):
    texts = [[f"w{n}-{word}." for word in range(length)] for n, length in enumerate(lengths)]
    roles = ["system", *["user", "assistant"] * 15]
    messages = [{"role": role, "content": " ".join(words)} for role, words in zip(roles, texts, strict=False)]
    windows = [[one for one in window if isinstance(one, dict)] for window in in_windows(messages, size)]
    assert max(sum(len(one["content"]) for one in window) for window in windows) <= size + 60  # Marks of cuts.
    shown = {word for window in windows for one in window for word in one["content"].split()}
    assert {word for words in texts for word in words} <= shown
    assert all(earlier[-1] in later for earlier, later in pairwise(windows))


def judged(judge_server, events, answer):
    """The verdict on a transcript of 60 long messages, of which `events` names some by their number."""
    said = [events.get(n, "Nothing happens.").ljust(90, ".") for n in range(2, 61)]
    messages = [{"role": "user", "content": "The task."}, *({"role": "assistant", "content": text} for text in said)]
    judge_server.answer = answer
    case = Case(
        Task(id="t"), Rollout(id="r", task="t", messages=messages), [Rubric(id="a")], style=JudgingSettings(cite=True)
    )
    (assessment,) = LlmJudge(judge_server.url, "m", window_chars=1000, retries=0).assess([case])
    assert all(one.data("transcript")[0]["content"] == "The task." for one in judge_server.requests)
    return assessment.judgements["a"]


def by_what_it_sees(request):
    for outcome in ("error", "fail", "pass"):
        cites = [
            one["n"]
            for one in request.data("transcript")
            if isinstance(one, dict) and one["content"].startswith(outcome)
        ]
        if cites and outcome == "error":
            return refusal(500)
        if cites:
            return completion({"a": {"verdict": outcome, "reason": "Seen.", "cites": cites}})
    return completion({"a": {"applicable": False, "reason": "Not yet."}})


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ({}, ("not_applicable", "Not yet.")),
        ({5: "pass"}, ("pass", "Seen. [M5]")),
        ({5: "pass", 30: "fail", 59: "pass"}, ("fail", "Seen. [M30]")),
        ({5: "pass", 30: "error", 59: "pass"}, ("error", "HTTP 500: Try later.")),
    ],
)
def test_one_verdict_comes_of_the_windows(judge_server, events, expected):
    assert judged(judge_server, events, by_what_it_sees)[:2] == expected


def test_a_window_is_told_what_the_earlier_ones_found(judge_server):
    judged(judge_server, {5: "pass"}, by_what_it_sees)
    first, *_, last = judge_server.requests
    assert first.data("earlier") == []
    assert last.data("earlier") == [{"id": "a", "so_far": "pass", "notes": ["Seen. [M5]", "Not yet."]}]
    assert "window {0} of {0}".format(len(judge_server.requests)) in last.prompt


def test_a_transcript_is_shortened_or_split_and_not_both():
    with pytest.raises(BadInput, match="give one"):
        LlmJudge("http://127.0.0.1:1/v1", "m", window_chars=1000, max_transcript_chars=1000)
