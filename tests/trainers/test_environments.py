import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Task
from rubricdb.schemas.task_rows import task_set
from rubricdb.trainers.environments.answers import is_prose, is_right
from rubricdb.trainers.environments.loading import Environments
from rubricdb.trainers.environments.lookup import Lookup
from rubricdb.trainers.environments.qa import QuestionAnswering


def qa_reward(reply, answer):
    async def play():
        environment = QuestionAnswering()
        await environment.reset(Task(prompt="?", answer=answer), 0)
        return (await environment.step({"role": "assistant", "content": reply})).reward

    with ThreadPoolExecutor(1) as thread:  # As in a run, where no signal reaches it.
        return thread.submit(asyncio.run, play()).result()


NUMBERS = [
    ("So 48 + 24 = 72.", "48/2 = <<48/2=24>>24\n#### 72", 1),
    ("Half is 48/2 = 24, so she sold 72 in all.", "Half of them is 24.\nThe answer is: 72", 1),
    ("72, or maybe 24", "#### 72", 0),
    ("It costs $1080.00!", "#### 1,080", 1),
    ("The answer is $1,080.", "$1080", 1),
    ("The sizes are 1,2,3", "3", 1),
    ("Between 3-4", "4", 1),
    ("A loss: -$5", "-5", 1),
    ("The answer is \u22125", "-5", 1),
    ("5", "-5", 0),
    ("About .5", "0.50", 1),
    ("It is 0.00001", "1e-05", 1),
    ("It is 5", "1e-05", 0),
    ("They walk 5 kilometres", "5 km", 1),
    ("I do not know.", "0", 0),
    ("To find the answer: add 5 and 3.\nThat gives 8.", "8", 1),
    (r"She pays \$18.", "18", 1),
    (r"**Answer:** \$18", "18", 1),
    ("The answer is 18 dollars a day.", "18", 1),
    ("#### 18.", "18", 1),
    ("It is 1/4", "4", 0),
    ("It is 3/4", "0.75", 1),
    (r"\boxed{12}, shared among 6 faces.", "12", 1),
    ("The answer is 12, shared among 6 faces.", "12", 1),
    ("<answer>12</answer>", "12", 1),
    (r"\boxed{7}. Wait, no: \boxed{12}", "12", 1),
    (r"\boxed{3, 4}", "4", 0),
    (r"It goes in \boxed{}: 12", "12", 1),
    ("Answer: she sells 9 eggs at $2 each and makes $18.", "18", 1),
    ("The answer is 3 boxes of 6, that is 18.", "18", 1),
    ("The answer is 42 because of 6 and 7", "42", 1),
    ("Answer: 2 + 3 = 5", "5", 1),
    ("Final answer: 42\n\nThis took 3 steps.", "42", 1),
    ("<answer>42</answer>\nDone in 3 steps", "42", 1),
    ("#### 1. Add them\nThat makes 8.", "8", 1),
    ("On 3/4 she sold them and got 18.", "18", 1),
    ("It is **18**.", "About 18", 1),
    ("90", "90°", 1),
    (r"\boxed{90^\circ}", "90", 1),
    ("25", "25°C", 1),
    ("18", "18 Dollars", 1),
    ("The area is 12 m^2", "12 m^2", 1),
    (r"\boxed{12\text{ cm}}", "12", 1),
    ("5", "5 million", 0),
    ("Answer: 0.0000004", "0.0000001", 0),
    (r"It is 2\pi", "2", 0),
    ("It is √3", "3", 0),
]
EXPRESSIONS = [
    (r"\boxed{0.75}", r"\frac{3}{4}", 1),
    (r"\boxed{\frac34}", r"$\frac{3}{4}$", 1),
    (r"\boxed{\frac{1}{4}}", r"\frac{3}{4}", 0),
    ("It is 4", "3/4", 0),
    (r"\boxed{\sqrt{3} \cdot 2}", r"2\sqrt{3}", 1),
    (r"\boxed{5\sqrt{3}}", r"2\sqrt{3}", 0),
    (r"The answer is 2\sqrt{3}.", r"2\sqrt{3}", 1),
    (r"2\sqrt{3}", "2", 0),
    (r"The area is \boxed{\pi}.", r"\pi", 1),
    ("1 + x^2", "x^2+1", 1),
    (r"\boxed{(2, 1)}", "(1, 2)", 0),
    ("It is 5.", "x = 5", 1),
    (r"The length is 2\sqrt{3}.", r"2\sqrt{3}", 1),
    ("The length is 2√3.", r"2\sqrt{3}", 1),
    (r"So we get $\frac{3}{4}$ of it.", "3/4", 1),
    ("The result is x**2 + 1", "x^2+1", 1),
    (r"\boxed{3.2 \times 10^{-19}}", r"1.6 \times 10^{-19}", 0),
    (r"\boxed{16 \times 10^{-20}}", r"1.6 \times 10^{-19}", 1),
    (r"\boxed{\frac{270}{7}}", r"\frac{270}7\text{ degrees}", 1),
    (r"\boxed{\left(3, \frac{\pi}{2}\right)}", r"(3, \pi/2)", 1),
    (r"\boxed{10080}", r"10,\!080", 1),
    ("The answer is 6 x 7, so 42", "42", 1),
    ("The answer is 3 + 5", "5", 0),
    ("a+b", "a-b", 0),
    ("x > y", "x < y", 0),
    ("I cannot tell.", "x^2", 0),
    ("So it is 8.", r"We add 3 and 5, which gives $\boxed{8}$ after 1 step.", 1),
]
WORDS = [
    ("paris.", "Paris", 1),
    ("Not Paris", "Paris", 0),
    ("France's capital is on the Seine.\n**Answer:** Paris", "Paris", 1),
    (r"So it is \boxed{\text{B}}.", "B", 1),
    ("The answer is (B) Paris.", "B", 1),
    ("The answer is B\nBecause it is so.", "B", 1),
    ("B) Paris", r"\boxed{B}", 1),
    ("A cat", "A", 0),
    ("The answer is (C).", "B", 0),
    ("Evelyn", r"\text{Evelyn}", 1),
    (r"\boxed{seat}", r"\boxed{east}", 0),
    ("OC2", "CO2", 0),
    ("h2o", "H2O", 1),
    ("1939-1943", "1914-1918", 0),
    ("C++", "C", 0),
    ("-x", "x", 0),
    ("the war of 1812", "The War of 1812", 1),
    ("Soyuz 11", "Apollo 11", 0),
    ("Martin Luther King Jr", "Martin Luther King Jr.", 1),
    ("2014", "2031-03-14", 0),
    ("2031-03-14", "2031-03-14", 1),
]
THINKING = [
    ("<think>It may be 42.</think>I cannot tell.", "42", 0),
    ("<think>It may be 42", "42", 0),
    (r"It may be \boxed{42}.</think>It is 41.", "42", 0),
    ("<think>It was in old thermometers.</think>Mercury", "mercury", 1),
]
PROSE = [
    ("Leave it in the sun for 2 weeks.", "Cool it quickly, keep it in the fridge, and eat it within 2 days.", None),
    ("2", "Eat it within 2 days.", None),
    ("2", "#### Storage\nCool it quickly.\nEat it within 2 days.", None),
    ("2", "Take 2 tablets twice a day", None),
    ("2", "ご飯は2日以内に食べてください", None),
    ("2", "米饭要在2天内吃完。", None),
]


@pytest.mark.parametrize(("reply", "answer", "reward"), [*NUMBERS, *EXPRESSIONS, *WORDS, *THINKING, *PROSE])
def test_qa_rewards_the_final_answer(reply, answer, reward):
    assert qa_reward(reply, answer) == reward


def test_a_reply_that_cannot_be_worked_out_is_wrong_and_the_next_is_compared(monkeypatch):
    monkeypatch.setattr("rubricdb.trainers.environments.maths.TIME_LIMIT_S", 1)
    assert qa_reward(r"\boxed{9^{9^{9^9}}}", "5") == 0
    monkeypatch.undo()
    assert qa_reward(r"\boxed{10/2}", "5") == 1


def test_every_gsm8k_solution_earns_its_own_reward_with_or_without_the_mark(public_data):
    lines = (public_data / "gsm8k/train_first500.jsonl").read_text("utf-8").splitlines()
    answers = [json.loads(line)["answer"] for line in lines]
    assert [answer for answer in answers if is_prose(answer) or not is_right(answer, answer)] == []
    assert [answer for answer in answers if not is_right(answer.replace("####", "So it is"), answer)] == []


def test_prose_answers_are_named_before_a_run_or_refused_if_it_needs_their_reward(tmp_path, caplog):
    tasks = task_set(
        [{"id": "a", "prompt": "?", "answer": "2"}, {"id": "b", "prompt": "?", "answer": PROSE[0][1]}], "t"
    )
    environments = Environments(resolve_settings({}), tmp_path)
    environments.require_runnable(tasks, scored={"a"})
    assert "1 of 2 tasks get no reward for their answer" in caplog.text
    with pytest.raises(BadInput, match="its 'answer' is prose"):
        environments.require_runnable(tasks, scored={"a", "b"})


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
