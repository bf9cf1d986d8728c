"""The reader of TRL's completions files, on files of the shapes that its releases write."""

import json
import math
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers.files.source import Source
from rubricdb.importers.formats import trl
from rubricdb.schemas import BadInput, Rollout, Verdict

ASKED = [{"role": "user", "content": "Tea?"}]
CALL = {"type": "function", "function": {"name": "price", "arguments": {"thing": "tea"}}}


def write(folder, number=10, rows=2, **columns):
    texts = {"step": [number] * rows, "prompt": ["Tea?"] * rows, "completion": [f"Cup {n}" for n in range(rows)]}
    table = texts | columns
    table["advantage"] = table.pop("advantage", [0.5] * rows)
    path = Path(folder) / f"completions_{number:05d}.parquet"
    pq.write_table(pa.table({name: values for name, values in table.items() if values is not None}), path)
    return path


def facts(path, kind):
    return [fact for entry in trl.read(Source(path)) for fact in entry.facts if isinstance(fact, kind)]


def as_json(conversations):
    texts = pa.array([json.dumps(message) for messages in conversations for message in messages], pa.json_())
    return pa.ListArray.from_arrays([0, *(len(conversations[0]) * n for n in range(1, len(conversations) + 1))], texts)


def test_older_releases_write_text_and_null_for_none(tmp_path):
    tenth = pa.array([0.1], pa.float32())[0].as_py()
    path = write(tmp_path, right=[1.0, None], tidy=[tenth, None], gold=["3", "4"], seconds=[2.5, 1.0])
    first, second = facts(path, Rollout)
    assert (first.step, first.reward, first.terms, second.reward) == (10, 1.1, {"right": 1, "tidy": 0.1}, None)
    assert (first.task, first.group) == (second.task, second.group)
    assert first.messages == [*ASKED, {"role": "assistant", "content": "Cup 0"}]
    assert first.details == {"gold": "3", "seconds": 2.5, "advantage": 0.5}
    told = [(one.rubric, one.outcome, one.score) for one in facts(path, Verdict)]
    assert told == [
        ("right", "pass", 1),
        ("tidy", "fail", 0.1),
        *((name, "not_applicable", None) for name in first.terms),
    ]


def test_newer_releases_write_messages_as_structs_or_as_json(tmp_path):
    played = [{"role": "assistant", "content": "", "tool_calls": [CALL]}, {"role": "tool", "content": "3"}]
    shapes = [pa.array([played]), as_json([played])]
    one, other = (facts(write(tmp_path, 0, 1, prompt=[ASKED], completion=shape), Rollout)[0] for shape in shapes)
    assert (one.messages, one.split, one.prompt_messages) == (other.messages, "eval", 1)
    assert [one.played[0]["tool_calls"][0]["function"]["name"], one.played[1]] == ["price", played[1]]


def test_a_folder_is_one_run_in_which_a_reused_generation_counts_once(tmp_path, cli):
    (completions := tmp_path / "out" / "completions").mkdir(parents=True)
    for step, values in ((1, [1.0, math.nan]), (2, [1.0, math.nan]), (3, [0.0, 0.0])):
        write(completions, step, right=values)
    imported = cli("import", completions.parent)
    assert (imported.status, "repeats the rollouts of completions_00001" in imported.err) == (0, True)
    by_step = cli("stats", "--by", "step", "--json").json
    assert [(row["step"], row["rollouts"], row["mean_reward"]) for row in by_step] == [(1, 2, 1), (3, 2, 0)]
    assert cli("import", completions, "--json").json["added"] == 0


BROKEN = {
    "row 2: step: should be greater than or equal to 0": {"step": [1, -1]},
    "row 2: the completion is missing": {"completion": ["Cup", None]},
    "row 1: prompt: message 1 has no role": {"prompt": [[{"content": "Tea?"}]] * 2},
    "row 1: its messages cannot be stored as JSON": {"prompt": [[{"role": "user", "image": b"\xff"}]] * 2},
    "row 2: a value cannot be read": {"prompt": pa.array(['"Tea?"', '{"cut'], pa.json_())},
    "lacks the column 'prompt'": {"prompt": None},
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_malformed_file_is_named_with_its_row(tmp_path, message):
    with pytest.raises(BadInput, match=f"completions_00010.parquet.*{message}"):
        facts(write(tmp_path, **BROKEN[message]), Rollout)


def test_a_file_that_is_cut_off_adds_nothing(tmp_path, cli, folder):
    (out := tmp_path / "out").mkdir()
    write(out, 1, right=[1.0, 0.0])
    path = write(out, 2, right=[0.0, 0.0])
    path.write_bytes(path.read_bytes()[:-20])
    refused = cli("import", out)
    assert (refused.status, "completions_00002.parquet cannot be read as Parquet" in refused.err) == (2, True)
    assert list(folder.glob("commits/*/*")) == []


VALUES = st.one_of(st.none(), st.floats(width=32), st.sampled_from([0.0, 1.0]))


@given(st.lists(st.tuples(st.sampled_from("ab"), st.text(), VALUES), min_size=1, max_size=6))
def test_every_row_is_a_rollout_with_the_verdict_that_its_value_means(rows):
    prompts, completions, values = map(list, zip(*rows, strict=True))
    with tempfile.TemporaryDirectory() as folder:
        path = write(folder, 3, len(rows), prompt=prompts, completion=completions, right=pa.array(values, pa.float64()))
        rollouts, verdicts = facts(path, Rollout), facts(path, Verdict)
        assert rollouts == facts(path.rename(path.with_name("renamed.parquet")), Rollout)
    assert [one.answer for one in rollouts] == completions
    assert (len({one.id for one in rollouts}), len({one.task for one in rollouts})) == (len(rows), len(set(prompts)))
    for value, rollout, verdict in zip(values, rollouts, verdicts, strict=True):
        if value is None or not math.isfinite(value):
            assert (rollout.reward, verdict.outcome) == (
                None,
                "error" if value in (math.inf, -math.inf) else "not_applicable",
            )
        else:
            assert (pa.scalar(rollout.reward, pa.float32()).as_py(), verdict.outcome == "pass") == (value, value >= 1)


CELLS = st.sampled_from(
    [
        st.integers(-(2**63), 2**63 - 1),
        st.floats(),
        st.text(),
        st.binary(),
        st.booleans(),
        st.dates(),
        st.lists(st.text(), max_size=2),
        st.lists(st.fixed_dictionaries({"role": st.none() | st.text(), "content": st.floats()}), max_size=2),
        st.lists(st.fixed_dictionaries({"role": st.just("assistant"), "tool_calls": st.binary()}), max_size=2),
    ]
).flatmap(lambda cell: st.lists(st.none() | cell, min_size=2, max_size=2))


@given(st.dictionaries(st.sampled_from(["step", "prompt", "completion", "right", "", "advantage"]), CELLS, max_size=2))
def test_any_column_of_any_type_is_read_or_refused_by_name(columns):
    with tempfile.TemporaryDirectory() as folder:
        path = write(folder, **columns)
        try:
            assert len(facts(path, Rollout)) == 2
        except BadInput as error:
            assert str(error).startswith(f"{path}, row ")
