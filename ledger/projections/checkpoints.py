"""A run's recorded checkpoints, and where their files are."""

from pathlib import Path

from ...schemas.facts import CheckpointSaved
from ..log.blocks import from_row, to_events
from ..log.bucket.address import is_bucket
from ..log.locations import open_tree
from .database import Database
from .views import live


def location(database: Database, checkpoint: CheckpointSaved) -> str | None:
    """A checkpoint's path or address, wherever the ledger is now."""
    return f"{database.log.home}/{checkpoint.path}" if checkpoint.in_ledger and checkpoint.path else checkpoint.path


def saved_checkpoints(database: Database, run: str, *, abandoned_too: bool = False) -> list[CheckpointSaved]:
    """The checkpoints that have a path, oldest first."""
    where = "run = $run AND path IS NOT NULL"
    source = f"checkpoints WHERE {where}" if abandoned_too else live("checkpoints", where)
    return [from_row(CheckpointSaved, row) for row in database.rows(f"FROM {source} ORDER BY commit", {"run": run})]


def checkpoint_exists(place: str) -> bool:
    """Whether a checkpoint's folder is still on this host, or in its bucket."""
    return bool(open_tree(place).sizes()) if is_bucket(place) else Path(place).is_dir()


def loadable_checkpoints(database: Database, run: str) -> list[CheckpointSaved]:
    """The checkpoints that can still be loaded, oldest first."""
    return [saved for saved in saved_checkpoints(database, run) if checkpoint_exists(location(database, saved) or "")]


def newest_checkpoint(database: Database, run: str) -> CheckpointSaved | None:
    """With its `state`, which only the log holds."""
    commit = database.value(f"SELECT max(commit) FROM {live('checkpoints', 'run = $run')}", {"run": run})
    if commit is None:
        return None
    (block,) = database.log.blocks(commit, bulk=True, only=CheckpointSaved)
    return to_events(CheckpointSaved, block.table)[0]


def checkpoints_in_ledger(database: Database) -> list[tuple[str, str]]:
    """The run and relative path of each checkpoint that was saved in the ledger's own place, newest first."""
    rows = database.rows("SELECT run, path FROM checkpoints WHERE in_ledger ORDER BY commit DESC")
    return [(row["run"], row["path"]) for row in rows]
