"""An evaluation that failed is completed later, and a sound one is only read back."""

import pytest

from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.orchestrator.evaluation.checkpoint import CheckpointEvaluation
from rubricdb.schemas import Verdict

from support import toy


class Sandbox:
    """A policy whose samples with these numbers break."""

    def __init__(self, broken):
        self.broken, self.seeds = broken, []

    def __call__(self, requests):
        self.seeds += [request.seed for request in requests]
        samples = (int(request.id.partition("~")[0][-1]) for request in requests)
        return [{"error": "the sandbox is down"} if n in self.broken else {"reward": 1} for n in samples]


def by_driver(ledger, driver):
    result = driver.evaluate()
    return result.rollouts, result.mean_reward, len(result.problems)


def by_command(ledger, driver):
    result = CheckpointEvaluation(database_of(ledger), driver._plan, 0, 0).run(lambda phase: None)
    return result["rollouts"], result["mean_reward"], len(result["problems"])


def drive(ledger, policy, **given):
    return toy.drive(
        ledger, {"eval.samples": 4}, policy=policy, eval_tasks=["Held out."], **{"judge": lambda: True} | given
    )


@pytest.mark.parametrize("again", [by_driver, by_command])
@pytest.mark.parametrize("broken", [{0, 1, 2, 3}, {1}])
def test_rollouts_that_broke_are_played_again_with_their_seeds(ledger, broken, again):
    down, up = Sandbox(broken), Sandbox(())
    assert by_driver(ledger, drive(ledger, down))[2] == len(broken)
    assert again(ledger, drive(ledger, Sandbox(broken)))[2] == len(broken)
    assert again(ledger, drive(ledger, up)) == (4, 1, 0)
    assert up.seeds == [down.seeds[number] for number in sorted(broken)]
    head = database_of(ledger).log.chain.head
    assert by_driver(ledger, drive(ledger, down)) == by_command(ledger, drive(ledger, down)) == (4, 1, 0)
    assert database_of(ledger).log.chain.head == head
    run = ledger.run("toy")
    assert (run.stats(split="eval")["rollouts"], run.rubrics(split="eval")[0]["passed"]) == (4 + len(broken), 4)


@pytest.mark.parametrize("again", [by_driver, by_command])
def test_verdicts_that_failed_are_asked_for_again_whatever_others_have_said(ledger, again):
    policy = Sandbox(())
    assert by_driver(ledger, drive(ledger, policy, judge=lambda: 1 / 0)) == (4, 1, 4)
    ledger.run("toy").record(verdicts=[Verdict(rollout="eval-0-0000-0", rubric="tidy", outcome="fail", judge="other")])
    assert again(ledger, drive(ledger, policy)) == (4, 1, 0)
    assert (len(policy.seeds), ledger.run("toy").rubrics(split="eval")[0]["passed"]) == (4, 4)


def test_a_retry_that_was_stopped_before_its_verdicts_is_judged_later(ledger):
    def interrupted():
        raise KeyboardInterrupt

    drive(ledger, Sandbox({0, 1, 2, 3})).evaluate()
    with pytest.raises(KeyboardInterrupt):
        drive(ledger, Sandbox(()), judge=interrupted).evaluate()
    assert by_driver(ledger, drive(ledger, Sandbox({0}))) == (4, 1, 0)
    assert ledger.run("toy").rubrics(split="eval")[0]["passed"] == 4


def test_errors_on_a_wording_that_has_been_replaced_are_no_problem(ledger):
    drive(ledger, Sandbox(()), judge=lambda: 1 / 0).evaluate()
    reworded = drive(ledger, Sandbox(()), rubrics=[{"id": "tidy", "criterion": "Is neat."}])
    assert by_driver(ledger, reworded) == (4, 1, 0)
