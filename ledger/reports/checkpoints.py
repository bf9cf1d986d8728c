from pathlib import Path

from ..projections.views import live
from .runs import Row
from .scope import Scope


def checkpoints(scope: Scope) -> list[Row]:
    """The newest of each step, oldest first. `on_disk` is null for one that names no local path."""
    rows = scope.rows(f"""
        SELECT 'checkpoint-' || step AS id, step, path, in_ledger, weights_sha256, head, policy_version
        FROM {live("checkpoints", scope.known)} QUALIFY commit = max(commit) OVER (PARTITION BY step) ORDER BY step""")
    for row in rows:
        if row.pop("in_ledger"):
            row["path"] = str(scope.database.log.folder / row["path"])
        row["on_disk"] = Path(row["path"]).exists() if row["path"] and Path(row["path"]).is_absolute() else None
    return rows
