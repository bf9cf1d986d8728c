"""What an export holds."""

from collections.abc import Iterator
from itertools import groupby

import pyarrow as pa

from ...schemas.facts import Rollout
from ..log.blocks import conform, table_rows
from ..projections.views import live
from .rubric_scores import own_rubrics
from .scope import Scope

JSON_COLUMNS = ("terms", "details", "messages", "tools")
_OF_A_ROLLOUT = ["id", "task", "step", "split", "group", "arm", "policy", "reward", "error", "truncated", "skills"]
_OF_A_ROLLOUT += ["imported_from", "guidance", "prompt_messages", *JSON_COLUMNS]


def _as_cell(names: str) -> str:
    """SQL for a list of names as the plain table has it: a lone name as it is, and several as JSON."""
    return f"""if(len({names}) > 1 OR starts_with({names}[1], '["'), to_json({names})::VARCHAR, {names}[1])"""


def verdict_rows(scope: Scope, where: str) -> pa.RecordBatchReader:
    """The plain table, with all that pass rates, rewards and rubric scores are computed from."""
    types = f"SELECT id AS task, arg_max(types, (commit, row)) AS types FROM {live('tasks', scope.known)} GROUP BY id"
    wordings = f"""SELECT id AS rubric, version, nullif(criterion, '') AS criterion, capability, weight, tags
        FROM {live("rubrics", scope.known)}
        QUALIFY row_number() OVER (PARTITION BY id, version ORDER BY commit DESC, row DESC) = 1"""
    owners = f"SELECT id AS rubric, version, arg_max(task, commit) AS rubric_task FROM {own_rubrics()} GROUP BY ALL"
    verdicts = f"""FROM {scope.verdicts(where)}
        LEFT JOIN ({wordings}) USING (rubric, version) LEFT JOIN ({owners}) USING (rubric, version)"""
    return scope.database.batches(
        f"""
        SELECT r.id AS rollout, r.task, {_as_cell("types")} AS task_type,
            r.step, r.split, r.policy, r.reward, rubric, version AS rubric_version, outcome, judge, score,
            coalesce(reason, cause) AS reason, criterion, capability, weight,
            rubric_task, {_as_cell("tags")} AS rubric_tags
        FROM {live("rollouts", where)} r
        LEFT JOIN ({verdicts}) v ON v.rollout = r.id
        LEFT JOIN ({types}) t ON t.task = r.task
        ORDER BY r.commit, r.row, rubric, version""",
        {"run": scope.name, "split": scope.split},
    )


def rollout_rows(scope: Scope, where: str) -> pa.RecordBatchReader:
    places = scope.query(f"SELECT commit, row FROM {live('rollouts', where)} ORDER BY ALL")

    def batches() -> Iterator[pa.RecordBatch]:
        for commit, members in groupby(table_rows(places), key=lambda place: place[0]):
            rows = {row for _, row in members}
            for block in scope.database.log.blocks(commit, bulk=True, only=Rollout, rows=rows):
                wanted = [row in rows for row in range(block.first_row, block.first_row + block.table.num_rows)]
                yield from block.table.select(_OF_A_ROLLOUT).filter(wanted).to_batches()

    schema = conform(Rollout, pa.table({}), bulk=True).select(_OF_A_ROLLOUT).schema
    named = schema.set(0, schema[0].with_name("rollout"))
    return pa.RecordBatchReader.from_batches(named, (batch.rename_columns(named.names) for batch in batches()))


def look_alike_id(scope: Scope, where: str) -> str | None:
    """One that a table's reader would take for another."""
    ids = f"SELECT id FROM {live('rollouts', where)} UNION SELECT rubric FROM {live('verdict_tallies', where)}"
    unseen = r"^[\s\pZ]|[\s\pZ]$|[\x00\x{A0}\x{202F}\x{200B}\x{FEFF}]"
    rows = scope.rows(
        f"FROM ({ids}) WHERE regexp_matches(id, $unseen) OR nfc_normalize(id) != id LIMIT 1", unseen=unseen
    )
    return rows[0]["id"] if rows else None
