import json

import pytest

from rubricdb.importers import read_rubrics, read_tasks
from rubricdb.schemas import BadInput
from rubricdb.schemas.task_rows import task_set

ROWS = [
    {"id": "007", "prompt": "Café?\u2028", "answer": 3, "types": "menu", "rubrics": ["Is polite."], "shop": "north"},
    {"question": "2 + 2?", "answer": "#### 4"},
    {"prompt": [{"role": "user", "content": "Hi"}]},
]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)
RUBRICS = '[[rubrics]]\ncriterion = "Cites the café."\nskill = """Cite\nit."""\n'


def written(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return tmp_path / "file"


def test_a_task_file(tmp_path):
    read = read_tasks(written(tmp_path, f"{LINES}\n{json.dumps(ROWS[1])}".encode()))
    first, second, third = read.tasks.values()
    assert (first.id, first.answer, first.types, first.data) == ("007", "3", ["menu"], {"shop": "north"})
    assert (second.prompt, second.id) == ("2 + 2?", "t-4f46e817d05e")
    assert third.messages == ROWS[2]["prompt"]
    assert [(pair.full_id, pair.criterion) for pair in read.pairs] == [("007/1", "Is polite.")]


@pytest.mark.parametrize(
    "data",
    [
        LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        LINES.encode("utf-16"),
        json.dumps(ROWS, indent=2).encode(),
        LINES.replace('"prompt"', '" Prompt"').encode(),
    ],
    ids=["windows", "utf-16", "a list", "other case"],
)
def test_a_task_file_as_people_save_it(tmp_path, data):
    assert read_tasks(written(tmp_path, data)).tasks == read_tasks(written(tmp_path, LINES.encode())).tasks


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_rubric_file_as_people_save_it(tmp_path, encoding):
    (pair,) = read_rubrics(written(tmp_path, RUBRICS.replace("\n", "\r\n").encode(encoding)))
    assert (pair.id, pair.criterion, pair.skill) == ("cites-the-café", "Cites the café.", "Cite\nit.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (RUBRICS * 2, "rubric 2: the id 'cites-the-café' is used twice"),
        (RUBRICS + "rules = 'x'", "Did you mean 'rule'"),
    ],
)
def test_a_bad_rubric_file(tmp_path, text, message):
    with pytest.raises(BadInput, match=message):
        read_rubrics(written(tmp_path, text.encode()))


def test_the_same_task_with_other_rubrics_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"line 2: the id .* belongs to a different task"):
        read_tasks(written(tmp_path, b'{"prompt": "A", "rubrics": ["One."]}\n{"prompt": "A", "rubrics": ["Two."]}'))


def test_gsm8k_reads_as_it_is(public_data):
    assert len(read_tasks(public_data / "gsm8k/train_first500.jsonl").tasks) == 500


CALLS = [{"name": "search", "arguments": {"city": "Bern"}}]
METADATA = {"rubrics": ["Names a train."], "expected_tools": CALLS, "task_type": "rail"}


@pytest.mark.parametrize(
    "row",
    [
        {"metadata": METADATA},
        {"metadata": json.dumps(METADATA)},
        {"prompt": None, "rubrics": [], "metadata": METADATA, "expected_tools": None},
        {"metadata": METADATA | {"rubrics": '["Names a train."]', "expected_tools": json.dumps(CALLS)}},
        {"metadata": METADATA | {"expected_tools": [{"name": "search", "params": {"city": "Bern"}}]}},
        {
            "metadata": METADATA
            | {"expected_tools": [{"function": {"name": "search", "arguments": '{"city": "Bern"}'}}]}
        },
        {
            "metadata": METADATA
            | {"rubrics": [{"description": "Names a train.", "points": 1, "tags": ["a"], "axis": "b"}]}
        },
    ],
)
def test_ecr_benchs_row_in_its_likely_forms(row):
    tasks = task_set([{"query": "To Bern?"} | row], "tasks")
    assert [(task.prompt, task.types) for task in tasks.tasks.values()] == [("To Bern?", ["rail"])]
    assert [(pair.id, pair.call) for pair in tasks.pairs] == [("1", None), ("call-1", CALLS[0])]
    assert tasks.pairs[0].criterion == "Names a train."


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ({"expected_tools": [{"name": "search", "with": {"city": "Bern"}}]}, "expected tool 1"),
        ({"rubrics": [{"criterion": "Is rude.", "wieght": -1}]}, "Did you mean 'weight'"),
    ],
)
def test_what_would_change_a_score_is_not_passed_over(metadata, message):
    with pytest.raises(BadInput, match=message):
        task_set([{"query": "To Bern?", "metadata": metadata}], "tasks")
