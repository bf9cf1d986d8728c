"""One topic: the settings that keep its records for good, reading and sending them, and noticing a loss."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeVar

from ....schemas.errors import BadInput, DamagedLedger
from .address import Address
from .chunks import Record
from .cluster import FIRST, LATEST, Cluster, Found, NewTopic, unbatched
from .connection import Connection
from .failures import SeemsLost
from .library import errors

_LARGEST_CHUNK = 512 * 1024  # Half of what brokers allow unless told otherwise.
_SMALLEST_CHUNK = 1024
_AROUND_A_CHUNK = 1024  # Room for its key and the batch's header, which count towards the limit.
_COPIES = 3
_CODECS_NOT_INSTALLED = ("snappy", "lz4", "zstd")  # A host without the library could write, and not read it back.
_NEEDED = ("cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes")
T = TypeVar("T")


def new_topic(brokers: int) -> NewTopic:
    """Durable settings. Kafka acknowledges before its disks have a record, so with too few replicas it must flush."""
    settings = {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "unclean.leader.election.enable": "false",
        "compression.type": "producer",
    }
    settings |= (
        {"min.insync.replicas": "2"} if brokers >= _COPIES else {"min.insync.replicas": "1", "flush.messages": "1"}
    )
    return NewTopic(min(brokers, _COPIES), settings)


def _batch_limits(settings: Mapping[str, str]) -> dict[str, int]:
    return {name: int(settings[name]) for name in ("max.message.bytes", "segment.bytes") if name in settings}


def _faults(partitions: int, settings: Mapping[str, str]) -> list[str]:
    policies = {policy.strip() for policy in settings["cleanup.policy"].split(",")}
    faults = [f"it has {partitions} partitions, and a ledger has one order"] if partitions != 1 else []
    if "compact" in policies:
        faults.append("it compacts records (set cleanup.policy=delete)")
    for name in ("retention.ms", "retention.bytes"):
        if "delete" in policies and int(settings[name]) >= 0:
            faults.append(f"it expires records, as {name} is {settings[name]} (set {name}=-1)")
    if settings.get("unclean.leader.election.enable", "").lower() == "true":
        faults.append("a broker that lacks records may lead it (set unclean.leader.election.enable=false)")
    codec = settings.get("compression.type")
    if codec in _CODECS_NOT_INSTALLED:
        faults.append(f"it compresses records again, with {codec} (set compression.type=producer)")
    for name, limit in _batch_limits(settings).items():
        if limit < _SMALLEST_CHUNK + _AROUND_A_CHUNK:
            faults.append(f"its records are too small (set {name} to {_SMALLEST_CHUNK + _AROUND_A_CHUNK} or more)")
    return faults


def _safe_chunk_bytes(address: Address, partitions: int, settings: Mapping[str, str]) -> int:
    """The size of a chunk on this topic, which must be safe."""
    if lacking := [name for name in _NEEDED if name not in settings]:
        raise BadInput(f"{address} cannot be seen to be safe: the broker does not give its {', '.join(lacking)}.")
    if faults := _faults(partitions, settings):
        raise BadInput(
            f"{address} is not safe for a ledger: {'; '.join(faults)}. "
            "A topic that does not exist yet is made with the right settings."
        )
    return min(_LARGEST_CHUNK, min(_batch_limits(settings).values()) - _AROUND_A_CHUNK)


class Topic:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.chunk_bytes = 0  # Known once the topic has been found.
        self._connection = Connection(address)
        self._found: Found | None = None
        self._known_end = 0
        self._newest: tuple[int, bytes] | None = None  # The offset and key of the last record that was read or sent.

    def be_patient(self) -> None:
        """From now on, a broker that is away is waited for."""
        self._connection.be_patient()

    def close(self) -> None:
        self._connection.close()

    def exists(self) -> bool:
        return self._found is not None or self._connection.ask(self._adopt)

    def create(self) -> None:
        def create(cluster: Cluster) -> None:
            if not self._adopt(cluster):
                cluster.create(new_topic(len(cluster.brokers)))
                if not self._adopt(cluster):  # The news has yet to reach this broker.
                    raise errors.UnknownTopicOrPartitionError

        if self._found is None:
            self._connection.ask(create)

    def records(self, start: int, end: int | None = None) -> Iterator[Record]:
        """Reads up to `end`, or else all that had been acknowledged at the first call. Offsets may have gaps."""
        end = self._ask(self._end) if end is None else end
        while start < end:
            found, start = self._ask(partial(self._fetch, start=start))
            if found:
                self._note(found[-1].offset, found[-1].key)
            yield from (record for record in found if record.offset < end)

    def send(self, key: bytes, value: bytes) -> int:
        """Produces a record, and returns its offset once all in-sync replicas have it. A retry may add it twice."""
        offset = self._ask(lambda cluster: cluster.produce(key, value))
        self._note(offset, key)
        return offset

    def _note(self, offset: int, key: bytes) -> None:
        self._known_end = max(self._known_end, offset + 1)
        self._newest = max(self._newest or (offset, key), (offset, key))

    def _adopt(self, cluster: Cluster) -> bool:
        found = cluster.find()
        if found is None:
            return False
        chunk_bytes = _safe_chunk_bytes(self.address, found.partitions, cluster.settings())
        start = cluster.offset(FIRST)
        if start > 0:
            raise DamagedLedger(f"{self.address} has lost its first {start:,} records: they expired, or were deleted.")
        self._found = found
        self.chunk_bytes = chunk_bytes
        return True

    def _ask(self, request: Callable[[Cluster], T]) -> T:
        def ask(cluster: Cluster) -> T:
            if not cluster.is_connected:
                self._require_no_loss(cluster)
            return request(cluster)

        return self._connection.ask(ask)

    def _require_no_loss(self, cluster: Cluster) -> None:
        """Checks the newest known record after a reconnect: a broker may come back from an old backup."""
        self._end(cluster)
        if self._newest:
            offset, key = self._newest
            found, _ = self._fetch(cluster, offset)
            if not found or (found[0].offset, found[0].key) != (offset, key):
                raise SeemsLost(f"has lost records: offset {offset:,} holds another than it did")

    def _end(self, cluster: Cluster) -> int:
        """The end offset. Requests name the topic, so only its id tells if the name has passed to another."""
        found = cluster.find()
        if found is None:
            raise SeemsLost("has been deleted")
        if self._found and None not in (found.id, self._found.id) and found.id != self._found.id:
            raise SeemsLost("has been deleted, and made again")
        end = cluster.offset(LATEST)
        if end < self._known_end:
            raise SeemsLost(f"has lost records: it ends at offset {end:,}, and had reached {self._known_end:,}")
        self._known_end = end
        return end

    def _fetch(self, cluster: Cluster, start: int) -> tuple[list[Record], int]:
        """Some records, and the offset to go on from."""
        data = None
        try:
            while data is None:
                data = cluster.fetch(start)
        except errors.OffsetOutOfRangeError:
            raise SeemsLost("has lost records: they expired, or were deleted") from None
        except errors.CorruptRecordError:
            data = b""
        found, following = unbatched(data, start)
        if following == start:
            raise SeemsLost(f"is damaged: Kafka's checksum fails at offset {start}")
        return found, following
