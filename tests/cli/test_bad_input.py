"""Bad input gets one clear message and exit 2, and writes nothing."""

import pytest

from support.processes import snapshot

CONFIG = 'run = "x"\ntasks.train = "tasks.jsonl"\nmodel.name = "never-loaded"\n'
TASK = '{"question": "1 + 1?", "answer": "2"}\n'


def assert_refused(result, message):
    assert (result.status, result.out) == (2, "")
    assert message in result.err
    assert result.err.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["why", "checks-outptu"], "has no rubric, skill, gate, rollout, task or checkpoint 'checks-outptu'"),
        (["show", "1-0000-9"], "Did you mean '1-0000-"),
        (["rollouts", "--rubric", "nope"], "no rubric 'nope'"),
        (["rollouts", "--task", "nope"], "no task 'nope'"),
        (["rollouts", "--outcome", "good"], "Choose from pass, fail"),
        (["rubrics", "--judge", "simulate"], "Did you mean 'simulated'"),
        (["stats", "--run", "simulatd"], "Did you mean 'simulated'"),
        (["replay", "--run", "other"], "no run 'other'"),
        (["stats", "--by", "colour"], "Choose from step, task_type, policy"),
        (["stats", "--steps", "9-2"], "9-2"),
        (["stats", "--steps", "early"], "such as 40-60"),
        (["stats", "--at-step", "31"], "has reached step 30"),
        (["stats", "--at-step", "0"], "from 1"),
        (["stats", "--split", "test"], "Choose from train, eval, probe"),
        (["verify", "--head", "abc"], "64 hexadecimal digits"),
        (["simulate", "--set", "lifecycle.retire_att=0.8"], "Did you mean 'lifecycle.retire_at'"),
        (["simulate", "--set", "lifecycle.retire_at"], "NAME=VALUE"),
        (["simulate", "--set", "model.name=big"], "means nothing to the simulator"),
        (["simulate", "--set", "simulator=3"], "simulator: should be a table"),
        (["simulate", "--steps", "0"], "steps: should be greater than or equal to 1"),
        (["simulate", "--batch", "1000000"], "at most 1,000,000"),
        (["simulate", "--recipe", "ppo"], "Choose from arise, arise-rl, dapo"),
        (["simulate", "--run", " "], "A run's name"),
        (["export", "s3://bucket/out.csv"], "to a local path, and not to s3://"),
        (["import", "nowhere.csv"], "no file nowhere.csv"),
        (["import", "x.csv", "--format", "tabel"], "no format 'tabel'"),
        (["stats", "--ledger", "kafka://127.0.0.1:1"], "lacks the host or the topic"),
    ],
)
def test_a_bad_argument(simulated, cli, arguments, message):
    before = snapshot(simulated)
    assert_refused(cli(*arguments, "--json"), message)
    assert snapshot(simulated) == before


@pytest.mark.parametrize("command", [["runs"], ["stats"], ["verify"], ["replay"], ["sql", "SELECT 1"], ["simulate"]])
def test_a_folder_that_is_no_ledger(folder, cli, command):
    if command != ["simulate"]:
        assert_refused(cli(*command), f"no ledger at {folder}")
        assert not folder.exists()
    folder.mkdir()
    (folder / "thesis.txt").write_text("Mine.")
    assert_refused(cli(*command), f"{folder} is not a ledger")
    assert [path.name for path in folder.iterdir()] == ["thesis.txt"]


def test_several_runs_need_a_name(simulated, cli):
    cli("simulate", "--run", "second", "--steps", 1, "--tasks", 4)
    assert_refused(cli("stats"), "--run: simulated, second")


@pytest.mark.parametrize(
    ("config", "tasks", "message"),
    [
        (CONFIG + "step = 3", TASK, "config.toml: unknown setting 'step'. Did you mean 'steps'"),
        (CONFIG + "train.lr = 'fast'", TASK, "train.lr: should be a valid number"),
        (CONFIG + "steps = ", TASK, "config.toml is not valid TOML"),
        (CONFIG.replace('run = "x"', ""), TASK, "'run' is missing"),
        (CONFIG + "tasks.eval = 'dev.jsonl'", TASK, "no file"),
        (CONFIG + "env.name = 'lokup'", TASK, "Did you mean 'lookup'"),
        (CONFIG + "env.name = 'lookup'", TASK, "tasks.jsonl, line 1: the environment 'lookup' needs"),
        (CONFIG + "env.name = 'absent:Shop'", TASK, "cannot import 'absent'"),
        (CONFIG + "env.options.colour = 1", TASK, "env.options"),
        (CONFIG + "judges.a.function = 'json:lods'", TASK, "Did you mean 'loads'"),
        (CONFIG + "judges.a.function = 'json:loads'", TASK, "needs 's'"),
        (CONFIG + "rubrics = 'config.toml'", TASK, "[[rubrics]]"),
        (CONFIG, TASK + '\n{"question": "Cut\n' + TASK, "tasks.jsonl, line 3: this is not valid JSON"),
        (CONFIG, TASK + '{"question": "Open"\n' + TASK, "tasks.jsonl, line 2: this is not valid JSON"),
        (CONFIG, TASK + '{"question": null}', "line 2: the task's 'question' is blank."),
        (CONFIG, TASK + '{"promt": "Hi"}', "line 2: the task has no 'prompt' (or 'question'). Is 'promt'"),
        (CONFIG, TASK + '{"prompt": "Hi"}', "line 2: the environment 'qa' needs an 'answer'"),
        (CONFIG, TASK + "7", "line 2: a task is an object"),
        (
            CONFIG,
            '{"id": 1, "prompt": "A"}\n{"id": 1, "prompt": "B"}',
            "line 2: the id '1' belongs to a different task",
        ),
        (CONFIG, "\n", "holds no tasks"),
    ],
)
def test_a_bad_config_is_refused_before_any_model_loads(tmp_path, folder, cli, config, tasks, message):
    (tmp_path / "config.toml").write_text(config)
    (tmp_path / "tasks.jsonl").write_text(tasks)
    assert_refused(cli("train", tmp_path / "config.toml"), message)
    assert not folder.exists()
