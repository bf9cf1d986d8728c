"""benchmarks/recipes.py, with made-up runs in place of training. Its settings are checked against the real configs."""

import importlib
import sys

import pytest

from rubricdb.cli.commands.options import setting_layers
from rubricdb.ledger import Ledger
from rubricdb.trainers.config import read_config

from support import toy
from support.processes import REPOSITORY


@pytest.fixture
def module(monkeypatch):
    monkeypatch.setattr(sys, "path", [str(REPOSITORY / "benchmarks"), *sys.path])
    return importlib.import_module


def test_every_method_has_valid_settings_and_every_recipe_is_among_them(module):
    from rubricdb.ledger.rules.recipes import recipe_names

    recipes = set()
    for suite in module("learning.suites").SUITES.values():
        for method in suite.methods.values():
            config = read_config(module("learning.runs").HERE / suite.config, setting_layers(list(method.settings)))
            rollout = config.settings.rollout
            assert rollout.batch * rollout.group == suite.batch <= (method.cost or suite.batch)
            recipes.add(config.settings.recipe)
    assert recipes == set(recipe_names())


def test_a_guided_arm_counts_towards_the_budget_and_what_is_left_is_spent(module, monkeypatch, tmp_path):
    runs, suites = module("learning.runs"), module("learning.suites")

    def train(config, folder, settings, is_scripted):
        steps = int(settings[-1].removeprefix("steps="))
        gated = {"guidance": "none", "gate": "reward-gap", "gate.memory": "skills"}
        with Ledger.open(folder) as ledger:
            driver = toy.drive(ledger, gated, judge=lambda: False, eval_tasks=["Held out"])
            driver.evaluate()
            toy.train(driver, steps, checkpoint_at=[steps])
            driver.evaluate()

    monkeypatch.setattr(runs, "train", train)
    monkeypatch.setattr(runs, "fastest_arithmetic", tuple)
    suite = suites.Suite("Toy", "none", batch=8, budget=70, rates=(1,), methods={})
    points = runs.train_within_budget(suite, suites.Method((), cost=16), tmp_path / "ledger", 1, 0)
    # The skill is active from step 3 on, which doubles a step's 8 rollouts.
    assert [(point.step, point.spent) for point in points] == [(0, 0), (4, 48), (5, 64)]


def test_it_tunes_on_another_seed_reports_the_best_rate_and_runs_nothing_twice(module, monkeypatch, tmp_path, capsys):
    recipes, point = module("recipes"), module("learning.runs").Point
    trained = []

    def train(suite, method, ledger, rate, seed):
        trained.append(ledger.name)
        is_best = rate == (2e-3 if seed == 100 else 5e-4)  # The reported seeds would have chosen another.
        if "sampler=uniform" in method.settings:
            is_best = rate == 1e-3
        final = 0.0 if "recipe=arise" not in method.settings else 1.0 if is_best else 0.6 + seed % 10 / 10
        return [point(0, 0, 0.0), point(45, suite.budget, final)]

    monkeypatch.setattr(recipes, "train_within_budget", train)
    monkeypatch.setattr(recipes, "plot", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["recipes.py", str(tmp_path), "--only", "sparse"])
    recipes.main()
    printed = capsys.readouterr().out
    assert "| arise | 0.002 | 0.00 | 0.60, 0.70, 0.80 | 0.70 | 0.35 | 1,030 |" in printed
    assert "| grpo | 0.001 | 0.00 | 0.00, 0.00, 0.00 | 0.00 | 0.00 | never |" in printed
    assert "| arise, no sampler | 0.001 | 0.00 | 1.00, 1.00, 1.00 |" in printed
    assert "| arise, no sampler | 0.002, not its best | 0.00 | 0.60, 0.70, 0.80 |" in printed
    assert len(trained) == len(set(trained)) == 6 * len(recipes.SUITES["sparse"].methods) + 3
    trained.clear()
    recipes.main()
    assert (trained, capsys.readouterr().out) == ([], printed)
