"""Nothing in a log is dropped, merged, doubled or turned around without a word."""

import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rubricdb.importers import import_files
from rubricdb.importers.files.text import read_text
from rubricdb.importers.formats.faults import sounds_like_fault
from rubricdb.judges.function import to_judgement
from rubricdb.ledger.reports.stats import totals
from rubricdb.schemas import BadInput, Conflict
from rubricdb.trainers.trl.reward_functions import RewardFunction

from support.logs import CHAT, harbor_result, inspect_header, inspect_sample, read, verifiers_row, verl_row, write


@pytest.fixture
def read_lines(tmp_path):
    return lambda *lines: read(write(tmp_path, {"log.jsonl": list(lines)}))


def said(found):
    return " ".join(found.warnings.values())


def tasks_of(found):
    """Each rollout's task, as the number of the first rollout that has it."""
    tasks = [rollout.task for rollout in found.rollouts]
    return [tasks.index(task) for task in tasks]


def test_flags_and_numbers_written_as_text_are_scores(read_lines):
    found = read_lines(
        verl_row(acc="True", f1="0.5", final_answer="1", note="1", steps=[1]),
        verl_row(acc="False", f1="1.0", final_answer="0", note="fine"),
    )
    assert found.outcomes == [("acc", "pass"), ("f1", "fail"), ("acc", "fail"), ("f1", "pass")]
    assert found.rollouts[0].details == {"final_answer": "1", "note": "1"}
    assert "left out, here and in later records: 'steps'" in said(found)
    assert read_lines({"messages": CHAT, "scores": {"polite": "true"}}).outcomes == [("polite", "pass")]


SAME_PROMPT = {
    "an index": ({"index": [0, 0, 1, 1]}, [0, 0, 2, 2]),
    "a name": ({"instance_id": "aabb"}, [0, 0, 2, 2]),
    "nothing": ({}, [0, 0, 0, 0]),
    "an index of rows": ({"index": [0, 1, 2, 3]}, [0, 0, 0, 0]),
}


@pytest.mark.parametrize("case", SAME_PROMPT)
def test_verl_tasks_with_one_prompt_are_told_apart_or_warned_of(case, read_lines):
    columns, tasks = SAME_PROMPT[case]
    columns = columns | {"uid": ["a_0_0", "a_1_0", "b_0_0", "b_1_0"]}
    found = read_lines(*(verl_row(**{name: values[row] for name, values in columns.items()}) for row in range(4)))
    assert tasks_of(found) == tasks
    assert ("two groups of step 3 have the same prompt" in said(found)) == (len(set(tasks)) == 1)


def test_verifiers_examples_with_one_prompt_are_told_apart(read_lines):
    assert tasks_of(read_lines(*(verifiers_row(example_id=number) for number in (4, 7, 4)))) == [0, 1, 0]


def test_names_that_sound_like_faults():
    faults = ["timed_out", "format_error", "isTimeout", "tool/errors", "invalid_action", "length_penalty"]
    others = ["acc", "no_error", "error_free", "format", "terror", "not_truncated"]
    assert list(filter(sounds_like_fault, faults + others)) == faults


def test_a_column_that_sounds_like_a_fault_is_warned_of(read_lines):
    found = read_lines(verl_row(acc=True, timed_out=False))
    assert (found.outcomes, found.rollouts[0].terms) == ([("acc", "pass")], {"acc": 1, "timed_out": 0})
    assert "'timed_out' sounds like a fault" in said(found)
    for line in (verifiers_row(parse_error=1.0), {"messages": CHAT, "scores": {"parse_error": 1}}):
        found = read_lines(line)
        assert "'parse_error' sounds like a fault" in said(found)
        assert "parse_error" not in dict(found.outcomes)


def test_a_flag_that_verifiers_reader_leaves_out_is_named(read_lines):
    assert "left out, here and in later records: 'acc'" in said(read_lines(verifiers_row(acc="True")))


FAULTS = {
    "verl": ([verl_row(overlong=value) for value in (False, 0, 3)], []),
    "chat": ([{"messages": CHAT, "scores": {"overlong": value}} for value in (0, 0, -0.5)], []),
    "wide": ([{"rollout": f"r{n}", "overlong": value} for n, value in enumerate(["no", "no", "yes"])], ["--wide"]),
}


@pytest.mark.parametrize("case", FAULTS)
def test_a_named_fault_passes_where_it_is_absent(case, tmp_path, cli):
    lines, flags = FAULTS[case]
    cli("import", write(tmp_path, {"log.jsonl": lines}), "--fault", "overlong", *flags)
    assert [(row["id"], row["passed"], row["failed"]) for row in cli("rubrics", "--json").json] == [("overlong", 2, 1)]


def test_a_fault_that_no_file_has_is_refused(tmp_path, ledger):
    with pytest.raises(BadInput, match="--fault names 'rude', which is no score"):
        import_files(ledger, write(tmp_path, {"3.jsonl": [verl_row()]}), faults=["rude"])


def verl_step(folder, replies):
    return write(folder, {"3.jsonl": [verl_row(output=reply) for reply in replies]})


def trl_step(folder, replies):
    folder.mkdir(exist_ok=True)
    rows = [{"step": 3, "prompt": "2+2?", "completion": reply, "right": 1.0, "advantage": 0.0} for reply in replies]
    pq.write_table(pa.Table.from_pylist(rows), folder / "completions_00003.parquet")
    return folder / "completions_00003.parquet"


@pytest.mark.parametrize("dump", [verl_step, trl_step])
def test_a_step_that_was_dumped_again_is_refused(dump, tmp_path, ledger):
    before = dump(tmp_path / "before", "45")
    after = dump(tmp_path / "after", "46")
    with pytest.raises(Conflict, match=r"after.* 2: run 'r' has other rollouts for step 3, from .*before"):
        import_files(ledger, [before, after], run="r")
    import_files(ledger, before, run="r")
    with pytest.raises(Conflict, match="other rollouts for step 3"):
        import_files(ledger, after, run="r")
    import_files(ledger, dump(tmp_path / "grown", "457"), run="r")
    assert ledger.run("r").stats()["rollouts"] == 3


def test_experiments_that_share_steps_are_pooled_with_a_warning(tmp_path, ledger, caplog):
    def play(name, reply, *steps):
        write(tmp_path / name / "train", {f"{step}.jsonl": [verl_row(step=step, output=reply)] for step in steps})
        return import_files(ledger, tmp_path / name / "train", run="r")["added"]

    play("a", "4", 10, 20, 30)
    with pytest.raises(Conflict, match="other rollouts for step 10"):
        play("a", "6", 10)
    assert [play("b", "5", 10, 20), play("b", "5", 30)] == [2, 1]
    assert caplog.text.count("Both count") == 2


def test_a_run_whose_tasks_are_its_prompts_goes_on_so(tmp_path, ledger):
    for step, more in ((1, {}), (2, {"index": 7})):
        import_files(ledger, write(tmp_path, {f"{step}.jsonl": [verl_row(step=step, **more)]}), run="r")
    assert ledger.run("r").stats()["tasks"] == 1


def test_the_working_folders_files_keep_their_names(tmp_path, ledger, monkeypatch):
    monkeypatch.chdir(write(tmp_path / "logs", {"3.jsonl": [verl_row()]}).parent)
    import_files(ledger, ".", run="r")
    run = ledger.run("r")
    assert run.show(run.rollouts()[0]["id"])["imported_from"] == "3.jsonl, line 1"


def test_a_trajectory_that_was_read_as_a_chat_is_not_added_again(tmp_path, ledger):
    path = write(tmp_path, {"a.traj.json": {"messages": CHAT, "info": {"model_stats": {}}}})
    import_files(ledger, path, run="r", format="openai-chat")
    with pytest.raises(Conflict, match="since it was read as openai-chat"):
        import_files(ledger, path, run="r")


def test_a_log_that_is_read_otherwise_is_refused_with_the_cause(tmp_path, ledger):
    path = write(tmp_path, {"3.jsonl": [verl_row(rude=True)]})
    import_files(ledger, path, run="r")
    with pytest.raises(Conflict, match="another --fault, or by a version that read it otherwise"):
        import_files(ledger, path, run="r", faults="rude")


def inspect_log(folder, scores, **header):
    samples = [inspect_sample(number, scores=one) for number, one in enumerate(scores)]
    return read(write(folder, {"log.json": inspect_header(samples=samples, **{"eval": {"task": "sums"}} | header)}))


def test_one_score_is_the_reward_of_a_whole_inspect_log(tmp_path):
    scorers = [{"brief": {"value": 0}, "match": {"value": 1}}, {"match": {"value": 1}, "brief": {"value": 0}}]
    assert inspect_log(tmp_path, scorers).rewards == [0, 0]
    assert inspect_log(tmp_path, scorers, results={"scores": [{"scorer": "match"}, {"name": "brief"}]}).rewards == [
        1,
        1,
    ]
    parts = [{"marks": {"value": value}} for value in ({"a": 1, "b": 0}, {"b": 0, "a": 1}, {"b": 1})]
    found = inspect_log(tmp_path, parts)
    assert found.rewards == [1, 1, None]
    assert "sample 3 lacks the score 'marks/a'" in said(found)
    assert inspect_log(tmp_path, parts, results={"scores": [{"scorer": "marks", "name": "b"}]}).rewards == [0, 0, 1]


def test_a_log_that_holds_less_than_it_states_is_warned_of(tmp_path):
    one = [{"match": {"value": 1}}]
    planned = {"task": "sums", "dataset": {"sample_ids": [0, 1]}, "config": {"epochs": 2}}
    assert "holds 1 of its 3 samples" in said(inspect_log(tmp_path, one, results={"total_samples": 3}))
    assert "holds 1 of its 4 samples" in said(inspect_log(tmp_path, one, eval=planned))
    assert not inspect_log(tmp_path, one, results={"total_samples": 1}).warnings
    files = {"results.jsonl": [verifiers_row()], "metadata.json": {"num_examples": 2, "rollouts_per_example": 3}}
    assert "holds 1 of its 6 rollouts" in said(read(write(tmp_path, files)))
    assert "holds 1 of its 2 trials" in said(harbor_job(tmp_path, []))


def harbor_job(folder, *trials):
    files = {"job/result.json": {"n_total_trials": 2, "stats": {}}}
    for number, tests in enumerate(trials):
        rows = [dict(zip(("name", "file_path", "status"), test, strict=True)) for test in tests]
        files[f"job/{number}/result.json"] = harbor_result(f"t{number}")
        files[f"job/{number}/verifier/ctrf.json"] = {"results": {"tests": rows}}
    write(folder, files)
    return read(folder / "job")


def test_tests_of_one_name_go_by_their_file(tmp_path):
    tests = [("empty", "read.py", "passed"), ("empty", "write.py", "failed")]
    found = harbor_job(tmp_path, tests, tests[::-1])
    assert set(found.outcomes) == {("sums/read.py::empty", "pass"), ("sums/write.py::empty", "fail")}
    assert not found.warnings
    assert "name different tests, such as 'empty'" in said(harbor_job(tmp_path, tests[:1], tests[1:]))


@pytest.mark.parametrize("root", ["../tests/", "/tests/", "tests/", "./"])
def test_a_test_is_the_same_wherever_pytest_started(root, tmp_path):
    found = harbor_job(tmp_path, [("a.py::order", "a.py", "failed")], [(f"{root}a.py::order", f"{root}a.py", "failed")])
    assert (found.outcomes, found.warnings) == ([("sums/a.py::order", "fail")] * 2, {})
    assert found.rollouts[1].details["tests_logged_as"] == [f"{root}a.py"]


def test_a_rounding_error_does_not_fail_a_score(read_lines):
    found = read_lines(verl_row(acc=0.9999999), verl_row(acc=0.99))
    assert [(one.outcome, one.score) for one in found.verdicts] == [("pass", 0.9999999), ("fail", 0.99)]
    for judgement in (to_judgement, RewardFunction("acc", 1, "").judgement):
        assert [judgement(score).outcome for score in (0.9999999, 1.0000001, 0.99)] == ["pass", "pass", "fail"]


@pytest.mark.parametrize(("rewards", "at_1"), [((0.9999999, 1e-9), 0.5), ((1.0000001, 1), 1), ((0.99, 0), None)])
def test_a_rounding_error_does_not_cost_pass_at_k(rewards, at_1):
    found = totals([{"task": "t", "reward": reward, "rollouts": 1, "verdicts": 0} for reward in rewards])
    assert (found["pass_at_k"].get("1"), found["mean_reward"]) == (at_1, sum(rewards) / 2)


def test_the_charset_of_a_quoted_page_is_not_the_files(tmp_path, caplog):
    text = '{"page": "<META charset=iso-8859-1>' + " " * 2**20 + 'Łódź"}'
    (tmp_path / "log.json").write_text(text, encoding="utf-8")
    with caplog.at_level(logging.WARNING):
        assert read_text(tmp_path / "log.json").endswith('Łódź"}')
    assert not caplog.records
