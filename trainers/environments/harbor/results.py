"""Reads what a verifier left in /logs/verifier. The policy's code may have run there, so no link is followed."""

import json
import math
import stat
from pathlib import Path
from typing import Any

from ....importers.formats.harbor import tests_in_report
from ....importers.formats.ids import bounded
from ....schemas.calls import VERIFIER_TESTS
from ....schemas.errors import BadInput
from ....schemas.values import clean_text
from ..adapter import Score
from .shell import Ran

NOT_INSTALLED = "not-installed.txt"
_MOST_BYTES = 16 * 2**20
_LONGEST_REASON = 500
_KILLED = 128  # A shell adds a signal's number to this.


class VerifierFailed(Exception):
    """The verifier gave no reward, which is not a reward of 0."""


def _text(path: Path) -> str | None:
    try:
        about = path.lstat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(about.st_mode) or about.st_size > _MOST_BYTES:
        raise VerifierFailed(f"{path.name} is not a plain file of at most {_MOST_BYTES // 2**20} MiB")
    return path.read_text("utf-8-sig", errors="replace")


def _rewards(folder: Path) -> dict[str, float] | None:
    as_json = _text(folder / "reward.json")
    text = _text(folder / "reward.txt") if as_json is None else as_json
    if text is None:
        return None
    try:
        value = float(text) if as_json is None else json.loads(text)
        named: dict[str, Any] = value if isinstance(value, dict) else {"reward": value}
        if named and all(map(math.isfinite, named.values())):
            return {name: float(amount) for name, amount in named.items()}
    except (ValueError, TypeError, OverflowError, RecursionError):
        pass
    name = "reward.txt" if as_json is None else "reward.json"
    raise VerifierFailed(f"{name} should hold finite numbers, and has {text!r:.100}")


def _tests(folder: Path) -> dict[str, Any]:
    """The rollout's details. A test's trace is left out, since it quotes the tests."""
    try:
        text = _text(folder / "ctrf.json")
        tests = tests_in_report(json.loads(text), "ctrf.json") if text is not None else []
    except (VerifierFailed, BadInput, ValueError, RecursionError) as error:
        raise VerifierFailed(f"ctrf.json cannot be read: {error!s:.200}") from None
    rows = []
    for test in tests:
        reason = clean_text(test.message or "")[:_LONGEST_REASON]
        rows.append({"name": bounded(test.name), "outcome": test.outcome, "reason": reason, "cause": test.cause})
    return {VERIFIER_TESTS: rows} if rows else {}


def read_score(folder: Path, ran: Ran, timeout_s: float) -> Score:
    """As in Harbor, the verifier's exit status does not matter if it wrote a reward."""
    if ran.timed_out:
        raise VerifierFailed(f"the verifier ran past its timeout_sec, {timeout_s:g} s")
    if ran.status is None or ran.status > _KILLED:
        raise VerifierFailed(f"the verifier was killed: {ran.last_words}")
    not_installed = _text(folder / NOT_INSTALLED)
    if not_installed:
        raise VerifierFailed(f"in the verifier, {not_installed:.300}")
    rewards = _rewards(folder)
    if rewards is None:
        raise VerifierFailed(f"the verifier ended with status {ran.status} and wrote no reward: {ran.last_words}")
    if len(rewards) > 1 and "reward" not in rewards:
        raise VerifierFailed(f"reward.json has {', '.join(rewards):.200}, and none of them is named `reward`")
    reward = rewards.get("reward", next(iter(rewards.values())))
    return Score(reward, {name: amount for name, amount in rewards.items() if name != "reward"}, _tests(folder))
