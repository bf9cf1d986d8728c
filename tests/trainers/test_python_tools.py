"""The environments `tools` and `trl`, and the loop and the rewards that they share with `mcp` and `openenv`."""

import asyncio
import json
import re
import sys
import tomllib
from typing import Any, Literal

import pytest
from transformers.utils import get_json_schema

from rubricdb.schemas import BadInput, Task
from rubricdb.schemas.task_rows import TaskSet
from rubricdb.trainers.environments.function_schema import FunctionSchema

from support.processes import REPOSITORY
from support.tool_play import call, load, names, play, play_group, results

FUNCTIONS = '''
import asyncio, sys, time
from pydantic import BaseModel, Field

def add(a: int, b: int = 1) -> int:
    """Adds two numbers.

    Args:
        a (int): The first,
            on two lines.
    """
    return a + b

async def echo(text):
    return {"said": text}

class Point(BaseModel):
    x: int

def norm(point: Point, _scale: int = Field(2, description="A factor."), **more):
    return point.x * _scale + len(more)

def own_loop():
    return asyncio.run(echo("é"))

def trouble(kind: str):
    return {"raise": lambda: 1 / 0, "exit": sys.exit, "stop": iter(()).__next__, "hang": lambda: time.sleep(3)}[kind]()

def by_place(a, /): ...
'''
ALL = ["own:add", "own:echo", "own:norm", "own:own_loop", "own:trouble"]
SUM = Task(prompt="Add.", answer="5")


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def runnable(environments, task):
    tasks = TaskSet()
    tasks.add(task, "line 1")
    environments.require_runnable(tasks, {task.id})


def test_functions_are_called_in_order_and_the_last_reply_is_compared_with_the_answer(tmp_path):
    environments = load(tmp_path, "tools", FUNCTIONS, functions=ALL, system="Be exact.")
    first = call("add", a="2", b=3) + call("echo", text=[1])
    episode = play(environments, first, call("norm", point={"x": 4}, z=0), call("own_loop"), "It is 5.", task=SUM)
    assert (results(episode), episode.reward) == (["5", '{"said":[1]}', "9", '{"said":"é"}'], 1)
    assert episode.messages[0]["content"].startswith("Be exact.")
    asked = [(one["id"], one["function"]["name"]) for one in episode.messages[2]["tool_calls"]]
    assert [(message["tool_call_id"], message["name"]) for message in episode.messages[3:5]] == asked
    assert episode.tools[0]["function"] == {
        "name": "add",
        "description": "Adds two numbers.",
        "parameters": {
            "type": "object",
            "properties": {
                "a": {"type": "integer", "description": "The first, on two lines."},
                "b": {"type": "integer"},
            },
            "required": ["a"],
        },
    }
    assert play(environments, "It is 6.", task=SUM).reward == 0


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (call("trouble", kind="raise"), "ZeroDivisionError"),
        (call("trouble", kind="exit"), "SystemExit"),
        (call("trouble", kind="stop"), "StopIteration"),
        (call("add", a="two"), "a: Input should be a valid integer"),
        (call("add", a=1, c=2), "c: Extra inputs"),
    ],
)
def test_the_model_reads_a_tools_error_and_goes_on(tmp_path, reply, error):
    episode = play(load(tmp_path, "tools", FUNCTIONS, functions=ALL), reply, "5", task=SUM)
    assert results(episode)[0].startswith("Error: ") and error in results(episode)[0] and episode.reward == 1


def test_calls_that_no_parser_has_checked_get_errors_too(tmp_path):
    environment = load(tmp_path, "tools", FUNCTIONS, functions="own:add").env_factory(SUM).make()
    calls = [{"function": {"name": name, "arguments": text}} for name, text in [("sub", "{}"), ("add", "{")]]

    async def step():
        await environment.reset(SUM, 0)
        answered = await environment.step({"role": "assistant", "content": None, "tool_calls": calls})
        await environment.close()
        return [message["content"] for message in answered.messages]

    unknown, broken = asyncio.run(step())
    assert "no tool 'sub'. The tools are: add" in unknown and "must be a JSON object" in broken


def test_a_tool_that_hangs_breaks_its_rollout(tmp_path):
    episode = play(load(tmp_path, "tools", FUNCTIONS, functions=ALL, timeout_s=0.3), call("trouble", kind="hang"))
    assert "step timed out" in episode.error


@pytest.mark.parametrize("last", ["5 " + call("add", a=5), '<tool_call>{"name": "add", "arguments": {"a": 5'])
def test_a_rollout_that_ends_amid_calls_has_given_no_answer(tmp_path, last):
    episode = play(load(tmp_path, "tools", FUNCTIONS, functions=ALL, max_turns=1), last, task=SUM)
    assert (episode.reward, episode.truncated) == (0, True)


@pytest.mark.parametrize(
    ("code", "reward"),
    [
        ("def reward(task, answer): return answer == task.answer", 1),
        ("async def reward(messages): return -len(messages)", -5),
        ("def reward(rollout): return 'pass' if rollout.prompt_messages == 2 else 'fail'", 1),
        ("def reward(**given): return 0.25, 'a reason'", 0.25),
        ("def reward(): return None", None),
        ("def reward(call_tool): return int(call_tool('add', a=40, b=2))", 42),
        ("async def reward(call_tool): return int(await call_tool('add', {'a': 6}))", 7),
        ("def reward(completions, answer, **_): return [len(completions[0]) + int(answer[0])]", 8),
    ],
)
def test_a_reward_is_given_what_it_names(tmp_path, code, reward):
    environments = load(tmp_path, "tools", FUNCTIONS + code, functions="own:add", reward="own:reward")
    episode = play(environments, call("add", a=4), "<think>6?</think>5", task=SUM)
    assert (episode.reward, episode.error) == (reward, None)


def test_a_reward_may_give_terms(tmp_path):
    code = FUNCTIONS + "def reward(): return {'reward': 2, 'tidy': True}"
    episode = play(load(tmp_path, "tools", code, functions="own:add", reward="own:reward"), "Done.")
    assert (episode.reward, episode.terms) == (2, {"tidy": 1})


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("float('nan')", "finite"),
        ("'good'", "should return a number"),
        ("call_tool('add')", "a: Field required"),
    ],
)
def test_a_reward_that_fails_breaks_the_rollout(tmp_path, body, cause):
    code = f"{FUNCTIONS}def reward(call_tool): return {body}"
    episode = play(load(tmp_path, "tools", code, functions="own:add", reward="own:reward"), "Done.")
    assert episode.reward is None and "score failed" in episode.error and cause in episode.error


def test_with_no_reward_and_no_answer_there_is_no_reward(tmp_path):
    environments = load(tmp_path, "tools", FUNCTIONS, functions="own:add")
    episode = play(environments, "Done.")
    assert (episode.reward, episode.error) == (None, None)
    with pytest.raises(BadInput, match=r"no 'answer'.*env\.options\.reward"):
        runnable(environments, Task(prompt="Go."))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "'functions' is missing"),
        ({"functions": []}, "at least 1"),
        ({"function": "own:add"}, "Did you mean 'functions'"),
        ({"functions": ["own:add", "operator:add"]}, "positional-only"),
        ({"functions": ["own:add", "own:add"]}, "Two tools are named 'add'"),
        ({"functions": "own:Point"}, "is not a function"),
        ({"functions": "own:add", "reward": "own:echo"}, "needs 'text'.*task, messages, answer"),
    ],
)
def test_bad_options_are_named(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        load(tmp_path, "tools", FUNCTIONS, **options)


def test_the_example_in_the_docs(tmp_path):
    section = (REPOSITORY / "docs/tools.md").read_text().partition("## Functions")[2]
    config, code = re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)[:2]
    (tmp_path / "shop.py").write_text(code)
    env = tomllib.loads(config)["env"]
    task = Task(prompt="What does tea cost?", answer="31")
    episode = play(load(tmp_path, env["name"], **env["options"]), call("price", item="tea"), "$31", task=task)
    assert (results(episode), episode.reward) == (["31"], 1)


class Ordinary:
    def bare(self):
        """Does nothing."""

    def scalars(self, title: str, n: int, ratio: float = 0.5, exact: bool = False) -> str:
        """Looks something up.

        It may take long.

        Args:
            title: What to look for, which is
                written on two lines.
            n: How many.
            ratio: A share: from 0 to 1.
            exact: Whether to be exact.

        Returns:
            What was found.

        Raises:
            KeyError: If there is none.
        """

    async def containers(self, a: list[str], b: dict[str, int], c: list, d: dict, e: dict[str, Any]) -> list[int]:
        """Takes containers.

        Args:
            a: A.
            b: B.
            c: C.
            d: D.
            e: E.
        """

    def choices(self, a: Literal["x", "y"], b: str, c: int | str, d: Literal[1], e: "int | None" = None) -> None:
        """Takes choices.

        Args:
            a: A.
            b: A drink (choices: ["tea", "coffee"])
            c: C.
            d: D.
            e: E.
        """


@pytest.mark.parametrize("name", ["bare", "scalars", "containers", "choices"])
def test_a_methods_schema_is_the_one_that_trl_shows_the_model(name):
    method = getattr(Ordinary(), name)
    ours = json.dumps(FunctionSchema(method, name, "").with_return())
    theirs = json.dumps(get_json_schema(method)["function"])
    # Each spells out another constraint that allows anything. OpenAI refuses an array with no items.
    ours = ours.replace('"items": {}, ', "")
    theirs = theirs.replace('"additionalProperties": {}, ', "")
    assert json.loads(ours) == json.loads(theirs)


CLASSES = '''
import sqlite3

class Counter:
    def reset(self, target, prompt, answer: int = 0, **_):
        self.target = target + answer
        self.value = 0
        self.only_in_this_thread = sqlite3.connect(":memory:")
        return f" Reach {self.target}, says the {prompt[0]['role']}."

    def step(self, by: int) -> list[int]:
        """Counts up."""
        self.only_in_this_thread.execute("select 1")
        self.value += by
        return [self.value]

    async def close(self):
        """Is a tool too."""
        return [{"type": "text", "text": "Closed."}, {"type": "image", "image": object()}]

    def _hidden(self): ...

    @property
    def broken(self):
        raise AssertionError

class Scored(Counter):
    async def get_reward(self):
        return float(self.value == self.target)

class Quiet:
    def reset(self): ...

BOTH = {"scored": Scored, "quiet": lambda: Quiet()}

def for_trl(environments, target, **_):
    return [one.value * wanted for one, wanted in zip(environments, target)]

def for_one(environment):
    return environment.value
'''
COUNT = Task(messages=[{"role": "user", "content": "Count."}], answer="1", data={"target": 2})


def test_a_trl_class_is_played_as_trl_plays_it(tmp_path):
    environments = load(tmp_path, "trl", CLASSES, factory="own:Scored")
    environments.require_ready()
    replies = call("step", by=3), call("step", by="x") + call("close"), "Done."
    for episode in play_group(environments, *replies, size=2, task=COUNT):
        assert episode.messages[1]["content"] == "Count. Reach 3, says the user."
        counted, refused, closed = results(episode)
        assert (counted, closed) == ("[3]", "Closed.\n[image]") and refused.startswith("Error: TypeError")
        assert (names(episode), episode.reward) == (["close", "step"], 1)


@pytest.mark.parametrize(
    ("factory", "reward", "total"), [("Counter", "for_trl", 6), ("Counter", "for_one", 3), ("Scored", "for_trl", 7)]
)
def test_a_reward_reads_the_instance_and_adds_to_its_own_even_when_the_turns_run_out(tmp_path, factory, reward, total):
    environments = load(tmp_path, "trl", CLASSES, factory=f"own:{factory}", reward=f"own:{reward}", max_turns=1)
    episode = play(environments, call("step", by=3), task=COUNT)
    assert (episode.reward, episode.truncated) == (total, True)


def test_a_class_that_takes_every_column_gets_the_question_that_became_the_prompt(tmp_path):
    code = "class Asks:\n    def reset(self, **row): return row['question']"
    assert play(load(tmp_path, "trl", code, factory="own:Asks"), "No.").messages[0]["content"] == "Go.Go."


@pytest.mark.parametrize(
    ("name", "options"),
    [("qa", {}), ("tools", {"functions": "own:for_one"}), ("trl", {"factory": "own:Quiet"})],
)
def test_a_task_whose_user_speaks_first_is_refused_with_no_user(tmp_path, name, options):
    task = Task(id="t", answer="4", data={"user_scenario": "You want a sum."})
    with pytest.raises(BadInput, match=r"line 1: the task has no prompt.*Set env\.user"):
        runnable(load(tmp_path, name, CLASSES, **options), task)
    runnable(load(tmp_path, name, CLASSES, user=True, **options), task)


def test_a_dict_of_factories_is_chosen_from_by_the_tasks_environment(tmp_path):
    environments = load(tmp_path, "trl", CLASSES, factory="own:BOTH")
    scored, quiet = (COUNT.model_copy(update={"environment": name}) for name in ("scored", "quiet"))
    assert names(play(environments, "1", task=scored)) == ["close", "step"]
    episode = play(environments, "1", task=quiet)
    assert (episode.tools, episode.messages[0]["content"], episode.reward) == (None, "Count.", 1)
    with pytest.raises(BadInput, match="one of the factory's: scored, quiet"):
        runnable(environments, COUNT)


def test_what_a_trl_class_lacks_is_named_before_the_run(tmp_path):
    with pytest.raises(BadInput, match=r"line 1: Scored\.reset needs the column 'target'"):
        runnable(load(tmp_path, "trl", CLASSES, factory="own:Scored"), Task(prompt="Go."))
    with pytest.raises(BadInput, match=r"env\.options\.reward"):
        runnable(load(tmp_path, "trl", CLASSES, factory="own:Quiet"), Task(prompt="Go."))
    with pytest.raises(BadInput, match="no reset method"):
        load(tmp_path, "trl", CLASSES, factory="builtins:object").require_ready()
    with pytest.raises(BadInput, match="called with no arguments"):
        load(tmp_path, "trl", CLASSES, factory="own:for_one").require_ready()
