"""The run that each imported path becomes."""

import os
from pathlib import Path

from ..schemas.errors import BadInput

# A tool gives these names to every run's files, so only the folders above tell one run from another.
_STOCK_NAMES = {"results.jsonl", "traces.jsonl", "result.json", "trajectory.json", "agent", "completions"}


def _own_name(path: Path, *, is_log: bool) -> str:
    whole = Path(os.path.normpath(path.absolute()))
    while is_log and whole.name in _STOCK_NAMES and whole.parent.name:
        whole = whole.parent
    return whole.name if whole.is_dir() else whole.stem


class RunNames:
    def __init__(self, run: str | None) -> None:
        self._run = run
        self._owners: dict[str, Path] = {}

    def of(self, path: Path, *, is_log: bool) -> str:
        if self._run is not None:
            return self._run
        name = _own_name(path, is_log=is_log)
        owner = self._owners.setdefault(name, path)
        if owner.resolve() != path.resolve():
            raise BadInput(f"{owner} and {path} would both become the run {name!r}. Import each with its own --run.")
        return name
