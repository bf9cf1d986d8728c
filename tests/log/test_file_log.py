import json
import os
from hashlib import sha256

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.log import store
from rubricdb.ledger.log.blob import LISTED_FIELDS, Blob, seal
from rubricdb.ledger.log.blocks import to_events, to_tables
from rubricdb.ledger.log.files import FileLog
from rubricdb.schemas import DamagedLedger, Rollout, Verdict

from support.commits import tables
from support.processes import commit_files


def sealed(events):
    return seal(to_tables(events), key="k", driver=None, seen=0, seen_chain="")


@pytest.fixture
def log(folder):
    return FileLog(folder, may_be_new=True)


@pytest.fixture
def three_commits(log):
    for name in "abc":
        log.append(tables(name), name)
    return commit_files(log.folder)


@given(st.text(st.characters()), st.floats(allow_nan=False, allow_infinity=False), st.lists(st.integers(0, 2**31 - 1)))
def test_events_come_back_as_they_went_in(text, reward, ids):
    events = [
        Rollout(
            id="r", task="t", reward=reward, messages=[{"content": text}], token_ids=ids, loss_mask=[True] * len(ids)
        ),
        Verdict(rollout="r", rubric="a", outcome="pass", reason=text, score=0.9),
    ]
    blocks = Blob(sealed(events), "test").blocks(1, bulk=True)
    read = [event for block in blocks for event in to_events(block.event_type, block.table)]
    assert [event.model_dump(exclude={"time"}) for event in read] == [e.model_dump(exclude={"time"}) for e in events]


def test_a_commit_can_be_read_and_checked_without_this_package(log, three_commits):
    chain = "0" * 64
    for path in three_commits:
        stated = json.loads(pq.read_metadata(path).metadata[b"rubricdb"])["seal"]
        assert sha256(path.read_bytes().replace(stated.encode(), b"0" * 64)).hexdigest() == stated
        chain = sha256((chain + stated).encode()).hexdigest()
    assert verify(log.folder)["head"] == chain
    columns = pq.read_table(three_commits[0]).column_names
    assert "rollout__id" in columns and not any(name.startswith("verdict__") for name in columns)


def test_every_byte_of_a_commit_is_under_its_seal():
    data = sealed([Rollout(id='"seal":"', task="t")])
    Blob(data, "whole")
    for index in range(len(data)):
        flipped = bytearray(data)
        flipped[index] ^= 1 << index % 8
        with pytest.raises(DamagedLedger):
            Blob(bytes(flipped), "flipped")


@pytest.mark.parametrize("rollouts", [2, 33], ids=["listed in the footer", "too many to list"])
def test_no_text_of_a_users_is_taken_for_the_footer(rollouts):
    text = '{"rollouts":[["é"]],{"format":9,"seal":"{'
    events = [Rollout(run=text, id=f"{number}{text}", task=text) for number in range(rollouts)]
    blob = Blob(seal(to_tables(events), key=text, driver=None, seen=0, seen_chain=""), "test")
    first_row, rows = blob.fields(Rollout, LISTED_FIELDS)
    assert (blob.footer.key, first_row) == (text, 0)
    assert list(map(tuple, rows)) == [(text, one.id, 0, one.step, "train") for one in events]


def test_a_writer_that_loses_the_link_takes_the_next_number(log, monkeypatch):
    link = os.link

    def lose_once(source, target):
        monkeypatch.setattr(os, "link", link)
        FileLog(log.folder, may_be_new=True).append(tables(), "theirs")
        link(source, target)

    monkeypatch.setattr(os, "link", lose_once)
    assert log.append(tables(), "mine") == verify(log.folder)["commits"] == 2


def test_commits_fill_one_folder_after_another(log, monkeypatch):
    monkeypatch.setattr(store, "_COMMITS_PER_FOLDER", 2)
    for name in "abcde":
        log.append(tables(name), name)
    assert [path.parent.name[-1] for path in commit_files(log.folder)] == list("01122")
    assert verify(log.folder)["ok"]


def test_only_stale_temporary_files_are_swept(log, three_commits):
    stale, young = log.folder / "commits/.tmp-stale", log.folder / "commits/.tmp-young"
    stale.touch()
    young.touch()
    os.utime(stale, (0, 0))
    FileLog(log.folder, may_be_new=False).append(tables("d"), "d")
    assert (stale.exists(), young.exists()) == (False, True)


def test_a_gap_is_an_error(log, three_commits):
    three_commits[1].unlink()
    assert three_commits[1].name in verify(log.folder)["problems"][0]
    with pytest.raises(DamagedLedger, match=three_commits[1].name):
        Ledger.open(log.folder)


@pytest.mark.real_database
def test_a_log_shorter_than_the_database_is_an_error(log, three_commits):
    Ledger.open(log.folder).close()
    three_commits[2].unlink()
    assert three_commits[2].name in verify(log.folder)["problems"][0]
    with pytest.raises(DamagedLedger, match="holds 3 commits"):
        Ledger.open(log.folder)


def test_the_chain_finds_a_commit_that_was_replaced_by_a_well_sealed_one(log, three_commits):
    three_commits[0].write_bytes(seal(tables("forged"), key="a", driver=None, seen=0, seen_chain="0" * 64))
    assert "replaced or moved" in verify(log.folder)["problems"][0]


def test_a_head_kept_elsewhere_finds_a_log_that_was_cut_short(log, three_commits):
    earlier, newest = log.chain.hash_at(2), log.chain.hash_at(3)
    assert verify(log.folder, earlier)["ok"]
    three_commits[2].unlink()
    assert verify(log.folder)["ok"]
    assert not verify(log.folder, newest)["ok"]
