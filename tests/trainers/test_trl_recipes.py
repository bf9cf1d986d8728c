"""A real GRPOTrainer that a recipe steers."""

from types import SimpleNamespace

import pytest

from rubricdb.ledger import Ledger
from rubricdb.schemas import BadInput
from rubricdb.trainers.trl import attach

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


@pytest.fixture(scope="module")
def runs():
    from support import trl_runs

    with trl_runs.unpublished():
        yield trl_runs


@pytest.fixture
def make(runs, tiny_model, tmp_path, folder):
    def attached(options=None, **config):
        trainer = runs.Witnessed(tiny_model, tmp_path / "out", (runs.odd, runs.fives, runs.answers), **config)
        attach(trainer, run="exp", task="task_id", **{"recipe": "arise"} | (options or {}))
        return trainer

    return attached


def is_short(rollout, rubric):
    return len(rollout.answer) < 4


@pytest.fixture(scope="module")
def arise(runs, tiny_model, tmp_path_factory):
    base = tmp_path_factory.mktemp("trl-arise")
    config = {
        "gradient_accumulation_steps": 2,
        "max_steps": 6,
        "reward_weights": [1.0, 0.0, 0.0],
        "eval_on_start": True,
    }
    config |= {"eval_strategy": "steps", "eval_steps": 6, "learning_rate": 1e-4}
    trainer = runs.Witnessed(tiny_model, base / "out", (runs.odd, runs.fives, runs.answers), **config)
    rubrics = [*runs.RUBRICS, {"id": "short", "criterion": "Is short."}]
    options = {"rubrics": rubrics, "judge": is_short, "settings": runs.LIFECYCLE, "ledger": base / "ledger"}
    attach(trainer, run="exp", task="task_id", recipe="arise", **options)
    trainer.train()
    with Ledger.open(base / "ledger") as ledger:
        yield SimpleNamespace(trainer=trainer, folder=base / "ledger", ledger=ledger, run=ledger.run())


def test_trl_plays_the_tasks_that_the_ledger_chose_after_the_step_before(runs, arise):
    assert runs.as_seen(arise.folder) == runs.generated(arise.trainer.seen)
    batches = arise.ledger.sql("SELECT tasks, basis FROM batches ORDER BY step")
    played = [one[2] for one in arise.trainer.seen if one[0] == "train"]
    assert played == [task for tasks in batches["tasks"] for task in tasks for _ in range(4)]
    finished = arise.ledger.sql("SELECT commit FROM steps ORDER BY step")["commit"]
    assert all(basis >= commit for basis, commit in zip(batches["basis"][1:], finished[:-1], strict=True))


def test_trl_trains_on_the_advantages_that_the_ledger_explains(runs, arise):
    assert runs.as_trained(arise.folder) == sorted(arise.trainer.trained)
    passed = arise.run.rollouts(rubric="fives", outcome="pass")[0]["id"]
    assert {term["rubric"]: term["share"] for term in arise.run.why(passed).details["terms"]}["fives"] > 0
    replayed = arise.run.replay()
    assert replayed["mismatches"] == [] and replayed["decisions"] > 20


def test_an_active_skill_is_in_the_models_prompt_but_not_in_a_reward_functions_or_an_evaluations(runs, arise):
    assert (2, "activate", "fives") in [(one["step"], one["action"], one["subject"]) for one in arise.run.history()]
    decode = arise.trainer.processing_class.decode
    assert {step for step, ids, _ in arise.trainer.trained if runs.SKILL in decode(ids)} == {3, 4, 5, 6}
    for rollout in runs.rollouts_in(arise.folder):
        is_guided = rollout.split == "train" and rollout.step > 2
        assert (rollout.messages[0]["content"] == runs.SKILL, bool(rollout.skills)) == (is_guided, is_guided)
    assert all(
        prompt == [{"role": "user", "content": f"Task {task[1:]}"}] for _, _, task, _, prompt, _ in arise.trainer.seen
    )


def test_a_mastered_rubric_is_retired_and_judged_no_more(runs, arise):
    assert "answers (General) was retired at step 2 by rule arise-lifecycle v1" in str(arise.run.why("answers"))
    judged = arise.ledger.sql("SELECT rubric, split, judge, max(step) FROM verdicts GROUP BY ALL").rows()
    assert {("answers", "train", "trl", 2), ("answers", "eval", "trl", 6), ("short", "eval", "main", 6)} <= set(judged)
    assert all(one.reward == runs.completion_of(one)[-1] % 2 for one in runs.rollouts_in(arise.folder))


def test_the_runs_settings_are_trls(arise):
    settings = arise.ledger.settings("exp")
    assert (settings.steps, settings.rollout.batch, settings.rollout.group, settings.train.lr) == (6, 2, 4, 1e-4)
    assert (settings.loss.name, settings.loss.kl) == ("grpo", 0)


def test_the_reward_functions_are_the_rubrics_by_default_and_a_run_resumes_from_trls_checkpoint(runs, make, folder):
    config = {"max_steps": 4, "save_strategy": "steps", "save_steps": 2, "options": {"settings": runs.LIFECYCLE}}
    first = make(**config)
    first.evaluate()
    first.fail_at = "train", 4, 0
    with pytest.raises(RuntimeError, match="the sandbox broke"):
        first.train()
    with pytest.raises(BadInput, match="has a checkpoint of step 2"):
        make(**config).train()
    second = make(**config)
    second.train(resume_from_checkpoint=True)
    assert runs.as_seen(folder) == runs.generated([*(one for one in first.seen if one[1] <= 2), *second.seen])
    assert runs.as_trained(folder) == sorted([*(one for one in first.trained if one[0] <= 2), *second.trained])
    with Ledger.open(folder) as ledger:
        statuses = {row["id"]: row["status"] for row in ledger.run().rubrics()}
        assert (statuses.keys(), statuses["answers"]) == ({"odd", "fives", "answers"}, "retired")
        assert ledger.runs()[0]["branches"][0]["cause"] == "TRL went on from step 2"
        assert (ledger.runs()[0]["branch"], ledger.run().replay()["mismatches"]) == (1, [])


def test_a_catalogue_adds_a_reward_function_whose_skill_goes_before_a_plain_prompt(runs, make, folder):
    settings = {"lifecycle.every": 1, "lifecycle.activate_at": 0.8}
    options = {"reflector": runs.RUBRICS[:1], "settings": settings | {"gate": "equal-rewards"}}
    trainer = make(options, max_steps=3, train=runs.tasks(range(8), chat=False), per_device_train_batch_size=8)
    trainer.train()
    with Ledger.open(folder) as ledger:
        life = [(one["step"], one["action"]) for one in ledger.run().history("rubric") if one["subject"] == "fives"]
        assert (life[:2], ledger.run().replay()["mismatches"]) == ([(1, "add"), (2, "activate")], [])
    assert runs.rollouts_in(folder)[-1].messages[0]["content"] == f"{runs.SKILL}\n\n{trainer.seen[-1][4]}"
    assert runs.as_trained(folder) == sorted(trainer.trained)


def with_own_rubrics(dataset):
    return dataset.add_column("rubrics", [[{"criterion": "Is short.", "points": 2}]] * len(dataset))


def test_a_rows_own_rubrics_are_judged(runs, make, folder):
    make({"recipe": "grpo", "judge": is_short}, max_steps=1, train=with_own_rubrics(runs.tasks([0]))).train()
    with Ledger.open(folder) as ledger:
        own = next(row for row in ledger.run().rubrics() if row["id"] == "t0/1")
        assert (own["weight"], own["passed"] + own["failed"], ledger.run().replay()["mismatches"]) == (2, 4, [])


@pytest.mark.parametrize("recipe", [None, "grpo"])
def test_with_no_judge_a_rows_own_rubrics_are_left_out_with_a_warning(runs, make, folder, caplog, recipe):
    make({"recipe": recipe}, max_steps=1, train=with_own_rubrics(runs.tasks([0]))).train()
    assert "leaves out the rubrics in 'rubrics'" in caplog.text
    with Ledger.open(folder) as ledger:
        assert {row["id"] for row in ledger.run().rubrics()} == {"odd", "fives", "answers"}


def test_criteria_of_another_shape_are_named(runs, make, caplog):
    dataset = runs.tasks([0])
    make({"recipe": "grpo", "judge": is_short}, train=dataset.add_column("checklist", [["Is short."]] * len(dataset)))
    assert "'checklist' looks like criteria, and the judge is not asked" in caplog.text


RLER = {"judge": is_short, "reflector": SimpleNamespace(contrast=lambda _: [{"criterion": "Is short.", "weight": 1}])}


@pytest.mark.parametrize("recipe", ["grpo", "vade", "rler"])
def test_the_other_recipes_that_fit(runs, make, folder, recipe):
    trainer = make({"recipe": recipe} | (RLER if recipe == "rler" else {}), max_steps=1)
    trainer.train()
    assert runs.as_trained(folder) == sorted(trainer.trained)
    with Ledger.open(folder) as ledger:
        assert (ledger.runs()[0]["recipe"], ledger.run().replay()["mismatches"]) == (recipe, [])


def test_dr_grpo_with_divided_advantages_is_warned_of(make, caplog):
    make({"settings": {"advantage.divide_by_std": False}}, loss_type="dr_grpo")
    assert "Dr. GRPO" not in caplog.text
    make(loss_type="dr_grpo")
    assert "Dr. GRPO" in caplog.text


REFUSED = {
    "loss is TRL's to decide": ({"settings": {"loss": "gspo"}}, {}),
    "its gate 'refill' needs rollouts beyond": ({"recipe": "dapo"}, {}),
    "its lifecycle 'self-play' trains a Generator": ({"recipe": "arise-rl"}, {}),
    "its guidance 'scaffold' gives the rollouts of a group different prompts": ({"recipe": "ruscarl"}, {}),
    "its guidance 'skills' is taken out for training": ({"settings": {"guidance.as_scaffold": True}}, {}),
    "its gate 'teacher' distils": ({"recipe": "gkd"}, {}),
    "rollout.batch is TRL's to decide": ({"settings": {"rollout": {"batch": 2}}}, {}),
    "Nothing judges the rubric 'five'.*Did you mean 'fives'": ({"rubrics": [{"id": "five", "criterion": "."}]}, {}),
    r"num_iterations \(2\) must equal gradient_accumulation_steps \(1\)": ({}, {"num_iterations": 2}),
    "takes 9 different tasks, and train_dataset has 8": ({}, {"per_device_train_batch_size": 36}),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_work_is_refused_before_anything_is_written(make, folder, message):
    options, config = REFUSED[message]
    with pytest.raises(BadInput, match=message):
        make(options, **config)
    assert not folder.exists()


def test_a_stream_is_refused(runs, make):
    with pytest.raises(BadInput, match="must be a Dataset, not a stream"):
        make(train=runs.tasks(range(8)).to_iterable_dataset())
