"""Two hosts record, retry, drive, edit, die and come back in any order, and a third must see what a model holds."""

import os
from collections import Counter
from itertools import count

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ledger import database_of
from rubricdb.schemas import BadInput, Conflict, DriverReplaced, Rollout, Verdict

from support.commits import on_every_log
from support.ledger_model import BATCH, GROUP, Driven, Recorded
from support.toy import drive

EXAMPLES = int(os.environ.get("RUBRICDB_TEST_EXAMPLES", "3"))
HOSTS = st.sampled_from(["a", "b"])
OUTCOMES = st.sampled_from(["pass", "fail"])
UNTIL = st.sampled_from(["finished", "saved", "played"])
PICKS = st.integers(0, 1000)
SETTINGS = {"rollout.batch": BATCH, "rollout.group": GROUP, "train.max_empty_steps": 1000}


def facts(rollout, reward, outcome, reason):
    return [Rollout(id=rollout, task="t", reward=reward)], [
        Verdict(rollout=rollout, rubric="tidy", outcome=outcome, reason=reason)
    ]


def counts(rubrics):
    columns = {"pass": "passed", "fail": "failed"}
    return +Counter({(row["id"], row["version"], one): row[columns[one]] for row in rubrics for one in columns})


class Host:
    def __init__(self, location, mirrors):
        os.environ["RUBRICDB_MIRRORS"] = str(mirrors)
        self.ledger = Ledger.open(location)
        self.buffered, self.driver, self.claim = [], None, None

    def die(self):
        self.ledger._recorder._buffers.clear()
        self.ledger._database.publish = lambda: None
        self.ledger.close()

    def query(self, sql):
        return [tuple(row.values()) for row in database_of(self.ledger).rows(sql)]


class Hosts(RuleBasedStateMachine):
    def __init__(self, location, scratch):
        super().__init__()
        self.location, self.scratch = location, scratch
        self.recorded, self.driven, self.sent, self.numbers = Recorded(), Driven(), [], count()
        self.hosts = {name: Host(location, scratch / name) for name in ("a", "b", "reader")}

    def acknowledge(self, host):
        host.ledger.flush()
        while host.buffered:
            self.recorded.add(*host.buffered.pop(0))

    def send(self, name, fact, flush):
        host = self.hosts[name]
        host.ledger.run("facts").record(*facts(*fact))
        host.buffered.append(fact)
        if flush:
            self.acknowledge(host)

    def as_driver(self, host, act):
        """False if it was refused, as it must be once a rival has claimed the run."""
        if host.claim == self.driven.claims:
            act()
            return True
        with pytest.raises(DriverReplaced):
            act()
        host.driver = None
        return False

    def drivers(self):
        return [host for host in self.hosts.values() if host.driver]

    @initialize(until=UNTIL)
    def start_as_rivals(self, until):
        self.take_over("a")
        self.train(0, until)
        self.take_over("b")
        self.append("a", 1.0, "pass", flush=False)

    @rule(name=HOSTS, reward=st.sampled_from([0.0, 1.0]), outcome=OUTCOMES, flush=st.booleans())
    def append(self, name, reward, outcome, flush):
        self.sent.append(fact := (f"r{next(self.numbers)}", reward, outcome, "first"))
        self.send(name, fact, flush)

    @precondition(lambda self: self.sent)
    @rule(name=HOSTS, pick=PICKS, flush=st.booleans())
    def retry(self, name, pick, flush):
        self.send(name, self.sent[pick % len(self.sent)], flush)

    @precondition(lambda self: self.sent)
    @rule(name=HOSTS, pick=PICKS, outcome=OUTCOMES, flush=st.booleans())
    def judge_again(self, name, pick, outcome, flush):
        self.sent.append(fact := (*self.sent[pick % len(self.sent)][:2], outcome, "again"))
        self.send(name, fact, flush)

    @precondition(lambda self: self.recorded.rewards)
    @rule(name=HOSTS, pick=PICKS)
    def change_a_rollout(self, name, pick):
        rollout, reward = list(self.recorded.rewards.items())[pick % len(self.recorded.rewards)]
        with pytest.raises(Conflict):
            self.hosts[name].ledger.run("facts").record(*facts(rollout, 1 - reward, "pass", "changed"))

    @rule(name=HOSTS, how=st.sampled_from(["closed", "killed", "killed, and its database deleted"]))
    def reopen(self, name, how):
        host = self.hosts[name]
        if how == "closed":
            self.acknowledge(host)
            host.ledger.close()
        else:
            host.die()
        if how.endswith("deleted"):
            (host.ledger.folder / "ledger.duckdb").unlink(missing_ok=True)
        self.hosts[name] = Host(self.location, self.scratch / name)

    @rule(name=HOSTS)
    def take_over(self, name):
        self.acknowledge(host := self.hosts[name])
        host.driver = drive(host.ledger, SETTINGS)
        host.driver.begin()
        host.claim = self.driven.claim()
        assert host.driver.step == self.driven.finished
        assert host.driver.resume_from == (f"weights-{self.driven.checkpoint}" if self.driven.checkpoint else None)

    @precondition(drivers)
    @rule(pick=PICKS, until=UNTIL)
    def train(self, pick, until):
        host = self.drivers()[pick % len(self.drivers())]
        driver, model = host.driver, self.driven

        def play():
            assert next(driver.batches(1000, include_empty=True)).step == model.play()

        if (driver.is_between_steps and not self.as_driver(host, play)) or until == "played":
            return
        if self.as_driver(host, lambda: driver.finish_step(loss=len(model.losses))):
            model.finish()
            if until == "saved":
                driver.checkpoint(f"weights-{model.finished}")
                model.checkpoint = model.finished

    @rule(
        name=HOSTS,
        action=st.sampled_from(["add", "revise", "retire", "reinstate"]),
        rubric=st.sampled_from(["tidy", "kind"]),
    )
    def edit(self, name, action, rubric):
        self.acknowledge(host := self.hosts[name])
        wording = {"criterion": f"Wording {next(self.numbers)}."} if action in ("add", "revise") else {}
        act = getattr(host.ledger.run("toy"), f"{action}_rubric")
        if self.driven.edit(action, rubric):
            act(rubric, **wording, reason="Because.", by=name)
        else:
            with pytest.raises(BadInput):
                act(rubric, **wording, reason="Because.", by=name)

    @precondition(lambda self: self.driven.counts())
    @rule(name=HOSTS, pick=PICKS)
    def overrule(self, name, pick):
        self.acknowledge(host := self.hosts[name])
        judged = [(step.outcomes, key) for step in self.driven.steps for key in step.outcomes]
        outcomes, key = judged[pick % len(judged)]
        outcomes[key] = "fail" if outcomes[key] == "pass" else "pass"
        host.ledger.run("toy").set_verdict(*key[:2], outcomes[key], reason="Because.", by=name)

    @invariant()
    def the_reader_sees_the_model(self):
        self.require_the_model(self.hosts["reader"])

    def require_the_model(self, host):
        recorded, driven = self.recorded, self.driven
        rewards = host.query("SELECT id, reward FROM rollouts WHERE run = 'facts' ORDER BY commit, row")
        assert rewards == list(recorded.rewards.items())
        assert host.query("SELECT count(*) FROM verdicts WHERE run = 'facts'") == [(recorded.verdict_rows(),)]
        assert not rewards or counts(host.ledger.run("facts").rubrics()) == recorded.counts()
        assert host.query("SELECT branch, step, loss FROM steps ORDER BY commit") == driven.losses
        rubrics = sorted(host.ledger.run("toy").rubrics(), key=lambda row: row["version"])
        assert {row["id"]: (row["version"], row["status"]) for row in rubrics} == driven.pool()
        assert counts(rubrics) == driven.counts()

    def teardown(self):
        try:
            for host in self.hosts.values():
                self.acknowledge(host)
            self.hosts["newcomer"] = newcomer = Host(self.location, self.scratch / "newcomer")
            checked = verify(self.location)
            for host in self.hosts.values():
                self.require_the_model(host)
                chain = database_of(host.ledger).log.chain
                assert (checked["problems"], checked["head"]) == ([], chain.hash_at(chain.head))
            assert newcomer.ledger.run("toy").replay()["mismatches"] == []
        finally:
            for host in self.hosts.values():
                host.die()


@pytest.fixture(autouse=True)
def flushed_only_when_asked(monkeypatch):
    monkeypatch.setenv("RUBRICDB_MIRRORS", "each host sets its own")
    monkeypatch.setattr("rubricdb.ledger.ingest.recording.recorder._FULL_AFTER_S", float("inf"))


@pytest.mark.slow
@pytest.mark.one_core
@on_every_log
def test_any_order_of_work_leaves_what_the_model_holds(location, tmp_path):
    machines = (Hosts(f"{location}-{number}", tmp_path / str(number)) for number in count())
    limits = settings(max_examples=EXAMPLES, stateful_step_count=30, phases=[Phase.generate])
    run_state_machine_as_test(lambda: next(machines), settings=limits)


@pytest.mark.slow
@pytest.mark.one_core
@on_every_log
def test_one_order_that_takes_every_rule(location, tmp_path):
    hosts = Hosts(location, tmp_path)
    for act, *arguments in [
        (hosts.start_as_rivals, "played"),
        (hosts.retry, "b", 0, True),
        (hosts.judge_again, "b", 0, "fail", True),
        (hosts.edit, "a", "add", "kind"),
        (hosts.train, 0, "finished"),
        (hosts.train, 0, "saved"),
        (hosts.change_a_rollout, "a", 0),
        (hosts.overrule, "a", 0),
        (hosts.train, 0, "finished"),
        (hosts.edit, "a", "retire", "tidy"),
        (hosts.append, "b", 0.0, "fail", False),
        (hosts.reopen, "b", "killed, and its database deleted"),
        (hosts.take_over, "b"),
        (hosts.train, 0, "saved"),
    ]:
        act(*arguments)
        hosts.the_reader_sees_the_model()
    assert hosts.driven.losses == [(0, 1, 0), (0, 2, 1), (1, 2, 2)] and hosts.recorded.rewards == {"r0": 1.0}
    hosts.teardown()
