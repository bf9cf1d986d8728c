"""`kafka://HOST:PORT[,HOST:PORT…]/TOPIC`."""

import re
from typing import NamedTuple, Self

from ....schemas.errors import BadInput

_SCHEME = re.compile(r"\s*kafka:/+", re.IGNORECASE)  # pathlib makes one slash of two.
_SERVER = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w-]{1,63}(?:\.[\w-]{1,63})*\.?)(?::(\d{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_USUAL_PORT = 9092
_FORM = "A Kafka ledger is kafka://HOST:PORT/TOPIC"


def is_kafka(location: str) -> bool:
    return _SCHEME.match(location) is not None


def _server(text: str) -> str:
    match = _SERVER.fullmatch(text.strip())
    port = int(match[2] or _USUAL_PORT) if match else 0
    if match is None or not 0 < port < 2**16:
        raise BadInput(f"{_FORM}, and {text!r:.80} is not a host with a port from 1 to 65535.")
    return f"{match[1]}:{port}"


class Address(NamedTuple):
    """A topic, and the bootstrap servers of its cluster."""

    servers: tuple[str, ...]
    topic: str

    @classmethod
    def parse(cls, location: str) -> Self:
        if "@" in location or "?" in location:  # It may hold a password, so the message does not repeat it.
            raise BadInput(
                f"{_FORM}, with no login or settings. Those come from variables such as "
                "RUBRICDB_KAFKA_USERNAME and RUBRICDB_KAFKA_PASSWORD."
            )
        servers, _, topic = _SCHEME.sub("", location.strip(), count=1).rstrip("/").partition("/")
        if not topic:
            raise BadInput(f"{_FORM}, and {location!r:.120} lacks the host or the topic.")
        if not _TOPIC.fullmatch(topic):
            raise BadInput(f"A topic's name is 1 to 249 of A-Z, a-z, 0-9, '.', '_' and '-', and {topic!r:.80} is not.")
        return cls(tuple(map(_server, servers.split(","))), topic)

    def __str__(self) -> str:
        return f"kafka://{','.join(self.servers)}/{self.topic}"
