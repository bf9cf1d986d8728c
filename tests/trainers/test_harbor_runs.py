"""Whole runs on Harbor tasks."""

import json
import shutil

import pytest

from support.harbor_tasks import EXAMPLE, VERIFIER, play, shell, write_task
from support.processes import setting
from support.scripted_model import says

pytestmark = pytest.mark.usefixtures("bubblewrap")
REPORT = {"results": {"tests": [{"name": "is_done", "status": "failed", "message": "No.", "trace": "assert SECRET"}]}}
# A reward that differs among rollouts, so that there is something to learn from a model that calls no tool.
AT_RANDOM = "echo 0.$RANDOM$RANDOM > /logs/verifier/reward.txt"


def test_the_examples_solution_earns_1(model_server):
    episode = play(model_server, EXAMPLE / "tasks", (EXAMPLE / "tasks/sum-sales/solution/solve.sh").read_text())
    assert (episode.reward, [test["outcome"] for test in episode.details["verifier_tests"]]) == (1, ["pass", "pass"])


@pytest.mark.slow
@pytest.mark.one_core
def test_a_run_trains_records_each_test_and_is_evaluated_from_another_folder(cli, tiny_model, tmp_path):
    project = tmp_path / "project"
    for name in ("tasks/small", "held-out/other"):
        write_task(project / name, verifier=f"{AT_RANDOM}; echo '{json.dumps(REPORT)}' > /logs/verifier/ctrf.json")
    shutil.copy(EXAMPLE / "config.toml", project)
    smaller = setting(f"model.name={tiny_model}", "steps=1", "rollout.group=2", "rollout.max_tokens=4")
    smaller += setting("tasks.eval=held-out", "eval.samples=1")
    assert cli("train", project / "config.toml", *smaller).status == 0
    (step,) = cli("sql", "SELECT policy_version, metrics FROM steps", "--json").json
    assert step["policy_version"] == 1 and json.loads(step["metrics"])["grad_norm"] > 0
    assert [(row["id"], row["failed"]) for row in cli("rubrics", "--json").json] == [("small/is_done", 2)]
    shown = cli("show", "1-0000-0", "--json").out
    assert "small/is_done" in shown and "No." in shown and "SECRET" not in shown
    assert str(tmp_path) not in cli("sql", "FROM tasks", "--json").out

    moved = project.rename(tmp_path / "moved")
    evaluated = cli("evaluate", moved / "config.toml", *smaller, *setting("eval.samples=3"), "--json").json
    assert [(row["id"], row["failed"]) for row in evaluated["rubrics"]] == [("other/is_done", 3)]
    assert (cli("replay").status, cli("verify").status) == (0, 0)


@pytest.fixture
def served(model_server, tmp_path):
    """The config of a run that `collect` plays."""
    write_task(tmp_path / "tasks/small")
    (tmp_path / "config.toml").write_text(f"""
        run = "r"
        steps = 1
        tasks.train = "tasks"
        model = {{ name = "served", base_url = "{model_server.url}" }}
        env.name = "harbor"
        rollout = {{ batch = 1, group = 2, concurrency = 1 }}
        recipe = "grpo"
    """)
    return tmp_path / "config.toml"


def test_collect_plays_them_with_a_served_model_less_those_that_are_excluded(cli, model_server, served, tmp_path):
    write_task(tmp_path / "tasks/unreadable", toml="[")
    write_task(tmp_path / "tasks/unbuildable", "FROM postgres")
    model_server.answers_in_turn(shell("touch done"), says("Done."))
    changes = setting("env.options.sandbox=bubblewrap", 'tasks.exclude=["unreadable", "unbuildable"]')
    assert cli("collect", served, *changes).status == 0
    assert [row["reward"] for row in cli("rollouts", "--json").json] == [1, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["env.name=qa"], 'needs env.name = "harbor"'),
        (["env.options.sandbox=none"], "env.options"),
        (["tasks.train=rows.jsonl"], "is not a Harbor task's folder"),
        (["tasks.eval=held-out"], "have the same name"),
        (['tasks.exclude=["smal"]'], "no Harbor task's folder named 'smal'"),
        (['tasks.exclude=["small"]'], "leaves no task"),
        (["recipe=arise-rl", "judges.main={judge}"], "cannot play the tasks that a Generator writes"),
    ],
)
def test_a_config_that_does_not_fit_its_tasks_is_refused(cli, model_server, served, tmp_path, changes, message):
    write_task(tmp_path / "held-out/small", verifier=f"true; {VERIFIER}")
    (tmp_path / "rows.jsonl").write_text('{"id": "small", "prompt": "Go."}')
    judge = f'{{ base_url = "{model_server.url}", model = "served" }}'
    result = cli("collect", served, *setting(*(one.format(judge=judge) for one in changes)))
    assert (result.status, message in " ".join(result.err.split())) == (2, True), result.err
