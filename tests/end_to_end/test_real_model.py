"""The one learning run among the tests: the demo, with SmolLM2-135M-Instruct from the Hugging Face hub."""

import runpy
import sys

import pytest

from rubricdb.ledger import Ledger

from support import toy
from support.processes import REPOSITORY, run
from support.seeds import ALL_SEEDS

DEMO = REPOSITORY / "examples/lookup/demo.py"


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.skipif(not ALL_SEEDS, reason="a long learning run, which RUBRICDB_TEST_ALL_SEEDS=1 asks for")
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
