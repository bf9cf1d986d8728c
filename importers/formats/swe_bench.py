"""SWE-bench's `report.json`, which has the outcome that a coding agent's own log lacks."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from ..files.source import Source
from .documents import whole_object
from .entries import Check, from_flag
from .fields import dig, listed

JUDGE = "swe-bench"
_CRITERIA = {
    "FAIL_TO_PASS": "The tests that the issue's fix should make pass all pass.",
    "PASS_TO_PASS": "The tests that passed before the change all still pass.",
}


class Graded(NamedTuple):
    reward: float | None
    checks: list[Check]


def graded(report: Any) -> Graded:
    """The reward and the checks in one instance's report."""
    checks: list[Check] = []
    for group, criterion in _CRITERIA.items():
        failed = listed(dig(report, "tests_status", group, "failure"))
        passed = listed(dig(report, "tests_status", group, "success"))
        if failed or passed:
            reason = f"{len(passed)} of {len(passed) + len(failed)} passed."
            reason += f" Failed: {', '.join(map(str, failed))}" if failed else ""
            checks.append(from_flag(group, not failed, reason, {"criterion": criterion}))
    resolved = dig(report, "resolved")
    return Graded(float(resolved) if isinstance(resolved, bool) else None, checks)


def report_near(source: Source, instance: str | None) -> Graded:
    """The outcome of a trajectory, from a report beside it or in `logs/INSTANCE` up to two folders above."""
    if not instance or Path(instance).name != instance:
        return Graded(None, [])
    folder = source.path.parent
    above = [folder, *folder.parents[:2]]
    if len(above) < 3:  # A short relative path does not show the folders above it.
        above += folder.absolute().parents[:2]
    for path in (folder / "report.json", *(one / "logs" / instance / "report.json" for one in above)):
        if not os.path.isfile(path):  # noqa: PTH113 Takes any name.
            continue
        report = whole_object(source.at(path))
        # A report that does not name its instance is known by its folder.
        found = graded(report.get(instance, report if path.absolute().parent.name == instance else None))
        if found.reward is not None:
            source.warn("report", f"{source.path}: rewards are taken from SWE-bench's reports, such as {path}.")
            return found
    return Graded(None, [])
