"""The requests about one topic, each made once through kafka-python's clients."""

import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from ....schemas.errors import BadInput, DamagedLedger
from ..base import CLOSED
from ..patience import Doubt, Transient
from .address import Address
from .chunks import Record
from .clients import ANSWER_WITHIN_S, Clients, connect, with_deadline
from .environment import client_settings
from .failures import HungUpOnLogin, translated
from .library import errors, kafka

T = TypeVar("T")
_LONGEST_REQUEST_S = 20.0
_POLL_MS = 50
_ADVERTISED = "One server answered, but not a broker that it sends its clients on to (advertised.listeners)."


class NewTopic(NamedTuple):
    copies: int
    settings: Mapping[str, str]


class Found(NamedTuple):
    id: str | None  # Brokers before 2.8 give none.
    partitions: int
    copies: int


def seems_lost(address: Address, what: str) -> Doubt:
    return Doubt(DamagedLedger(f"{address} {what}."))


class Cluster:
    """The brokers of one topic. The library keeps the connections."""

    def __init__(self, address: Address, patience_s: float) -> None:
        request_s = min(max(patience_s, ANSWER_WITHIN_S), _LONGEST_REQUEST_S)
        self._settings = {"request_timeout_ms": int(request_s * 1000), **client_settings()}
        self._request_ms = self._settings["request_timeout_ms"]
        self._settings.setdefault("max_block_ms", self._request_ms)
        self._settings.setdefault("delivery_timeout_ms", 2 * self._request_ms + self._settings.get("linger_ms", 0))
        self._address = address
        self._servers = deque(address.servers)
        self._partition = kafka.TopicPartition(address.topic, 0)
        self._clients: Clients | None = None
        self._process = os.getpid()
        self._leader: int | None = None
        self._clients_are_stale = False
        self._is_closed = False

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def has_one_broker(self) -> bool:
        def count(clients: Clients) -> int:
            try:
                return len(clients.admin.describe_cluster()["brokers"])
            except KeyError:  # The library cannot read the first version of this answer, which older brokers give.
                return len(self._address.servers)

        return self._call(count) == 1

    def find(self) -> Found | None:
        def find(clients: Clients) -> Found | None:
            (topic,) = clients.admin.describe_topics([self._address.topic])
            if topic["error_code"] == errors.UnknownTopicOrPartitionError.errno:
                return None
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])
            partitions = topic["partitions"]
            if not partitions or any(partition["leader_id"] < 0 for partition in partitions):
                raise errors.LeaderNotAvailableError
            self._note_leader(partitions[0]["leader_id"])
            return Found(topic.get("topic_id"), len(partitions), len(partitions[0]["replica_nodes"]))

        return self._call(find)

    def create(self, choices: Sequence[NewTopic]) -> None:
        """Makes the topic as the first of these that the cluster has brokers enough for."""

        def create(clients: Clients) -> None:
            for wanted in choices:
                topic = {"num_partitions": 1, "replication_factor": wanted.copies, "configs": dict(wanted.settings)}
                try:
                    with suppress(errors.TopicAlreadyExistsError):
                        clients.admin.create_topics({self._address.topic: topic})
                    return
                except errors.InvalidReplicationFactorError:
                    if wanted is choices[-1]:
                        raise

        self._call(create)

    def settings(self, names: Sequence[str]) -> dict[str, str]:
        """The topic's settings. If the broker answers with an error, the library drops it, and there are none."""
        resource = kafka.admin.ConfigResource("TOPIC", self._address.topic, list(names))
        found = self._call(lambda clients: clients.admin.describe_configs([resource], config_filter="all"))
        settings = found.get("topic", {}).get(self._address.topic, {})
        return {name: one["value"] for name, one in settings.items() if one["value"] is not None}

    def first_offset(self) -> int:
        offsets = self._call(lambda clients: clients.consumer.beginning_offsets([self._partition], self._request_ms))
        return offsets[self._partition]

    def end_offset(self) -> int:
        """The offset after the records that all in-sync replicas have."""
        offsets = self._call(lambda clients: clients.consumer.end_offsets([self._partition], self._request_ms))
        return offsets[self._partition]

    def fetch(self, start: int) -> tuple[list[Record], int]:
        """Some records from an offset that is there, and the offset to go on from."""
        return self._call(partial(self._fetch, start=start))

    def produce(self, records: Sequence[tuple[bytes, bytes]]) -> list[int]:
        """Sends keys and values in any order, and returns their offsets once all in-sync replicas have them."""

        def produce(clients: Clients) -> list[int]:
            sent = [clients.producer.send(self._address.topic, value, key, partition=0) for key, value in records]
            return [future.get(self._request_ms / 1000).offset for future in sent]

        return self._call(produce)

    def _note_leader(self, leader: int) -> None:
        """Has the clients replaced if the leader has moved: the consumer would go on asking the old one for offsets."""
        self._clients_are_stale |= self._leader not in (None, leader)
        self._leader = leader

    def _fetch(self, clients: Clients, start: int) -> tuple[list[Record], int]:
        consumer = clients.consumer
        deadline = time.monotonic() + self._request_ms / 1000
        if not consumer.assignment():
            consumer.assign([self._partition])
        consumer.seek(self._partition, start)
        while time.monotonic() < deadline:
            try:
                found = consumer.poll(_POLL_MS).get(self._partition, [])
                # The end of another program's transaction takes an offset, and is no record.
                following = found[-1].offset + 1 if found else consumer.position(self._partition, _POLL_MS)
            except (errors.OffsetOutOfRangeError, errors.LogTruncationError):
                raise seems_lost(self._address, "has lost records: they expired, or were deleted") from None
            except errors.CorruptRecordError:
                raise seems_lost(self._address, f"is damaged: Kafka's checksum fails at offset {start}") from None
            if following > start:
                return [Record(one.offset, one.key or b"", one.value or b"") for one in found], following
        raise errors.KafkaTimeoutError

    def _call(self, work: Callable[[Clients], T]) -> T:
        clients = self._connected()
        try:
            return with_deadline(self._request_ms / 1000 + ANSWER_WITHIN_S, partial(work, clients))
        except (errors.KafkaError, OSError) as error:
            self._clients_are_stale = True
            is_of_a_connection = isinstance(error, errors.KafkaConnectionError | errors.NodeNotReadyError)
            raise translated(self._address, error, _ADVERTISED if is_of_a_connection else "") from None
        except BaseException:  # After Ctrl-C, the call is still under way in its thread.
            self._clients_are_stale = True
            raise

    def _connected(self) -> Clients:
        """The clients. After a failure they are replaced, as they may hang, or keep asking a broker that is cut off."""
        if self._is_closed:
            raise BadInput(CLOSED)
        if self._process != os.getpid():  # A fork lacks their threads.
            self._clients = None
            self._process = os.getpid()
        if self._clients and not self._clients_are_stale:
            return self._clients
        if self._clients_are_stale:
            self._servers.rotate()
        try:
            fresh = connect(self._address, self._servers, self._settings)
        except (Transient, HungUpOnLogin):  # A broker that is stopping hangs up too.
            if self._clients is None:
                raise
        else:
            self._disconnect()
            self._clients = fresh
        self._clients_are_stale = False
        return self._clients  # If the address's servers are down, the old ones know the cluster's other brokers.

    def _disconnect(self) -> None:
        if self._clients and self._process == os.getpid():
            self._clients.close()
