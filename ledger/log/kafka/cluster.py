"""The requests about one topic, each sent once to the broker that answers it."""

import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from .address import Address
from .chunks import Record
from .environment import Security
from .failures import is_passing
from .library import admin, checked, consumer, errors, metadata, producer, records
from .wire import Wire

ANSWER_WITHIN_S = 5.0
FIRST = -2
LATEST = -1
_FETCH_BYTES = 2**20  # A larger batch still comes whole.
_ALL_IN_SYNC_REPLICAS = _NOT_A_REPLICA = -1
_OF_A_TOPIC = 2


def batch_of(key: bytes, value: bytes) -> bytes:
    """Encodes one record as a batch. It has no producer id, since readers ignore a record that came twice."""
    builder = records.MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
    builder.append(int(time.time() * 1000), key, value)
    builder.close()
    return bytes(builder.buffer())


def unbatched(data: bytes, start: int) -> tuple[list[Record], int]:
    """The records from `start` up to the first batch that is damaged or cut short, and the offset to go on from."""
    found: list[Record] = []
    following = start
    with suppress(errors.CorruptRecordError, struct.error):
        for batch in records.MemoryRecords(data):
            if batch.magic != 2 or not batch.validate_crc():
                break
            if not batch.is_control_batch:  # The end of another program's transaction takes an offset too.
                found += [Record(one.offset, one.key or b"", one.value or b"") for one in batch if one.offset >= start]
            following = max(following, batch.next_offset)
    return found, following


class NewTopic(NamedTuple):
    copies: int
    settings: Mapping[str, str]


class Found(NamedTuple):
    id: UUID | None  # Brokers before 2.8 give none.
    partitions: int


class Cluster:
    """A client of one topic's brokers. `find` comes first, and again after `disconnect`."""

    def __init__(self, address: Address, security: Security) -> None:
        self.request_s = ANSWER_WITHIN_S
        self.brokers: dict[int, str] = {}
        self.last_asked = ""
        self._address = address
        self._security = security
        self._wires: dict[str, Wire] = {}
        self._leader = ""  # The controller, while there is no topic.
        self._guides = list(address.servers)

    @property
    def is_connected(self) -> bool:
        return bool(self._wires)

    def disconnect(self) -> None:
        """Closes every connection. Another broker is asked for the leader next, in case this one is cut off."""
        wires = self._wires
        self._wires = {}
        self._leader = ""
        self._guides = self._guides[1:] + self._guides[:1]
        for wire in wires.values():
            wire.close()

    def find(self) -> Found | None:
        guide, answer = self._metadata()
        if not answer.brokers:
            raise errors.BrokerNotAvailableError
        self.brokers = {one.node_id: _server(one.host, one.port) for one in answer.brokers}
        known = [*self._address.servers, *self.brokers.values()]
        self._guides = list(dict.fromkeys([guide, *(server for server in self._guides if server in known), *known]))
        (topic,) = answer.topics
        if topic.error_code == errors.UnknownTopicOrPartitionError.errno:
            self._leader = self.brokers.get(answer.controller_id, guide)
            self._wire(self._leader, ANSWER_WITHIN_S)  # A wrong advertised address shows now, not at the first write.
            return None
        leader = next((one.leader_id for one in checked(topic).partitions if one.partition_index == 0), None)
        if leader not in self.brokers:
            raise errors.LeaderNotAvailableError
        self._leader = self.brokers[leader]
        return Found(topic.topic_id, len(topic.partitions))

    def create(self, wanted: NewTopic) -> None:
        kind = admin.CreateTopicsRequest.CreatableTopic
        topic = kind(
            name=self._address.topic,
            num_partitions=1,
            replication_factor=wanted.copies,
            assignments=[],
            configs=[kind.CreatableTopicConfig(name=name, value=value) for name, value in wanted.settings.items()],
        )
        request = admin.CreateTopicsRequest(topics=[topic], timeout_ms=self._request_ms, max_version=7)
        with suppress(errors.TopicAlreadyExistsError):
            checked(self._ask(request).topics[0])

    def settings(self) -> Mapping[str, str]:
        resource = admin.DescribeConfigsRequest.DescribeConfigsResource(
            resource_type=_OF_A_TOPIC, resource_name=self._address.topic, configuration_keys=None
        )
        answer = self._ask(admin.DescribeConfigsRequest(resources=[resource], max_version=4))
        return {one.name: one.value for one in checked(answer.results[0]).configs if one.value is not None}

    def offset(self, which: int) -> int:
        """The first offset, or the one after the records that all in-sync replicas have."""
        kind = consumer.ListOffsetsRequest.ListOffsetsTopic
        partition = kind.ListOffsetsPartition(partition_index=0, current_leader_epoch=-1, timestamp=which)
        topic = kind(name=self._address.topic, partitions=[partition])
        request = consumer.ListOffsetsRequest(replica_id=_NOT_A_REPLICA, topics=[topic], min_version=1, max_version=7)
        return checked(self._ask(request).topics[0].partitions[0]).offset

    def fetch(self, start: int) -> bytes | None:
        """Batches, of which the last may be cut short. None if a quota held them back."""
        kind = consumer.FetchRequest.FetchTopic
        partition = kind.FetchPartition(partition=0, fetch_offset=start, partition_max_bytes=_FETCH_BYTES)
        request = consumer.FetchRequest(
            replica_id=_NOT_A_REPLICA,
            max_wait_ms=self._request_ms // 2,  # It is asked only for records that are there.
            min_bytes=1,
            topics=[kind(topic=self._address.topic, partitions=[partition])],
            min_version=4,
            max_version=12,
        )
        answer = checked(self._ask(request))
        if answer.responses and (data := checked(answer.responses[0].partitions[0]).records):
            return bytes(data)
        if not answer.throttle_time_ms:
            raise errors.OffsetNotAvailableError
        return None

    def produce(self, key: bytes, value: bytes) -> int:
        kind = producer.ProduceRequest.TopicProduceData
        partition = kind.PartitionProduceData(index=0, records=batch_of(key, value))
        request = producer.ProduceRequest(
            transactional_id=None,
            acks=_ALL_IN_SYNC_REPLICAS,
            timeout_ms=self._request_ms,
            topic_data=[kind(name=self._address.topic, partition_data=[partition])],
            min_version=3,
            max_version=9,
        )
        return checked(self._ask(request).responses[0].partition_responses[0]).base_offset

    @property
    def _request_ms(self) -> int:
        return int(self.request_s * 1000)

    def _metadata(self) -> tuple[str, Any]:
        """The topic's metadata, from the first server that can be reached."""

        def of(server: str, seconds: float) -> tuple[str, Any]:
            topics = [metadata.MetadataRequest.MetadataRequestTopic(name=self._address.topic)]
            request = metadata.MetadataRequest(
                topics=topics, allow_auto_topic_creation=False, min_version=4, max_version=12
            )
            return server, self._wire(server, seconds).ask(request, self.request_s)

        *others, last = self._guides
        for server in others:
            try:
                return of(server, ANSWER_WITHIN_S / 2)
            except (errors.KafkaError, OSError) as error:
                if server in self._wires or not is_passing(error):  # A wire that broke must be disconnected.
                    raise
        return of(last, ANSWER_WITHIN_S)

    def _ask(self, request: Any) -> Any:
        return self._wire(self._leader, ANSWER_WITHIN_S).ask(request, self.request_s)

    def _wire(self, server: str, seconds: float) -> Wire:
        self.last_asked = server
        if server not in self._wires:
            self._wires[server] = Wire(server, self._security, min(seconds, self.request_s))
        return self._wires[server]


def _server(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
