"""What `import` promises, whatever the format."""

import json
import os
import threading

import openpyxl
import pytest

from rubricdb.importers import import_files
from rubricdb.schemas import BadInput, Conflict, Rollout, Rubric, Task, Verdict
from rubricdb.schemas.secrets import secrets_in

from support.processes import snapshot

CLEAN = """rollout,task,step,reward,rubric,outcome
007,t1,1,0.9,cites,pass
007,t1,1,0.9,brief,fail
7,t1,2,0.125,cites,n/a
r3,t2,1200,,,
"""


@pytest.fixture
def table(tmp_path):
    def write(name, content):
        (tmp_path / name).write_text(content)
        return tmp_path / name

    return write


@pytest.mark.real_database
def test_importing_again_adds_nothing(folder, cli, table):
    path = table("exp.csv", CLEAN)
    assert cli("import", path, "--json").json == {
        "added": 6,
        "skipped": 0,
        "runs": ["exp"],
        "read": [{"path": str(path), "run": "exp", "format": "table", "lacks": None, "rollouts": 3, "verdicts": 3}],
    }
    before = snapshot(folder)
    assert cli("import", path, "--json").json["skipped"] == 6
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
    assert "imported from exp.csv, line 2" in cli("show", "r").out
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


def test_a_dry_run_counts_and_checks_and_writes_nothing(folder, cli, table):
    result = cli("import", table("exp.csv", CLEAN), "--dry-run")
    assert "Would add 6 rollouts and verdicts to exp" in result.out and not folder.exists()
    result = cli("import", table("bad.csv", "rollout,rubric,outcome\nr,a,pass\nr,a,fail"), "--dry-run")
    assert result.status == 2 and "line 3: the judge 'imported' gives rollout 'r' 'fail'" in result.err


def test_a_second_opinion_is_compared_and_overrides_nothing(ledger, table, caplog):
    import_files(ledger, [table("exp.csv", CLEAN)], judge="main")
    labels = table("labels.csv", "rollout,rubric,outcome\n007,cites,fail\nr3,cites,pass")
    import_files(ledger, [labels], run="exp", judge="human:kim", second_opinion=True)
    run = ledger.run("exp")
    assert [(row["passed"], row["failed"]) for row in run.rubrics() if row["id"] == "cites"] == [(2, 0)]
    assert [run.agreement("human", "main")[name] for name in ("pairs", "agreement")] == [1, 0]
    assert import_files(ledger, [labels], run="exp", judge="human:kim")["added"] == 0
    assert "recorded already, and still is a second opinion" in caplog.text


def test_a_rollout_cannot_change_and_the_message_says_where_it_came_from(ledger, table):
    first = table("exp.csv", "rollout,rubric,outcome,response\nq,,,\nr,a,pass,Hello")
    for other, field in (("response\nr,,,Bye", "messages"), ("step\nr,,,2", "step"), ("task\nr,,,t", "task")):
        second = table("other.csv", f"rollout,rubric,outcome,{other}")
        with pytest.raises(Conflict, match=rf"other.csv, line 2: .* with {field} .* from \S*exp.csv, line 3"):
            import_files(ledger, [first, second], run="exp")
    assert (
        import_files(ledger, [first, table("same.csv", "rollout,rubric,outcome,step\nr,,,1")], run="exp")["added"] == 3
    )
    with pytest.raises(Conflict, match=r"other.csv, line 2: .* with task 'r' .* from exp.csv, line 3"):
        import_files(ledger, [second], run="exp")


def test_a_table_adds_to_what_was_recorded(ledger, table):
    run = ledger.run("exp")
    run.record(
        [Rollout(id=id_, task="t", step=3, split="eval") for id_ in "abc"],
        [Verdict(rollout="a", rubric="x", version=1, outcome="pass")],
        tasks=[Task(id="t", prompt="Hi")],
        rubrics=[Rubric(id="x", criterion="Old."), Rubric(id="x", version=2, criterion="New.")],
    )
    import_files(ledger, [table("1.csv", "rollout,rubric,outcome,task,task_type\na,x,no,t,sql\nb,x,no,,")], run="exp")
    import_files(ledger, [table("2.csv", "rollout,rubric,outcome,criterion\nc,x,no,Old.")], run="exp")
    verdicts = ledger.sql("SELECT rollout, version, step, split FROM verdicts WHERE judge = 'imported' ORDER BY 1")
    assert verdicts.rows() == [("a", 1, 3, "eval"), ("b", 2, 3, "eval"), ("c", 1, 3, "eval")]
    assert ledger.sql("SELECT prompt, types FROM tasks ORDER BY commit").rows() == [("Hi", []), ("Hi", ["sql"])]


def test_a_folder_is_one_run_and_its_other_files_are_named(ledger, tmp_path, caplog):
    (tmp_path / "logs" / "day 2").mkdir(parents=True)
    (tmp_path / "logs" / "a.csv").write_text(CLEAN)
    (tmp_path / "logs" / "day 2" / "b.jsonl").write_text('{"rollout": "z", "rubric": "cites", "outcome": true}')
    (tmp_path / "logs" / "settings.json").write_text('{"lr": 1}')
    assert import_files(ledger, [tmp_path / "logs"])["added"] == 8
    assert ledger.run("logs").show("z")["imported_from"] == "logs/day 2/b.jsonl, line 1"
    assert "settings.json was passed over" in caplog.text
    with pytest.raises(BadInput, match=r"settings.json, line 1: the column.*The logs that can be read are: "):
        import_files(ledger, [tmp_path / "logs" / "settings.json"])


def test_a_pipe_is_read(ledger, tmp_path):
    os.mkfifo(pipe := tmp_path / "exp")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert import_files(ledger, [pipe])["added"] == 6


def test_a_task_keeps_its_types_and_none_is_made_up_for_a_known_rollout(ledger, table, caplog):
    header = "rollout,rubric,outcome,task,task_type\n"
    import_files(ledger, [table("exp.csv", header + "r,,,t,a")])
    import_files(ledger, [table("other.csv", header + "r,,,t,b")], run="exp")
    import_files(ledger, [table("labels.csv", header + "r,x,pass,,c")], run="exp")
    assert ledger.sql("SELECT id, types FROM tasks").rows() == [("t", ["a"])]
    assert "keeps the task 't'" in caplog.text and "'r' has a task already" in caplog.text


def test_another_file_of_the_same_name_is_warned_of(ledger, table, caplog):
    import_files(ledger, [table("exp.csv", CLEAN)])
    rows = '{"rollout": "q", "messages": [{"role": "user"}]}\n{"rollout": "q", "rubric": "a", "outcome": 1}'
    assert import_files(ledger, [table("exp.jsonl", rows)])["read"][0]["verdicts"] == 1
    assert "The run 'exp' was there before" in caplog.text


def test_what_a_workbook_does_not_give_is_named(ledger, tmp_path, caplog):
    book = openpyxl.Workbook()
    for row in (["rollout", "rubric", "outcome", "reward"], [7, "a", "pass", "=1+1"]):
        book.active.append(row)
    book.active["A2"].number_format = "000"
    book.create_sheet("More").append(["rollout", "rubric", "result"])
    book.save(tmp_path / "exp.xlsx")
    import_files(ledger, [tmp_path / "exp.xlsx"])
    assert [row["id"] for row in ledger.run().rollouts()] == ["007"]
    assert "some formulas have no value" in caplog.text and "the sheet 'More' has no header" in caplog.text


KEY = "abcd1234abcd1234abcd"


@pytest.mark.parametrize(
    "settings",
    [
        {"api_keys": [KEY]},
        {"AZURE_API_KEY_1": KEY},
        {"env": [f"HF_TOKEN={KEY}"]},
        {"Authorization": f"Basic {KEY}"},
        {"headers": [f"X-Auth: {KEY}"]},
        {"url": f"https://kim:{KEY}@example.org/v1"},
        {"url": f"https://example.org/v1?key={KEY}&a=1"},
    ],
)
def test_keys_are_found_in_settings_and_names_are_not(settings):
    names = {"model_key": "claude-3-5-sonnet-20240620", "metric_key": "correct_answer_reward", "api_key": "ollama"}
    assert secrets_in({"args": settings} | names) == {KEY}


def test_a_key_that_only_an_error_or_a_row_holds_is_masked(ledger, table):
    row = {"prompt": f"Use {KEY}", "completion": "", "reward": 0, "info": {"api_key": KEY}}
    import_files(ledger, [table("exp.jsonl", json.dumps(row | {"error": f"401: sk-proj-{KEY[::-1]} is wrong"}))])
    shown = ledger.run().show(ledger.run().rollouts()[0]["id"])
    assert (shown["error"], shown["messages"][0]["content"]) == ("401: [secret] is wrong", "Use [secret]")
