"""The README's three walks, as they are written, but for a tiny random model and a scripted judge."""

import sys

import pytest

from support.walks import blocks_of, follow, page_text

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def walk(heading):
    return page_text("README.md").partition(f"### {heading}\n")[2].partition("\n##")[0]


def test_i_have_logs(cli, public_data, judge_server, tmp_path):
    (tmp_path / "gpt-4o-airline.json").symlink_to(public_data / "tau-bench/gpt-4o-airline.json")
    follow(walk("I have logs").replace("http://localhost:8000/v1", judge_server.url), cli)
    rubrics = cli("rubrics", "--json").json
    assert rubrics and all(row["passed"] + row["failed"] + row["not_applicable"] == 20 for row in rubrics)


def test_i_have_a_trainer(cli):
    """Its lines for TRL run in tests/trainers/test_trl_pages.py."""
    text = walk("I have a trainer")
    *_, what_if = follow(text.replace(blocks_of(text)[0].text, "\n"), cli, names={})
    assert "retire" in what_if.out and cli("show", "r1", "--json").json["messages"][-1]["content"] == "5"


@pytest.mark.slow
@pytest.mark.one_core
def test_i_have_tasks_and_an_agent(cli, tiny_model):
    smaller = walk("I have tasks and an agent").replace(MODEL, str(tiny_model)).replace("steps = 10", "steps = 2")
    _, why, _ = follow(smaller.replace("max_tokens = 24", "max_tokens = 4"), cli)
    assert "arise-lifecycle" in why.out and cli("stats", "--json").json["scored_rollouts"] == 32
