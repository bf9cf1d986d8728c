"""Small commits, and what a log holds."""

import random
from unittest.mock import patch

from rubricdb.ledger.log.blocks import to_tables
from rubricdb.schemas import Rollout


def tables(name="r1", run="x", **fields):
    return to_tables([Rollout(run=run, id=name, task="t", **fields)])


def bulky(name, size):
    """Its commit has more than `size` bytes."""
    return tables(name, messages=[{"content": random.Random(name).randbytes(size).hex()}])


def in_pieces(size=1):
    """A context in which every commit's bulk is cut into pieces of this many bytes, or else one row."""
    return patch.multiple("rubricdb.ledger.log.pieces", MOST_BULK_IN_A_BLOB=0, PIECE_BYTES=size)


def keys(log):
    log.catch_up()
    return [link.key for link in log.chain.links]


def contents(log):
    """The head, and the bytes of each commit."""
    head = log.catch_up()
    return log.chain.hash_at(head), [log.read(number).data for number in range(1, head + 1)]
