"""A verifier's tests are verdicts in every report, and steer nothing."""

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.orchestrator.work_queue import WorkQueue
from rubricdb.ledger.projections.state import rebuild_state
from rubricdb.schemas import BadInput

from support import toy

TESTS = [
    {"name": "test_a", "outcome": "pass", "reason": "", "cause": None},
    {"name": "test_a", "outcome": "fail", "reason": "Too small.", "cause": None},
    {"name": "test_b", "outcome": "error", "reason": "", "cause": "the test's status is 'other'"},
]
TASKS = toy.TASKS[:2]


def with_tests(requests):
    return [episode.model_copy(update={"details": {"verifier_tests": TESTS}}) for episode in toy.policy(requests)]


def counts(run, **within):
    return {row["id"]: (row["passed"], row["failed"], row["errors"]) for row in run.rubrics(**within)}


@pytest.mark.parametrize("recipe", ["arise", "rised-inspired"])
def test_they_change_no_reward_and_no_decision(tmp_path, recipe):
    found = []
    for policy in (toy.policy, with_tests):
        with Ledger.open(tmp_path / policy.__name__) as ledger:
            batches = toy.train(toy.drive(ledger, recipe=recipe, tasks=TASKS, policy=policy), 2)
            decided = ledger.sql("SELECT step, rubric, action, evidence FROM rubric_decisions ORDER BY commit, row")
            rewards = ledger.sql("SELECT rewards, advantages FROM advantages ORDER BY step")
            found.append((len(batches), decided.rows(), rewards.rows()))
            assert ledger.run("toy").replay()["mismatches"] == []
            last = counts(ledger.run("toy"))
    assert found[0] == found[1]
    assert (last["t0/test_a"], last["t0/test_a#2"], last["t0/test_b"]) == ((8, 0, 0), (0, 8, 0), (0, 0, 8))


def test_no_rule_sees_them(ledger):
    toy.train(toy.drive(ledger, tasks=TASKS, policy=with_tests), 1)
    database = database_of(ledger)
    state = rebuild_state(database, "toy", database.refresh())
    assert {key for row in state.outcomes(1).values() for key in row} == {("tidy", 1)}


def test_each_is_worded_once_and_takes_no_id_of_the_tasks_own_rubrics(ledger):
    tasks = [{"id": "t", "prompt": "Go.", "rubrics": [{"id": "test_b", "criterion": "Is kind."}]}]
    toy.train(toy.drive(ledger, {"rollout.batch": 1}, recipe="ruscarl", tasks=tasks, policy=with_tests, rubrics=()), 2)
    wordings = ledger.sql("SELECT id, criterion FROM rubrics ORDER BY id").rows()
    assert wordings == [
        ("t/test_a", "test_a"),
        ("t/test_a#2", "test_a"),
        ("t/test_b", "Is kind."),
        ("t/test_b#2", "test_b"),
    ]
    assert ledger.run("toy").rejudge(lambda rollout: True, name="again")["verdicts"] == 8


def test_a_worker_stores_them_with_its_rollouts(ledger):
    driver = toy.offer(ledger, tasks=TASKS)
    queue = WorkQueue(database_of(ledger), "worked", "worker")
    assert queue.store({job: queue.player(job, with_tests, job.settings)() for job in queue.claim([], 100)}) == 8
    toy.train(driver, 1)
    assert counts(ledger.run("worked"))["t1/test_a"] == (4, 0, 0)
    assert ledger.run("worked").replay()["mismatches"] == []


def test_no_judge_may_take_the_verifiers_name(ledger):
    with pytest.raises(BadInput, match="'harbor-verifier' is kept"):
        toy.drive(ledger, judge={"harbor-verifier": toy.half_pass})
