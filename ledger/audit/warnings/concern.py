from typing import Any, NamedTuple


class Concern(NamedTuple):
    kind: str
    subject: str
    message: str
    evidence: dict[str, Any]
