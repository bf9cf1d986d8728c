"""From what a user names to the log that it means."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from ...schemas.errors import BadInput, missing_extra
from .base import Log
from .bucket.address import BucketAddress, is_bucket
from .files import FileLog
from .kafka.address import Address, is_kafka

if TYPE_CHECKING:
    from .bucket.trees import Tree

Location = str | os.PathLike[str]


def resolved(location: Location | None) -> str:
    """The address of a topic or a bucket, or a folder's absolute path."""
    text = os.fspath(location or os.environ.get("RUBRICDB_LEDGER") or "rubricdb-data")
    if is_kafka(text):
        return str(Address.parse(text))
    if is_bucket(text):
        return str(BucketAddress.parse(text))
    scheme = scheme_of(text)
    if scheme:
        raise BadInput(
            "A ledger is a folder, kafka://HOST:PORT/TOPIC, or a bucket at s3://, gs:// or az://, "
            f"and cannot be at a {scheme}:// address."
        )
    return str(Path(text).expanduser().absolute())


def scheme_of(text: str) -> str | None:
    match = re.match(r"\s*([A-Za-z][\w+.-]*)://", text)
    return match[1] if match else None


def _require_extra(module: str, package: str, extra: str) -> None:
    if find_spec(module) is None:
        raise BadInput(missing_extra([package], extra))


def open_log(location: Location | None, *, may_be_new: bool) -> Log:
    text = resolved(location)
    if is_kafka(text):
        _require_extra("kafka", "kafka-python", "kafka")
        from .kafka.log import KafkaLog

        return KafkaLog(Address.parse(text), may_be_new=may_be_new)
    if is_bucket(text):
        _require_extra("obstore", "obstore", "bucket")
        from .bucket.log import BucketLog

        return BucketLog(BucketAddress.parse(text), may_be_new=may_be_new)
    return FileLog(Path(text), may_be_new=may_be_new)


def open_tree(address: str) -> "Tree":
    """A folder in a bucket, such as a checkpoint."""
    _require_extra("obstore", "obstore", "bucket")
    from .bucket.trees import Tree

    return Tree(address)
