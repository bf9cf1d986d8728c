"""Each step's metrics, and `report_to` with the real libraries, offline."""

import json
import sys
from unittest.mock import Mock

import pytest

from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.reports.training import rollout_metrics, step_pass_rates
from rubricdb.schemas import BadInput, Episode
from rubricdb.trainers import tracking
from rubricdb.trainers.config import Config

from support import toy
from support.processes import setting

SECRET = "not-for-any-tracker"


@pytest.fixture
def offline(monkeypatch, tmp_path):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))
    yield
    wandb.teardown()


@pytest.mark.slow
@pytest.mark.one_core
def test_both_trackers_get_what_the_ledger_holds_and_a_branch_goes_on_in_them(
    config, folder, tmp_path, cli, offline, monkeypatch
):
    from support.tracked import tensorboard_scalars, wandb_records, wandb_scalars

    (tmp_path / "pairs.toml").write_text('[[rubrics]]\nid = "../a b.*"\ncriterion = "Sums to five."')
    flags = setting(
        'report_to=["tensorboard", "wandb"]', "rubrics=pairs.toml", "loss=grpo", f"model.chat_options.a={SECRET}"
    )
    monkeypatch.setattr(sys, "argv", ["rubricdb", SECRET])
    assert cli("train", config, *flags, "--set", "steps=3").status == 0
    trained = cli("train", config, *flags, *setting("steps=2", "seed=1"), "--from-step", 1, "--json")
    assert "Nothing more is reported" not in trained.err

    query = "SELECT step, loss, metrics FROM steps WHERE (step, branch) IN ((1, 0), (2, 1)) ORDER BY step"
    steps = [row | json.loads(row["metrics"]) for row in cli("sql", query, "--json").json]
    drawn = tensorboard_scalars(folder)
    first, second = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    sent = wandb_scalars(second)
    names = ["loss", "entropy", "kl/reference", "kl/sampler", "clipped_share", "length/mean", "length/max"]
    for name in (*names, "length/truncated", "staleness/mean", "staleness/max", "judge_tokens/prompt", "lr"):
        assert drawn[name] == [(row["step"], pytest.approx(row[name])) for row in steps], name
        assert sent[name] == [(2, steps[1][name])], name
    assert drawn["branch"] == [(1, 0), (2, 1)] and steps[1]["kl/reference"] > 0
    (tag,) = (name for name in sent if name.startswith("pass_rate/"))
    (rubric,) = cli("rubrics", "--steps", "2-2", "--json").json
    assert tag.startswith("pass_rate/___a_b__-") and sent[tag] == [(2, rubric["pass_rate"])]
    assert sent["reward"] == [(2, cli("stats", "--steps", "2-2", "--json").json["mean_reward"])]
    assert sent["eval/reward"] == [(2, trained.json["held_out"][-1]["mean_reward"])] and f"eval/{tag}" in sent
    assert [step for step, _ in wandb_scalars(first)["loss"]] == [1, 2, 3]
    runs = [record.run for file in (first, second) for record in wandb_records(file) if record.HasField("run")]
    assert len({(run.run_id, run.display_name) for run in runs}) == 1 and len(runs) > 1
    assert {"train.lr", "loss.name"} <= {item.key for item in runs[0].config.update}
    written = b"".join(path.read_bytes() for path in folder.glob("wandb/offline-run-*/**/*") if path.is_file())
    assert SECRET.encode() not in written and b"An environment may print" not in written


@pytest.mark.parametrize("failing", ["start", "log", "close"])
def test_a_tracker_that_fails_warns_once_and_the_other_goes_on(ledger, tmp_path, monkeypatch, caplog, failing):
    monkeypatch.setenv("WANDB_API_KEY", SECRET)
    broken, sound, inner = Mock(), Mock(), Mock()
    calls = {"start": [broken], "log": [broken().log, broken().close], "close": [broken().close]}
    for call in calls[failing]:
        call.side_effect = OSError(f"{SECRET} was refused")
    monkeypatch.setattr(tracking, "TRACKERS", {"wandb": broken, "tensorboard": sound})
    driver = toy.drive(ledger, {"report_to": ["wandb", "tensorboard"]})
    assert "'report_to' is not used" in caplog.text
    with tracking.Tracking(inner, ledger, Config("toy", driver.settings, tmp_path)) as observer:
        for _ in driver.batches(2):
            observer.stepped(driver.finish_step(), None)
    assert caplog.text.count("Nothing more is reported to wandb") == 1 and SECRET not in caplog.text
    logged = [(call.args[0], call.args[1]["pass_rate/tidy"]) for call in sound().log.call_args_list]
    assert (logged, inner.stepped.call_count) == ([(1, 0.5), (2, 0.5)], 2)
    sound().close.assert_called_once_with(failed=False)


def test_a_missing_library_is_named_at_once(ledger, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    settings = toy.drive(ledger, {"report_to": "wandb"}).settings
    with pytest.raises(BadInput, match=r'This needs wandb.*pip install "\.\[wandb\]"'):
        tracking.Tracking(Mock(), ledger, Config("toy", settings, tmp_path))
    with pytest.raises(BadInput, match=r"report_to.*'tensorboard' or 'wandb'"):
        toy.drive(ledger, {"report_to": "mlflow"})


def test_a_steps_lengths_staleness_judge_tokens_and_pass_rates(ledger, judge_server):
    from rubricdb.judges import LlmJudge

    def policy(requests):
        sound = [Episode(reward=n % 2, generated_tokens=10 * n, truncated=n > 5) for n in range(1, 8)]
        return [Episode(error="broke", generated_tokens=999), *sound]

    tasks = [{"id": name, "prompt": name, "rubrics": ["Is short."]} for name in "ab"]
    judge = LlmJudge(judge_server.url, "m")
    toy.train(toy.drive(ledger, {"lifecycle.every": 9}, policy=policy, tasks=tasks, judge=judge), 2)
    tokens = ledger.sql("SELECT sum(prompt_tokens), sum(completion_tokens) FROM model_calls WHERE step = 2").row(0)
    metrics = rollout_metrics(database_of(ledger), "toy", 2, 3)
    assert list(metrics.values()) == pytest.approx([40, 70, 2 / 7, 2, 2, *tokens]) and min(tokens) > 0
    rates = step_pass_rates(database_of(ledger), "toy", 2, "train")
    rows = ledger.run().rubrics(steps=(2, 2))
    own = [row for row in rows if row["task"]]
    assert rates == {
        "tidy": next(row["pass_rate"] for row in rows if row["id"] == "tidy"),
        None: sum(row["passed"] for row in own) / sum(row["passed"] + row["failed"] for row in own),
    }
