"""Brings files into a ledger, all of them or none."""

import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..ledger.intake import Fact
from ..ledger.ledger import Ledger, import_facts
from ..ledger.log.files import Progress
from ..schemas.errors import BadInput, Conflict
from ..schemas.event import Event
from ..schemas.facts import Rollout, Verdict
from .plain_table import read_plain_table

logger = logging.getLogger("rubricdb")

_READERS = {"table": read_plain_table}


def _count(events: Iterable[Event]) -> int:
    return sum(isinstance(event, Rollout | Verdict) for event in events)


def import_files(
    ledger: Ledger,
    paths: Iterable[str | os.PathLike[str]],
    *,
    run: str | None = None,
    format: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Each file becomes a run of its own name, unless `run` names one. The counts are of rollouts and verdicts."""
    if (reader := _READERS.get(format or "table")) is None:
        raise BadInput(f"There is no format {format!r}. Choose from {', '.join(_READERS)}.")
    files = [Path(path) for path in paths]
    facts: dict[str, list[Fact]] = {}
    owners: dict[str, Path] = {}
    for file in files:
        name = file.stem if run is None else run
        if run is None and (owner := owners.setdefault(name, file)).resolve() != file.resolve():
            raise BadInput(f"{owner} and {file} would both become the run {name!r}. Import each with its own --run.")
        facts.setdefault(name, []).extend(reader(file, progress))
    try:
        result = import_facts(ledger, facts)
    except Conflict as error:
        raise Conflict(f"{', '.join(map(str, files))}: {error} Nothing was imported.") from None
    for warning in result.warnings[:10]:
        logger.warning("%s", warning)
    return {"added": _count(result.new), "skipped": _count(result.repeated), "runs": list(facts)}
