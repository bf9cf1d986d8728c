"""A short form of `make soak`, and proof that its checks can fail."""

import os
import sys
from importlib import import_module

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.files import FileLog
from rubricdb.schemas import Rollout, Verdict

from support.bucket_proxy import FAULTS
from support.commits import on_every_log
from support.processes import REPOSITORY, commit_files, run

KILLS = int(os.environ.get("RUBRICDB_TEST_KILLS", 20))


@pytest.mark.slow
@pytest.mark.one_core
@on_every_log
def test_kills_lose_and_double_nothing(location, request):
    soak = run(sys.executable, REPOSITORY / "benchmarks/soak.py", "--kills", KILLS, "--seed", 1, "--ledger", location)
    print(soak.stdout)
    assert soak.stdout.startswith(f"{KILLS:,} kills of 4 writers")
    assert soak.stdout.endswith("6 processes read the log. Different heads among them: 1.\nViolations: 0.\n")
    if "spoilt_bucket" in request.node.name:
        spoilt = request.getfixturevalue("spoiler").spoilt
        print(f"{spoilt.total():,} puts were spoilt.")
        assert set(spoilt) == set(FAULTS)


class Told:
    """A ledger of two batches, with what its writer was told and a reader saw."""

    def __init__(self, folder):
        self.checks, self._workers, self.folder = import_module("soak_checks"), import_module("soak_workers"), folder
        self.journal = self.checks.Journal()
        for number in (1, 2):
            head = self.send(number)
            self.journal.batches["recorder-a"] = number
            self.journal.commits.append(head)
            self.journal.sights["reader"].append(self.checks.Sight(*head, rollouts=3 * number))

    def send(self, number):
        batch = self._workers.batch_of("recorder-a", number)
        with Ledger.open(self.folder) as ledger:
            ledger.run("recorder").record(
                [Rollout(id=id_, task="t", messages=[{"role": "assistant", "content": batch[id_]}]) for id_ in batch],
                [Verdict(rollout=id_, rubric=one, outcome="pass") for id_ in batch for one in self._workers.RUBRICS],
            )
            chain = database_of(ledger).log.chain
            return chain.head, chain.hash_at(chain.head)

    def violations(self):
        return "\n".join(self.checks.violations(str(self.folder), self.journal))


@pytest.fixture
def told(folder, monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    monkeypatch.setattr("rubricdb.ledger.projections.database.Database.publish", lambda _: None)
    return Told(folder)


def test_the_checks_pass_a_sound_ledger_and_find_a_lost_commit(told):
    assert told.violations() == ""
    commit_files(told.folder)[-1].unlink()
    found = told.violations()
    assert "3 rollouts lost" in found and "6 verdicts lost" in found and "1 acknowledged commits lost" in found


def test_the_checks_find_a_doubled_commit_and_a_reader_that_is_behind(told):
    log = FileLog(told.folder, may_be_new=False)
    log.append({block.event_type: block.table for block in log.blocks(2, bulk=True)}, "another key")
    found = told.violations()
    assert "3 rollouts doubled" in found and "6 verdicts doubled" in found
    assert "reader ended at commit 2, and the log at 3" in found


def test_the_checks_find_a_fork_that_holds_the_same_facts(told):
    commit_files(told.folder)[-1].unlink()
    told.send(2)
    assert told.violations().splitlines() == [
        "1 acknowledged commits lost, such as 2",
        "reader saw a chain of 2 commits that is no prefix of the last",
    ]
