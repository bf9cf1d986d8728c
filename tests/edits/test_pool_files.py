import re
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rubricdb.importers import read_pool
from rubricdb.ledger import Ledger
from rubricdb.schemas import BadInput

from support import toy
from support.processes import commit_files, setting

WHY = ("--reason", "Because.")
TEXT = st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("\"'\\\n\r#-:[]"), min_size=1).filter(
    str.strip
)


def pool_of(run):
    rubrics = [row for row in run.rubrics() if row["status"] == "active" and not row["superseded"]]
    skills = [row for row in run.skills() if row["status"] != "deleted"]
    return sorted((row["criterion"], row["weight"], row["capability"]) for row in rubrics), sorted(
        (row["text"], row["status"]) for row in skills
    )


def test_one_runs_pool_starts_the_next(simulated, cli, ledger, tmp_path):
    first, file = ledger.run(), tmp_path / "pool.toml"
    first.add_skill("calm", "Stay calm.", active=True, reason="It helps.")
    exported = cli("rubric", "export", file, "--json").json
    assert (exported["rubrics"], exported["skills"]) == (len(pool_of(first)[0]), 1)
    assert (
        cli("simulate", "--run", "next", "--steps", 1, "--batch", 2, "--tasks", 9, *setting(f"rubrics={file}")).status
        == 0
    )
    assert pool_of(ledger.run("next")) == pool_of(first) and "calm" in ledger.run("next").show("1-0000-0")["skills"]
    before = commit_files(simulated)
    assert "Nothing needed changing" in cli("rubric", "load", file, *WHY, "--run", "simulated").out
    assert commit_files(simulated) == before
    assert (
        cli("rubric", "export", file, "--retired", "--run", "simulated", "--json").json["rubrics"] > exported["rubrics"]
    )


def test_loading_adds_and_revises_in_one_commit_and_brings_back_nothing(ledger, folder, cli, tmp_path):
    toy.train(toy.drive(ledger, rubrics=[toy.PAIR, {"id": "gone", "criterion": "Is gone."}]), 1)
    ledger.run().retire_rubric("gone", reason="Unwanted.")
    (file := tmp_path / "pool.toml").write_text(
        'rubrics = [{id = "tidy", criterion = "Is spotless.", skill = "Scrub."}, {id = "gone", criterion = "Is back."},'
        ' {id = "new", criterion = "Is new.", skill = "Renew.", skill_active = true}]\n'
        'skills = [{id = "calm", text = "Stay calm.", active = false}]'
    )
    before = len(commit_files(folder))
    result = cli("rubric", "load", file, *WHY, "--json")
    assert len(commit_files(folder)) == before + 1 and "gone is retired, and stays so" in result.err
    assert pool_of(ledger.run()) == (
        [("Is new.", 1, "General"), ("Is spotless.", 1, "General")],
        [("Renew.", "active"), ("Scrub.", "hidden"), ("Stay calm.", "hidden")],
    )
    file.write_text('rubrics = [{id = "a", criterion = "Fine."}, {id = "b", criterion = "Lost.", task = "none"}]')
    assert (cli("rubric", "load", file, *WHY).status, len(commit_files(folder))) == (2, before + 1)
    file.write_text('rubrics = [{id = "a", criterion = "Fine."}]\nskills = [{id = "a", text = "Whose?"}]')
    assert "has a rubric's id" in cli("rubric", "load", file, *WHY).err


def test_tasks_own_rubrics_and_calls_go_along(ledger, tmp_path):
    tasks = [
        {
            "id": "t",
            "prompt": "?",
            "rubrics": ["Is right."],
            "expected_tools": [{"name": "f", "arguments": {"x": None}}],
        }
    ]
    toy.train(toy.drive(ledger, tasks=tasks, rubrics=[]), 1)
    ledger.run().revise_rubric("t/1", "Is quite right.", reason="Clearer.")
    ledger.run().export_pool(tmp_path / "pool.toml")
    with Ledger.open(tmp_path / "next") as other:
        toy.train(toy.drive(other, tasks=tasks, rubrics=read_pool(tmp_path / "pool.toml").rubrics), 1)
        assert pool_of(other.run()) == pool_of(ledger.run())
        assert [row["judge"] for row in other.run().show("1-0000-0")["verdicts"]] == ["main", "built-in"]


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(TEXT.filter(lambda id_: id_.isprintable() and id_ == id_.strip()), TEXT, TEXT),
        min_size=1,
        max_size=3,
        unique_by=lambda row: row[0],
    )
)
def test_any_text_survives_both_exports(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("text")
    with Ledger.open(folder / "ledger") as ledger:
        run = ledger.run("logged")
        run.record([{"id": "r", "task": "t"}])
        run.load_pool(
            [{"id": id_, "criterion": criterion, "skill": skill} for id_, criterion, skill in rows], reason="To test."
        )
        run.export_pool(folder / "pool.toml")
        files = run.export_skills(folder / "skills")["files"]
    assert [(one.id, one.criterion, one.skill) for one in read_pool(folder / "pool.toml").rubrics] == rows
    pages = sorted((folder / "skills").glob("*/SKILL.md"))
    assert sorted(map(str, pages)) == sorted(files) and len(files) == len(rows)
    for page in pages:
        _, front, body = page.read_bytes().decode().split("---", 2)
        about = yaml.safe_load(front)
        assert about["name"] == page.parent.name and re.fullmatch("[a-z0-9]+(-[a-z0-9]+)*", about["name"])
        assert len(about["name"]) <= 64 and 1 <= len(about["description"]) <= 1024
        assert (
            body.strip() == next(skill for id_, _, skill in rows if f"{id_}/skill" == about["metadata"]["id"]).strip()
        )


def test_an_export_replaces_only_an_earlier_export(ledger, tmp_path):
    toy.train(toy.drive(ledger), 1)
    run, file, page = ledger.run(), tmp_path / "pool.toml", tmp_path / "tidy/SKILL.md"
    page.parent.mkdir()
    for own, export in (
        (file, lambda **more: run.export_pool(file, **more)),
        (page, lambda **more: run.export_skills(tmp_path, **more)),
    ):
        own.write_text("# Mine")
        with pytest.raises(BadInput, match="--force"):
            export()
        assert own.read_text() == "# Mine" and export(force=True) == export()
        own.write_text(own.read_text() + "# And mine\n")
        with pytest.raises(BadInput, match="not an unchanged export"):
            export()
    assert tomllib.loads(file.read_text())["rubrics"][0]["skill"] == "Be tidy." and "Be tidy." in page.read_text()
