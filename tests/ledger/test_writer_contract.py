"""What every path into the log promises, on a folder and on a topic."""

import inspect
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

import pytest

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log.base import Log
from rubricdb.ledger.log.blocks import to_events, to_tables
from rubricdb.ledger.log.locations import open_log
from rubricdb.ledger.orchestrator.evaluation.checkpoint import CheckpointEvaluation
from rubricdb.ledger.writer import RunWriter
from rubricdb.schemas import BadInput, Conflict, DriverReplaced, Rollout, Rubric, Task, Verdict
from rubricdb.schemas.decisions import Decision, TrustDecided

from support import toy

ROLLOUT = "1-0000-0"


class Path(NamedTuple):
    """A write to the run "toy", which is on its second branch, and how many events of each type it adds."""

    write: Callable[[], object]
    adds: dict[str, int]
    is_fenced: bool = False


def branched(ledger):
    for _ in range(2):  # With no checkpoint, step 1 is made again.
        driver = toy.drive(ledger, {"eval.samples": 2}, eval_tasks=["Held out."])
        toy.train(driver, 1)
    return driver


def by_driver(ledger, files):
    driver = branched(ledger)
    return Path(driver.evaluate, {"rollout": 2, "verdict": 2}, is_fenced=True)


def by_record(ledger, files):
    def write():
        verdicts = [Verdict(rollout=id_, rubric="tidy", outcome="pass", judge="outside") for id_ in ("own", ROLLOUT)]
        ledger.run("toy").record([Rollout(id="own", task="t0", split="eval")], verdicts)
        ledger.flush()

    branched(ledger)
    return Path(write, {"rollout": 1, "verdict": 2})


def by_import(ledger, files):
    branched(ledger)
    (files / "rows.csv").write_text(f"rollout,rubric,outcome,judge\n{ROLLOUT},tidy,pass,outside\n")
    return Path(lambda: import_files(ledger, [files / "rows.csv"], run="toy"), {"path_imported": 1, "verdict": 1})


def by_edit(ledger, files):
    branched(ledger)
    adds = {"rubric": 1, "rubric_decided": 1}
    return Path(lambda: ledger.run("toy").add_rubric("brief", "Is brief.", reason="Wanted."), adds)


def by_set_verdict(ledger, files):
    branched(ledger)
    return Path(lambda: ledger.run("toy").set_verdict(ROLLOUT, "tidy", "fail", reason="It is not."), {"verdict": 1})


def by_rejudge(ledger, files):
    branched(ledger)
    return Path(lambda: ledger.run("toy").rejudge(lambda: True, "second"), {"verdict": 8})


def by_evaluate(ledger, files):
    evaluation = CheckpointEvaluation(database_of(ledger), branched(ledger)._plan, 1, 1)
    return Path(lambda: evaluation.run(lambda phase: None), {"rollout": 2, "verdict": 2})


def by_trl(ledger, files):
    from rubricdb.trainers.trl.recording import Recording

    recording = Recording(None, ledger, "toy")
    recording.begin(0, 1)
    recording.finish_step(1, 0.5)
    recording.begin(0, 1)
    return Path(lambda: recording.finish_step(1, 0.5), {"step_trained": 1}, is_fenced=True)


PATHS = [by_driver, by_record, by_import, by_edit, by_set_verdict, by_rejudge, by_evaluate, by_trl]


class Rival:
    """Another process, which commits what clashes just before each of so many commits can land."""

    def __init__(self, log, monkeypatch):
        self.wins, self.callers, append = 0, set(), Log.append

        def racing(own, *arguments, **options):
            self.callers.add(inspect.currentframe().f_back.f_globals["__name__"])
            if self.wins:
                self.wins -= 1
                trust = TrustDecided(run="toy", actor="human", judge="nobody", action="trust")
                same_id = Verdict(run="toy", rollout=ROLLOUT, rubric="tidy", version=1, outcome="pass", judge="rival")
                append(log, to_tables([same_id if options.get("by_ids") else trust]), f"rival/{log.catch_up()}")
            return append(own, *arguments, **options)

        monkeypatch.setattr(Log, "append", racing)


def written_since(log, head):
    """Each event that is not the rival's, with its commit."""
    numbers = [number for number in range(head + 1, log.catch_up() + 1) if "rival" not in log.read(number).footer.key]
    blocks = [block for number in numbers for block in log.blocks(number)]
    return [(block.commit, event) for block in blocks for event in to_events(block.event_type, block.table)]


@pytest.fixture
def shared(location):
    with Ledger.open(location) as ledger:
        yield ledger
        ledger._database.publish = lambda: None


@pytest.mark.parametrize("make", PATHS)
def test_a_write_is_stamped_retried_within_bounds_and_lands_once(shared, location, tmp_path, monkeypatch, make):
    path = make(shared, tmp_path)
    monkeypatch.setattr("rubricdb.ledger.writer._PATIENCE_S", 0)
    monkeypatch.setattr("rubricdb.ledger.writer._LEAST_ATTEMPTS", 2)
    with closing(open_log(location, may_be_new=False)) as log:
        head, rival = log.catch_up(), Rival(log, monkeypatch)
        rival.wins = 2
        with pytest.raises(Conflict, match="each of 2 attempts"):
            path.write()
        assert written_since(log, head) == []

        rival.wins = 1
        path.write()
        written = written_since(log, head)
        tags = [event.tag for _, event in written]
        assert (rival.wins, {tag: tags.count(tag) for tag in tags}) == (0, path.adds)
        assert {(event.run, event.branch) for _, event in written if event.tag != "path_imported"} == {("toy", 1)}
        assert all(event.basis == commit - 1 for commit, event in written if isinstance(event, Decision))
        assert {log.read(commit).footer.driver for commit, _ in written} == {"toy/driver/2" if path.is_fenced else None}
        assert rival.callers == {"rubricdb.ledger.writer"}
    assert verify(location)["problems"] == []


@pytest.mark.parametrize("make", [by_driver, by_trl])
def test_a_newer_claim_fences_off_a_driver(shared, location, tmp_path, make):
    path = make(shared, tmp_path)
    with closing(open_log(location, may_be_new=False)) as log:
        log.claim("toy")
        head = log.catch_up()
        with pytest.raises(DriverReplaced):
            path.write()
        assert written_since(log, head) == []


def appended(ledger, fact, files):
    """As edits, `rejudge`, `evaluate` and the TRL adapter write."""
    writer = RunWriter(database_of(ledger), "toy")
    writer.append(writer.stamp([fact]), "test")


def recorded(ledger, fact, files):
    ledger.run("toy").record(fact)
    ledger.flush()


def imported(ledger, fact, files):
    rows = {
        Rollout: lambda: f"rollout,task,split,rubric,outcome\n{fact.id},{fact.task},{fact.split},tidy,pass",
        Rubric: lambda: f"rollout,rubric,rubric_version,criterion,outcome\n{ROLLOUT},tidy,1,{fact.criterion},pass",
        Task: lambda: f"rollout,task,split,task_type,rubric,outcome\nown,{fact.id},eval,{fact.types[0]},tidy,pass",
    }
    (files / "rows.csv").write_text(rows[type(fact)]())
    import_files(ledger, [files / "rows.csv"], run="toy")


BREACHES = {
    "A recorded rollout cannot change": Rollout(id=ROLLOUT, task="another"),
    "makes its training rollouts": Rollout(id="new", task="t0"),
    "keeps ids such as '2-0000-0'": Rollout(id="2-0000-0", task="t0", split="eval"),
    "already has version 1 of 'tidy', with another criterion": Rubric(id="tidy", criterion="Is spotless."),
    "the task 't0'": Task(id="t0", types=["another"]),
}


def test_the_runs_rules_hold_on_every_path(shared, tmp_path, caplog):
    toy.train(toy.drive(shared), 1)
    held = "SELECT id, criterion FROM rubrics UNION ALL SELECT id, types::VARCHAR FROM tasks ORDER BY ALL"
    before = database_of(shared).rows(held)
    for message, fact in BREACHES.items():
        for write in (appended, recorded, imported):
            if write is imported and not isinstance(fact, Rollout):  # A file's verdicts are still worth having.
                caplog.clear()
                write(shared, fact, tmp_path)
                assert message in caplog.text
            else:
                with pytest.raises(BadInput, match=message):
                    write(shared, fact, tmp_path)
    assert database_of(shared).rows(held) == before
    assert shared.run("toy").stats()["rollouts"] == 8


def test_a_changed_transcript_is_shown_from_where_it_differs(ledger):
    def answering(text):
        messages = [{"role": "user", "content": "What is 2 + 3?"}, {"role": "assistant", "content": text}]
        return Rollout(id="r", task="t", messages=messages)

    run = ledger.run("changed")
    run.record([answering("five")])
    with pytest.raises(Conflict, match=r"with messages ….*'five'.* where this one has ….*'four'"):
        run.record([answering("four")])
