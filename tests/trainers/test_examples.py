import asyncio
import json
import shutil
import sys

import pytest

from rubricdb.plugins.loading import load_object
from rubricdb.schemas import Rollout, Rubric, Task
from rubricdb.trainers import Step
from rubricdb.trainers.config import plan_of, read_config

from support.processes import REPOSITORY, run, setting

SEARCH = REPOSITORY / "examples/search"
SPARSE = REPOSITORY / "examples/sparse"
IFEVAL = REPOSITORY / "examples/ifeval"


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


@pytest.mark.slow
@pytest.mark.one_core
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


@pytest.mark.slow
@pytest.mark.one_core
def test_the_gsm8k_example_learns_from_right_answers_and_replays(cli, tiny_model, public_data, tmp_path):
    train = ["train", REPOSITORY / "examples/gsm8k.toml", "--json", *setting(f"model.name={tiny_model}")]
    tasks = public_data / "gsm8k/train_first500.jsonl"
    first = cli(*train, *setting(f"tasks.train={tasks}", "steps=1")).json
    assert cli("stats", "--json").json["tasks"] == 500

    # A random model's last number is a single digit, so it gets about a tenth of these right.
    lines = [line for line in tasks.read_text("utf-8").splitlines() if line.rstrip('"}')[-2] == " "]
    (tmp_path / "one-digit.jsonl").write_text("\n".join(lines), "utf-8")
    last = cli(*train, *setting(f"tasks.train={tmp_path / 'one-digit.jsonl'}")).json
    assert cli(
        "sql", "FROM (SELECT unnest(advantages) AS a FROM advantages WHERE step > 1) WHERE a != 0", "--json"
    ).json
    assert first["weights_sha256"] != last["weights_sha256"]
    assert cli("replay", "--json").json == {"decisions": 9, "mismatches": []}


@pytest.mark.slow
@pytest.mark.one_core
def test_the_ifeval_example_trains_explains_and_replays_in_one_command(folder, tiny_model, public_data, tmp_path):
    example = shutil.copytree(IFEVAL, tmp_path / "ifeval")
    smaller = setting(f"model.name={tiny_model}", "steps=2", "rollout.max_turn_tokens=4", "eval.samples=1")
    smaller += setting("lifecycle.every=1", "lifecycle.min_applicable=1")
    printed = run(sys.executable, example / "train.py", public_data / "ifeval/input_data.jsonl", *smaller).stdout
    assert [len((example / f"{name}.jsonl").read_text().splitlines()) for name in ("train", "held_out")] == [185, 48]
    assert "not IFEval's own" in printed and "$ rubricdb why ends-its-turn --run ifeval" in printed
    assert "step 2  activate" in printed and "$ rubricdb replay --run ifeval" in printed
    refused = run(sys.executable, example / "train.py", public_data / "gsm8k/train_first500.jsonl", status=2)
    assert "cannot be read as IFEval's" in refused.stderr


@pytest.mark.parametrize(
    ("rubric", "constraint", "arguments", "passing", "failing"),
    [
        ("no-comma", "punctuation:no_comma", {}, "Yes it is", "Yes, it is"),
        ("lower-case", "change_case:english_lowercase", {}, "yes it is", "Yes it is"),
        ("capitals", "change_case:english_capital", {}, "YES IT IS", "YES it is"),
        ("quotation", "startend:quotation", {}, '"Yes it is"', '"Yes" it is'),
        ("title", "detectable_format:title", {}, "<<Yes>> it is", "<Yes> it is"),
        ("postscript", "detectable_content:postscript", {"postscript_marker": "P.S."}, "Yes. P.S. No", "Yes PS No"),
        ("end-phrase", "startend:end_checker", {"end_phrase": "Bye."}, "Yes then. Bye.", "Bye. Yes then"),
        ("keywords", "keywords:existence", {"keywords": ["tea", "jam"]}, "Jam and tea", "Jam and steam"),
    ],
)
def test_the_ifeval_examples_reward_and_judge_agree(rubric, constraint, arguments, passing, failing):
    task = Task(prompt="?", data={"constraints": [{"id": constraint, "arguments": arguments}]})
    check = load_object("constraints:check", "judge", IFEVAL)
    environment = load_object("constraints:Instructions", "env", IFEVAL)()
    asyncio.run(environment.reset(task, 0))
    for reply, is_met in ((passing, True), (failing, False)):
        short, long = ({"role": "assistant", "content": text} for text in (reply, f"{reply} {reply}"))
        rollout = Rollout(id="r", task="t", messages=[long])
        assert [asyncio.run(environment.step(message)).reward for message in (short, long)] == [0, is_met]
        assert check(task, rollout, Rubric(id=rubric)) is is_met
        assert check(task, rollout, Rubric(id="title" if rubric == "keywords" else "keywords")) is None


@pytest.mark.parametrize(
    ("call", "answer", "failed"),
    [
        ("lookup(Kate)", "I looked it up: Kate is 60 years old.", []),
        ("lookup(Kate)", "Kate is 60 years old.", ["mentions-the-lookup"]),
        ("lookup(Kate)", "The lookup says 60 years.", ["names-the-subject"]),
        ("lookup(Kate)", "The lookup says that Kate is 60.", ["gives-the-unit"]),
        ("lookup(Kate)", "The lookup says that Kate is 60 years old, or 61.", ["gives-the-value"]),
        ("lookup(tea)", None, ["calls-the-tool"]),
    ],
)
def test_the_sparse_task_rewards_only_a_rollout_that_passes_every_rubric(call, answer, failed):
    plan = plan_of(read_config(SPARSE / "config.toml"), lambda requests: [])
    task = plan.tasks.tasks["kate-age"]
    environment = load_object("sparse:SparseLookup", "env", SPARSE)()
    messages = asyncio.run(environment.reset(task, 0))
    for text in filter(None, (call, answer)):
        messages.append({"role": "assistant", "content": text})
        step = asyncio.run(environment.step(messages[-1]))
        messages += step.messages
    rollout = Rollout(id="r", task=task.id, messages=messages)
    check = load_object("sparse:check", "judge", SPARSE)
    verdicts = {pair.id: check(task, rollout, pair.as_rubric()) for pair in plan.rubrics}
    assert (step.done, step.reward) == (True, not failed)
    assert [id_ for id_, verdict in verdicts.items() if verdict is False] == failed
    assert list(verdicts.values()).count(None) == 4 * (answer is None)
