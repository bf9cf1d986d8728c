from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import ValidationError

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ingest.recording.by_column import rollouts_by_column, verdicts_by_column
from rubricdb.ledger.log.blocks import to_table
from rubricdb.ledger.projections.database import Database
from rubricdb.ledger.projections.index import Place
from rubricdb.schemas import BadInput, Conflict, Rollout, Verdict
from rubricdb.schemas.values import to_json

ROWS = 70
USUAL = {
    "rollout": st.sampled_from(["r1", "r2", "é"]),
    "rubric": st.sampled_from(["a", "b"]),
    "outcome": st.sampled_from(["pass", "fail", "not_applicable", "error"]),
}
OPTIONAL = {
    "judge": st.sampled_from(["main", "human:kim", None]),
    "version": st.sampled_from([1, 2, None]),
    "score": st.sampled_from([0.0, 0.9, 1.0, None]),
    "reason": st.none() | st.text(max_size=5),
    "second_opinion": st.none() | st.booleans(),
}
ODD = st.sampled_from(
    [None, "", "x" * 1001, "\ud800", "Pass", 0, 1, -1, 2**31, 2**70, 1.5, float("nan"), True, b"a", [1]]
)
USUAL_ROWS = st.lists(st.fixed_dictionaries(USUAL, optional=OPTIONAL), min_size=1, max_size=4)


def row_by_row(rows):
    return to_table(Verdict, [Verdict(**{k: v for k, v in row.items() if v is not None}) for row in rows])


def filled(rows):
    return [dict(rows[number % len(rows)]) for number in range(ROWS)]


@given(USUAL_ROWS)
def test_usual_dicts_and_frames_give_the_table_of_their_objects(rows):
    rows = filled(rows)
    assert verdicts_by_column(rows) == verdicts_by_column(pl.DataFrame(rows)) == row_by_row(rows)


@given(USUAL_ROWS, st.sampled_from([*Verdict.model_fields, "typo"]), ODD, st.sampled_from([1, ROWS]))
def test_an_odd_value_is_taken_as_pydantic_takes_it_or_left_to_it(rows, name, value, times):
    rows = filled(rows)
    for row in rows[:times]:
        row[name] = value
    if (table := verdicts_by_column(rows)) is not None:
        assert table == row_by_row(rows)


@pytest.mark.parametrize(
    "column",
    [
        pl.Series("outcome", [True, False] * 35),
        pl.Series("outcome", ["pass", "fail"] * 35, pl.Categorical),
        pl.Series("outcome", ["pass", "fail"] * 35, pl.Enum(["fail", "pass"])),
        pl.Series("rollout", range(ROWS), pl.UInt8),
        pl.Series("score", [0.5, None] * 35, pl.Float32),
        pl.Series("score", [0, 1] * 35),
        pl.Series("judge", ["main", None] * 35, pl.Categorical),
    ],
    ids=lambda column: f"{column.name} as {column.dtype}",
)
def test_a_frames_other_types_need_no_objects_either(column):
    frame = pl.DataFrame(filled([{"rollout": "r", "rubric": "a", "outcome": "pass"}])).with_columns(column)
    assert verdicts_by_column(frame) == row_by_row(frame.to_dicts())


ROLES = st.sampled_from(["user", "assistant", None])
MESSAGE = st.fixed_dictionaries({"role": ROLES, "content": st.none() | st.text()})
ROLLOUT_ROWS = st.lists(
    st.fixed_dictionaries(
        {"id": st.sampled_from(["a", "é"]), "task": st.just("t"), "messages": st.lists(MESSAGE, max_size=3)},
        optional={"reward": st.none() | st.floats(-1, 1), "step": st.integers(1, 9), "error": st.text(max_size=3)},
    ),
    min_size=1,
    max_size=4,
)
TRANSCRIPT = {"messages": pl.List(pl.Struct({"role": pl.String, "content": pl.String}))}


def rollouts_row_by_row(frame):
    return to_table(Rollout, [Rollout(**{k: v for k, v in row.items() if v is not None}) for row in frame.to_dicts()])


@given(ROLLOUT_ROWS)
@example([{"id": "a", "task": "t", "messages": [{"role": "assistant", "content": '\x00\x1f\x7f\u2028é👋\\/"\b\n'}]}])
def test_a_frame_of_rollouts_gives_the_table_of_their_objects(rows):
    frame = pl.DataFrame(filled(rows), schema_overrides=TRANSCRIPT)
    for given_frame in (frame[3:], frame.drop("messages"), pl.concat([frame[:9], frame[9:]], rechunk=False)):
        assert rollouts_by_column(given_frame) == rollouts_row_by_row(given_frame)


@pytest.mark.parametrize(
    "odd",
    [
        {"step": 0},
        {"reward": float("nan")},
        {"id": ""},
        {"messages": None},
        {"messages": [None]},
        {"messages": "text"},
        {"messages": [{"role": "assistant", "content": "", "tool_calls": "counts as generated"}]},
        {"messages": [{"role": "assistant", "content": 1.5}]},
        {"prompt_messages": 1},
        {"typo": 1},
    ],
    ids=str,
)
def test_an_unusual_frame_of_rollouts_is_left_to_pydantic(odd):
    assert rollouts_by_column(pl.DataFrame(filled([{"id": "a", "task": "t"} | odd]))) is None


def test_frames_of_rollouts_keep_the_runs_rules_and_their_order(folder):
    def frame(prefix, reward=1.0):
        return pl.DataFrame({"id": [f"{prefix}{number}" for number in range(ROWS)], "task": "t", "reward": reward})

    with Ledger.open(folder) as ours, Ledger.open(folder) as theirs:
        run = ours.run("x")
        run.record(frame("a"))
        run.record(verdicts=[Verdict(rollout="a1", rubric="k", outcome=True)])
        with pytest.raises(Conflict, match="'a0', with reward"):
            run.record(frame("a", 0.0))
        run.record([Rollout(id="object", task="t")])
        run.record(pl.concat([frame("b"), frame("b")]))
        run.flush()
        run.record(frame("c"))
        theirs.run("x").record([Rollout(id="c0", task="t", reward=1.0), Rollout(id="c1", task="other")])
        theirs.flush()
        with pytest.raises(Conflict, match="'c1', with task"):
            run.flush()
        run.record(frame("a"))
        expected = [*frame("a")["id"], "object", *frame("b")["id"], *frame("c")["id"]]
        assert [row["id"] for row in run.rollouts()] == expected
        assert run.stats()["verdicts"] == 1


def test_all_of_a_verdicts_validation_is_on_its_fields():
    decorators = Verdict.__pydantic_decorators__
    assert not decorators.model_validators and not decorators.field_validators


@pytest.mark.parametrize("form", [list, pl.DataFrame])
def test_a_fault_among_many_verdicts_is_named_with_its_row_and_nothing_is_recorded(ledger, form):
    rows = filled([{"rollout": "r", "rubric": "a", "outcome": "pass", "score": 0.5}])
    rows[41]["score"] = 1.5
    with pytest.raises(BadInput, match="Verdict 41: score"):
        ledger.run("x").record([Rollout(id="r", task="t")], form(rows))
    rows[41] |= {"score": 1.0, "rollout": "lost"}
    with pytest.raises(BadInput, match="no rollout 'lost'"):
        ledger.run("x").record([Rollout(id="r", task="t")], form(rows))
    assert ledger.runs() == []


def test_objects_and_frames_keep_their_order_and_a_retry_in_either_form_adds_nothing(ledger):
    run, ids = ledger.run("x"), [f"r{number}" for number in range(ROWS)]
    passes = pl.DataFrame({"rollout": ids, "rubric": "a", "outcome": "pass"})
    run.record([{"id": id_, "task": "t", "step": 3} for id_ in ids], [Verdict(rollout="r0", rubric="a", outcome=False)])
    run.record(verdicts=passes)
    run.record(verdicts=[Verdict(rollout="r1", rubric="a", outcome=False)])
    run.record(passes)
    run.flush()
    run.record(verdicts=passes.to_dicts())
    assert run.pass_rates().select("step", "passed", "failed").rows() == [(3, ROWS - 1, 1)]
    assert run.stats()["verdicts"] == ROWS + 2


def test_a_lone_writer_asks_the_database_nothing_and_still_sees_another(folder, monkeypatch):
    asked, query = [], Database.query
    monkeypatch.setattr(Database, "query", lambda *given: asked.append(given[1]) or query(*given))
    with Ledger.open(folder) as ours:
        for step in (1, 2, 3):
            ours.run("x").record([Rollout(id=step, task="t")], [Verdict(rollout=step, rubric="a", outcome=True)])
            ours.flush()
        assert asked == []
        with Ledger.open(folder) as theirs:
            theirs.run("x").record([Rollout(id=4, task="t", step=9)], rubrics=[{"id": "a", "version": 2}])
        ours.run("x").record(verdicts=[Verdict(rollout=4, rubric="a", outcome=True)])
        assert ours.run("x").pass_rates().select("step", "version", "passed").rows() == [(1, 1, 3), (9, 2, 1)]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(st.dictionaries(st.text(max_size=3), st.text() | JSON, max_size=3), max_size=3))
@example([{"content": "\x00\x1f\x7f\u2028é\\"}])
@example([{"kl": 2.5e-5}])
def test_the_fast_encoder_writes_what_the_standard_one_does(messages):
    rollout = Rollout(id="r", task="t", messages=messages)
    assert to_table(Rollout, [rollout])["messages"].to_pylist() == [to_json(messages)]


def test_a_ctrl_c_just_after_a_commit_records_nothing_twice(folder, monkeypatch):
    def place(in_log, *rest):
        if in_log[0] == 1:
            raise KeyboardInterrupt
        return Place(in_log, *rest)

    monkeypatch.setattr("rubricdb.ledger.projections.index.Place", place)
    with pytest.raises(KeyboardInterrupt), Ledger.open(folder) as ledger:
        ledger.run("x").record([Rollout(id="r", task="t")], [Verdict(rollout="r", rubric="a", outcome=True)])
        ledger.flush()
    assert verify(folder)["events"] == 3


@pytest.mark.parametrize("value", [{1, 2}, b"a", date(2020, 1, 1), float("inf")], ids=repr)
def test_what_json_does_not_hold_is_refused_though_pydantic_could_encode_it(value):
    with pytest.raises(ValidationError):
        Rollout(id="r", task="t", details={"value": value})


def test_tuples_arrays_and_numbers_as_keys_become_json():
    details = {"a": (1, 2), "b": np.arange(2), "c": {1: "NaN"}}
    assert Rollout(id="r", task="t", details=details).details == {"a": [1, 2], "b": [0, 1], "c": {"1": "NaN"}}
