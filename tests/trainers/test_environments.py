import asyncio

import pytest

from rubricdb.schemas import Task
from rubricdb.trainers.environments.lookup import Lookup
from rubricdb.trainers.environments.qa import is_right


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("So 48 + 24 = 72.", "48/2 = <<48/2=24>>24\n#### 72", True),
        ("72, or maybe 24", "#### 72", False),
        ("It costs $1080.00!", "#### 1,080", True),
        ("The sizes are 1,2,3", "3", True),
        ("Between 3-4", "4", True),
        ("A loss: -$5", "-5", True),
        ("5", "-5", False),
        ("About .5", "0.50", True),
        ("I do not know.", "0", False),
        ("paris.", "Paris", True),
        ("Not Paris", "Paris", False),
    ],
)
def test_the_last_number_counts(reply, answer, right):
    assert is_right(reply, answer) is right


@pytest.mark.parametrize(
    ("call", "reply", "reward"),
    [
        ("lookup( Kate )", "Kate is 56.", 1),
        ("lookup(Kate)", "55, 56 or 57", 0),
        ("lookup(tea)", "56", 0),
        ("56", "56", 0),
    ],
)
def test_lookup_rewards_the_right_key_and_only_the_right_number(call, reply, reward):
    async def play():
        environment = Lookup()
        opening = await environment.reset(Task(prompt="Age?", answer=56, data={"key": "Kate", "unit": "years"}), 0)
        assert environment.guide(opening, "Be\nbrief.") == opening
        step = await environment.step({"content": call})
        if step.done:
            return step.reward
        assert step.messages[0]["content"] == "Result: 56 (in years). Be brief."
        return (await environment.step({"content": reply})).reward

    assert asyncio.run(play()) == reward
