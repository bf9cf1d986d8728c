"""What an export holds."""

from itertools import chain

import pyarrow as pa

from ...schemas.facts import Rollout
from ..log.blocks import conform, table_rows
from ..log.reading import tables_at
from ..projections.views import live
from .filters import RolloutFilter, Selection, select_rollouts
from .rubric_scores import own_rubrics
from .scope import Scope

JSON_COLUMNS = ("terms", "details", "messages", "tools")
_OF_A_ROLLOUT = ["id", "task", "step", "split", "group", "arm", "policy", "reward", "error", "truncated", "skills"]
_OF_A_ROLLOUT += ["imported_from", "guidance", "prompt_messages", *JSON_COLUMNS]
_VERDICTS_AT_ONCE = 100_000
_POSITION = "(commit::BIGINT << 32) + row"


def exported_rollouts(scope: Scope, wanted: RolloutFilter) -> Selection:
    """The rollouts that an export covers. With no filter, no verdict is read to find them."""
    if wanted == RolloutFilter():
        return Selection(live("rollouts", scope.in_split), {})
    return select_rollouts(scope, wanted, with_note=True)


def _as_cell(names: str) -> str:
    """SQL for a list of names as the plain table has it: a lone name as it is, and several as JSON."""
    return f"""if(len({names}) > 1 OR starts_with({names}[1], '["'), to_json({names})::VARCHAR, {names}[1])"""


def _shares(scope: Scope, where: str) -> list[tuple[str, str]]:
    """Splits the rollouts, in order, since a query sorts all its rows in memory.

    Each share is two conditions: one on steps, which spares reading the other steps' verdicts, and one on rollouts.
    """
    tallies = live("verdict_tallies", where)
    verdicts = scope.rows(f"SELECT sum(passed + failed + not_applicable + errors)::BIGINT AS n FROM {tallies}")[0]["n"]
    count = (verdicts or 0) // _VERDICTS_AT_ONCE + 1
    numbered = f"""SELECT step, {_POSITION} AS position, ntile({count:d}) OVER (ORDER BY commit, row) AS share
        FROM {live("rollouts", where)}"""
    rows = scope.rows(f"""
        SELECT min(step) AS first_step, max(step) AS last_step, min(position) AS first, max(position) AS last
        FROM ({numbered}) GROUP BY share ORDER BY share""")
    steps = "step BETWEEN {first_step:d} AND {last_step:d}".format_map
    return [(f"{where} AND {steps(row)}", f"{_POSITION} BETWEEN {row['first']:d} AND {row['last']:d}") for row in rows]


def verdict_rows(scope: Scope, chosen: Selection) -> pa.RecordBatchReader:
    """The plain table, with all that pass rates, rewards and rubric scores are computed from."""
    shares = _shares(scope, scope.in_split) or [(scope.in_split, "false")]
    readers = (_verdict_rows(scope, chosen, *share) for share in shares)
    first = next(readers)
    return pa.RecordBatchReader.from_batches(first.schema, chain(first, chain.from_iterable(readers)))


def _verdict_rows(scope: Scope, chosen: Selection, where: str, positions: str) -> pa.RecordBatchReader:
    rollouts = f"(FROM {chosen.sql} WHERE {where} AND {positions})"
    judged = scope.verdicts(f"{where} AND rollout IN (SELECT id FROM {rollouts})")
    types = f"SELECT id AS task, arg_max(types, (commit, row)) AS types FROM {live('tasks', scope.known)} GROUP BY id"
    wordings = f"""SELECT id AS rubric, version, nullif(criterion, '') AS criterion, capability, weight, tags
        FROM {live("rubrics", scope.known)}
        QUALIFY row_number() OVER (PARTITION BY id, version ORDER BY commit DESC, row DESC) = 1"""
    owners = f"SELECT id AS rubric, version, arg_max(task, commit) AS rubric_task FROM {own_rubrics()} GROUP BY ALL"
    verdicts = f"""FROM {judged}
        LEFT JOIN ({wordings}) USING (rubric, version) LEFT JOIN ({owners}) USING (rubric, version)"""
    return scope.database.batches(
        f"""
        SELECT r.id AS rollout, r.task, {_as_cell("types")} AS task_type,
            r.step, r.split, r.policy, r.reward, rubric, version AS rubric_version, outcome, judge, score,
            coalesce(reason, cause) AS reason, criterion, capability, weight,
            rubric_task, {_as_cell("tags")} AS rubric_tags
        FROM {rollouts} r
        LEFT JOIN ({verdicts}) v ON v.rollout = r.id
        LEFT JOIN ({types}) t ON t.task = r.task
        ORDER BY r.commit, r.row, rubric, version""",
        {"run": scope.name, "split": scope.split, **chosen.parameters},
    )


def rollout_rows(scope: Scope, chosen: Selection) -> pa.RecordBatchReader:
    places = scope.query(f"SELECT commit, row FROM {chosen.sql} ORDER BY ALL", **chosen.parameters)
    tables = tables_at(scope.database.log, Rollout, table_rows(places))
    batches = (batch for table in tables for batch in table.select(_OF_A_ROLLOUT).to_batches())
    schema = conform(Rollout, pa.table({}), bulk=True).select(_OF_A_ROLLOUT).schema
    named = schema.set(0, schema[0].with_name("rollout"))
    return pa.RecordBatchReader.from_batches(named, (batch.rename_columns(named.names) for batch in batches))


def look_alike_id(scope: Scope, where: str) -> str | None:
    """One that a table's reader would take for another."""
    ids = f"SELECT id FROM {live('rollouts', where)} UNION SELECT rubric FROM {live('verdict_tallies', where)}"
    unseen = r"^[\s\pZ]|[\s\pZ]$|[\x00\x{A0}\x{202F}\x{200B}\x{FEFF}]"
    rows = scope.rows(
        f"FROM ({ids}) WHERE regexp_matches(id, $unseen) OR nfc_normalize(id) != id LIMIT 1", unseen=unseen
    )
    return rows[0]["id"] if rows else None
