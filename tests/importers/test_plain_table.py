import csv
import io
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers.files import text
from rubricdb.importers.table import cells, grid
from rubricdb.schemas import BadInput

from support.tables import table_rows

HEADER = ["rollout", "task", "step", "reward", "rubric", "outcome", "reason"]
ROWS = [
    ["007", "t1", 1, 0.9, "cites", "pass", 'Says "café", twice;\nfine'],
    ["007", "t1", 1, 0.9, "brief", "fail", None],
    ["7", "t1", 2, 0.125, "cites", "n/a", None],
    ["r3", "t2", 1200, None, None, None, None],
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def as_csv(rows=(HEADER, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def binary(write):
    out = io.BytesIO()
    write(out)
    return out.getvalue()


CLEAN = as_csv()
SAVED_AS = {
    "with a byte-order mark": CLEAN.encode("utf-8-sig"),
    "Excel's Unicode text": as_csv(delimiter="\t").encode("utf-16"),
    "Windows' code page": CLEAN.encode("cp1252"),
    "German": as_csv(delimiter=";").replace("0.", "0,").replace("1200", "1.200").replace("pass", "WAHR").encode(),
    "with a sep line": ("sep=|\n" + as_csv(delimiter="|")).encode(),
    "title and empty rows": as_csv([["Results, March"], [], HEADER, [""] * 7, *ROWS, []]).encode(),
    "header in another case": as_csv([[f" {name.upper()} " for name in HEADER], *ROWS]).encode(),
    "header repeated": as_csv([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]).encode(),
    "index column": as_csv([["", *HEADER], *([n, *row] for n, row in enumerate(ROWS))]).encode(),
    "unseen marks in ids": CLEAN.replace("cites", "\u200bcites\u00a0", 1).replace("brief", "brief\0").encode(),
    "spaces after quotes": CLEAN.replace("brief", '"brief" ').encode(),
    "percent": CLEAN.replace("0.9", "90%").encode(),
    "json": json.dumps(RECORDS, indent=2).encode(),
    "json lines": "\r\n".join(map(json.dumps, RECORDS)).encode(),
    "parquet": binary(pl.DataFrame(RECORDS).cast({"reward": pl.Float32}).write_parquet),
    "xlsx": binary(lambda out: pl.DataFrame(RECORDS).write_excel(out, position="B3")),
}


def facts(tmp_path, data, **layout):
    path = tmp_path / "table.dat"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return table_rows(path, **layout)


def test_the_clean_file(tmp_path):
    assert facts(tmp_path, CLEAN) == {
        "rollouts": [
            {"id": "007", "task": "t1", "step": 1, "reward": 0.9},
            {"id": "7", "task": "t1", "step": 2, "reward": 0.125},
            {"id": "r3", "task": "t2", "step": 1200},
        ],
        "verdicts": [
            {"rollout": "007", "rubric": "cites", "outcome": "pass", "reason": ROWS[0][-1]},
            {"rollout": "007", "rubric": "brief", "outcome": "fail"},
            {"rollout": "7", "rubric": "cites", "outcome": "not_applicable"},
        ],
    }


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return facts(tmp_path_factory.mktemp("clean"), CLEAN)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, clean, form):
    assert facts(tmp_path, SAVED_AS[form]) == clean


@pytest.mark.parametrize("form", ["German", "Excel's Unicode text", "json", "header repeated"])
def test_where_a_chunk_or_a_batch_ends_makes_no_difference(tmp_path, clean, form, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK_BYTES", 59)
    monkeypatch.setattr(grid, "BATCH_ROWS", 1)
    monkeypatch.setattr(grid, "BLOCK_CHARACTERS", 12)
    assert facts(tmp_path, SAVED_AS[form]) == clean


def test_rows_far_apart_each_give_a_part_of_a_rollout(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "BATCH_ROWS", 2)
    monkeypatch.setattr(grid, "BLOCK_CHARACTERS", 12)
    monkeypatch.setattr("rubricdb.ledger.ingest.importing.stage._ROWS_PER_BATCH", 1)
    rows = "b,,,Hi é,,,x\na,,,,,,\nc,,,,,,y\nb,,,,Yo,t,y\nc,,,,,t,z\nb,,,Hi é,,,"
    found = facts(tmp_path, "rollout,rubric,outcome,prompt,response,task,task_type\n" + rows)
    assert [rollout["id"] for rollout in found["rollouts"]] == ["b", "a", "c"]
    assert [turn["content"] for turn in json.loads(found["rollouts"][0]["messages"])] == ["Hi é", "Yo"]
    assert found["tasks"] == [{"id": "t", "types": ["x", "y", "z"]}]


def test_a_late_row_can_show_the_decimal_mark(tmp_path, monkeypatch):
    monkeypatch.setattr(grid, "BATCH_ROWS", 1)
    monkeypatch.setattr(grid, "BLOCK_CHARACTERS", 12)
    found = facts(tmp_path, "rollout;rubric;outcome;reward\na;;;1,234\nb;;;1\nc;;;0,5")
    assert [rollout["reward"] for rollout in found["rollouts"]] == [1.234, 1, 0.5]


def test_other_names_for_the_columns(tmp_path, clean):
    renamed = CLEAN.replace("rollout,task,step,reward,rubric,outcome", "Sample ID,task,step,score,criterion,Result")
    columns = {"rollout": "sample id", "reward": "score", "Rubric": "criterion", "outcome": "result"}
    assert facts(tmp_path, renamed, columns=columns) == clean
    with pytest.raises(BadInput, match=r"the column 'results' cannot be found. Is it 'result'"):
        facts(tmp_path, renamed, columns=columns | {"outcome": "results"})
    with pytest.raises(BadInput, match=r"no field 'result'. Write outcome=result"):
        facts(tmp_path, renamed, columns={"result": "outcome"})


def test_a_wide_table(tmp_path):
    table = "rollout,reward,Is Brief,notes,cites,grade\n007,1,yes,fine,,1\n7,0,,,n/a,3\nr3,,,,,"
    found = facts(tmp_path, table, wide=True, ignore=["Grade"])
    assert [tuple(verdict.values()) for verdict in found["verdicts"]] == [
        ("007", "Is Brief", "pass"),
        ("7", "cites", "not_applicable"),
    ]
    assert [rollout.get("reward") for rollout in found["rollouts"]] == [1, 0, None]
    with pytest.raises(BadInput, match=r"line 3: '3' under 'grade' is not an outcome.*--ignore"):
        facts(tmp_path, table, wide=True)
    with pytest.raises(BadInput, match="no column holds outcomes"):
        facts(tmp_path, "rollout,notes\nr,fine", wide=True)


@pytest.mark.parametrize(
    ("outcome", "spellings"),
    [
        ("pass", ["PASS", "True", "yes", "1", "1.0", "Met", True, 1]),
        ("fail", ["Fail", "FALSE", " no ", "0", "unmet", "not met", False, 0.0]),
        ("not_applicable", ["N/A", "not_applicable", "Not applicable"]),
        ("error", ["ERROR"]),
    ],
)
def test_spellings_of_an_outcome(outcome, spellings):
    assert {cells.outcome_of(spelling) for spelling in spellings} == {outcome}


@pytest.mark.parametrize(
    ("cell", "mark", "number"),
    [("0,5", None, 0.5), ("1,234", ",", 1.234), ("1,234", ".", 1234), ("1.234,5", None, 1234.5), ("1 234", None, 1234)],
)
def test_numbers_in_any_locale(cell, mark, number):
    assert cells.number_of(cell, mark) == number


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "is empty"),
        ("rollout,rubric,outcome\n", "no rows"),
        ("rollout,rubrik,outcome\nr,a,pass", "line 1: the column 'rubric' cannot be found. Is it 'rubrik'"),
        ("rollout,rubric,outcome,Outcome\nr,a,pass,fail", "two columns are named 'outcome'"),
        ("rollout,rubric,outcome\nr,a,pass\n\nr,b,maybe", "line 4: the outcome 'maybe' is not an outcome"),
        ("rollout,rubric,outcome\nr,a,-1", "the outcome '-1'"),
        ("rollout,rubric,outcome\nr,a,", "line 2: the outcome is blank"),
        ("rollout,rubric,outcome\n,a,pass", "line 2: the rollout is blank"),
        ("rollout,rubric,outcome\nr,a,pass\nr2", "line 3: this row has 1 of the header's 3 cells"),
        ("rollout,rubric,outcome,reward\nr,a,pass,1\nTotal,,,1", "line 3: 'Total' looks like a row of totals"),
        ("rollout,rubric,outcome,score\nr,a,pass,1\nSUM,,,2", "'SUM' looks like a row of totals"),
        ('rollout\trubric\toutcome\nr\t"a\tpass\nq\t5" b\tfail', "line 2: a cell starts with a quote"),
        ("rollout,rubric,outcome\n#REF!,a,pass", "the rollout '#REF!' is a spreadsheet's error"),
        ("rollout,rubric,outcome\nr,a,b,pass", "line 2: this row has more cells"),
        ('rollout,rubric,outcome,reason\nr,a,pass,"open\nr2,a,pass,x', "line 2: a quote is never closed"),
        ("rollout,rubric,outcome,prompt\nr,,,Hi\nr,,,Ho", "line 3: rollout 'r' has the prompt 'Ho' here, and 'Hi' at"),
        pytest.param(f"rollout,rubric,outcome\n{'r' * 1001},,", "longer than 1,000 characters", id="long id"),
        ("rollout,rubric,outcome,step\nr,a,pass,1\nr,b,pass,2", "line 3: rollout 'r' has the step 2 here, and 1 at"),
        ("rollout,rubric,outcome,step\nr,a,pass,1.5", "is not a step"),
        ("rollout;rubric;outcome;step\nr;a;pass;2.000", "could be 2 or 2000"),
        ("rollout,rubric,outcome,step\nr,a,pass,0", "line 2: steps count from 1"),
        ("rollout,rubric,outcome,reward\nr,a,pass,inf", "not a finite number"),
        ('rollout,rubric,outcome,reward\nr,a,pass,"1,234"', "could be 1.234 or 1234"),
        ("rollout,rubric,outcome,score\nr,a,pass,7", "line 2: the score '7' is not between 0 and 1"),
        ('{"rollout": "r", "rubric": "a", "outcome": 1}\n{"rollout": ', "line 2: this is not valid JSON"),
        ('{"rollout": "r", "criterion_id": "a", "result": 1}', "no row has the field 'rubric'"),
        pytest.param("[" * 100_000, "nested too deeply", id="nested"),
        (b"PAR1 cut off", "cannot be read as Parquet"),
        (b"PK\x03\x04 cut off", "a zip archive that is cut off"),
        (b"\x1f\x8b\x08\x00\x00", "not a text file"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, data, message):
    with pytest.raises(BadInput) as caught:
        facts(tmp_path, data)
    assert message in str(caught.value) and "table.dat" in str(caught.value)


def test_a_workbook_keeps_every_digit_and_its_error_cells_are_not_blanks(tmp_path):
    def workbook(out, formula_result):
        with xlsxwriter.Workbook(out) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["rollout", "reward", "rubric", "outcome"])
            sheet.write(1, 0, 123456789012)
            sheet.write_formula(1, 1, "=A1", None, formula_result)

    (rollout,) = facts(tmp_path, binary(lambda out: workbook(out, 1.234567890123e-12)))["rollouts"]
    assert rollout == {"id": "123456789012", "reward": 1.234567890123e-12}
    with pytest.raises(BadInput, match="row 2: the reward '#DIV/0!'"):
        facts(tmp_path, binary(lambda out: workbook(out, "#DIV/0!")))


def test_tabs_with_no_quoting(tmp_path):
    found = facts(tmp_path, 'rollout\trubric\toutcome\treason\nr\ta\tpass\t"Paris" is right\nq\ta\tfail\tNo')
    assert [verdict["reason"] for verdict in found["verdicts"]] == ['"Paris" is right', "No"]


def test_one_step_can_show_how_the_others_are_written(tmp_path):
    found = facts(tmp_path, "rollout;rubric;outcome;step\na;;;1.000\nb;;;1.001")
    assert [rollout["step"] for rollout in found["rollouts"]] == [1000, 1001]


@given(st.sampled_from([CLEAN.encode(), *SAVED_AS.values()]), st.integers(0, 10_000), st.binary(max_size=4))
def test_a_mangled_file_is_read_or_refused_and_never_crashes(tmp_path, data, at, junk):
    at %= len(data)
    try:
        assert facts(tmp_path, data[:at] + junk + data[at + 2 :])
    except BadInput as error:
        assert "table.dat" in str(error)
