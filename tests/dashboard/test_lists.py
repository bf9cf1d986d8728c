"""The lists of rubrics and rollouts, and transcripts, without a browser."""

import pytest

from rubricdb.ledger.reports.paging import Page
from rubricdb.ledger.reports.rubric_list import RubricSearch, count_rubrics, list_rubrics
from rubricdb.ledger.reports.searching import Search, count_matches, result_of, search_rollouts
from rubricdb.schemas.errors import BadInput

from support import toy
from support.pages import rows_of, scope_of, shown, text_of

FIELDS = ("id", "version", "status", "criterion", "passed", "failed", "pass_rate")


def assert_listed_as_reported(ledger, **within):
    reported = [row for row in ledger.run("toy").rubrics(**within) if not row["superseded"]]
    listed = list_rubrics(scope_of(ledger, **within), RubricSearch(), Page(99, sort="id"))
    assert [[row[name] for name in FIELDS] for row in listed] == [[row[name] for name in FIELDS] for row in reported]
    return [(row["id"], row["version"], row["status"]) for row in listed]


def test_the_list_of_rubrics_is_the_reports_whoever_changed_the_pool(ledger):
    rubrics = [toy.PAIR, {"id": "kind", "criterion": "Is kind."}, {"id": "easy", "criterion": "Is easy."}]
    driver = toy.drive(ledger, {"lifecycle.min_applicable": 1}, rubrics=rubrics, judge=lambda rollout: True)
    toy.train(driver, 1)
    run = ledger.run()
    for _ in driver.batches(2):  # The rule retires all three at this step's end, and a person gets in before it.
        run.revise_rubric("kind", "Is very kind.", reason="Vague.")
        driver.finish_step(loss=0.0)
    run.add_rubric("new", "Is new.", reason="Missing.")
    run.reinstate_rubric("tidy", reason="Too soon.")
    expected = [("easy", 1, "retired"), ("kind", 2, "active"), ("new", 1, "active"), ("tidy", 1, "active")]
    assert assert_listed_as_reported(ledger) == expected
    assert {status for *_, status in assert_listed_as_reported(ledger, at_step=1)} == {"active"}
    assert count_rubrics(scope_of(ledger), RubricSearch("VERY k", "active")) == 1


@pytest.fixture
def recorded(ledger):
    rewards = {"a": 1, "b": 0.5, "c": 0, "d": None}
    rollouts = [{"id": id_, "task": f"t{n % 2}", "step": n + 1, "reward": rewards[id_]} for n, id_ in enumerate("abcd")]
    outcomes = {("first", "x"): "ac", ("first", "y"): "c", ("second", "x"): "b"}
    verdicts = [
        {"rollout": id_, "rubric": rubric, "judge": judge, "outcome": id_ not in failing}
        for (judge, rubric), failing in outcomes.items()
        for id_ in rewards
    ]
    ledger.run("toy").record(rollouts, verdicts, rubrics=[{"id": "y", "criterion": "Own.", "task": "t0"}])
    ledger.flush()
    return ledger


def test_filters_and_orders_of_rollouts(recorded):
    scope = scope_of(recorded)

    def ids(sort=None, descending=False, **search):
        found = search_rollouts(scope, Search(**search), Page(9, 0, sort, descending))
        assert count_matches(scope, Search(**search)) == len(found)
        return "".join(row["id"] for row in found)

    assert [ids(), ids(task="t1"), ids(min_reward=0, max_reward=0.5), ids(first_step=2, last_step=3)] == [
        "dcba",
        "db",
        "cb",
        "cb",
    ]
    assert [ids(outcome="fail"), ids(outcome="fail", judge="second"), ids(ids=("a", "d")), ids(ids=())] == [
        "ca",
        "b",
        "da",
        "",
    ]
    assert [ids("reward"), ids("reward", True), ids("failed", True), ids("result")] == ["cbad", "abcd", "cadb", "cbda"]
    assert ids("failed", True, judge="second")[0] == "b"
    with pytest.raises(BadInput, match="cannot be sorted"):
        ids("commit")


def test_a_recorded_runs_rubrics_and_a_name_that_it_lacks(recorded):
    recorded.run("toy").retire_rubric("x", reason="Enough.")
    assert assert_listed_as_reported(recorded) == [("x", 1, "retired"), ("y", 1, "active")]
    assert [row["id"] for row in rows_of(shown(page="rubrics", task="t0"))] == ["y"]
    assert "has no rubric" in text_of(shown(page="rollouts", rubric="z"))
    assert "has no task" in text_of(shown(page="rollouts", task="t9"))


@pytest.mark.parametrize(
    ("error", "reward", "passed", "failed", "expected"),
    [
        (None, 1.0, 0, 3, "success"),
        (None, 0.4, 3, 0, "partial"),
        (None, -1.0, 0, 0, "failure"),
        (None, None, 2, 0, "success"),
        (None, None, 0, 2, "failure"),
        (None, None, 0, 0, None),
        ("The sandbox died.", None, 2, 0, "broken"),
    ],
)
def test_a_rollouts_result_in_a_word(error, reward, passed, failed, expected):
    assert result_of(error, reward, passed, failed) == expected


def test_a_transcript_past_the_limit_keeps_its_cited_and_last_messages_and_odd_json_is_shown(ledger):
    messages = [{"role": "user", "content": f"Line {n}."} for n in range(1, 1010)]
    messages[0] = {"role": "tool", "content": '["half \\ud800"]'}
    messages[1] = {"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": '{"q": '}}, "g()"]}
    verdict = {"rollout": "r", "rubric": "x", "outcome": "fail", "reason": "See [M1005]."}
    ledger.run("toy").record([{"id": "r", "task": "t", "messages": messages}], [verdict])
    ledger.flush()
    text = text_of(shown(page="rollouts", rollout="r"))
    assert [n for n in range(999, 1010) if f"Line {n}." in text] == [999, 1000, 1005, 1009]
    assert "only the cited messages and the last" in text and "half ?" in text and "g()" in text


def test_an_empty_list_leads_to_the_split_that_has_its_rows(ledger):
    rollouts = [{"id": "r", "task": "t"}, {"id": "e", "task": "u", "split": "eval"}]
    ledger.run("toy").record(rollouts, [{"rollout": "e", "rubric": "x", "outcome": "fail"}])
    ledger.flush()
    assert "None in this split. 1 rubric in eval" in text_of(shown(page="rubrics"))
    assert "None in this split. 1 rollout in eval" in text_of(shown(page="rollouts", task="u"))
    assert "← Rollouts Run &#39;toy&#39; has no" in text_of(shown(page="rollouts", rollout="gone"))


def test_long_ids_that_start_alike_are_shown_by_their_ends(ledger):
    ids = [f"deployment-health-validator__{end}" for end in ("A5u", "Bq7")]
    ledger.run("toy").record([{"id": id_, "task": "deployment-health-validator"} for id_ in ids])
    ledger.flush()
    rows = rows_of(shown(page="rollouts", sort="id"))
    assert [row["id"] for row in rows] == ["…h-validator__A5u", "…h-validator__Bq7"]
    assert rows[0]["task"] == "deployment-health-validator"


def test_a_long_system_prompt_is_folded_and_a_users_message_of_that_length_is_not(ledger):
    messages = [{"role": "system", "content": "Obey. " * 200}, {"role": "user", "content": "Help. " * 201}]
    ledger.run("toy").record([{"id": "r", "task": "t", "messages": messages}])
    ledger.flush()
    text = text_of(shown(page="rollouts", rollout="r"))
    assert "System 1,200 characters" in text and "User Help." in text
