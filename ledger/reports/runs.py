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
    archived: bool
    tags: list[str]


def list_runs(database: Database, run: str | None = None) -> list[RunRow]:
    """Every run, archived or not, oldest first, or only the one of this name."""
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
                AS branches FROM branches GROUP BY run),
        labelled AS (SELECT run, bool_or(action = 'archive') AS archived,
                list(label ORDER BY label) FILTER (action = 'tag') AS tags
            FROM (SELECT run, label, arg_max(action, commit) AS action FROM run_labels GROUP BY ALL) GROUP BY run)
        SELECT run, recipe, coalesce(if(driven, finished, reached), 0) AS step, source, driven,
            source = 'simulate' AS simulated, coalesce(branch, 0) AS branch, coalesce(branches, []) AS branches,
            coalesce(archived, false) AS archived, coalesce(tags, []) AS tags
        FROM started LEFT JOIN recipes USING (run) LEFT JOIN finished USING (run)
            LEFT JOIN reached USING (run) LEFT JOIN branched USING (run) LEFT JOIN labelled USING (run)
        ORDER BY started.commit, run"""
    )
    return [cast(RunRow, row) for row in rows if run in (None, row["run"])]


def find_run(database: Database, run: str | None) -> RunRow:
    """The named run, or the only one that is not archived."""
    found = [row for row in list_runs(database, run) if run is not None or not row["archived"]]
    if len(found) == 1:
        return found[0]
    names = [row["run"] for row in found or list_runs(database)]
    if not names:
        raise BadInput(f"The ledger at {database.log.location} has no runs yet.")
    listing = listed(names, 20, "rubricdb runs")
    if run is not None:
        raise BadInput(f"There is no run {run!r}.{suggest(run, names) or f' The ledger has: {listing}.'}")
    how_many = f"The ledger has {len(names)} runs" if found else "Every run of the ledger is archived"
    raise BadInput(f"{how_many}. Name one with --run: {listing}.")
