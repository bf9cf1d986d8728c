import csv
import io
import json

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.importers import cells, sheets, text
from rubricdb.importers.plain_table import read_plain_table
from rubricdb.schemas import BadInput

from support.processes import snapshot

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
    "percent": CLEAN.replace("0.9", "90%").encode(),
    "json": json.dumps(RECORDS, indent=2).encode(),
    "json lines": "\r\n".join(map(json.dumps, RECORDS)).encode(),
    "parquet": binary(pl.DataFrame(RECORDS).cast({"reward": pl.Float32}).write_parquet),
    "xlsx": binary(lambda out: pl.DataFrame(RECORDS).write_excel(out, position="B3")),
}


def facts(tmp_path, data):
    path = tmp_path / "table.dat"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_plain_table(path)


def test_the_clean_file(tmp_path):
    first, second, third, *verdicts = facts(tmp_path, CLEAN)
    assert [(r.id, r.step, r.reward) for r in (first, second, third)] == [
        ("007", 1, 0.9),
        ("7", 2, 0.125),
        ("r3", 1200, None),
    ]
    assert [(v.outcome, v.judge) for v in verdicts] == [(one, "imported") for one in ("pass", "fail", "not_applicable")]
    assert verdicts[0].reason == ROWS[0][-1]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_files_result(tmp_path, form):
    assert facts(tmp_path, SAVED_AS[form]) == facts(tmp_path, CLEAN)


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
        ("rollout,rubric,outcome\nr,a,b,pass", "line 2: this row has more cells"),
        ('rollout,rubric,outcome,reason\nr,a,pass,"open\nr2,a,pass,x', "line 2: a quote is never closed"),
        ("rollout,rubric,outcome\nr,a,pass\nr,a,fail", "line 3: the judge 'imported' gives rollout 'r' 'fail'"),
        ("rollout,rubric,outcome,step\nr,a,pass,1\nr,b,pass,2", "line 3: rollout 'r' has the step 2 here, and 1 at"),
        ("rollout,rubric,outcome,step\nr,a,pass,1.5", "is not a step"),
        ("rollout;rubric;outcome;step\nr;a;pass;2.000", "could be 2 or 2000"),
        ("rollout,rubric,outcome,step\nr,a,pass,0", "line 2: steps count from 1"),
        ("rollout,rubric,outcome,reward\nr,a,pass,inf", "not a finite number"),
        ('rollout,rubric,outcome,reward\nr,a,pass,"1,234"', "could be 1.234 or 1234"),
        ("rollout,rubric,outcome,score\nr,a,pass,7", "line 2: score: should be less than or equal to 1"),
        ('{"rollout": "r", "rubric": "a", "outcome": 1}\n{"rollout": ', "line 2: this is not valid JSON"),
        ('{"rollout": "r", "criterion_id": "a", "result": 1}', "no row has the field 'rubric'"),
        pytest.param("[" * 100_000, "nested too deeply", id="nested"),
        (b"PAR1 cut off", "cannot be read as Parquet"),
        (b"PK\x03\x04 cut off", "cannot be read as an xlsx workbook"),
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

    (rollout,) = facts(tmp_path, binary(lambda out: workbook(out, 1.234567890123e-12)))
    assert (rollout.id, rollout.reward) == ("123456789012", 1.234567890123e-12)
    with pytest.raises(BadInput, match="row 2: the reward '#DIV/0!'"):
        facts(tmp_path, binary(lambda out: workbook(out, "#DIV/0!")))


def test_one_step_can_show_how_the_others_are_written(tmp_path):
    assert [rollout.step for rollout in facts(tmp_path, "rollout;rubric;outcome;step\na;;;1.000\nb;;;1.001")] == [
        1000,
        1001,
    ]


def test_the_limits_on_size_and_rows(tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(text.MAX_FILE_BYTES + 1)
    with pytest.raises(BadInput, match="the limit is 256 MiB"):
        read_plain_table(tmp_path / "huge.csv")
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    for data in (CLEAN, SAVED_AS["parquet"], SAVED_AS["json"], SAVED_AS["xlsx"]):
        with pytest.raises(BadInput, match="the limit is 3"):
            facts(tmp_path, data)


@given(st.sampled_from([CLEAN.encode(), *SAVED_AS.values()]), st.integers(0, 10_000), st.binary(max_size=4))
def test_a_mangled_file_is_read_or_refused_and_never_crashes(tmp_path, data, at, junk):
    at %= len(data)
    try:
        assert facts(tmp_path, data[:at] + junk + data[at + 2 :])
    except BadInput as error:
        assert "table.dat" in str(error)


@pytest.fixture
def table(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


def test_importing_again_adds_nothing(folder, cli, table):
    path = table("exp.csv", CLEAN)
    assert cli("import", path, "--json").json == {"added": 6, "skipped": 0, "runs": ["exp"]}
    before = snapshot(folder)
    assert cli("import", path, "--json").json == {"added": 0, "skipped": 6, "runs": ["exp"]}
    assert snapshot(folder) == before


def test_an_import_is_all_or_nothing(folder, cli, table):
    good, bad = table("good.csv", CLEAN), table("bad.csv", "rollout,rubric,outcome\nr,a,maybe")
    assert cli("import", good, bad).status == 2
    assert not folder.exists()
    cli("import", good)
    before = snapshot(folder)
    result = cli(
        "import", table("later.csv", "rollout,rubric,outcome\nnew,cites,pass\n007,cites,fail"), "--run", "good"
    )
    assert (result.status, snapshot(folder)) == (2, before)
    assert "later.csv" in result.err and "already gave rollout '007' 'pass'" in result.err


def test_a_second_file_may_add_a_persons_verdicts_and_leave_out_what_is_known(cli, table):
    labels = table("labels.csv", "rollout,rubric,outcome,judge\n7,cites,fail,Human:Kim")
    assert cli("import", table("exp.csv", CLEAN), labels, "--run", "exp", "--json").json["added"] == 7
    assert [(row["id"], row["passed"], row["failed"]) for row in cli("rubrics", "--steps", "2", "--json").json] == [
        ("cites", 0, 1)
    ]


def test_the_optional_columns(cli, table):
    header = "rollout,rubric,outcome,criterion,capability,weight,task type,split,score,prompt,response,notes\n"
    rows = "r,a,fail,First.,Debugging,-2,sql,test,0.5,Hi,Hello,x\nq,a,pass,Second.,,,sql,test,,,,"
    result = cli("import", table("exp.csv", header + rows))
    assert "another criterion" in result.err and "'notes' is not imported" in result.err
    (rubric,) = cli("rubrics", "--json").json
    assert (rubric["criterion"], rubric["capability"], rubric["weight"]) == ("First.", "Debugging", -2)
    shown = cli("show", "r", "--json").json
    assert ([m["content"] for m in shown["messages"]], shown["split"], shown["task"]) == (["Hi", "Hello"], "eval", "r")
    assert [(row["task_type"], row["capability"]) for row in cli("priorities", "--json").json] == [("sql", "Debugging")]


def test_the_public_tables_give_their_published_figures(public_data, cli):
    expected = [
        entry for entry in json.loads((public_data / "expected.json").read_text()) if entry["format"] == "table"
    ]
    assert expected
    for entry in expected:
        (run,) = cli("import", public_data / entry["file"], "--json").json["runs"]
        found = cli("stats", "--run", run, "--json").json
        found["passed"] = sum(row["passed"] for row in cli("rubrics", "--run", run, "--json").json)
        figures = {name: entry[name] for name in found.keys() & entry.keys()}
        assert {"tasks", "rollouts", "verdicts", "passed"} <= figures.keys()
        assert {name: found[name] for name in figures} == pytest.approx(figures, abs=1e-6)
