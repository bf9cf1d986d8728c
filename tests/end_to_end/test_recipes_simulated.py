"""Every recipe under `simulate`: unbroken, killed, and stopped at each commit."""

import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.orchestrator.lease import Lease
from rubricdb.ledger.rules.recipes import recipe_names

from support import toy
from support.processes import COMMAND, commit_files, kill_when, setting
from support.seeds import only_when_thorough
from support.shortcuts import take_shortcuts

# What makes each recipe's own decisions fall within five steps, and an action that shows that they did.
SHORT = {
    "arise": (["lifecycle.every=2"], ("rubric", "keep")),
    "arise-rl": (
        ["lifecycle.generator_steps=2", "lifecycle.solver_steps=2", "lifecycle.pool_size=9"],
        ("tasks", "replace"),
    ),
    "rler": ([], ("rubric", "retire")),
    "skill-library": (["lifecycle.cache=5"], ("skill", "move")),
    "rised-inspired": (["guidance.min_verdicts=2"], ("guidance", "guide")),
    "grpo": ([], ("advantages", "assign")),
    "dapo": (["gate.oversample=1"], ("gate", "drop")),
    "vade": ([], ("batch", "select")),
    "ruscarl": ([], ("guidance", "guide")),
    "online-rubrics": ([], ("rubric", "retire")),
    "opcd": ([], ("gate", "keep")),
    "gkd": ([], ("gate", "keep")),
}
# These resume from `ledger.duckdb` after each stop. The others resume from the log, which is quicker.
THROUGH_THE_DATABASE = ("arise", "arise-rl", "skill-library")
MUCH_LIKE_ANOTHER = ("grpo", "gkd", "online-rubrics", "ruscarl")  # dapo, opcd, rler and rised-inspired.
every_recipe = pytest.mark.parametrize("recipe", recipe_names())


def command(recipe):
    sizes = ("--steps", 5, "--batch", 3, "--group", 4, "--tasks", 9, "--seed", 1)
    return ["simulate", "--recipe", recipe, *sizes, *setting(*SHORT[recipe][0])]


def outcome(folder):
    with Ledger.open(folder) as ledger:
        run, learnt = ledger.run(), ledger.sql("SELECT step, policy_version, rollouts FROM steps ORDER BY step").rows()
        return toy.reports(run), run.rollouts(split="probe"), run.why("5-0000").model_dump(), learnt, run.replay()


@every_recipe
def test_it_runs_replays_and_is_explained(cli, recipe):
    assert cli(*command(recipe), "--json").json["step"] == 5
    replayed, history = cli("replay", "--json").json, cli("history", "--json").json
    assert replayed["mismatches"] == [] and replayed["decisions"] >= 10
    assert SHORT[recipe][1] in {(row["kind"], row["action"]) for row in history if row["step"]}
    last = {row["kind"]: row["subject"] for row in history if row["kind"] in ("rubric", "skill", "gate")}
    for subject in last.values() or ["5-0000"]:
        why = cli("why", subject, "--json").json
        assert why["decisions"] and f" {why['decisions'][-1]['action']} " in cli("why", subject).out


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize(
    "recipe",
    [pytest.param(name, marks=[only_when_thorough] if name in MUCH_LIKE_ANOTHER else []) for name in recipe_names()],
)
def test_it_ends_the_same_if_killed_and_then_stopped_after_every_commit(cli, folder, tmp_path, monkeypatch, recipe):
    if recipe not in THROUGH_THE_DATABASE:
        take_shortcuts(monkeypatch)
    cli(*command(recipe), "--ledger", tmp_path / "unbroken")
    commits = len(commit_files(tmp_path / "unbroken"))
    kill_when(lambda: len(commit_files(folder)) >= commits // 4, *COMMAND, *command(recipe))
    assert verify(folder)["ok"]
    commit = Lease.commit

    def commit_and_stop(*arguments):
        commit(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Lease, "commit", commit_and_stop)
    stops = next(number for number in range(commits) if cli(*command(recipe)).status == 0)
    assert stops > commits // 3
    assert outcome(folder) == outcome(tmp_path / "unbroken")
