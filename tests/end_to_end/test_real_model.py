"""The two demos. Their learning runs, with SmolLM2-135M-Instruct from the Hugging Face hub, are made on request."""

import runpy
import sys

import pytest

from rubricdb.ledger import Ledger

from support import toy
from support.processes import REPOSITORY, run
from support.seeds import ALL_SEEDS

DEMO = REPOSITORY / "examples/lookup/demo.py"
SPARSE_DEMO = REPOSITORY / "examples/sparse/demo.py"
on_request = pytest.mark.skipif(not ALL_SEEDS, reason="a long learning run, which RUBRICDB_TEST_ALL_SEEDS=1 asks for")


@pytest.mark.slow
@pytest.mark.one_core
@on_request
@pytest.mark.parametrize("seed", range(5))
def test_the_sparse_demo_learns_from_no_reward_and_explains_a_retirement(folder, seed):
    printed = run(sys.executable, SPARSE_DEMO, seed).stdout
    with Ledger.open(folder) as ledger:
        demo = ledger.run()
        before, *_, after = (row["mean_reward"] for row in demo.stats_by("step", split="eval"))
        assert (before, after >= 0.7, demo.stats(steps=(1, 4))["mean_reward"]) == (0, True, 0)
        assert "made to be" in printed and "was retired at step" in printed and "$ rubricdb audit" in printed
        assert demo.replay()["mismatches"] == []


def test_the_sparse_demo_reports_what_its_ledger_holds(ledger):
    def policy(requests):
        return [{"messages": [{"role": "assistant", "content": "Done."}], "reward": one.step > 2} for one in requests]

    def judge(rollout, rubric):
        return rubric.id == "easy" or rollout.step > 2

    rubrics = [{"id": "easy", "criterion": "Is easy."}, toy.PAIR]
    driver = toy.drive(ledger, policy=policy, judge=judge, rubrics=rubrics, eval_tasks=["Held out"])
    report = runpy.run_path(str(SPARSE_DEMO))["report"]
    driver.evaluate()
    toy.train(driver, 1)
    driver.evaluate()
    assert "No rubric is retired" in report(ledger.run()) and "No warnings." in report(ledger.run())
    toy.train(driver, 4)
    driver.evaluate()
    text = report(ledger.run())
    assert "The first 16 training rollouts all earned 0" in text and "0.00 before training, 1.00 after step 4" in text
    assert "$ rubricdb why tidy --run toy" in text and "retired-under-guidance: tidy retired at step 4" in text


@pytest.mark.slow
@pytest.mark.one_core
@on_request
@pytest.mark.parametrize("seed", range(3))
def test_the_demo_learns_and_retires_a_rubric_that_began_badly(folder, seed):
    name = f"demo-{seed}" if seed else "demo"
    printed = run(sys.executable, DEMO, seed).stdout
    with Ledger.open(folder) as ledger:
        demo = ledger.run(name)
        before, after = (row["mean_reward"] for row in demo.stats_by("step", split="eval"))
        assert after - before >= 0.3
        assert f"{before:.2f} before training, {after:.2f} after" in printed
        why = demo.why("gives-the-unit")
        _, first, *_, last = why.decisions
        assert first.passed / first.applicable < 0.5
        assert (last.action, last.actor) == ("retire", "arise-lifecycle v1")
        assert str(why).splitlines()[0] in printed and f"rubricdb dashboard --run {name}" in printed
        assert (demo.replay()["mismatches"], ledger.settings(name).seed) == ([], seed)


def test_the_demo_says_so_when_no_rubric_retires(ledger):
    driver = toy.drive(ledger, eval_tasks=["Held out"])
    driver.evaluate()
    toy.train(driver, 2)
    driver.evaluate()
    assert "No rubric retired" in runpy.run_path(str(DEMO))["report"](ledger.run())
