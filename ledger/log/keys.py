"""The keys that make a retry harmless."""

import re
from urllib.parse import quote

_CLAIM = re.compile(r"([^/]+)/driver/(\d+)")
_STEP = re.compile(r"([^/]+)/(\d+)/(\d+)/([^/]+)/\d+")


def run_key(run: str, *parts: str | int) -> str:
    return "/".join([quote(run, safe=""), *map(str, parts)])


def step_key(run: str, branch: int, step: int, phase: str, round_number: int = 0) -> str:
    return run_key(run, branch, step, phase, round_number)


def claim_key(run: str, number: int) -> str:
    return run_key(run, "driver", number)


def parse_claim(key: str) -> tuple[str, int] | None:
    """The run's part of a claim's key, and the claim's number."""
    match = _CLAIM.fullmatch(key)
    return (match[1], int(match[2])) if match else None


def parse_step(key: str, run: str) -> tuple[int, int, str] | None:
    """The branch, step and phase, if the run's driver wrote under this key."""
    match = _STEP.fullmatch(key)
    return (int(match[2]), int(match[3]), match[4]) if match and match[1] == run_key(run) else None
