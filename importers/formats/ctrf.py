"""A test report in CTRF, which Harbor's verifiers leave beside the reward."""

from collections.abc import Iterator

from ...schemas.validation import validated
from ...schemas.values import Outcome
from ..files.source import Source
from .checks import Check
from .documents import whole_object
from .fields import AnyText, Loose

_OUTCOMES: dict[str, Outcome] = {
    "passed": "pass",
    "failed": "fail",
    "skipped": "not_applicable",
    "pending": "not_applicable",
}


class _Test(Loose):
    name: str
    status: str
    message: AnyText = None
    trace: AnyText = None


class _Results(Loose):
    tests: list[_Test]


class _Report(Loose):
    results: _Results


def checks(source: Source, prefix: str, task: str) -> Iterator[Check]:
    for test in validated(_Report, whole_object(source), str(source.path)).results.tests:
        outcome = _OUTCOMES.get(test.status, "error")
        yield Check(
            prefix + test.name,
            outcome,
            "\n".join(filter(None, (test.message, test.trace))),
            cause=f"the test's status is {test.status!r:.80}" if outcome == "error" else None,
            wording={"criterion": test.name, "task": task},
        )
