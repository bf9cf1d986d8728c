"""Refuses rollouts that a run already holds under other ids, and would count twice."""

from pathlib import Path

import pyarrow as pa

from ....schemas.errors import Conflict
from ....schemas.facts import Rollout
from ...projections.database import Database
from ...projections.lookups import imported_paths
from ...projections.views import live
from .stage import Stage

# The ids of a log that has a file for each step: [SPLIT-]STEP-NUMBER-DIGEST.
_NUMBERED_IN_STEP = r"regexp_full_match(id, '([a-z]+-)?\d+-\d+-[0-9a-f]{12}')"


def _load_dumps(stage: Stage, database: Database) -> None:
    """Makes the table `dumped`: the staged rollouts of step files, and those recorded for their steps or the first."""
    runs = {"runs": list(stage.runs_with_step_files)}
    stage.execute(
        f"""CREATE OR REPLACE TABLE dumped AS SELECT run, id, split, step, seq, NULL::VARCHAR AS origin
        FROM rollouts SEMI JOIN given USING (run) WHERE {_NUMBERED_IN_STEP}""",
        given=pa.table({"run": runs["runs"]}),
    )
    of_runs = f"list_contains($runs, run) AND {_NUMBERED_IN_STEP}"
    firsts = database.rows(f"SELECT min(step) AS step FROM {live('rollouts', of_runs)} GROUP BY run, split", runs)
    steps = stage.query("SELECT DISTINCT step FROM dumped")["step"].to_pylist() + [row["step"] for row in firsts]
    where = f"{of_runs} AND step IN (SELECT unnest($steps::BIGINT[]))"
    recorded = f"SELECT run, id, split, step, -1, imported_from FROM {live('rollouts', where)}"
    for batch in database.batches(recorded, runs | {"steps": steps}):
        stage.execute("INSERT INTO dumped FROM given", given=batch)


# A trainer that resumes keeps its first step, so files that differ there are several experiments, or shards of one.
# One later step alone cannot tell.
_POOLED_RUNS = """
    SELECT run FROM dumped JOIN (
        SELECT run, split, min(step) AS step FROM dumped GROUP BY run, split
        HAVING min(step) <= 1 OR max(step) > min(step)
        QUALIFY row_number() OVER (PARTITION BY run ORDER BY split = 'train' DESC) = 1
    ) USING (run, split, step) GROUP BY run, left(id, -12) HAVING min(id) != max(id)"""


def check_one_dump_per_step(stage: Stage, database: Database) -> list[str]:
    """Refuses a second file for one step, as a resumed trainer writes. Warns of experiments that share steps."""
    if not stage.runs_with_step_files:
        return []
    _load_dumps(stage, database)
    clash = stage.first(
        f"""SELECT run, new.step, new.seq, old.seq AS old_seq, old.origin, run IN ({_POOLED_RUNS}) AS is_pooled
        FROM (FROM dumped SEMI JOIN new_rollouts USING (seq)) new JOIN dumped old USING (run)
        WHERE left(new.id, -12) = left(old.id, -12) AND new.id != old.id AND old.seq < new.seq
        ORDER BY is_pooled, new.seq"""
    )
    if not clash:
        return []
    new = stage.fact(Rollout, clash["seq"])
    origin = clash["origin"] if clash["old_seq"] < 0 else stage.fact(Rollout, clash["old_seq"])["place"]
    found = (
        f"{new['place']}: run {clash['run']!r} has other rollouts for step {clash['step']}, "
        f"from {origin or 'an earlier import'}"
    )
    place = str(Path(new["place"]).absolute())
    has_one_source = all(place.startswith(path or "") for path in imported_paths(database).get(clash["run"], ()))
    is_overwritten = has_one_source and clash["origin"] == new["imported_from"]
    if clash["is_pooled"] and not is_overwritten:
        return [f"{found}. Both count. If they are of different experiments, import each as a run of its own."]
    raise Conflict(
        f"{found}, so the step would count twice. A trainer that resumes writes its steps again. "
        "Import into another run, with one file for each step."
    )


def require_no_former_ids(stage: Stage, database: Database) -> None:
    """Refuses a file that the run holds from a reading in another format."""
    for run, places in stage.former_ids.items():
        where = "run = $run AND id IN (SELECT unnest($ids::VARCHAR[]))"
        found = database.rows(f"SELECT id FROM {live('rollouts', where)} LIMIT 1", {"run": run, "ids": list(places)})
        if found:
            raise Conflict(
                f"{places[found[0]['id']]}: run {run!r} already has this rollout as {found[0]['id']!r}, since it was "
                "read as openai-chat, as earlier versions of rubricdb did. Import it into another run."
            )
