"""Refuses rollouts that a run already holds under other ids, and would count twice."""

from ....schemas.errors import Conflict
from ....schemas.facts import Rollout
from ...projections.database import Database
from ...projections.views import live
from .stage import Stage

# The ids of a log that has a file for each step: [SPLIT-]STEP-NUMBER-DIGEST.
_NUMBERED_IN_STEP = r"regexp_full_match(id, '([a-z]+-)?\d+-\d+-[0-9a-f]{12}')"


def require_one_dump_per_step(stage: Stage, database: Database) -> None:
    """Refuses a second file for one step, as a trainer writes when it resumes from an earlier checkpoint."""
    if not stage.runs_with_step_files:
        return
    runs = {"runs": list(stage.runs_with_step_files)}
    staged = f"SELECT run, id, step, seq FROM rollouts WHERE {_NUMBERED_IN_STEP}"
    stage.execute(f"CREATE OR REPLACE TABLE dumped AS SELECT *, NULL::VARCHAR AS origin FROM ({staged})")
    steps = stage.query("SELECT DISTINCT step FROM dumped")["step"].to_pylist()
    where = f"list_contains($runs, run) AND step IN (SELECT unnest($steps::BIGINT[])) AND {_NUMBERED_IN_STEP}"
    recorded = f"SELECT run, id, step, -1, imported_from FROM {live('rollouts', where)}"
    for batch in database.batches(recorded, runs | {"steps": steps}):
        stage.execute("INSERT INTO dumped FROM given", given=batch)
    clash = stage.first(
        """SELECT run, new.step, new.seq, old.seq AS old_seq, old.origin
        FROM (FROM dumped SEMI JOIN new_rollouts USING (seq)) new JOIN dumped old USING (run)
        WHERE left(new.id, -12) = left(old.id, -12) AND new.id != old.id AND old.seq < new.seq ORDER BY new.seq"""
    )
    if clash and clash["run"] in stage.runs_with_step_files:
        origin = clash["origin"] if clash["old_seq"] < 0 else stage.fact(Rollout, clash["old_seq"])["place"]
        raise Conflict(
            f"{stage.fact(Rollout, clash['seq'])['place']}: run {clash['run']!r} has other rollouts for step "
            f"{clash['step']}, from {origin or 'an earlier import'}, so the step would count twice. A trainer that "
            "resumes writes its steps again. Import into another run, with one file for each step."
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
