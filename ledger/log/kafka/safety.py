"""The settings that keep a topic's records for good."""

import logging
from collections.abc import Mapping

from ....schemas.errors import BadInput
from ..mirrored import AtRisk
from ..patience import Doubt
from .address import Address
from .cluster import Found, NewTopic
from .failures import RIGHTS

logger = logging.getLogger("rubricdb")

_LARGEST_CHUNK = 512 * 1024  # Half of what brokers allow unless told otherwise.
_SMALLEST_CHUNK = 1024
_AROUND_A_CHUNK = 1024  # Room for its key and the batch's header, which count towards the limit.
_COPIES = 3
_CODECS_NOT_INSTALLED = ("snappy", "lz4", "zstd")  # A host without the library could write, and not read it back.
_NEEDED = ("cleanup.policy", "retention.ms", "retention.bytes", "max.message.bytes")
SETTINGS = (*_NEEDED, "segment.bytes", "unclean.leader.election.enable", "compression.type", "min.insync.replicas")


def _new_topic(copies: int) -> NewTopic:
    """Durable settings. Kafka acknowledges before its disks have a record, so with too few replicas it must flush."""
    settings = {
        "cleanup.policy": "delete",
        "retention.ms": "-1",
        "retention.bytes": "-1",
        "unclean.leader.election.enable": "false",
        "compression.type": "producer",
    }
    if copies >= _COPIES:
        return NewTopic(copies, settings | {"min.insync.replicas": "2"})
    return NewTopic(copies, settings | {"min.insync.replicas": "1", "flush.messages": "1"})


NEW_TOPICS = [_new_topic(copies) for copies in range(_COPIES, 0, -1)]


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


def safe_chunk_bytes(address: Address, found: Found, settings: Mapping[str, str]) -> int:
    """The size of a chunk on this topic, which must be safe."""
    lacking = ", ".join(name for name in _NEEDED if name not in settings)
    if lacking:  # This user may not read them, or the broker has yet to hear of the topic.
        raise Doubt(BadInput(f"{address} cannot be seen to be safe: the broker does not give its {lacking}. {RIGHTS}"))
    faults = _faults(found.partitions, settings)
    if faults:
        raise AtRisk(
            f"{address} is not safe for a ledger: {'; '.join(faults)}. "
            "A topic that does not exist yet is made with the right settings."
        )
    return min(_LARGEST_CHUNK, min(_batch_limits(settings).values()) - _AROUND_A_CHUNK)


def warn_of_few_copies(address: Address, found: Found, settings: Mapping[str, str]) -> None:
    """Warns if a commit may be acknowledged when only one broker has it."""
    in_sync = int(settings.get("min.insync.replicas", 1))
    if min(found.copies, in_sync) < 2:
        logger.warning(
            "%s has %s and min.insync.replicas=%d, so the loss of one broker can lose acknowledged commits. "
            "With three brokers up, give it 3 copies and min.insync.replicas=2, or rubricdb copy it to a new topic.",
            address,
            "1 copy" if found.copies == 1 else f"{found.copies} copies",
            in_sync,
        )
