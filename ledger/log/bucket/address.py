"""`s3://BUCKET/PREFIX`, `gs://BUCKET/PREFIX` and `az://CONTAINER/PREFIX`."""

import re
from typing import NamedTuple, Self

from ....schemas.errors import BadInput

_SCHEME = re.compile(r"\s*(s3|gs|az):/+", re.IGNORECASE)  # pathlib makes one slash of two.
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,221}", re.ASCII)
_LONGEST_PREFIX = 700  # Of the 1,024 bytes that a key may have, the rest are for what lies under it.


def is_bucket(location: str) -> bool:
    return _SCHEME.match(location) is not None


class BucketAddress(NamedTuple):
    """A prefix in a bucket, or the key of one object."""

    scheme: str
    bucket: str
    prefix: str

    @classmethod
    def parse(cls, location: str) -> Self:
        match = _SCHEME.match(location)
        assert match
        scheme = match[1].lower()
        form = f"A bucket's address is {scheme}://BUCKET/PREFIX"
        bucket, *names = location[match.end() :].strip().split("/")
        if "@" in bucket or ":" in bucket or "?" in location:  # It may hold a key, so the message does not repeat it.
            raise BadInput(f"{form}, with no login, host or settings. Those come from the provider's usual variables.")
        if not _NAME.fullmatch(bucket):
            raise BadInput(f"{form}, and {bucket!r:.80} is not a bucket's name.")
        prefix = "/".join(filter(None, names))
        if not prefix.isprintable() or {".", ".."} & set(names) or len(prefix.encode()) > _LONGEST_PREFIX:
            raise BadInput(
                f"{form}. A prefix is up to {_LONGEST_PREFIX} bytes of plain text, with no '.' or '..' part."
            )
        return cls(scheme, bucket, prefix)

    def key(self, name: str) -> str:
        """The key in the bucket of what lies under this prefix. The name "" stands for the prefix itself."""
        return "/".join(filter(None, (self.prefix, name)))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.bucket}/{self.prefix}".rstrip("/")
