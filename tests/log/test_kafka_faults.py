"""Writers, connections and brokers that fail. Nothing acknowledged is lost, and nothing is doubled."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

pytest.importorskip("kafka")

from kafka import errors
from kafka.protocol.consumer import FetchResponse

from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.log.base import WriteConflict
from rubricdb.ledger.log.kafka import chunks, cluster
from rubricdb.schemas import Rollout
from rubricdb.schemas.errors import LedgerUnreachable

from support.commits import bulky, contents, in_pieces, keys, tables, warnings_in
from support.kafka_proxy import (
    CREATE,
    FETCH,
    METADATA,
    OFFSETS,
    PRODUCE,
    SETTINGS,
    cut_after,
    cut_before,
    editing,
    failing,
    twice,
    untouched,
)
from support.kafka_topics import change_settings, leader_of, make_topic, records_of, send, settings_of
from support.processes import REPOSITORY, kill_when, run

SMALL_RECORDS = {"max.message.bytes": "3000"}


@pytest.fixture
def log(opened, proxy, topic):
    """Behind the proxy, with one commit, on a topic where the smallest commit takes two chunks."""
    make_topic(topic, SMALL_RECORDS)
    log = opened(proxy.address(topic))
    assert len(log.read(log.append(tables("first"), "first")).data) > log._topic.chunk_bytes
    return log


@pytest.fixture
def agree(opened, topic):
    """Checks these logs, and a host that has read nothing yet."""

    def check(expected, *logs):
        newcomer = opened(topic, "newcomer")
        assert keys(newcomer) == expected
        assert all(contents(log) == contents(newcomer) for log in logs)
        assert verify(topic)["head"] == newcomer.chain.hash_at(len(expected))

    return check


@pytest.fixture
def patience(monkeypatch, proxy):
    return lambda seconds: monkeypatch.setenv("RUBRICDB_KAFKA_PATIENCE_S", str(seconds))


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("size", [20_000, 2**20], ids=["a small commit", "a large commit"])
def test_a_writer_killed_between_chunks_reserves_nothing(log, proxies, topic, agree, size):
    doomed, before = proxies(), len(records_of(topic))
    stuck = doomed.sometimes(PRODUCE, doomed.silence, after=2)
    script = f"""
import sys
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
from rubricdb.ledger.log.locations import open_log
from support.commits import bulky
open_log(sys.argv[1], may_be_new=False).append(bulky("killed", {size}), "key")
"""
    kill_when(lambda: stuck, sys.executable, "-c", script, doomed.address(topic))
    assert len(records_of(topic)) == before + 2 and keys(log) == ["first"]
    assert log.append(events := bulky("other", 20_000), "key") == 2
    assert log.holds(2, events)
    agree(["first", "key"], log)


@pytest.mark.parametrize(("theirs", "kept"), [("theirs", ["first", "theirs", "mine"]), ("mine", ["first", "mine"])])
def test_of_interleaved_writers_the_first_to_finish_comes_first(log, proxy, opened, topic, agree, theirs, kept):
    rival = opened(topic, "rival")

    def let_the_rival_in(request, forward):
        rival.append(bulky(theirs, 20_000), theirs)
        return forward()

    proxy.sometimes(PRODUCE, let_the_rival_in, after=3)
    assert log.append(bulky("mine", 20_000), "mine") == len(kept)
    agree(kept, log, rival)


def test_chunks_that_alternate_make_two_commits(log, proxy, proxies, opened, topic, agree):
    other, in_step, before = proxies(), threading.Barrier(2, timeout=20), len(records_of(topic))

    def together(request, forward):
        in_step.wait()
        return forward()

    writers = {"a": log, "b": opened(other.address(topic), "rival")}
    for one in (proxy, other):
        one.sometimes(PRODUCE, together, times=5)
    with ThreadPoolExecutor(2) as pool:
        numbers = dict(pool.map(lambda name: (writers[name].append(bulky(name, 20_000), name), name), writers))
    attempts = [key.split(b",")[1] for key, _ in records_of(topic)[before:]]
    assert all(attempts[at] != attempts[at + 1] for at in range(0, 8, 2))
    agree(["first", numbers[2], numbers[3]], *writers.values())


@pytest.mark.parametrize("fault", [cut_before, cut_after, twice])
@pytest.mark.parametrize("chunk", [0, 1])
def test_a_chunk_or_its_acknowledgement_is_lost_or_doubled(log, proxy, topic, agree, fault, chunk):
    assert len(records_of(topic)) == 2
    met = proxy.sometimes(PRODUCE, fault, after=chunk)
    assert log.append(tables("second"), "second", checked_to=1) == 2
    assert met and len(records_of(topic)) == 4 + (fault is not cut_before)
    agree(["first", "second"], log)


@pytest.mark.parametrize("fault", [cut_before, cut_after, twice])
@pytest.mark.parametrize("chunk", [0, 1])
def test_a_chunk_of_a_piece_is_lost_or_doubled(log, proxy, opened, topic, agree, fault, chunk):
    struck = proxy.sometimes(PRODUCE, fault, after=chunk)
    with in_pieces():
        assert log.append(events := bulky("large", 3_000), "large") == 2
    assert struck and log.read(2).footer.pieces and opened(topic, "reader").holds(2, events)
    agree(["first", "large"], log)


def test_a_writer_does_not_fetch_its_own_pieces_back(log, proxy, topic, agree):
    fetches = proxy.sometimes(FETCH, untouched, times=100)
    with in_pieces():
        log.append(bulky("large", 20_000), "large")
    assert not {one.topics[0].partitions[0].fetch_offset for one in fetches} & set(range(2, 12))
    log.store.part_path(log.read(2).footer.pieces[0].seal).unlink()
    assert log.read_part(log.read(2).footer.pieces[0])
    agree(["first", "large"], log)


def test_a_commit_that_was_refused_stays_refused_when_its_records_come_again(log, proxy, opened, topic, agree):
    rival = opened(topic, "rival")
    proxy.sometimes(PRODUCE, lambda _, forward: rival.append(tables("same"), "theirs") and forward())
    with pytest.raises(WriteConflict):
        log.append(tables("same"), "mine", checked_to=1)
    send(topic, records_of(topic), batch_size=0)
    agree(["first", "theirs"], log, rival)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (PRODUCE, errors.NotEnoughReplicasError),
        (PRODUCE, errors.NotLeaderForPartitionError),
        (PRODUCE, errors.RequestTimedOutError),
        (PRODUCE, errors.CorruptRecordError),
        (OFFSETS, errors.OffsetNotAvailableError),
        (FETCH, errors.NotLeaderForPartitionError),
        (FETCH, errors.KafkaStorageError),
        (METADATA, errors.LeaderNotAvailableError),
        (METADATA, errors.UnknownTopicOrPartitionError),
        (OFFSETS, None),
        (FETCH, None),
    ],
)
def test_a_passing_failure_is_waited_out(log, proxy, agree, kind, fault):
    met = proxy.sometimes(kind, failing(fault) if fault else cut_after, times=2)
    assert log.append(tables("second"), "second") == 2
    assert len(met) == 2
    agree(["first", "second"], log)


def test_a_write_that_too_few_replicas_had_is_sent_again_and_kept_once(log, proxy, agree):
    def too_few(answer):
        answer.responses[0].partition_responses[0].error_code = errors.NotEnoughReplicasAfterAppendError.errno

    met = proxy.sometimes(PRODUCE, editing(too_few), after=1)
    assert log.append(tables("second"), "second") == 2
    assert met[0].acks == -1
    agree(["first", "second"], log)


def test_a_broker_that_is_away_for_a_while_is_waited_for(log, proxy, agree, caplog, monkeypatch):
    monkeypatch.setattr("rubricdb.ledger.log.patience._SAY_SO_AFTER_S", 0)
    back = threading.Timer(0.3, proxy.come_back)

    def go_away(request, forward):
        forward()
        proxy.go_away()
        back.start()
        return cut_before(request, forward)

    proxy.sometimes(PRODUCE, go_away, after=1)
    assert log.append(tables("second"), "second") == 2
    assert sum("is away" in warning for warning in warnings_in(caplog)) == 1
    agree(["first", "second"], log)


@pytest.mark.parametrize("has_arrived", [False, True])
def test_past_its_patience_a_writer_says_so_and_may_flush_again(proxy, topic, patience, has_arrived):
    patience(0.2)

    def go_away(request, forward):
        answer = forward() if has_arrived else None
        proxy.go_away()
        return answer or cut_before(request, forward)

    with Ledger.open(proxy.address(topic)) as ledger:
        ledger.run("x").record([Rollout(id="a", task="t")])
        proxy.sometimes(PRODUCE, go_away)
        with pytest.raises(LedgerUnreachable, match=r"PATIENCE_S.*safe to send again"):
            ledger.flush()
        assert verify(topic)["commits"] == has_arrived
        proxy.come_back()
        ledger.flush()
    assert verify(topic)["commits"] == 1


def test_a_broker_that_falls_silent_is_given_up_on(opened, proxy, topic, patience, agree, monkeypatch):
    patience(0.5)
    monkeypatch.setattr(cluster, "_LONGEST_REQUEST_S", 1)
    make_topic(topic)
    log = opened(proxy.address(topic))
    proxy.always(PRODUCE, proxy.silence)
    with pytest.raises(LedgerUnreachable, match="did not answer in time"):
        log.append(tables(), "key")
    proxy.behave()
    assert log.append(tables(), "key") == 1
    agree(["key"], log)


def test_a_connection_that_was_closed_while_idle_needs_no_patience(opened, proxy, topic, patience):
    patience(0)
    log = opened(proxy.address(topic))
    log.append(tables("a"), "a")
    proxy.go_away()
    proxy.come_back()
    assert log.append(tables("b"), "b") == 2


def test_a_quota_is_kept_to_and_is_no_failure(opened, proxy, topic, patience):
    patience(0)
    log = opened(proxy.address(topic))
    proxy.always(PRODUCE, editing(lambda answer: setattr(answer, "throttle_time_ms", 50)))
    held_back = proxy.sometimes(FETCH, lambda *_: FetchResponse(throttle_time_ms=50, responses=[]), times=2)
    assert [log.append(tables(name), name) for name in "ab"] == [1, 2] and len(held_back) == 2


@pytest.mark.parametrize("has_stopped", [False, True])
def test_a_leader_that_moves_is_followed(opened, proxies, topic, agree, has_stopped):
    """The address names only the first of two brokers."""
    make_topic(topic)
    proxy, successor, leader = proxies(leader_of(topic)), proxies(leader_of(topic)), [1]

    def two_brokers(answer):
        ports = [int(one.server.split(":")[1]) for one in (proxy, successor)]
        answer.brokers = [answer.MetadataResponseBroker(1 + at, "127.0.0.1", ports[at], None) for at in (0, 1)]
        answer.controller_id = leader[0]
        for found in answer.topics:
            for partition in found.partitions:
                partition.leader_id, partition.leader_epoch = leader[0], -1

    for one in (proxy, successor):
        one.always(METADATA, editing(two_brokers))
    log = opened(proxy.address(topic))
    log.append(tables("a"), "a")
    leader[0] = 2
    for kind in (PRODUCE, OFFSETS, FETCH):
        proxy.always(kind, failing(errors.NotLeaderForPartitionError))
    in_vain = proxy.sometimes(OFFSETS, failing(errors.NotLeaderForPartitionError), times=10**9)
    if has_stopped:
        proxy.go_away()
    assert log.append(tables("b"), "b") == 2
    assert len(in_vain) < 5
    agree(["a", "b"], log)


def test_the_next_server_of_an_address_is_tried(opened, proxy, proxies, topic):
    (dead := proxies()).go_away()
    assert opened(proxy.address(topic).replace("//", f"//{dead.server},")).append(tables(), "key") == 1


def test_a_broker_that_is_cut_off_from_the_rest_is_not_the_only_one_asked(opened, proxy, proxies, topic):
    log = opened(proxy.address(topic).replace("//", f"//{(cut_off := proxies()).server},"))
    log.append(tables("a"), "a")
    for one in (proxy, cut_off):
        one.go_away()
        one.come_back()
    cut_off.always(METADATA, failing(errors.LeaderNotAvailableError))
    assert log.append(tables("b"), "b") == 2


def test_a_log_goes_on_after_ctrl_c_in_a_request(log, proxy, agree, ctrl_c_as_with_polars):
    def interrupt(request, forward):
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return proxy.silence(request, forward)

    proxy.sometimes(OFFSETS, interrupt)
    with pytest.raises(KeyboardInterrupt):
        log.catch_up()
    assert log.append(tables("second"), "second") == 2
    agree(["first", "second"], log)


def test_clients_that_hang_are_replaced(opened, topic, agree, monkeypatch):
    monkeypatch.setattr(cluster, "ANSWER_WITHIN_S", 0.1)
    monkeypatch.setenv("RUBRICDB_KAFKA_REQUEST_TIMEOUT_MS", "1000")
    log, released = opened(topic), threading.Event()
    log.append(tables("a"), "a")
    stuck = log._topic._cluster._clients.consumer
    stuck.end_offsets = lambda *_: released.wait()
    assert log.append(tables("b"), "b") == 2
    released.set()
    agree(["a", "b"], log)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_leaves_its_parents_connection_alone(opened, topic, proxy):
    log = opened(proxy.address(topic))
    log.append(tables("a"), "a")
    connections = proxy.connections
    if (child := os.fork()) == 0:
        try:
            signal.alarm(30)
            log.catch_up()
            log.close()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert proxy.connections > connections
    connections = proxy.connections
    assert log.append(tables("b"), "b") == 2 and proxy.connections == connections


def test_chunks_that_were_dropped_from_memory_are_read_again(log, monkeypatch, agree):
    monkeypatch.setattr(chunks, "_BYTES_HELD", 5000)
    assert log.append(bulky("large", 20_000), "large") == 2
    agree(["first", "large"], log)


def test_a_host_that_stopped_reading_in_the_middle_of_a_commit_gets_all_of_it(log, proxy, opened, topic, agree):
    def read_so_far(request, forward):
        reader = opened(topic, "reader")
        reader.catch_up()
        reader.close()
        return forward()

    proxy.sometimes(PRODUCE, read_so_far, after=3)
    log.append(bulky("large", 20_000), "large")
    agree(["first", "large"], log, opened(topic, "reader"))


@pytest.mark.parametrize("limit", ["max.message.bytes", "segment.bytes"])
def test_no_batch_is_larger_than_the_topic_allows(opened, proxy, topic, limit):
    def lowered(answer):
        for one in answer.results[0].configs:
            one.value = "2048" if one.name == limit else one.value

    proxy.always(SETTINGS, editing(lowered))
    sent = proxy.sometimes(PRODUCE, untouched, times=100)
    assert opened(proxy.address(topic)).append(bulky("large", 20_000), "key") == 1
    assert 1024 < max(len(request.topic_data[0].partition_data[0].records) for request in sent) <= 2048


def test_two_who_make_a_topic_at_once_share_it(opened, proxy, topic, agree):
    log, rival = opened(proxy.address(topic)), opened(topic, "rival")
    met = proxy.sometimes(CREATE, lambda _, forward: rival.append(tables("a"), "a") and forward())
    assert log.append(tables("b"), "b") == 2 and met
    assert (
        settings_of(topic).items()
        >= {"retention.ms": "-1", "retention.bytes": "-1", "cleanup.policy": "delete"}.items()
    )
    agree(["a", "b"], log, rival)


@pytest.mark.parametrize("kind", [METADATA, SETTINGS, OFFSETS])
def test_a_new_topic_takes_a_moment_to_reach_every_broker(opened, proxy, topic, patience, kind):
    patience(0)
    log, lags = opened(proxy.address(topic)), []

    def create(request, forward):
        lags.append(proxy.sometimes(kind, failing(errors.UnknownTopicOrPartitionError), times=2))
        return forward()

    proxy.sometimes(CREATE, create)
    assert log.append(tables(), "key") == 1 and len(lags[0]) == 2


@pytest.mark.parametrize(("brokers", "flushes"), [(1, True), (2, True), (3, False)])
def test_a_new_topic_has_three_copies_or_else_flushes(opened, proxy, topic, brokers, flushes):
    asked = []

    def with_so_many_brokers(request, forward):
        asked.append(request.topics[0])
        if request.topics[0].replication_factor <= brokers:
            make_topic(topic)
        error = (
            errors.TopicAlreadyExistsError
            if asked[-1].replication_factor <= brokers
            else errors.InvalidReplicationFactorError
        )
        return failing(error)(request, forward)

    proxy.always(CREATE, with_so_many_brokers)
    opened(proxy.address(topic)).create()
    settings = {one.name: one.value for one in asked[-1].configs}
    assert asked[-1].replication_factor == brokers
    assert ("flush.messages" in settings) == flushes == (settings["min.insync.replicas"] == "1")


@pytest.mark.parametrize(("copies", "in_sync", "warnings"), [(2, 1, 2), (3, 1, 2), (3, 2, 0)])
def test_too_few_copies_are_warned_of_at_every_opening(opened, proxy, topic, caplog, copies, in_sync, warnings):
    def with_copies(answer):
        for partition in (partition for found in answer.topics for partition in found.partitions):
            partition.replica_nodes = list(range(1, copies + 1))

    def with_so_many_in_sync(answer):
        next(one for one in answer.results[0].configs if one.name == "min.insync.replicas").value = str(in_sync)

    make_topic(topic)
    proxy.always(METADATA, editing(with_copies))
    proxy.always(SETTINGS, editing(with_so_many_in_sync))
    for name in "ab":
        opened(proxy.address(topic)).append(tables(name), name)
    assert [f"{copies} copies and min.insync.replicas=1" in text for text in warnings_in(caplog)] == [True] * warnings


@pytest.mark.parametrize("is_on_its_way", [False, True])
def test_a_limit_that_is_lowered_while_open_makes_smaller_chunks(opened, proxy, topic, agree, is_on_its_way):
    def lower(request=None, forward=lambda: None):
        change_settings(topic, SMALL_RECORDS)
        return forward()

    log = opened(proxy.address(topic))
    log.append(tables("a"), "a")
    proxy.sometimes(PRODUCE, lower) if is_on_its_way else lower()
    assert log.append(bulky("large", 20_000), "large") == 2
    agree(["a", "large"], log)


def test_a_flush_that_fails_at_exit_says_so_in_a_line(topic):
    script = f"""
import sys
sys.path.insert(0, {str(REPOSITORY / "tests")!r})
from rubricdb.ledger import Ledger
from support.kafka_topics import change_settings, make_topic
make_topic(sys.argv[1])
Ledger.open(sys.argv[1]).run("x").record([{{"id": "last", "task": "t"}}])
change_settings(sys.argv[1], {{"max.message.bytes": "100"}})
"""
    (line,) = run(sys.executable, "-c", script, topic, timeout=120).stderr.splitlines()
    assert "could not be committed at exit" in line and "set max.message.bytes" in line
