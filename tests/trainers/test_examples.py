import asyncio
import json
import sys

import pytest

from rubricdb.plugins.loading import load_object
from rubricdb.schemas import Rollout, Rubric, Task
from rubricdb.trainers import Step
from rubricdb.trainers.config import plan_of, read_config

from support.processes import REPOSITORY, setting

SEARCH = REPOSITORY / "examples/search"


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def library():
    return load_object("library:Library", "env", SEARCH)()


def test_the_config_for_8_gpus_loads_and_has_the_papers_settings(monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "some-key")
    plan = plan_of(read_config(SEARCH / "eight_gpus.toml"), lambda requests: [])
    settings = plan.settings
    assert (settings.steps, settings.rollout.batch, settings.rollout.group, settings.train.lr) == (150, 32, 8, 2e-6)
    assert (settings.train.ranks, plan.rubrics, plan.reflector.label) == (8, [], "model my-judge")


def test_the_search_example_trains(cli, tiny_model):
    smaller = setting(
        f"model.name={tiny_model}", "steps=1", "rollout.max_tokens=4", "rollout.group=2", "eval.samples=1"
    )
    assert cli("train", SEARCH / "config.toml", *smaller, "--check").status == 0
    rubrics = {row["id"]: (row["failed"], row["not_applicable"]) for row in cli("rubrics", "--json").json}
    assert rubrics == {"searches-first": (8, 0), "names-its-source": (0, 8)}


def test_searching_for_a_one_step_question_finds_its_answer(library):
    tasks = [json.loads(line) for name in ("train", "held_out") for line in (SEARCH / f"{name}.jsonl").open()]
    assert all(task["answer"] in library.search(task["prompt"]) for task in tasks if task["types"] != ["two-step"])
    assert [library.search(query) for query in ("", '" OR *', "file:NEAR(zzz")] == ["Nothing matches."] * 3


@pytest.mark.parametrize(
    ("reply", "reward", "names_it"),
    [
        ("I found it.\nAnswer: the Petrel (ferries.md)", 1, True),
        ("Petrel", 1, False),
        ("Answer: Fulmar (ferries.md)", 0, True),
        ("Answer: it is the Fulmar, or else the Petrel", 0, False),
    ],
)
def test_a_rollout_of_the_search_example_is_scored_and_judged(library, reply, reward, names_it):
    task = Task(prompt="What is the morning ferry called?", answer="Petrel")
    call = {"id": "1", "function": {"name": "search", "arguments": '{"query": "morning ferry"}'}}
    messages = [*asyncio.run(library.reset(task, 0)), {"role": "assistant", "content": "", "tool_calls": [call]}]
    messages += [*asyncio.run(library.step(messages[-1])).messages, {"role": "assistant", "content": reply}]
    assert asyncio.run(library.step(messages[-1])) == Step((), reward, True)
    check = load_object("library:check", "judge", SEARCH)
    assert check(task, Rollout(id="r", task="t", messages=messages), Rubric(id="names-its-source")) == names_it
