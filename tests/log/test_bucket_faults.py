"""Puts that go wrong, and buckets that lose objects. Nothing acknowledged is lost, and nothing is doubled."""

import os
import re
import shlex
import signal
import threading
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from rubricdb.ledger import Ledger, copy, verify
from rubricdb.ledger.log import patience
from rubricdb.ledger.log.base import WriteConflict
from rubricdb.schemas import BadInput, DamagedLedger, Rollout
from rubricdb.schemas.errors import LedgerUnreachable

from support.bucket_proxy import (
    FAULTS,
    answered_409_and_not_stored,
    closed_and_not_stored,
    refusing,
    stored_then_closed,
)
from support.buckets import objects_at, store_at
from support.commits import bulky, contents, flipped, in_pieces, keys, tables, warnings_in, with_three_commits

FIRST, SECOND, THIRD = (f"commits/000000/00000000{number}.parquet" for number in (1, 2, 3))


def everything(request):
    return True


@pytest.fixture
def log(opened, bucket):
    return with_three_commits(opened(bucket))


@pytest.mark.parametrize("is_outrun", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_spoilt_put_is_read_back(opened, bucket, spoiler, fault, is_outrun):
    log, rival = opened(bucket), opened(bucket, "rival")

    def spoil(request):
        if is_outrun:
            rival.append(tables("theirs"), "theirs")
        return fault(request)

    spoiler.spoil([spoil])
    expected = ["theirs"] * is_outrun + ["mine"]
    assert log.append(tables("mine"), "mine", checked_to=0) == len(expected)
    assert spoiler.spoilt and keys(opened(bucket, "newcomer")) == expected and contents(rival) == contents(log)


def test_a_put_that_lands_after_it_was_looked_for_is_not_doubled(opened, bucket, spoiler):
    held = []

    def land_the_first(request):
        held[0].forward()
        return request.forward()

    spoiler.spoil([lambda request: held.append(request) or answered_409_and_not_stored(request), land_the_first])
    assert opened(bucket).append(tables(), "key") == 1
    assert sorted(objects_at(bucket)) == ["commits/.ledger", FIRST]


def test_a_bucket_that_is_away_for_a_while_is_waited_for(opened, bucket, spoiler, caplog, monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.log.patience._SAY_SO_AFTER_S", 0)
    log = opened(bucket)
    spoiler.spoil(repeat(refusing(503, "SlowDown"), 7), everything)
    assert log.append(tables(), "key") == 1
    assert ["is away: it answered 503" in text for text in warnings_in(caplog)] == [True]


@pytest.mark.parametrize("has_arrived", [False, True])
def test_past_its_patience_a_writer_says_so_and_may_flush_again(bucket, spoiler, monkeypatch, has_arrived):
    monkeypatch.setenv("RUBRICDB_BUCKET_PATIENCE_S", "0.1")

    def go_away(request):
        spoiler.spoil(repeat(closed_and_not_stored), everything)
        return stored_then_closed(request) if has_arrived else None

    with Ledger.open(bucket) as ledger, in_pieces():
        ledger.run("x").record([Rollout(id="a", task="t", messages=[{"role": "user", "content": "Hello."}])])
        spoiler.spoil([go_away])
        with pytest.raises(LedgerUnreachable, match=r"RUBRICDB_BUCKET_PATIENCE_S.*safe to send again"):
            ledger.flush()
        spoiler.behave()
        assert verify(bucket)["commits"] == has_arrived
        ledger.flush()
    assert verify(bucket).items() >= {"ok": True, "commits": 1}.items()


def test_patience_counts_from_the_first_failure_of_a_long_request(monkeypatch):
    now = [0]
    failures = [patience.Transient("a blip")] * 3

    def upload():
        if failures:
            now[0] += 1 if now[0] else 3600
            raise failures.pop()
        return "stored"

    monkeypatch.setattr(patience, "time", SimpleNamespace(monotonic=lambda: now[0], sleep=lambda _: None))
    assert patience.Patience("a bucket", "UNSET").ask(upload) == "stored"


def test_ctrl_c_does_not_wait_out_the_patience_of_uploads(opened, bucket, spoiler, monkeypatch, ctrl_c_as_with_polars):
    monkeypatch.setenv("RUBRICDB_BUCKET_PATIENCE_S", "3600")

    def interrupt(request):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    log = opened(bucket)
    spoiler.spoil(
        chain([refusing(503)] * 3, [interrupt], repeat(refusing(503), 30)), lambda request: "/parts/" in request.path
    )
    with in_pieces(), pytest.raises(KeyboardInterrupt):
        log.append(bulky("large", 100), "large")
    assert spoiler.spoilt.total() < 30


def test_the_pieces_of_a_refused_commit_leave_the_bucket(opened, bucket, spoiler):
    log, rival = opened(bucket), opened(bucket, "rival")
    spoiler.spoil([lambda request: rival.append(tables("same"), "theirs") and request.forward()])
    with pytest.raises(WriteConflict):
        log.append(bulky("same", 2**20), "mine", checked_to=0)
    assert sorted(objects_at(bucket)) == ["commits/.ledger", FIRST]


LOSSES = {
    "the first has expired": (lambda store: store.delete(FIRST), "000000001.parquet is missing"),
    "it is from an old backup": (lambda store: store.delete(THIRD), "it ends at 2, and once held 3"),
    "it was emptied": (lambda store: store.delete([FIRST, SECOND, THIRD]), "it ends at 0, and once held 3"),
    "the newest was replaced": (lambda store: store.copy(SECOND, THIRD), "repeats commit 2"),
}


@pytest.mark.parametrize("case", LOSSES)
def test_a_writer_stops_at_a_loss_and_says_how_to_restore_it(log, opened, bucket, cli, case):
    lose, said = LOSSES[case]
    whole = contents(log)
    lose(store_at(bucket))
    before = objects_at(bucket)
    with pytest.raises(DamagedLedger, match=f"{said}.* is in {re.escape(str(log.folder))}") as raised:
        log.append(tables("d"), "d")
    assert objects_at(bucket) == before
    _, *command = shlex.split(str(raised.value).rpartition("longest: ")[2])
    assert cli(*command).status == 0 and contents(opened(command[1], "another host")) == whole


@pytest.mark.parametrize("missing", [FIRST, SECOND])
def test_a_new_host_does_not_take_a_gap_for_the_end(log, opened, bucket, missing):
    store_at(bucket).delete(missing)
    with pytest.raises(DamagedLedger, match=f"{missing} is missing"):
        opened(bucket, "newcomer").append(tables("d"), "d")
    assert missing not in objects_at(bucket)


def test_a_gap_of_a_whole_folder_is_found(opened, bucket, monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.log.store._COMMITS_PER_FOLDER", 1)
    whole = contents(with_three_commits(opened(bucket)))
    assert contents(opened(bucket, "early")) == whole
    store_at(bucket).delete("commits/000002/000000002.parquet")
    with pytest.raises(DamagedLedger, match=r"000000002\.parquet is missing"):
        opened(bucket, "late").catch_up()


def test_a_reader_notices_a_loss_in_time(log, bucket, monkeypatch):
    store_at(bucket).delete(FIRST)
    monkeypatch.setattr("rubricdb.ledger.log.mirrored.CHECK_EVERY_S", 0)
    with pytest.raises(DamagedLedger, match="it expired, or was deleted"):
        log.catch_up()


@pytest.mark.parametrize("damaged", ["a commit", "a piece"])
def test_verify_reads_the_bucket_and_not_the_mirror(log, opened, bucket, damaged):
    with in_pieces():
        log.append(bulky("large", 100), "large")
    name = SECOND if damaged == "a commit" else max(objects_at(bucket))
    sound = objects_at(bucket)[name]
    store_at(bucket).put(name, flipped(sound))
    assert f"{bucket}/{name} is damaged" in verify(bucket)["problems"][0]
    with pytest.raises(DamagedLedger, match="do not match its seal"):
        opened(bucket, "newcomer").catch_up()
    store_at(bucket).put(name, sound)
    assert verify(bucket)["ok"] and contents(opened(bucket, "newcomer")) == contents(log)


def test_a_ledger_that_was_made_again_is_another(log, opened, bucket, caplog):
    store_at(bucket).delete(list(objects_at(bucket)))
    new = opened(bucket)
    assert new.append(tables("z"), "z") == 1 and new.folder != log.folder
    assert ["starts as a new ledger" in text and str(log.folder) in text for text in warnings_in(caplog)] == [True]
    with pytest.raises(DamagedLedger):
        log.append(tables("d"), "d")
    assert keys(new) == ["z"] and verify(log.folder)["commits"] == 3


def test_an_emptied_prefix_can_be_restored_in_place(log, opened, bucket):
    whole = contents(log)
    store_at(bucket).delete(list(objects_at(bucket)))
    copy(log.folder, bucket)
    assert contents(opened(bucket)) == contents(opened(bucket, "newcomer")) == whole


def test_a_host_downloads_only_what_its_mirror_lacks(log, opened, bucket, spoiler):
    opened(bucket, "rival").append(tables("d"), "d")
    got = []
    spoiler.spoil(repeat(lambda request: got.append(request.path) or request.forward()), everything)
    assert opened(bucket).catch_up() == 4
    assert not [path for path in got if path.endswith(SECOND)]


def test_a_folder_that_was_uploaded_as_it_is_opens(opened, bucket, tmp_path):
    folder = with_three_commits(opened(tmp_path / "folder"))
    for file in folder.folder.rglob("*.parquet"):
        store_at(bucket).put(file.relative_to(folder.folder).as_posix(), file)
    assert verify(bucket) == verify(folder.folder)
    assert opened(bucket).append(tables("d"), "d") == 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_told_that_it_cannot_reach_the_bucket(log, opened, bucket):
    if (child := os.fork()) == 0:
        try:
            threading.Timer(30, os._exit, [2]).start()
            for use in (log.catch_up, lambda: opened(bucket)):
                with pytest.raises(BadInput, match="spawn"):
                    use()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and log.append(tables("d"), "d") == 4
