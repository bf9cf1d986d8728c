"""Small commits, and what a log holds."""

import random
from unittest.mock import patch

import pytest

from rubricdb.ledger.log.blocks import to_tables
from rubricdb.schemas import Rollout

from support.seeds import only_when_thorough

EVERY_LOG = ("files", "topic", "bucket", "spoilt_bucket")
# For slow tests. Half of the spoilt bucket's puts are sound.
on_every_log = pytest.mark.parametrize(
    "location",
    [pytest.param(log, marks=[only_when_thorough] if log == "bucket" else []) for log in EVERY_LOG],
    indirect=True,
)


def tables(name="r1", run="x", **fields):
    return to_tables([Rollout(run=run, id=name, task="t", **fields)])


def bulky(name, size):
    """Its commit has more than `size` bytes."""
    return tables(name, messages=[{"content": random.Random(name).randbytes(size).hex()}])


def in_pieces(size=1):
    """A context in which every commit's bulk is cut into pieces of this many bytes, or else one row."""
    return patch.multiple("rubricdb.ledger.log.pieces", MOST_BULK_IN_A_BLOB=0, PIECE_BYTES=size)


def flipped(data, at=-100):
    data = bytearray(data)
    data[at] ^= 1
    return bytes(data)


def with_three_commits(log):
    for name in "abc":
        log.append(tables(name), name)
    return log


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.name == "rubricdb"]


def keys(log):
    log.catch_up()
    return [link.key for link in log.chain.links]


def contents(log):
    """The head, and the bytes of each commit."""
    head = log.catch_up()
    return log.chain.hash_at(head), [log.read(number).data for number in range(1, head + 1)]
