"""When to publish `ledger.duckdb`: what the commits that it lacks cost a reader, against what publishing costs.

The costs are seconds of one slow core. Only their proportions matter, so they need no tuning to a machine.
"""

from typing import NamedTuple

_LOADING_A_COMMIT_S = 1e-3
_LOADING_AN_EVENT_S = 1e-6
_LOADING_A_BYTE_S = 8e-9
_STARTING_TO_PUBLISH_S = 0.2
_COPYING_A_BYTE_S = 2e-9
_READERS_EXPECTED = 4  # Each of them would load the backlog again.
_PAUSE_IN_PUBLISHES = 20  # An open ledger works or idles this many times as long as it publishes.
_SMALL_FILE_BYTES = 16 << 20  # Copying this much adds little to starting.
_MOST_IN_MEMORY = 1_000_000  # Events.


class Backlog(NamedTuple):
    """Some commits that the file lacks."""

    commits: int = 0
    events: int = 0
    size: int = 0  # Of their numbered files, in bytes.

    def plus(self, other: "Backlog") -> "Backlog":
        return Backlog(self.commits + other.commits, self.events + other.events, self.size + other.size)

    @property
    def loading_s(self) -> float:
        return self.commits * _LOADING_A_COMMIT_S + self.events * _LOADING_AN_EVENT_S + self.size * _LOADING_A_BYTE_S

    def is_due(self, file_size: int, paused_s: float) -> bool:
        """Whether to publish now, `paused_s` after the last time."""
        if self.events >= _MOST_IN_MEMORY:
            return True
        copying_s = file_size * _COPYING_A_BYTE_S
        pays_off = self.loading_s >= _STARTING_TO_PUBLISH_S + copying_s / _READERS_EXPECTED
        return pays_off and paused_s >= _PAUSE_IN_PUBLISHES * (_STARTING_TO_PUBLISH_S + copying_s + self.loading_s)

    def is_due_at_close(self, file_size: int) -> bool:
        """Whether a writer of these commits publishes as it closes. It copies no large file for a few small ones."""
        return file_size <= _SMALL_FILE_BYTES or _READERS_EXPECTED * self.loading_s >= file_size * _COPYING_A_BYTE_S
