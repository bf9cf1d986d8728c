"""What a page shows: one run at one step."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from ..ledger import Run
from ..ledger.reports.rubrics import split_of
from ..ledger.reports.runs import RunRow
from .source import Source

T = TypeVar("T")


@dataclass(frozen=True)
class View:
    """A run as it was at a step. With no `at_step`, as it is now."""

    source: Source
    runs: dict[str, RunRow]
    name: str
    at_step: int | None
    may_edit: bool
    split: str | None = None
    follows: bool = False  # Whether the page is drawn again as the run goes on.

    @property
    def run_row(self) -> RunRow:
        return self.runs[self.name]

    @property
    def step(self) -> int:
        return self.at_step or self.run_row["step"]

    @property
    def run(self) -> Run:
        return self.source.ledger.run(self.name)

    def ask(self, report: Callable[..., T], *arguments: Any, split: str | None = None) -> T:
        """Calls `report(scope, *arguments)` through the cache."""
        return self.source.report(report, self.name, self.at_step, split or self.split, *arguments)

    def where_judged(self, rubric: str | None) -> "View":
        """The same view, of the split in which a rubric was judged."""
        return replace(self, split=self.ask(split_of, rubric)) if rubric else self

    def of_another_run(self, name: str) -> "View":
        at_step = self.at_step and min(self.at_step, self.runs[name]["step"])
        return View(self.source, self.runs, name, at_step or None, may_edit=False)
