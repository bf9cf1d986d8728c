"""Workers share a step's groups through the log, and each group is stored once, whoever dies or comes late."""

import logging
from contextlib import ExitStack
from itertools import count

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.base import Log
from rubricdb.ledger.orchestrator import offers
from rubricdb.ledger.orchestrator.work_queue import WorkQueue
from rubricdb.schemas import BadInput

from support import toy

GROUP = toy.SMALL["rollout.group"]
TIMEOUT_S = 60


class Host(WorkQueue):
    """A worker with a ledger of its own, and a clock that the test sets."""

    def __init__(self, ledger, name, now=0.0):
        self.now = now
        super().__init__(database_of(ledger), "worked", name, lambda: self.now)

    def take(self, playing=(), concurrency=GROUP):
        self.catch_up()
        return self.claim(playing, concurrency)


@pytest.fixture
def host(location):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(Ledger.open(location))


def groups(jobs):
    return [job.group for job in jobs]


def just_before_the_next_commit(monkeypatch, act):
    """Returns the keys of the attempts that are made from now on, less those of `act`."""
    append, acts, attempts = Log.append, [act], []

    def racing(log, tables, key, **options):
        if acts:
            acts.pop()()
            attempts.clear()
        attempts.append(key)
        return append(log, tables, key, **options)

    monkeypatch.setattr(Log, "append", racing)
    return attempts


def test_workers_share_the_groups_and_train_as_the_driver_alone_would(host):
    trainer = host()
    one, other = Host(host(), "one"), Host(host(), "other")
    assert one.take() == []
    driver = toy.offer(trainer)
    first, second = one.take(), other.take(concurrency=100)
    assert (groups(first), groups(second), one.take(first, 100)) == (["1-0000"], ["1-0001"], [])
    assert [one.store(toy.played(one, first)), other.store(toy.played(other, second))] == [GROUP] * 2
    (batch,), (alone,) = toy.train(driver, 1), toy.train(toy.drive(trainer), 1)
    described = [[(one.rollout.id, one.rollout.reward, one.advantage) for one in own] for own in (batch, alone)]
    assert described[0] == described[1] and trainer.run("worked").replay()["mismatches"] == []
    one.catch_up()
    assert one.has_finished


def test_a_claim_lapses_by_the_readers_own_clock_unless_it_is_renewed(ledger):
    toy.offer(ledger, {"rollout.batch": 1})
    slow, idle = Host(ledger, "slow"), Host(ledger, "idle", now=1e9)
    jobs = slow.take()
    assert idle.take() == []
    slow.now += TIMEOUT_S / 3
    idle.now += TIMEOUT_S
    assert (slow.take(jobs), idle.take()) == ([], [])
    idle.now += TIMEOUT_S
    assert idle.take() == jobs
    slow.now += TIMEOUT_S
    assert slow.take(jobs) == []  # It plays on, and leaves the claim to the other.
    assert ledger.sql("SELECT worker FROM group_claims ORDER BY commit")["worker"].to_list() == ["slow", "slow", "idle"]


def test_of_two_that_race_for_a_group_one_claims_it_and_one_stores_it(host, monkeypatch):
    trainer = host()
    toy.offer(trainer)
    late, early = Host(host(), "late"), Host(host(), "early")
    just_before_the_next_commit(monkeypatch, early.take)
    assert groups(late.take()) == ["1-0001"]
    both = toy.played(late, late.jobs)
    just_before_the_next_commit(monkeypatch, lambda: early.store(toy.played(early, early.jobs[:1])))
    assert (late.store(both), late.store(both)) == (GROUP, 0)
    assert trainer.sql("SELECT count(*), count(DISTINCT id) FROM rollouts").row(0) == (2 * GROUP, 2 * GROUP)


def test_the_driver_and_its_workers_never_make_each_other_try_again(host, monkeypatch):
    lease = toy.offer(host())._started()
    worker = Host(host(), "worker")
    offer = lease.state.open_step.offer

    def work():
        assert worker.store(toy.played(worker, worker.take())) == GROUP

    attempts = just_before_the_next_commit(monkeypatch, work)
    lease.commit(1, "offer", [offer])
    assert len(attempts) == 1
    played = toy.played(worker, worker.take())
    attempts = just_before_the_next_commit(monkeypatch, lambda: lease.commit(1, "offer", [offer]))
    assert (worker.store(played), len(attempts)) == (GROUP, 1)


def test_nothing_lands_once_the_run_has_another_driver_or_branch(host, monkeypatch):
    trainer = host()
    toy.offer(trainer)
    worker = Host(host(), "worker")
    stale = toy.played(worker, worker.take())
    just_before_the_next_commit(monkeypatch, lambda: toy.offer(trainer, {"rollout.temperature": 0.5}))
    assert (worker.store(stale), worker.store(stale)) == (0, 0)
    assert worker.store(toy.played(worker, worker.take())) == GROUP
    assert trainer.sql("SELECT DISTINCT branch FROM events WHERE type = 'rollout'").rows() == [(1,)]


def test_a_run_without_workers_is_refused_and_one_that_has_not_started_is_not(ledger):
    queue = WorkQueue(database_of(ledger), "toy", "worker")
    queue.require_workers()
    toy.train(toy.drive(ledger), 1)
    queue.catch_up()
    with pytest.raises(BadInput, match="does not use workers"):
        queue.require_workers()


def test_a_driver_that_waits_with_no_worker_says_so_once(ledger, monkeypatch, caplog):
    lease = toy.offer(ledger)._started()
    clock = count(step=TIMEOUT_S / 2)
    monkeypatch.setattr(offers, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    waiting = offers.Offers(lease)
    waiting.make(lease.state.open_step, 0, "weights")
    with caplog.at_level(logging.WARNING, "rubricdb"):
        for _ in range(10):
            waiting.follow()
    assert caplog.text.count("Step 1 is waiting for workers") == 1
