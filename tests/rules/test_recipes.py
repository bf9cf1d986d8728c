import re
import sys

import pytest

from rubricdb.ledger.rules.parts import ALLOWED, RULES
from rubricdb.ledger.rules.recipes import recipe_names, resolve_settings
from rubricdb.schemas import BadInput
from rubricdb.schemas.parts import PART_KINDS

from support import toy
from support.processes import REPOSITORY


def test_the_recipes_pick_their_parts():
    chosen = {name: resolve_settings({"recipe": name}) for name in recipe_names()}
    assert {name: " ".join(getattr(one, kind).name for kind in PART_KINDS) for name, one in chosen.items()} == {
        "arise": "adaptive arise skills none length arise arise",
        "arise-rl": "uniform self-play none reward-gap roles outcome grpo",
        "rler": "uniform spread none equal-rewards weighted outcome grpo",
        "skill-library": "uniform tiers likelihood equal-rewards skill-bonus outcome grpo",
        "rised-inspired": "environments none steering profile task outcome grpo",
        "grpo": "uniform none none none task outcome grpo",
        "dapo": "uniform none none refill overlong outcome grpo",
        "vade": "vade none none none task outcome grpo",
        "ruscarl": "uniform none scaffold none points outcome grpo",
        "online-rubrics": "uniform elicited none none points outcome grpo",
        "opcd": "uniform none none teacher checklist outcome grpo",
        "gkd": "uniform none none teacher checklist outcome grpo",
    }


def test_no_code_names_a_recipe_that_is_not_also_a_part():
    sources = [path for folder in ("ledger", "trainers", "judges") for path in (REPOSITORY / folder).rglob("*.py")]
    names = "|".join({*recipe_names()} - {name for _, name, _ in RULES})
    assert sources and not [path for path in sources if re.search(rf"""[\"']({names})[\"']""", path.read_text())]


def test_arise_has_the_papers_constants():
    settings = resolve_settings()
    lifecycle = settings.lifecycle
    assert (settings.steps, settings.rollout.batch, settings.rollout.group) == (150, 32, 8)
    assert (settings.train.lr, settings.train.warmup_steps) == (2e-6, 40)
    assert (lifecycle.every, lifecycle.activate_at, lifecycle.retire_at, lifecycle.min_applicable) == (10, 0.3, 0.9, 1)


def test_choosing_another_part_drops_the_settings_of_the_old_one():
    assert resolve_settings({"loss.cap": 4}, {"loss": "grpo"}, {"loss.kl": 0}).loss.kl == 0
    assert resolve_settings({"loss.cap": 4}, {"loss.name": "arise"}).loss.cap == 4


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"lifecycle.retire_att": 1}, "unknown setting 'lifecycle.retire_att'. Did you mean 'lifecycle.retire_at'"),
        ({"lifecyle.every": 1}, "Did you mean 'lifecycle'"),
        ({"judges.main.functon": "a:b"}, "Did you mean 'judges.main.function'"),
        ({"recipe": "grpo", "lifecycle.every": 5}, "lifecycle.name = 'none'"),
        ({"recipe": "arize"}, "Did you mean 'arise'"),
        ({"gate": "equal"}, "no gate named 'equal'. Choose from 'none', 'equal-rewards'"),
        ({"lifecycle.retire_at": 90}, "lifecycle.retire_at: should be less than or equal to 1"),
        ({"lifecycle.retire_at": float("nan")}, "lifecycle.retire_at"),
        ({"lifecycle.retire_at": 0.2}, "must be below lifecycle.retire_at"),
        ({"lifecycle.version": 7}, "no version 7"),
        ({"rollout.group": 1}, "rollout.group must be 2 or more"),
        ({"recipe": "arise-rl", "reward": "task"}, 'needs reward = "roles"'),
        ({"gate": "reward-gap"}, 'needs guidance = "none"'),
        ({"recipe": "rler", "reward": "task"}, "nothing would read the rubrics"),
        ({"recipe": "ruscarl", "steps": 1}, "steps must be 2 or more"),
        ({"recipe": "ruscarl", "gate": "teacher"}, "is taken out for training"),
        ({"guidance.as_scaffold": True, "gate": "teacher"}, "with guidance.as_scaffold a skill is taken out"),
        ({"recipe": "dapo", "rollout.batch": 100_000}, "gate.oversample times"),
        ({"recipe": "dapo", "reward.max_tokens": 100}, "reward.buffer_tokens (4096) must be at most"),
        ({"envs.shop.max_turn": 3}, "Did you mean 'envs.shop.max_turns'"),
        ({"steps": True}, "steps: should be a number"),
        ({"rollout": 4}, "rollout: should be a table"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(BadInput) as caught:
        resolve_settings(values)
    assert message in str(caught.value)


JUDGE = {"judge": lambda: True}
OWN_RUBRICS = {"tasks": [{"prompt": "Why?", "rubrics": ["Is right."]}]}


@pytest.mark.parametrize(
    ("recipe", "given", "message"),
    [
        ("rler", {}, "needs a judge"),
        ("rler", JUDGE, "needs a reflector with the method contrast()"),
        ("rler", JUDGE | {"reflector": [{"criterion": "Is tidy."}]}, "needs a reflector with the method contrast()"),
        ("online-rubrics", JUDGE | OWN_RUBRICS, "needs a reflector with the method elicit()"),
        ("arise-rl", JUDGE | OWN_RUBRICS, "needs a reflector with the method coach()"),
        ("ruscarl", JUDGE, "needs per-task 'rubrics', and 1 of 1 tasks have none, such as tasks[0]"),
        ("rised-inspired", JUDGE, "needs rubrics that all tasks share. Give them as 'rubrics'"),
        ("skill-library", {}, "Pass scorer="),
        ("gkd", OWN_RUBRICS | {"settings": {"teacher": "large"}}, "needs a judge"),
        ("rler", JUDGE | {"settings": {"lifecycle": "none"}}, "needs 'rubrics'"),
        (
            "arise-rl",
            JUDGE
            | {"settings": {"gate": "none"}, "tasks": [{"id": "write-a", "prompt": "Hi", "type": "a", "rubrics": "b"}]},
            "the id 'write-a' is kept for the Generator",
        ),
        ("gkd", {}, "Set 'teacher.name'"),
        ("opcd", {"settings": {"teacher": "large"}}, "needs a reflector"),
        ("skill-library", JUDGE | {"scorer": print, "settings": {"reward.verifier": "a"}}, "there is no rubric 'a'"),
    ],
)
def test_a_recipe_that_lacks_what_it_needs_is_refused_and_nothing_is_written(ledger, recipe, given, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        ledger.drive("x", recipe=recipe, **{"tasks": ["Why?"], "policy": print} | given)
    assert ledger.runs() == []


def test_each_environment_has_the_limits_of_env_unless_it_sets_its_own():
    envs = resolve_settings(
        {"recipe": "arise-rl", "envs": {"qa": {}, "other": {"name": "lookup", "max_turns": 2}}}
    ).envs
    assert [(env.name, env.max_turns) for env in envs.values()] == [("qa", 41), ("lookup", 2)]


OWN_PARTS = """
import numpy as np
from rubricdb.ledger.rules import *

class Lost(Sampler):
    def select(self, view, draw):
        return Selection([Pick("nowhere", "lost", 1.0)], {})

class Short(Advantage):
    def assign(self, rewards, outcomes, rubrics):
        return [1.0]

class Centred(Advantage):
    def assign(self, rewards, outcomes, rubrics):
        return np.array(rewards) - np.mean(rewards)

class Odd(Gate):
    def decide(self, view, step):
        evidence = dict.fromkeys(["gap", "likeness", "opening", "rewards"], "some")
        return [GateDecided(actor=self.actor, group=g.id, task=g.task, action="keep", evidence=evidence)
                for g in step.groups]
"""


def test_a_bad_answer_of_ones_own_part_is_not_recorded_and_why_takes_any_evidence(ledger, tmp_path, monkeypatch):
    (tmp_path / "own_parts.py").write_text(OWN_PARTS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(BadInput, match="own_parts:Lost v1 should pick"):
        toy.train(toy.drive(ledger, {"sampler": "own_parts:Lost"}), 1)
    with pytest.raises(BadInput, match="a finite number for each of 4 rollouts"):
        toy.train(toy.drive(ledger, {"advantage": "own_parts:Short", "gate": "own_parts:Odd"}), 1)
    toy.train(toy.drive(ledger, {"advantage": "own_parts:Centred", "gate": "own_parts:Odd"}), 1)
    assert "kept at step 1 by rule own_parts:Odd v1" in str(ledger.run().why("1-0000"))
    assert ledger.run().replay()["mismatches"] == []
    ALLOWED.clear()


@pytest.mark.parametrize(
    ("recipe", "settings", "points", "warnings"),
    [
        ("arise", {}, (1, -10), 1),
        ("arise", {}, (1, -1), 0),
        ("arise", {"reward": "points"}, (1, -10), 0),
        ("grpo", {"reward": "checklist"}, (1, -10), 1),
        ("ruscarl", {}, (1, -10), 0),
    ],
)
def test_a_run_says_once_that_it_ignores_the_size_of_weights(ledger, caplog, recipe, settings, points, warnings):
    rubrics = [{"criterion": f"Does thing {n}.", "points": own} for n, own in enumerate(points)]
    driver = ledger.drive(
        "r",
        recipe=recipe,
        tasks=[{"prompt": "?", "rubrics": rubrics}],
        policy=lambda requests: [{"messages": [], "reward": 0} for _ in requests],
        judge=lambda: True,
        settings=settings | {"rollout.batch": 1},
    )
    next(driver.batches(steps=1, include_empty=True))
    assert caplog.text.count("ignores the size of rubrics' weights") == warnings


@pytest.mark.parametrize(
    ("given", "warnings"),
    [
        ({"judge": None}, 1),
        ({"judge": None, "rubrics": [], "tasks": [{"prompt": "?", "rubrics": ["Is brief."]}]}, 1),
        ({"judge": None, "rubrics": [], "tasks": [{"prompt": "?", "expected_tools": ["search"]}]}, 1),
        ({"judge": None, "rubrics": []}, 0),
        ({}, 0),
    ],
)
def test_a_driven_run_says_once_that_its_rubrics_have_no_judge(ledger, caplog, given, warnings):
    toy.train(toy.drive(ledger, {"rollout.batch": 1}, **given), steps=2)
    assert caplog.text.count("nothing is judged on the rubrics") == warnings
