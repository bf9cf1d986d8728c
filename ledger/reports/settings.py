"""The settings that a driven run had, now and at each step."""

from bisect import bisect

from ...schemas.settings import Settings
from ..projections.database import Database
from ..projections.views import live
from .scope import Scope


def _recorded(where: str) -> str:
    selects = (f"SELECT commit, settings FROM {live(table, where)}" for table in ("runs", "settings_changes"))
    return " UNION ALL ".join(selects)


def recorded_settings(database: Database, run: str, at_commit: int | None = None) -> Settings | None:
    """The settings in force, now or at a commit. None for a run that no recipe has driven."""
    where = "run = $run" if at_commit is None else f"run = $run AND commit <= {at_commit:d}"
    newest = database.rows(f"{_recorded(where)} ORDER BY commit DESC LIMIT 1", {"run": run})
    return Settings.model_validate_json(newest[0]["settings"]) if newest and newest[0]["settings"] else None


def settings_of(scope: Scope) -> Settings | None:
    """The settings in force at the time that a scope asks about."""
    commit = scope.rows(f"SELECT max(commit) AS last FROM ({_recorded(scope.known)})")[0]["last"]
    return recorded_settings(scope.database, scope.name, commit)


def settings_by_step(scope: Scope) -> dict[int, Settings]:
    """The settings that each step's batch was selected under."""
    rows = scope.rows(f"FROM ({_recorded(scope.known)}) WHERE settings IS NOT NULL ORDER BY commit")
    commits = [row["commit"] for row in rows]
    settings = [Settings.model_validate_json(row["settings"]) for row in rows]
    source = live("batches", scope.known)
    batches = scope.rows(f"SELECT step, min(commit) AS commit FROM {source} GROUP BY step ORDER BY step")
    return {row["step"]: settings[bisect(commits, row["commit"]) - 1] for row in batches}
