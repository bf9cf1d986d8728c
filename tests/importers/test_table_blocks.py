"""What PyArrow reads by the block is what Python reads by the row."""

import csv
import io
import json
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers.files.source import Source
from rubricdb.importers.table import csv_rows, grid, json_rows
from rubricdb.importers.table.csv_blocks import split_block
from rubricdb.importers.table.layout import Layout
from rubricdb.importers.table.parsing import Parser
from rubricdb.importers.table.sheets import read_rows
from rubricdb.schemas import BadInput

LAYOUT = Layout({}, [], wide=False)
TEXTS = st.text("a1é '=,\"\r\n\t\u00a0\ufeff", max_size=5)
NUMBERS = st.floats(-1e4, 1e4) | st.sampled_from(["0.125", "1.234", "-0", "-0.0", "007", "5%", 1e300, 10**22])


def parsed(path):
    source = Source(path)
    source.reading.encoding = "utf-8"
    parser = Parser(source, LAYOUT)
    try:
        return repr([row for rows in read_rows(source, LAYOUT.required) for row in parser.table(rows).to_pylist()])
    except BadInput as error:
        return str(error)


@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS, NUMBERS), min_size=1, max_size=4), st.sampled_from([1, 30, 1000]))
def test_csv(tmp_path, rows, size):
    text = io.StringIO()
    header = ["rollout", "reason", "prompt", "reward", "rubric", "outcome"]
    csv.writer(text).writerows([header, *([*row, "a", "pass"] for row in rows)])
    (tmp_path / "t.csv").write_bytes(text.getvalue().encode())
    with patch.object(csv_rows, "split_block", return_value=None):
        by_row = parsed(tmp_path / "t.csv")
    with patch.object(grid, "BLOCK_CHARACTERS", size):
        assert parsed(tmp_path / "t.csv") == by_row


@given(st.text('a ,"\r\n', min_size=1, max_size=12))
def test_a_block_is_split_only_where_the_csv_module_agrees(block):
    split = split_block(block, ",", 2)
    if split is not None:
        rows = csv.reader(io.StringIO(block, newline=""), skipinitialspace=True, strict=True)
        assert [list(row) for row in zip(*(column.to_pylist() for column in split.columns), strict=True)] == [
            row if any(row) else ["", ""] for row in rows
        ]
        assert split.lines == rows.line_num


@pytest.mark.parametrize(
    "ids", [["2020-01-01", "2020-01-02"], [1, 2**53 + 1, 0.5], [7, 10**22], [1, True], ["a", 1, "\ud800"], [1.0, 2.5]]
)
@pytest.mark.parametrize("size", [45, 1000])
def test_json_lines(tmp_path, ids, size):
    rows = ({"rollout": id_, "reward": [1, 0.5, float("nan")][n], "task_type": ["t"]} for n, id_ in enumerate(ids))
    (tmp_path / "t.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    with patch.object(json_rows, "_parsed", return_value=None):
        by_row = parsed(tmp_path / "t.jsonl")
    with patch.object(grid, "BLOCK_CHARACTERS", size):
        assert parsed(tmp_path / "t.jsonl") == by_row and f"line {len(ids)}'" in by_row


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('rollout,rubric,outcome,reason\r\nr,a,pass,"one, ""two""\r\nthree"\r\nq,a,fail,\r\n', [2, 4]),
        ('{"rollout": "r", "reward": 1}\r\n{"rollout": "q", "reward": 0.5, "task_type": ["t"]}', [1, 2]),
    ],
)
def test_a_regular_file_is_read_by_column(tmp_path, text, lines):
    (tmp_path / "t").write_bytes(text.encode())
    (rows,) = read_rows(Source(tmp_path / "t"), LAYOUT.required)
    assert rows.spots.to_pylist() == lines and all(isinstance(column, pa.Array) for column in rows.columns.values())
