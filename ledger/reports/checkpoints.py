"""The checkpoints that a run has saved."""

from pathlib import Path
from typing import TypedDict

from ..projections.views import live
from .scope import Scope


class CheckpointRow(TypedDict):
    id: str
    step: int
    path: str | None
    weights_sha256: str | None
    head: str | None
    policy_version: int
    on_disk: bool | None  # None if it names no local path.


def checkpoints(scope: Scope) -> list[CheckpointRow]:
    """The newest checkpoint of each step, oldest first."""
    rows = scope.rows(f"""
        SELECT 'checkpoint-' || step AS id, step, path, in_ledger, weights_sha256, head, policy_version
        FROM {live("checkpoints", scope.known)} QUALIFY commit = max(commit) OVER (PARTITION BY step) ORDER BY step""")
    for row in rows:
        if row.pop("in_ledger"):
            row["path"] = f"{scope.database.log.home}/{row['path']}"
        path = Path(row["path"] or "")
        row["on_disk"] = path.exists() if path.is_absolute() else None
    return rows
