"""Topics that hold something else than was written. A damaged commit is never read as data."""

import json
import shlex
import uuid
from dataclasses import replace

import pytest

pytest.importorskip("kafka")

from kafka.record.util import calc_crc32c

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.log.blob import seal
from rubricdb.ledger.log.kafka.chunks import Chunk
from rubricdb.schemas import BadInput, DamagedLedger, NewerFormat

from support.commits import contents, flipped, keys, tables, warnings_in, with_three_commits
from support.kafka_proxy import FETCH, METADATA, editing, untouched
from support.kafka_topics import change_settings, delete_records, delete_topic, exists, make_topic, records_of, send

_LENGTH, _CRC, _ATTRIBUTES = slice(8, 12), slice(17, 21), 21  # In a batch of records.


pytestmark = pytest.mark.usefixtures("quick_to_give_up")


@pytest.fixture
def log(opened, topic):
    return with_three_commits(opened(topic))


def editing_records(edit):
    def edit_answer(answer):
        for found in answer.responses:
            found.partitions[0].records = bytes(edit(bytearray(found.partitions[0].records or b"")))

    return editing(edit_answer)


def as_markers(records):
    """Each batch that says "marker" becomes one that ends a transaction, which takes an offset and holds no record."""
    while records:
        size = _LENGTH.stop + int.from_bytes(records[_LENGTH])
        batch, records = records[:size], records[size:]
        if b"marker" in batch:
            batch[_ATTRIBUTES + 1] |= 0b110000
            batch[_CRC] = calc_crc32c(bytes(batch[_ATTRIBUTES:])).to_bytes(4)
        yield from batch


def test_offsets_that_hold_no_record_are_passed_over(opened, proxy, topic, caplog):
    make_topic(topic)
    proxy.always(FETCH, editing_records(as_markers))
    log = opened(proxy.address(topic))
    for number, name in enumerate("ab", 1):
        send(topic, [(b"marker", b"")] * 2)
        assert log.catch_up() == number - 1 and log.append(tables(name), name) == number
    send(topic, [(b"marker", b"")])
    assert contents(opened(proxy.address(topic), "other")) == contents(log) == contents(opened(proxy.address(topic)))
    assert not warnings_in(caplog)


def test_other_programs_records_are_passed_over_with_one_warning(log, opened, topic, caplog):
    send(topic, [(None, b"hello"), (b"\xff", None), (b'{"other":1}', b"")], compression_type="gzip")
    assert log.append(tables("d"), "d") == 4
    assert ["Offset 3" in warning for warning in warnings_in(caplog)] == [True]
    assert contents(opened(topic, "other")) == contents(log)


def blob_after(log, **fields):
    return seal(tables("d"), **{"key": "d", "driver": None, "seen": 3, "seen_chain": log.chain.hash_at(3)} | fields)


DAMAGE = {
    "value": (lambda chunk, _: (chunk.encoded()[0], flipped(chunk.data)), "checksum"),
    "key": (lambda chunk, _: (chunk.encoded()[0][:-5], chunk.data), "checksum"),
    "index": (lambda chunk, _: replace(chunk, index=1).encoded(), "checksum"),
    "blob": (lambda chunk, _: replace(chunk, data=flipped(chunk.data)).encoded(), "seal"),
    "lost chunk": (lambda chunk, _: replace(chunk, index=1, count=2, first_offset=1).encoded(), "not all there"),
    "chain": (lambda chunk, log: replace(chunk, data=blob_after(log, seen=2)).encoded(), "replaced or moved"),
    "lost part": (
        lambda chunk, log: replace(chunk, data=blob_after(log, parts=[("0" * 64, "rollout", 1)])).encoded(),
        "in parts",
    ),
}


@pytest.mark.parametrize("case", DAMAGE)
def test_a_damaged_record_stops_every_reader_and_writer(log, opened, topic, case):
    damaged, said = DAMAGE[case]
    send(topic, [damaged(Chunk(uuid.uuid4().hex, 0, 1, blob_after(log)), log)])
    for one in (log, opened(topic, "other")):
        with pytest.raises(DamagedLedger, match=rf"Offset 3 of .*{said}.* is in {one.folder}"):
            one.append(tables("e"), "e")
        assert one.store.listed() == {1, 2, 3}
    assert said in verify(topic)["problems"][0] and len(records_of(topic)) == 4


def test_a_record_of_a_newer_format_is_refused(log, topic):
    send(topic, [(b'{"rubricdb":999,"novelty":1}', b"")])
    with pytest.raises(NewerFormat):
        log.catch_up()


def test_a_fetch_that_is_damaged_on_its_way_is_made_again(log, opened, proxy, topic):
    met = proxy.sometimes(FETCH, editing_records(flipped))
    assert contents(opened(proxy.address(topic), "other")) == contents(log) and met


def test_a_batch_that_is_damaged_on_the_brokers_disk_leaves_the_commits_before_it(log, opened, proxy, topic):
    third = log.read(3).footer.seal.encode()
    proxy.always(FETCH, editing_records(lambda data: flipped(data, data.find(third)) if third in data else data))
    other = opened(proxy.address(topic), "other")
    with pytest.raises(DamagedLedger, match="checksum fails at offset 2"):
        other.catch_up()
    assert other.store.listed() == {1, 2}


def test_a_deleted_topic_is_not_made_again_by_its_writer(log, opened, topic):
    delete_topic(topic)
    with pytest.raises(DamagedLedger, match=f"has been deleted.* is in {log.folder}"):
        log.append(tables("d"), "d")
    with pytest.raises(BadInput, match=f"no ledger.* is in {log.folder}"):
        Ledger.open(topic, create=False)
    assert not exists(topic) and verify(log.folder)["commits"] == 3


def test_a_topic_that_was_made_again_is_another_ledger(opened, proxy, topic, caplog):
    ids = [uuid.uuid4()]
    proxy.always(METADATA, editing(lambda answer: [setattr(one, "topic_id", ids[-1]) for one in answer.topics]))
    old = with_three_commits(opened(proxy.address(topic)))
    delete_topic(topic)
    ids.append(uuid.uuid4())
    assert caplog.text == ""
    new = with_three_commits(opened(topic))
    assert "starts as a new ledger" in caplog.text and str(old.folder) in caplog.text
    with pytest.raises(DamagedLedger, match="made again"):
        old.append(tables("d"), "d")
    assert keys(new) == list("abc") and new.folder != old.folder
    assert verify(old.folder)["head"] == old.chain.hash_at(3) != verify(topic)["head"]


@pytest.mark.parametrize("since", ["", "x", "xy"])
def test_a_broker_that_was_restored_from_an_old_backup_is_found_out(opened, proxy, topic, since):
    """Other hosts may have written `since`, up to the offset that this one had reached or past it."""
    proxy.always(METADATA, editing(lambda answer: [setattr(one, "topic_id", None) for one in answer.topics]))
    log = with_three_commits(opened(proxy.address(topic)))
    backup = records_of(topic)[:2]
    proxy.go_away()
    delete_topic(topic)
    make_topic(topic)
    send(topic, backup)
    other = opened(topic, "other")
    for name in since:
        other.append(tables(name), name)
    proxy.come_back()
    for one in (log, opened(topic)):
        with pytest.raises(DamagedLedger, match=f"(has lost|another commit).* is in {log.folder}"):
            one.append(tables("d"), "d")
    assert keys(other) == ["a", "b", *since]
    assert verify(log.folder)["head"] == log.chain.hash_at(3)


def test_a_topic_that_has_lost_its_first_records_is_refused(log, opened, topic):
    behind = opened(topic, "behind")
    delete_records(topic, before=2)
    with pytest.raises(DamagedLedger, match="has lost"):
        behind.catch_up()
    with pytest.raises(DamagedLedger, match=f"lost its first 2 records.* is in {log.folder}"):
        opened(topic)


def test_a_writer_stops_once_the_start_is_dropped_and_says_how_to_restore_it(log, opened, topic, cli):
    delete_records(topic, before=1)
    with pytest.raises(DamagedLedger, match="lost its first 1 records") as raised:
        log.append(tables("d"), "d")
    assert len(records_of(topic)) == 2
    _, *command = shlex.split(str(raised.value).rpartition("longest: ")[2])
    assert cli(*command).status == 0
    assert contents(opened(command[1], "another host")) == contents(opened(log.folder))
    with pytest.raises(DamagedLedger, match="--ledger MIRROR"):
        opened(topic, "a new host")


def test_a_reader_notices_in_time_that_the_start_is_dropped(log, topic, monkeypatch):
    delete_records(topic, before=1)
    monkeypatch.setattr("rubricdb.ledger.log.mirrored.CHECK_EVERY_S", 0)
    with pytest.raises(DamagedLedger, match=f"lost its first 1 records.* is in {log.folder}"):
        log.catch_up()


def test_a_writer_stops_once_retention_is_set_and_goes_on_once_it_is_lifted(log, topic):
    change_settings(topic, {"retention.ms": "604800000"})
    with pytest.raises(BadInput, match=f"set retention.ms=-1.*rubricdb copy .* --ledger {log.folder}"):
        log.append(tables("d"), "d")
    assert len(records_of(topic)) == 3
    change_settings(topic, {"retention.ms": "-1"})
    assert log.append(tables("d"), "d") == 4


def edit_bookmark(**fields):
    def edit(log):
        path = log.folder / ".topic.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | fields))

    return edit


BOOKMARKS = {
    "missing": lambda log: (log.folder / ".topic.json").unlink(),
    "torn": lambda log: (log.folder / ".topic.json").write_bytes(b'{"offs\0\xff'),
    "past the end": edit_bookmark(offset=99),
    "with other commits": edit_bookmark(commits=2),
    "with more commits": edit_bookmark(commits=9),
}


@pytest.mark.parametrize("case", BOOKMARKS)
def test_a_wrong_bookmark_is_not_believed(log, opened, topic, case):
    BOOKMARKS[case](log)
    again = opened(topic)
    assert [again.append(tables(name), name) for name in "db"] == [4, 2]
    assert contents(again) == contents(log)


def test_a_bookmark_saves_reading_the_topic_again(log, opened, proxy, topic):
    again = opened(proxy.address(topic))
    fetches = proxy.sometimes(FETCH, untouched, times=100)
    assert again.catch_up() == 3
    assert {request.topics[0].partitions[0].fetch_offset for request in fetches} == {2}
