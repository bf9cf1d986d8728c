"""Which events a branch inherits. Each branch starts from the one before it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .database import Database


@dataclass(frozen=True)
class Lineage:
    """A branch, with the steps that it inherits from each earlier one."""

    branch: int = 0
    last_steps: Mapping[int, int] = field(default_factory=dict)  # Of each earlier branch, the last that counts.

    @staticmethod
    def of(branch: int, starts: Mapping[int, int]) -> "Lineage":
        """A branch's lineage. `starts` gives, for each branch but the first, the step that it goes on from."""
        earlier = range(branch)
        return Lineage(branch, {old: min(starts[new] for new in range(old + 1, branch + 1)) for old in earlier})

    def holds(self, branch: int, step: int) -> bool:
        return branch == self.branch or step <= self.last_steps.get(branch, -1)

    def owner(self, step: int) -> int:
        """The branch on which this step was made."""
        return next(branch for branch in range(self.branch + 1) if self.holds(branch, step))


def branch_starts(database: Database, run: str) -> dict[int, int]:
    rows = database.rows("SELECT branch, step FROM branches WHERE run = $run", {"run": run})
    return {row["branch"]: row["step"] for row in rows}


def current_lineage(database: Database, run: str) -> Lineage:
    starts = branch_starts(database, run)
    return Lineage.of(max(starts, default=0), starts)
