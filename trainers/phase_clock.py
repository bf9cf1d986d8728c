"""Where the trainer's time goes."""

import time

_METRICS = {
    "rolling out": "sampling",
    "scoring skills": "sampling",
    "judging": "judging",
    "reflecting": "reflecting",
    "training": "training",
    "evaluating": "evaluating",
    "saving a checkpoint": "saving",
}
_OTHER = "other"


class PhaseClock:
    """The seconds that the trainer spends in each phase, or waiting for it. They sum to the time that passed."""

    def __init__(self) -> None:
        self._metric = _OTHER
        self._since = time.monotonic()
        self._seconds = dict.fromkeys([*_METRICS.values(), _OTHER], 0.0)

    def enter(self, phase: str) -> None:
        now = time.monotonic()
        self._seconds[self._metric] += now - self._since
        self._metric = _METRICS.get(phase, _OTHER)
        self._since = now

    def take(self) -> dict[str, float]:
        """The metrics since the last call."""
        self.enter(_OTHER)
        seconds = self._seconds | {"step": sum(self._seconds.values())}
        self._seconds = dict.fromkeys(self._seconds, 0.0)
        return {f"seconds/{name}": round(value, 3) for name, value in seconds.items()}
