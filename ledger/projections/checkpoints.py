"""A run's recorded checkpoints, and where their files are."""

from pathlib import Path

from ...schemas.facts import CheckpointSaved
from ..log.blocks import from_row
from .database import Database
from .views import live


def location(database: Database, checkpoint: CheckpointSaved) -> str | None:
    return str(database.log.folder / checkpoint.path) if checkpoint.in_ledger and checkpoint.path else checkpoint.path


def saved_checkpoints(database: Database, run: str, *, abandoned_too: bool = False) -> list[CheckpointSaved]:
    """Those that have a path, oldest first."""
    where = "run = $run AND path IS NOT NULL"
    source = f"checkpoints WHERE {where}" if abandoned_too else live("checkpoints", where)
    with database.exclusive():
        rows = database.rows(f"FROM {source} ORDER BY commit", {"run": run})
    return [from_row(CheckpointSaved, row) for row in rows]


def checkpoints_on_disk(database: Database, run: str) -> list[CheckpointSaved]:
    return [saved for saved in saved_checkpoints(database, run) if Path(location(database, saved) or "").is_dir()]
