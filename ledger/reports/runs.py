"""The runs of a ledger."""

from typing import Any, TypedDict, cast

from ...schemas.errors import BadInput, suggest
from ..projections.database import Database
from ..projections.views import live
from .figures import listed

Row = dict[str, Any]  # A raw result of SQL. A report's own rows are typed.


class Branch(TypedDict):
    branch: int
    parent: int
    from_step: int
    cause: str


class RunRow(TypedDict):
    run: str
    recipe: str | None
    step: int  # The last that a driven run finished; for another, the last that has a rollout.
    source: str
    driven: bool  # By a recipe, and not just recorded or imported.
    simulated: bool
    branch: int
    branches: list[Branch]


def list_runs(database: Database, run: str | None = None) -> list[RunRow]:
    """Every run, oldest first, or only the one of this name."""
    rows = database.remembered(
        f"""
        WITH started AS (SELECT run, min(commit) AS commit, arg_min(source, commit) AS source,
                bool_or(settings IS NOT NULL) AS driven FROM runs GROUP BY run),
        recipes AS (SELECT run, arg_max(recipe, commit) AS recipe FROM (
                SELECT run, commit, recipe FROM runs
                UNION ALL SELECT run, commit, recipe FROM {live("settings_changes")}) GROUP BY run),
        finished AS (SELECT run, max(step) AS finished FROM {live("steps")} GROUP BY run),
        reached AS (SELECT run, max(step) AS reached FROM {live("rollouts")} GROUP BY run),
        branched AS (SELECT run, max(branch) AS branch,
                list({{'branch': branch, 'parent': parent, 'from_step': step, 'cause': cause}} ORDER BY branch)
                AS branches FROM branches GROUP BY run)
        SELECT run, recipe, coalesce(if(driven, finished, reached), 0) AS step, source, driven,
            source = 'simulate' AS simulated, coalesce(branch, 0) AS branch, coalesce(branches, []) AS branches
        FROM started LEFT JOIN recipes USING (run) LEFT JOIN finished USING (run)
            LEFT JOIN reached USING (run) LEFT JOIN branched USING (run)
        ORDER BY started.commit, run"""
    )
    return [cast(RunRow, row) for row in rows if run in (None, row["run"])]


def find_run(database: Database, run: str | None) -> RunRow:
    """The named run, or the only one."""
    found = list_runs(database, run)
    if len(found) == 1:
        return found[0]
    names = [row["run"] for row in list_runs(database)]
    if not names:
        raise BadInput(f"The ledger at {database.log.location} has no runs yet.")
    listing = listed(names, 20, "rubricdb runs")
    if run is None:
        raise BadInput(f"The ledger has {len(names)} runs. Name one with --run: {listing}.")
    raise BadInput(f"There is no run {run!r}.{suggest(run, names) or f' The ledger has: {listing}.'}")
