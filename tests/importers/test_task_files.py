"""Task files in each format, as spreadsheets and Windows save them."""

import csv
import io
import json
import subprocess
import sys

import polars as pl
import pytest
import xlsxwriter

from rubricdb.importers import read_tasks
from rubricdb.importers.tasks.task_file import read_task_files
from rubricdb.schemas import BadInput
from rubricdb.schemas.settings import TaskFiles

RUBRICS = [{"criterion": "Nennt die Größe.", "points": 2.5, "tags": ["Maß"]}, {"criterion": "Rät.", "points": -1.0}]
HEADER = ["id", "prompt", "answer", "type", "rubrics"]
ROWS = [
    ["007", 'Wie groß ist die Tür, "ungefähr";\nin Metern?', 2.5, "Maße", json.dumps(RUBRICS, ensure_ascii=False)],
    [7, "Wie viele Äpfel sind übrig?", 5, None, None],
    [None, "Wo liegt Köln?", "Am Rhein", None, None],
]
RECORDS = [{name: str(cell) for name, cell in zip(HEADER, row, strict=True) if cell is not None} for row in ROWS]
NESTED = [RECORDS[0] | {"rubrics": RUBRICS}, *RECORDS[1:]]


def as_csv(rows=(HEADER, *ROWS), **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return out.getvalue()


def as_xlsx(*sheets, corner=0):
    out = io.BytesIO()
    with xlsxwriter.Workbook(out) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in enumerate(rows, corner):
                sheet.write_row(number, corner, row, book.add_format({"num_format": "0.0"}))
    return out.getvalue()


def as_parquet(records):
    out = io.BytesIO()
    pl.DataFrame(records).write_parquet(out)
    return out.getvalue()


def with_cells(change):
    return [HEADER, *([change(cell) for cell in row] for row in ROWS)]


CLEAN = as_csv()
WINDOWS = CLEAN.replace("\n", "\r\n")
GERMAN = as_csv(with_cells(lambda cell: "2,5" if cell == 2.5 else cell), delimiter=";", lineterminator="\r\n")
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\r\n" for record in NESTED)
SAVED_AS = {
    "plain": CLEAN.encode(),
    "Excel's CSV UTF-8": WINDOWS.encode("utf-8-sig"),
    "Excel's Unicode text": as_csv(delimiter="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 with no mark": WINDOWS.encode("utf-16-le"),
    "Windows' code page": WINDOWS.encode("cp1252"),
    "an old Mac's": CLEAN.replace("\n", "\r").encode("mac_roman"),
    "semicolons and decimal commas": GERMAN.encode("cp1252"),
    "a sep line": f"sep=;\r\n{GERMAN}".encode(),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL).encode(),
    "empty rows and columns": as_csv([*([*row, "", ""] for row in (HEADER, *ROWS)), [""] * 7, []]).encode(),
    "a title": as_csv([["Aufgaben, März"], [], HEADER, *ROWS]).encode(),
    "header in another case": as_csv([[f" {name.title()} " for name in HEADER], *ROWS]).encode(),
    "pandas' index and lists": as_csv(
        [["", *HEADER], [0, *ROWS[0][:-1], repr(RUBRICS)], [1, *ROWS[1]], [2, *ROWS[2]]]
    ).encode(),
    "xlsx": as_xlsx([HEADER, *ROWS]),
    "xlsx with floats": as_xlsx(with_cells(lambda cell: float(cell) if isinstance(cell, int) else cell)),
    "xlsx with Windows' line ends": as_xlsx(
        with_cells(lambda cell: cell.replace("\n", "\r\n") if isinstance(cell, str) else cell)
    ),
    "xlsx with margins and notes": as_xlsx([["Notes"]], [HEADER, *ROWS, [None] * 9, [None] * 9], corner=2),
    "xlsx in two sheets": as_xlsx([HEADER, ROWS[0]], [HEADER, *ROWS[1:]]),
    "Notepad's JSON Lines": LINES.encode("utf-8-sig"),
    "PowerShell's JSON Lines": LINES.encode("utf-16"),
    "JSON Lines in a code page": LINES.encode("cp1252"),
    "JSON under a name": json.dumps({"version": 1, "data": NESTED}, indent=2).encode(),
    "Parquet": as_parquet(NESTED),
    "Parquet with JSON text": as_parquet(RECORDS),
}


@pytest.fixture
def read(tmp_path):
    def from_content(content, **options):
        (tmp_path / "tasks").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_tasks(tmp_path / "tasks", **options)

    return from_content


def rubrics_of(found):
    return [(pair.full_id, pair.criterion, pair.weight, pair.tags) for pair in found.pairs]


def assert_is_the_clean_set(found):
    assert [(task.id, task.prompt, task.answer, task.types, task.data) for task in found.tasks.values()] == [
        ("007", ROWS[0][1], "2.5", ["Maße"], {}),
        ("7", ROWS[1][1], "5", [], {}),
        (*read_tasks([RECORDS[2]]).tasks, "Wo liegt Köln?", "Am Rhein", [], {}),
    ]
    assert rubrics_of(found) == [("007/1", "Nennt die Größe.", 2.5, ["Maß"]), ("007/2", "Rät.", -1, [])]


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    assert_is_the_clean_set(read(SAVED_AS[form]))


def test_a_frame_and_a_dataset_read_as_the_file_does():
    from datasets import Dataset

    for tasks in (pl.DataFrame(NESTED), pl.LazyFrame(NESTED), Dataset.from_list(NESTED)):
        assert_is_the_clean_set(read_tasks(tasks))


def test_reading_a_file_does_not_import_polars(tmp_path):
    paths = [tmp_path / form for form in ("plain", "xlsx", "Parquet")]
    for path in paths:
        path.write_bytes(SAVED_AS[path.name])
    program = "import sys, rubricdb.importers as i; [*map(i.read_tasks, sys.argv[1:])]; exit('polars' in sys.modules)"
    subprocess.run([sys.executable, "-c", program, *paths], check=True)


@pytest.mark.parametrize(
    ("prompt", "encoding"),
    [
        ("Gdzie leży Łódź, a gdzie Gdańsk?", "cp1250"),
        ("Сколько стоит чайник?", "cp1251"),
        ("水壶多少钱。请回答。", "gbk"),
    ],
)
def test_a_code_page_is_detected_and_named(read, caplog, prompt, encoding):
    assert read(as_csv([["id", "prompt"], ["a", prompt]]).encode(encoding)).tasks["a"].prompt == prompt
    assert "is not UTF-8, and was read as" in caplog.text


def test_a_named_encoding_overrides_detection(read, caplog):
    assert read("id,prompt\na,Łódź".encode("cp1250"), encoding="cp1252").tasks["a"].prompt == "£ódŸ"
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("row", "answer", "warning"),
    [
        ("prompt;answer\nHalf of 5?;2,5", "2.5", "2,5 is read as 2.5"),
        ("prompt;answer\nHow many?;1,234", "1,234", "1,234 is kept as text"),
        ('prompt,answer\nWhich two?,"3,4"', "3,4", "3,4 is kept as text"),
        ("prompt,answer\nHow many?,#DIV/0!", "#DIV/0!", "a formula's error"),
        ("prompt,answer\nHow many?,#SPILL!", "#SPILL!", "a formula's error"),
    ],
)
def test_a_doubtful_cell_is_named(read, caplog, row, answer, warning):
    assert [task.answer for task in read(row).tasks.values()] == [answer]
    assert warning in caplog.text


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,prompt,criterion,weight\na,Why?,One.,0.5\nb,How?,Three.,1\na,Why?,Two.,-2", {}),
        ("ID;Prompt;Criterion;Points\na;Why?;One.;0,5\n;;Two.;\u22122\nb;How?;Three.;1", {}),
        ("id\tprompt\tn\tcriterion\tweight\na\tWhy?\t1\tOne.\t0,5\na\t\t2\tTwo.\t-2\nb\tHow?\t3\tThree.\t1", {}),
        ("id,prompt,Rubric,score\na,Why?,One.,0.5\nb,How?,Three.,1\na,Why?,Two.,-2", {}),
        (
            as_parquet(
                {"id": ["a", "a", "b"], "q": ["Why?", "Why?", "How?"], "c": ["One.", "Two.", "Three."]}
                | {"w": [0.5, -2.0, 1.0]}
            ),
            {"prompt": "q", "criterion": "c", "weight": "w"},
        ),
    ],
    ids=["plain", "merged cells", "a column about the rubric", "named rubric", "mapped"],
)
def test_a_table_with_a_row_for_each_rubric(read, content, columns):
    found = read(content, map=columns)
    assert [(task.id, task.prompt, task.data) for task in found.tasks.values()] == [
        ("a", "Why?", {}),
        ("b", "How?", {}),
    ]
    assert rubrics_of(found) == [("a/1", "One.", 0.5, []), ("a/2", "Two.", -2, []), ("b/1", "Three.", 1, [])]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"", {}, "holds no tasks"),
        ("prompt,answer\n", {}, "holds no tasks"),
        ("problem,answer\nWhy?,1", {}, "no column 'prompt'.*A map can name"),
        ("prompt,answer\nWhy, then?,1", {}, "line 2: this row has more cells"),
        ("id,prompt,criterion\na,Why?,One.\na,How?,Two.", {}, "line 3: the 'prompt' differs"),
        ("id,prompt,check\na,Why?,One.\na,Why?,Two.", {}, "line 3: .* criterion=COLUMN"),
        ('prompt,rubrics\nWhy?,"[{""criterion"": ""One.""}"', {}, "line 2, rubric 1: .* not valid JSON"),
        ("prompt\n\"[{'role': 'system', 'content': 'Hi'}\n {'role': 'user', 'content': 'Why?'}]\"", {}, "by NumPy"),
        ('{"prompt": "Why?", "rubrics": ["One."], "w": [2]}', {"map": {"weight": "w"}}, "starts inside a rubric"),
        (SAVED_AS["Parquet"][:-30], {}, "cannot be read as Parquet"),
        (SAVED_AS["xlsx"][:-30], {}, "cut off or damaged"),
        (CLEAN, {"encoding": "klingon"}, "no text encoding 'klingon'"),
        (SAVED_AS["Windows' code page"], {"encoding": "utf-8"}, "line 2: this is not valid UTF-8"),
        (CLEAN, {"map": {"promt": "x"}}, "Did you mean 'prompt'"),
        (CLEAN, {"map": {"answer": "result"}}, "takes answer from 'result', and no row has a value"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_bad_file_is_refused_with_the_cause(read, content, options, message):
    with pytest.raises(BadInput, match=message):
        read(content, **options)


def test_what_lies_beside_a_list_of_tasks_is_named(read, caplog):
    assert len(read(json.dumps({"rubrics": ["Is kind."], "tasks": NESTED})).tasks) == 3
    assert "only the list of tasks is read, and not rubrics" in caplog.text


def test_a_configs_map_and_encoding_serve_both_files(tmp_path, caplog):
    (tmp_path / "train.csv").write_text("task_id,text,gold\n1,Łódź?,Tak", "cp1250")
    (tmp_path / "dev.csv").write_text("task_id,text\n1,Gdańsk?", "cp1250")
    files = TaskFiles(train="train.csv", eval="dev.csv", map={"prompt": "text", "answer": "gold"}, encoding="cp1250")
    training, held_out = read_task_files(files, tmp_path)
    assert (training.tasks["1"].prompt, training.tasks["1"].answer) == ("Łódź?", "Tak")
    assert [(task.id[:2], task.prompt) for task in held_out.tasks.values()] == [("t-", "Gdańsk?")]
    assert "dev.csv: the map takes answer from 'gold'" in caplog.text
