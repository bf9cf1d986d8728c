"""What many writers and many commits cost. Reads and publishes are counted, and nothing is timed."""

import os
import shutil
import sys
from contextlib import ExitStack

import duckdb
import pytest

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.log import blob, chain, store
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.projections import backlog, stored
from rubricdb.ledger.projections.views import ANY_CHOICE
from rubricdb.schemas import BadInput, Conflict, DamagedLedger, Rollout, Rubric, Task, Verdict

from support.commits import tables
from support.processes import commit_files, run

pytestmark = pytest.mark.real_database


def commit(ledger, name, **verdict):
    verdicts = [Verdict(rollout=name, rubric="a", **{"outcome": "pass"} | verdict)]
    ledger.run("x").record([Rollout(id=name, task="t")], verdicts)
    ledger.flush()


def published(folder):
    with duckdb.connect(folder / "ledger.duckdb", read_only=True) as connection:
        return connection.sql("SELECT count(*) FROM commits").fetchall()[0][0]


def forbid(monkeypatch, name):
    monkeypatch.setattr(name, lambda *_, **__: pytest.fail(f"{name} was called."))


@pytest.fixture(scope="module")
def five_commits(tmp_path_factory):
    with Ledger.open(tmp_path_factory.mktemp("five")) as ledger:
        for number in range(5):
            commit(ledger, f"old-{number}")
    return ledger.folder


@pytest.fixture
def started(five_commits, folder):
    return shutil.copytree(five_commits, folder)


@pytest.mark.parametrize("most_listed", [32, 0], ids=["listed in the footer", "not listed"])
def test_a_worker_holds_its_facts_against_the_others_with_no_load_or_publish(started, monkeypatch, most_listed):
    monkeypatch.setattr(blob, "_MOST_ROLLOUTS_LISTED", most_listed)
    monkeypatch.setattr(backlog, "_PAUSE_IN_PUBLISHES", 0)
    monkeypatch.setattr(backlog, "_STARTING_TO_PUBLISH_S", 0.004)  # Five commits are worth a publish.
    with ExitStack() as stack, monkeypatch.context() as patch:
        *others, worker = (stack.enter_context(Ledger.open(started)) for _ in range(4))
        forbid(patch, "rubricdb.ledger.projections.session.load")
        forbid(patch, "rubricdb.ledger.projections.stored.publish")
        for number in range(6):
            commit(others[number % 3], f"new-{number}")
        rubric = Rubric(id="b", version=2, criterion="Is brief")
        others[0].run("x").record(tasks=[Task(id="t", prompt="p")], rubrics=[rubric])
        others[0].flush()
        run = worker.run("x")
        for name in ("old-1", "new-1"):
            commit(worker, name)
            with pytest.raises(Conflict, match="cannot change"):
                run.record([Rollout(id=name, task="another")])
        with pytest.raises(Conflict, match="new version"):
            run.record(rubrics=[Rubric(id="b", version=2, criterion="Is long")])
        run.record(tasks=[Task(id="t", prompt="p")], verdicts=[Verdict(rollout="new-2", rubric="b", outcome="pass")])
        worker.flush()
        patch.undo()
        last = database_of(worker)
        assert last.rows("SELECT number, events FROM commits WHERE number > 12") == [{"number": 13, "events": 1}]
        assert last.value("SELECT version FROM verdicts WHERE commit = 13") == 2


def test_another_workers_commit_is_read_once_and_none_of_its_columns_decoded(started, monkeypatch):
    with Ledger.open(started) as worker, Ledger.open(started) as other:
        commit(other, "theirs")
        with monkeypatch.context() as patch:
            forbid(patch, "pyarrow.parquet.ParquetFile.read")
            commit(worker, "mine")
        assert worker._database.log.store.bytes_read == commit_files(started)[5].stat().st_size


@pytest.mark.parametrize(("reason_bytes", "is_published"), [(10, False), (300_000, True)])
def test_a_reader_reads_each_commit_once_and_publishes_a_few_if_they_are_large(
    started, reason_bytes, is_published, monkeypatch
):
    monkeypatch.setattr(backlog, "_STARTING_TO_PUBLISH_S", 0.01)
    with Ledger.open(started) as writer:
        for number in range(5):
            commit(writer, f"new-{number}", reason=os.urandom(reason_bytes).hex())
        with Ledger.open(started) as reader:
            assert reader.run().stats()["verdicts"] == 10
            assert reader._database.log.store.bytes_read == sum(one.stat().st_size for one in commit_files(started)[5:])
        assert published(started) == (10 if is_published else 5)


def test_a_reader_with_a_backlog_imports_no_pandas(started):
    FileLog(started, may_be_new=False).append(tables("new"), "new")
    script = (
        "import sys; from rubricdb.ledger import Ledger;"
        "print(Ledger.open().run().stats()['rollouts'], 'pandas' in sys.modules)"
    )
    assert run(sys.executable, "-c", script).stdout.split() == ["6", "False"]


def test_closing_copies_no_large_file_for_a_small_record_unless_asked(started, monkeypatch):
    monkeypatch.setattr(backlog, "_SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(backlog, "_COPYING_A_BYTE_S", 1e-7)
    with Ledger.open(started) as ledger:
        commit(ledger, "new")
    assert published(started) == 5
    with Ledger.open(started) as ledger:
        assert ledger.database_file() == started / "ledger.duckdb"
        assert published(started) == 6


def test_a_database_file_that_was_asked_for_is_never_left_behind_in_silence(started, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise duckdb.IOException("No space left on device")

    monkeypatch.setattr(stored, "publish", full_disk)
    with Ledger.open(started) as ledger, pytest.raises(OSError, match="No space"):
        commit(ledger, "new")
        ledger.database_file()
    with Ledger.open(tmp_path / "empty") as ledger, pytest.raises(BadInput, match="no runs"):
        ledger.database_file()


def test_a_step_in_many_commits_needs_no_choice_of_verdicts_until_a_rollout_has_two(started):
    with Ledger.open(started) as ledger:
        commit(ledger, "new")
        assert not database_of(ledger).rows(ANY_CHOICE, {"run": "x"})
        commit(ledger, "old-1", outcome="fail")
        assert ledger.run().pass_rates()["passed", "failed"].rows() == [(5, 1)]
    with Ledger.open(started) as ledger:
        assert ledger.run().pass_rates()["passed", "failed"].rows() == [(5, 1)]


def test_opening_makes_no_object_for_each_commit(started, monkeypatch):
    monkeypatch.setattr(chain, "Link", lambda *_: pytest.fail("A link was made."))
    with Ledger.open(started) as ledger:
        assert ledger.run().stats()["rollouts"] == 5


def test_a_commit_that_repeats_one_in_the_database_is_an_error(started):
    shutil.copy(commit_files(started)[1], store.CommitStore(started).path(6))
    with pytest.raises(DamagedLedger, match="repeats commit 2"):
        Ledger.open(started)


def test_an_old_gap_is_found_by_whoever_needs_that_commit_and_a_new_one_at_opening(folder, monkeypatch):
    monkeypatch.setattr(store, "_COMMITS_PER_FOLDER", 2)
    with Ledger.open(folder) as ledger:
        for number in range(1, 6):
            commit(ledger, f"r{number}")
    files = commit_files(folder)
    files[1].rename(folder / ".aside")
    assert files[1].name in verify(folder)["problems"][0]
    with Ledger.open(folder) as ledger:
        assert ledger.run().stats()["rollouts"] == 5
        with pytest.raises(DamagedLedger, match=files[1].name):
            ledger.run().show("r2")
    beyond_a_gap = store.CommitStore(folder).path(8)
    beyond_a_gap.parent.mkdir()
    (folder / ".aside").rename(beyond_a_gap)
    with pytest.raises(DamagedLedger, match=r"000000006\.parquet is missing"):
        Ledger.open(folder)
    beyond_a_gap.rename(files[1])
    for file in files[3:]:
        file.unlink()
    with pytest.raises(DamagedLedger, match="holds 5 commits, and the log only 3"):
        Ledger.open(folder)


def with_saved_files(folder, commits, saved_at):
    with Ledger.open(folder) as ledger:
        for number in range(1, commits + 1):
            commit(ledger, f"r{number}")
            if number in saved_at:
                shutil.copy(ledger.database_file(), folder.parent / f"at-{number}")


def test_a_file_that_another_process_publishes_just_before_ours_is_copied_is_built_on(folder, monkeypatch):
    with_saved_files(folder, 6, saved_at=(1, 4))
    (folder.parent / "at-1").replace(folder / "ledger.duckdb")
    newer = folder.parent / "at-4"
    monkeypatch.setattr(backlog.Backlog, "is_due", lambda own, *_: own.commits > 0)
    monkeypatch.setattr(stored, "sweep", lambda _: newer.exists() and newer.replace(folder / "ledger.duckdb"))
    with Ledger.open(folder) as ledger:
        assert (len(ledger.run("x").rollouts()), published(folder), newer.exists()) == (6, 6, False)


def test_an_older_file_that_is_copied_over_an_open_one_doubles_nothing(folder):
    with_saved_files(folder, 3, saved_at=(1,))
    with Ledger.open(folder) as ledger:
        commit(ledger, "new")
        database = database_of(ledger)
        shutil.copyfile(folder.parent / "at-1", folder / "ledger.duckdb")
        assert (database.published, database.refresh(), database.published) == (3, 4, 1)
        commit(ledger, "r3")
        assert verify(folder)["commits"] == 4
