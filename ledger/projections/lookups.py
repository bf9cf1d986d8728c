"""The small queries of those who write to a ledger: drivers, the TRL adapter, imports and backups."""

from collections.abc import Sequence

import pyarrow as pa

from ...schemas.columns import EVENT_TYPES
from ...schemas.event import Event
from ...schemas.facts import Rollout, Rubric, Skill, StepTrained, Task
from .database import Database, Rows
from .views import live


def recorded_ids(database: Database, run: str, event_type: type[Task | Rubric], *, abandoned_too: bool) -> set[str]:
    source = f"{event_type.table} WHERE run = $run" if abandoned_too else live(event_type.table, "run = $run")
    return set(database.query(f"SELECT id FROM {source}", {"run": run})["id"].to_pylist())


def last_step(database: Database, run: str, event_type: type[StepTrained | Rollout]) -> int:
    """The last step that counts and has such an event, or 0."""
    return database.value(f"SELECT max(step) FROM {live(event_type.table, 'run = $run')}", {"run": run}) or 0


def last_step_at_version(database: Database, run: str, policy_version: int) -> int:
    """The last step that ended with these weights, or 0."""
    steps = live("steps", f"run = $run AND policy_version = {policy_version:d}")
    return database.value(f"SELECT max(step) FROM {steps}", {"run": run}) or 0


def was_ever_finished(database: Database, run: str, step: int) -> bool:
    """Whether any branch finished this step."""
    return bool(database.value(f"SELECT count(*) FROM steps WHERE run = $run AND step = {step:d}", {"run": run}))


def has_training_rollouts(database: Database, run: str) -> bool:
    return bool(database.value("SELECT count(*) FROM rollouts WHERE run = $run AND split = 'train'", {"run": run}))


def next_slot(database: Database, run: str, prefix: str, step: int) -> int:
    """The first slot that no rollout of the step has, among ids of the form PREFIX-SLOT-SAMPLE."""
    slot = f"try_cast(regexp_extract(id, '^{prefix}-(\\d+)-', 1) AS BIGINT)"
    rollouts = live("rollouts", f"run = $run AND step = {step:d}")
    return database.value(f"SELECT max({slot}) + 1 FROM {rollouts}", {"run": run}) or 0


def failure_reasons(database: Database, run: str, rubric: str, ids: Sequence[str], first_step: int) -> dict[str, str]:
    """Why these rollouts failed a rubric, as their latest judge put it."""
    where = f"run = $run AND step >= {first_step:d} AND rubric = $rubric AND outcome = 'fail'"
    query = f"SELECT rollout, reason FROM {live('verdicts', where)} WHERE list_contains($ids, rollout) ORDER BY commit"
    rows = database.rows(query, {"run": run, "rubric": rubric, "ids": ids})
    return {row["rollout"]: row["reason"] for row in rows}


def finished_steps(database: Database, run: str, first: int, last: int) -> Rows:
    """Of each finished step in a range, the commits that hold its batch, and what its update recorded."""
    where = f"run = $run AND step BETWEEN {first:d} AND {last:d}"
    return database.rows(
        f"""SELECT step, b.commit AS selected, a.commit AS assigned, s.commit AS finished,
            s.policy_version - (s.rollouts > 0)::INTEGER AS policy_version,
            s.metrics, b.role, gated, rollouts_in, weights_sha256
        FROM {live("steps", where)} s JOIN {live("batches", where + " AND coalesce(refill, 0) = 0")} b USING (step)
        JOIN {live("advantages", where)} a USING (step)
        JOIN (SELECT step, list(DISTINCT commit) AS rollouts_in
            FROM {live("rollouts", where + " AND split = 'train'")} GROUP BY step) USING (step)
        LEFT JOIN (SELECT step, max(commit) AS gated FROM {live("gates", where)} GROUP BY step) USING (step)
        LEFT JOIN (SELECT step, arg_max(weights_sha256, commit) AS weights_sha256
            FROM {live("checkpoints", where)} GROUP BY step) USING (step)
        ORDER BY step""",
        {"run": run},
    )


def places_in_steps(
    database: Database, run: str, event_type: type[Event], first: int, last: int
) -> list[tuple[int, int]]:
    """The commit and row of each such event that counts in a range of steps, in the log's order."""
    events = live(event_type.table, f"run = $run AND step BETWEEN {first:d} AND {last:d}")
    rows = database.rows(f"SELECT commit, row FROM {events} ORDER BY ALL", {"run": run})
    return [(row["commit"], row["row"]) for row in rows]


def run_names(database: Database) -> set[str]:
    return {row["run"] for row in database.rows("SELECT run FROM runs")}


def commits_of_runs(database: Database, runs: Sequence[str]) -> list[int]:
    """The commits that hold an event of these runs, in order."""
    selects = (f"SELECT DISTINCT commit FROM {kind.table} WHERE list_contains($runs, run)" for kind in EVENT_TYPES)
    return database.query(f"{' UNION '.join(selects)} ORDER BY commit", {"runs": list(runs)})["commit"].to_pylist()


def imported_paths(database: Database) -> dict[str, list[str | None]]:
    """For each run, the files and folders that were imported into it."""
    rows = database.rows(
        "SELECT run, list(DISTINCT path) AS paths FROM runs LEFT JOIN imports USING (run) GROUP BY run"
    )
    return {row["run"]: row["paths"] for row in rows}


def last_redaction_of_rollouts(database: Database) -> int:
    """The commit of the last redaction that changed a rollout, or 0."""
    return database.value("SELECT max(commit) FROM redactions WHERE rollouts > 0") or 0


def redacted_texts(database: Database) -> int:
    """How many different texts all redactions so far have masked."""
    return database.value("SELECT sum(texts)::BIGINT FROM redactions") or 0


def distinct_texts(database: Database, event_type: type[Task | Skill], fields: Sequence[str]) -> pa.Table:
    """Every value that these fields have had, with the run and id of its event."""
    return database.query(f"SELECT DISTINCT run, id, {', '.join(fields)} FROM {event_type.table} ORDER BY ALL")
