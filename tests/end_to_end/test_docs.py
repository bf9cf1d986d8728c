"""The docs' code runs, and their tables of settings are whole."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest

from rubricdb.importers import read_skills
from rubricdb.ledger import Ledger
from rubricdb.ledger.rules.parts import ALLOWED, RULES
from rubricdb.ledger.rules.recipes import recipe_names, resolve_settings
from rubricdb.schemas.dotted import flatten

from support.processes import REPOSITORY, setting
from support.walks import blocks, follow, page_text

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_recording_from_any_trainer(capsys):
    names = {}
    exec(blocks("docs/python.md", "python")[0], names)
    assert names["rates"].select("rubric", "step", "pass_rate").rows() == [("checks-output", 1, 1.0)]
    assert "100.0% passed (1 of 1" in capsys.readouterr().out
    exec(blocks("docs/python.md", "python")[1], names)
    exec(blocks("docs/sql.md", "python")[0], names)
    assert capsys.readouterr().out.endswith("['r1']\n")
    assert names["ids"].tolist() == list(range(50_000))


@pytest.mark.slow
@pytest.mark.one_core
def test_feeding_a_plain_torch_loop_teaches_the_task_and_the_rubric_and_resumes(capsys):
    code = blocks("docs/drive.md", "python")[0]
    exec(code.replace("steps=60", "steps=25"), {})
    names = {}
    exec(code, names)
    assert names["driver"].resume_from == str(Path("weights-25.pt").absolute())
    assert "polite (General) was retired" in capsys.readouterr().out
    with Ledger.open("rubricdb-data") as ledger:
        first, *_, last = ledger.run().stats_by("step")
        assert first["mean_reward"] < 0.6 < 0.9 < last["mean_reward"]
        assert (ledger.runs()[0]["branch"], ledger.run().replay()["mismatches"]) == (0, [])


@pytest.mark.parametrize("page", ["docs/sql.md", "docs/datasets.md", "docs/lag.md", "docs/operations.md"])
def test_the_commands_run(cli, page):
    assert not any("No rows" in result.out for result in follow(page_text(page), cli))


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("job", ["why", "pool", "broken-judge", "what-if", "agreement", "audit", "diff"])
def test_each_jobs_commands_run_and_print_what_its_page_shows(cli, job):
    assert all(result.out for result in follow(page_text(f"docs/{job}.md"), cli))


def test_the_table_imports_and_exports(cli, tmp_path):
    (tmp_path / "verdicts.csv").write_text(*blocks("docs/importing.md", "csv"))
    for exchange in blocks("docs/importing.md", "console")[0].split("$ rubricdb ")[1:]:
        command, shown = exchange.split("\n", 1)
        assert shown in cli(*command.split()).out
    assert [row["pass_rate"] for row in cli("rubrics", "--json").json] == [1, 1]


@pytest.mark.slow
@pytest.mark.one_core
def test_the_config_trains_with_the_environment_judges_and_files_of_the_pages(
    cli, tmp_path, tiny_model, judge_server, monkeypatch
):
    monkeypatch.setenv("JUDGE_KEY", "some-key")
    (config,), (rubrics,) = blocks("docs/training.md", "toml"), blocks("docs/rubrics.md", "toml")
    judges, _azure = blocks("docs/judges.md", "toml")
    (types,) = (block for block in blocks("docs/tasks.md", "toml") if "[[types]]" in block)
    task = json.dumps({"prompt": "What does tea cost?", "answer": "3", "prices": {"tea": "3"}})
    files = {
        "config.toml": config,
        "with_a_model.toml": config.partition("reflector =")[0] + judges,
        "rubrics.toml": rubrics,
        "pairs.toml": rubrics,
        "types.toml": types,
        "train.jsonl": task,
        "dev.jsonl": task,
    }
    for name, text in (files | {"my_env.py": blocks("docs/environments.md", "python")[-1]}).items():
        (tmp_path / name).write_text(text)
    smaller = setting(f"model.name={tiny_model}", "steps=1", "rollout.max_tokens=8")
    assert cli("train", "config.toml", *smaller).status == 0
    assert (cli("stats", "--json").json["scored_rollouts"], cli("rubrics", "--json").json[0]["failed"]) == (8, 8)
    assert (
        cli(
            "train", "with_a_model.toml", *smaller, *setting("steps=2", f"judges.main.base_url={judge_server.url}")
        ).status
        == 0
    )
    usage, gaps = (cli("sql", *blocks(f"docs/{page}.md", "sql"), "--json").json for page in ("judges", "vllm"))
    assert ({row["purpose"]: row["requests"] for row in usage}, len(gaps)) == ({"type": 1, "judge": 8}, 2)


def test_a_part_of_ones_own_runs_and_is_imported_only_when_it_is_named(cli, tmp_path):
    (tmp_path / "my_parts.py").write_text(blocks("docs/own-parts.md", "python")[0])
    results = []
    for line in blocks("docs/own-parts.md", "console")[0].splitlines():
        results.append(cli(*shlex.split(line)[2:]))
        ALLOWED.clear()
    assert [result.status for result in results] == [0] * 3 and "by rule my_parts:NotTooEasy v1" in results[1].out
    assert {row["detail"] for row in cli("history", "--kind", "gate", "--json").json} == {"too easy", "still hard"}
    for unasked in (cli("replay"), cli("simulate", "--steps", 4)):
        assert (unasked.status, "--allow-import my_parts:NotTooEasy" in unasked.err, ALLOWED) == (2, True, {})


def ablations():
    rows = re.findall(
        r"^\| `([\w-]+)` \| [^|]+ \| (`\S+=[^|]+) \|$", (REPOSITORY / "docs/recipes.md").read_text(), re.M
    )
    return [(recipe, flags.replace("`", "")) for recipe, flags in rows]


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(("recipe", "flags"), ablations())
def test_each_ablation_runs_and_decides_otherwise_than_its_recipe(cli, recipe, flags):
    def decided(run, *settings):
        shorter = ["lifecycle.every=1"] * (recipe == "arise")
        sizes = ("--steps", 5, "--batch", 3, "--group", 4, "--tasks", 9, "--run", run)
        assert cli("simulate", "--recipe", recipe, *sizes, *setting(*shorter, *settings)).status == 0
        return cli("history", "--run", run, "--json").json

    assert decided("whole") != decided("ablated", *flags.split())
    assert cli("replay", "--json").json["mismatches"] == []


def test_the_skills_file_loads(tmp_path):
    (tmp_path / "skills.toml").write_text(*blocks("docs/recipes.md", "toml"))
    assert [skill.id for skill in read_skills("skills.toml")] == ["work_backwards"]


def test_every_setting_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    everything = {"model": "m", "simulator": {}, "reflector": {}, "judges.NAME.function": "a:b"}
    for recipe in recipe_names():
        for name in flatten(resolve_settings({"recipe": recipe}, everything).model_dump()):
            assert re.search(rf"\b{name.rpartition('.')[2]}\b", text), name
    assert [part for _, part, _ in RULES if f"`{part}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else [""]
        assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_index_leads_to_every_page_and_has_the_headings_of_the_help(cli):
    index = (REPOSITORY / "docs/README.md").read_text("utf-8")
    assert set(re.findall(r"\]\(([\w-]+\.md)", index)) == {page.name for page in PAGES} - {"README.md"}
    headings = re.findall(r"^(\w.*):$", cli("--help").out, re.MULTILINE)
    assert headings == ["Options", *re.findall(r"^\| (.+) \| \|$", index, re.MULTILINE)]
