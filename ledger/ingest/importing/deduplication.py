"""Deduplicates staged facts, and holds them to the writer's rules, in SQL on the stage's own database.

For each type it leaves a table `new_TABLE`: the `seq` of each fact to record, with the columns that the ledger sets.
A row of `new_verdicts` stands for `rows` verdicts that follow one another.
Unlike with `Run.record`, a judge may not change its mind, and a rubric's other wording is only warned of.
"""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from ....schemas.errors import BadInput, Conflict
from ....schemas.event import Event
from ....schemas.facts import Rollout, Rubric, Task, Verdict
from ...log.blocks import table_rows
from ...projections.database import Database
from ...projections.index import DRIVER_ROLLOUT_ID
from ...projections.lineage import current_lineage
from ...projections.views import live, standing_verdicts
from ...writer import changed_rollout, intruding_rollout
from .doubling import check_one_dump_per_step, require_no_former_ids
from .stage import CONTENT, KEYS, VERDICT_HASH, Stage, digests, numbered

_FEW_IDS = 50_000
OTHER_RUN = " To keep both, import this into another run."
_VERDICT_KEY = "run, rollout, rubric, version, judge"


def _difference(names: tuple[str, ...]) -> str:
    """The first column that `new` gives, and `old` has another value in."""
    cases = (f"""WHEN new."{n}" IS NOT NULL AND new."{n}" IS DISTINCT FROM old."{n}" THEN '{n}'""" for n in names)
    return f"CASE {' '.join(cases)} END"


def _same_score(new: str, old: str) -> str:
    """A score that is left out agrees with any. A spreadsheet keeps only 15 digits of one."""
    return f"({new} IS NULL OR coalesce(abs({new} - {old}) < 1e-12, false))"


class Deduplication:
    """One pass over a stage, against the ledger as it stands."""

    def __init__(self, stage: Stage, database: Database) -> None:
        self._stage = stage
        self._database = database
        self.warnings: list[str] = []

    def steps(self) -> list[Callable[[], None]]:
        """The stages of the pass, to be called in order."""
        return [self._runs, self._rollouts, self._tasks, self._rubrics, self._versions, self._verdicts]

    def _make(self, name: str, sql: str, given: pa.Table | None = None) -> None:
        self._stage.execute(f"CREATE OR REPLACE TABLE {name} AS {sql}", given)

    def _copy(self, event_type: type[Event], columns: str, only: tuple[str, type[Event]] | None = None) -> None:
        """Makes `old_TABLE`. `only` names a column and a staged type: rows about other ids may be left out."""
        where = "list_contains($runs, run)"
        ids = []
        if only and self._stage.count(only[1]) <= _FEW_IDS:
            where += f" AND {only[0]} IN (SELECT unnest($ids::VARCHAR[]))"
            ids = self._stage.query(f"SELECT id FROM {only[1].table}")["id"].to_pylist()
        source = standing_verdicts(where) if event_type is Verdict else live(event_type.table, where)
        query = f"SELECT {columns} FROM {source}"
        reader = self._database.batches(query, {"runs": list(self._stage.runs), "ids": ids})
        self._make(f"old_{event_type.table}", "FROM given", given=reader.schema.empty_table())
        for batch in reader:
            self._stage.execute(f"INSERT INTO old_{event_type.table} FROM given", given=batch)

    def _runs(self) -> None:
        driven = {row["run"] for row in self._database.rows("SELECT run FROM runs WHERE settings IS NOT NULL")}
        runs = [
            {"run": run, "branch": current_lineage(self._database, run).branch if run in driven else 0}
            | {"driven": run in driven}
            for run in self._stage.runs
        ]
        self._make("runs", "FROM given", given=pa.Table.from_pylist(runs))

    def _tasks(self) -> None:
        """Makes `new_tasks`. A task is recorded again if the file gives what it lacks, but not in a driven run."""
        self._copy(Task, "*", ("id", Task))
        given = "nullif(prompt, '') AS prompt, nullif(types, []) AS types, nullif(data, '{}') AS data"
        newest = "row_number() OVER (PARTITION BY run, id ORDER BY commit DESC, row DESC) = 1"
        self._make("newest_tasks", f"SELECT * REPLACE ({given}) FROM old_tasks QUALIFY {newest}")
        adds = " OR ".join(f'(new."{name}" NOTNULL AND old."{name}" ISNULL)' for name in CONTENT[Task])
        differs = " OR ".join(f'new."{name}" != old."{name}"' for name in CONTENT[Task])
        # A table with no column of tasks names each after its rollout, which may have another.
        misnamed = """SELECT run, id, true AS is_misnamed FROM old_rollouts
            ANTI JOIN (SELECT run, task AS id FROM old_rollouts) USING (run, id)"""
        self._make(
            "offered_tasks",
            f"""SELECT seq, run, id, branch, old.id NOTNULL AS is_changed,
                old.id ISNULL OR {adds} AS adds, {differs} AS differs,
                old.id ISNULL AND is_misnamed NOTNULL OR old.id NOTNULL AND driven AS is_barred
            FROM tasks new SEMI JOIN (SELECT min(seq) AS seq FROM tasks GROUP BY run, id) USING (seq)
            JOIN runs USING (run) LEFT JOIN (SELECT {KEYS[Task]} FROM newest_tasks) old USING (run, id)
            LEFT JOIN ({misnamed}) USING (run, id)""",
        )
        wanted = "SELECT seq, branch, 0 AS step, is_changed FROM offered_tasks WHERE adds AND NOT is_barred"
        self._make("new_tasks", f"{wanted} ORDER BY seq")
        if odd := self._stage.first("FROM offered_tasks WHERE differs OR adds AND is_barred ORDER BY seq"):
            self.warnings.append(
                f"Run {odd['run']!r} keeps the task {odd['id']!r} as it was recorded."
                if odd["is_changed"]
                else f"The rollout {odd['id']!r} has a task already. To give that a type, add the column 'task'."
            )

    def _rubrics(self) -> None:
        """Makes `new_rubrics`. Where a file gives no version, its wording says which is meant."""
        self._copy(Rubric, KEYS[Rubric])
        self._make(
            "worded",
            """SELECT run, id, max(old.version) AS version
            FROM rubrics new JOIN old_rubrics old USING (run, id, criterion)
            WHERE new.version IS NULL AND criterion != hash('') GROUP BY ALL""",
        )
        self._make(
            "meant_rubrics",
            """SELECT r.* REPLACE (coalesce(r.version, worded.version, 1) AS version)
            FROM rubrics r LEFT JOIN worded USING (run, id)""",
        )
        self._make(
            "new_rubrics",
            """SELECT min(seq) AS seq, branch, 0 AS step, version
            FROM meant_rubrics ANTI JOIN old_rubrics USING (run, id, version) JOIN runs USING (run)
            GROUP BY run, id, version, branch ORDER BY seq""",
        )
        if clash := self._stage.first(
            f"""SELECT run, id, version, {_difference(CONTENT[Rubric])} AS name FROM meant_rubrics new
            JOIN (FROM old_rubrics UNION ALL BY NAME SELECT * EXCLUDE (seq) FROM meant_rubrics SEMI JOIN new_rubrics
                USING (seq)) old USING (run, id, version)
            WHERE name IS NOT NULL ORDER BY seq"""
        ):
            self.warnings.append(
                "Run {run!r} already has version {version} of {id!r}, with another {name}. The first is kept.".format(
                    **clash
                )
            )

    def _rollouts(self) -> None:
        self._copy(Rollout, "run, id, task, commit, row, branch, step, split", ("id", Rollout))
        self._make(
            "new_rollouts",
            """SELECT min(seq) AS seq, branch FROM rollouts ANTI JOIN old_rollouts USING (run, id) JOIN runs USING (run)
            GROUP BY run, id, branch ORDER BY seq""",
        )
        if intruder := self._stage.first(
            f"""FROM rollouts SEMI JOIN (FROM runs WHERE driven) USING (run) SEMI JOIN new_rollouts USING (seq)
            WHERE split = 'train' OR regexp_full_match(id, '{DRIVER_ROLLOUT_ID.pattern}') ORDER BY seq"""
        ):
            place = self._stage.fact(Rollout, intruder["seq"])["place"]
            raise BadInput(f"{place}: {intruding_rollout(intruder['run'], intruder['id'], intruder['split'])}")
        if self._stage.size("new_rollouts") < self._stage.count(Rollout):
            self._require_same_rollouts()
        if self._stage.size("new_rollouts"):
            self.warnings += check_one_dump_per_step(self._stage, self._database)
            require_no_former_ids(self._stage, self._database)

    def _require_same_rollouts(self) -> None:
        stage = self._stage
        log = self._database.log
        given = {
            name
            for table in (piece.read() for piece in stage.pieces[Rollout])
            for name in CONTENT[Rollout]
            if table[name].null_count < table.num_rows
        }
        names = tuple(name for name in CONTENT[Rollout] if name in given) or ("step",)
        content = f"SELECT run, id, seq, {digests(names)}"
        nothing = stage.pieces[Rollout][0].read().slice(0, 0)
        self._make("staged", f"{content} FROM given", given=nothing)
        self._make("recorded", f"{content}, 0::BIGINT AS commit FROM given", given=nothing)
        for piece in stage.pieces[Rollout]:
            stage.execute(f"INSERT INTO staged {content} FROM given", given=piece.read())
        places = stage.query(
            "SELECT commit, list(DISTINCT row) FILTER (is_few) AS rows FROM ("
            f"SELECT commit, row, {stage.count(Rollout) <= _FEW_IDS} AS is_few "
            "FROM old_rollouts SEMI JOIN rollouts USING (run, id)) GROUP BY commit"
        )
        for commit, rows in table_rows(places):
            for block in log.blocks(commit, bulk=True, only=Rollout, rows=rows):
                table = numbered(block.table, block.first_row)
                stage.execute(f"INSERT INTO recorded {content}, {commit:d} FROM given", given=table)
        defaults = {"step": "1::BIGINT", "split": "'train'", "task": "id"}
        filled = ", ".join(f'coalesce("{n}", hash({defaults.get(n)})) AS "{n}"' for n in names if n in defaults)
        earlier = f"""
            SELECT r.* FROM recorded r SEMI JOIN old_rollouts o ON r.commit = o.commit AND r.seq = o.row
            UNION ALL SELECT * {f"REPLACE ({filled})" if filled else ""}, NULL
            FROM staged SEMI JOIN new_rollouts USING (seq)"""
        if clash := stage.first(
            f"""SELECT new.seq, old.seq AS old_seq, commit, {_difference(names)} AS name
            FROM staged new JOIN ({earlier}) old USING (run, id) WHERE name IS NOT NULL ORDER BY new.seq"""
        ):
            new = stage.fact(Rollout, clash["seq"])
            name = clash["name"]
            old = self._earlier_rollout(clash["commit"], clash["old_seq"])
            changed = changed_rollout(new["run"], new["id"], name, old[name], new[name])
            origin = f" It came from {old['place']}." if old["place"] else ""
            cure = OTHER_RUN if clash["commit"] or old[name] is not None else " Name the file that gives it first."
            raise Conflict(f"{new['place']}: {changed}{origin}{cure}")

    def _earlier_rollout(self, commit: int | None, row: int) -> dict[str, Any]:
        if commit is None:
            return self._stage.fact(Rollout, row)
        *_, block = self._database.log.blocks(commit, bulk=True, only=Rollout, rows=[row])
        (found,) = block.table.slice(row - block.first_row, 1).to_pylist()
        return found | {"place": found["imported_from"]}

    def _versions(self) -> None:
        """Makes `keyed`. A verdict with no version is on the one its rollout was judged on, else the newest."""
        self._copy(Verdict, KEYS[Verdict], ("rollout", Rollout))
        self._make(
            "revised",
            """SELECT run, id AS rubric, coalesce(any_value(worded.version), max(r.version)) AS version
            FROM (SELECT run, id, version FROM old_rubrics UNION SELECT run, id, version FROM meant_rubrics) r
            LEFT JOIN worded USING (run, id) WHERE r.version > 1 GROUP BY run, id""",
        )
        self._make(
            "judged_on",
            """SELECT run, rollout, rubric, max(version) AS version FROM old_verdicts SEMI JOIN (
                SELECT run, rubric FROM revised UNION SELECT run, rubric FROM old_verdicts WHERE version > 1
            ) USING (run, rubric) GROUP BY ALL""",
        )
        self._stage.execute(
            """CREATE OR REPLACE VIEW keyed AS
            SELECT v.* REPLACE (coalesce(v.version, judged_on.version, revised.version, 1) AS version)
            FROM verdicts v LEFT JOIN judged_on USING (run, rollout, rubric) LEFT JOIN revised USING (run, rubric)"""
        )

    def _verdicts(self) -> None:
        if self._are_verdicts_plainly_new():
            self._place_verdicts("SELECT * REPLACE (coalesce(version, 1) AS version) FROM verdict_spans")
            return
        self._stage.load_verdicts()
        self._compare_verdicts()
        self._place_verdicts("SELECT *, 1 AS rows FROM keyed ANTI JOIN again USING (seq) ANTI JOIN known USING (seq)")

    def _are_verdicts_plainly_new(self) -> bool:
        """Whether no verdict can be a repeat, or on a rubric that has a later version than its first."""
        stage = self._stage
        if stage.size("revised") or stage.size("judged_on"):
            return False
        if stage.first(f"FROM verdict_hashes SEMI JOIN old_verdicts ON key = {VERDICT_HASH}"):
            return False
        return stage.size("(SELECT DISTINCT key FROM verdict_hashes)") == stage.count(Verdict)

    def _place_verdicts(self, verdicts: str) -> None:
        self._make(
            "new_verdicts",
            f"""SELECT v.seq, rows, branch, step, split, version FROM ({verdicts}) v JOIN (
                SELECT run, id, branch, step, split FROM old_rollouts
                UNION ALL SELECT run, id, branch, step, split FROM rollouts JOIN new_rollouts USING (seq)
            ) r ON v.run = r.run AND v.rollout = r.id ORDER BY v.seq""",
        )

    def _compare_verdicts(self) -> None:
        """Makes `again`, of verdicts that the files repeat, and `known`, of those that the ledger has."""
        self._make("doubled", f"SELECT hash({_VERDICT_KEY}) AS key FROM keyed GROUP BY ALL HAVING count(*) > 1")
        self._make(
            "again",
            f"""SELECT seq, outcome, score, reason, min(seq) OVER same AS first_seq,
                first(outcome) OVER same AS first_outcome, first(score) OVER same AS first_score,
                first(reason) OVER same AS first_reason
            FROM keyed SEMI JOIN doubled ON hash({_VERDICT_KEY}) = key
            WINDOW same AS (PARTITION BY {_VERDICT_KEY} ORDER BY seq) QUALIFY seq != first_seq""",
        )
        if clash := self._stage.first("FROM again WHERE outcome != first_outcome ORDER BY seq"):
            new, old = (self._stage.fact(Verdict, clash[name]) for name in ("seq", "first_seq"))
            raise Conflict(
                f"{new['place']}: the judge {new['judge']!r} gives rollout {new['rollout']!r} {new['outcome']!r} on "
                f"{new['rubric']!r} here, and {old['outcome']!r} at {old['place']}."
            )
        self._warn_of_changes_within_files()
        self._make(
            "known",
            f"""SELECT seq, new.outcome = old.outcome AS agrees, old.outcome,
                new.second_opinion = old.second_opinion AS stands_alike, old.score AS old_score,
                {_same_score("new.score", "old.score")} AS scores_alike,
                new.reason IS NULL OR new.reason IS NOT DISTINCT FROM old.reason AS reasons_alike
            FROM keyed new JOIN old_verdicts old USING ({_VERDICT_KEY})""",
        )
        self._require_same_verdicts()

    def _warn_of_changes_within_files(self) -> None:
        other_score = f"NOT {_same_score('score', 'first_score')}"
        other_reason = "reason IS NOT NULL AND reason IS DISTINCT FROM first_reason"
        changed = self._stage.first(
            f"SELECT *, {other_score} AS other_score FROM again WHERE {other_score} OR {other_reason} ORDER BY seq"
        )
        if changed:
            first = self._stage.fact(Verdict, changed["first_seq"])
            self._warn_of_change(changed["seq"], f"is at {first['place']} too", changed["other_score"], first["score"])

    def _warn_of_change(self, seq: int, where: str, is_score: bool, old_score: float | None) -> None:
        new = self._stage.fact(Verdict, seq)
        had = "no score" if old_score is None else f"the score {old_score}"
        change = f"{had} where this has {new['score']}" if is_score else "another reason"
        self.warnings.append(
            f"{new['place']}: the verdict of {new['judge']!r} on {new['rollout']!r} and {new['rubric']!r} {where}, "
            f"with {change}. The first is kept, for this and any other such verdict.{OTHER_RUN}"
        )

    def _first_with_none(self, condition: str) -> dict[str, Any] | None:
        """The first staged verdict that meets the condition with none of its judge's recorded ones."""
        others = f"(SELECT seq FROM known WHERE {condition})"
        return self._stage.first(f"FROM (FROM known WHERE NOT {condition}) ANTI JOIN {others} USING (seq) ORDER BY seq")

    def _require_same_verdicts(self) -> None:
        if clash := self._first_with_none("agrees"):
            new = self._stage.fact(Verdict, clash["seq"])
            raise Conflict(
                f"{new['place']}: in run {new['run']!r}, the judge {new['judge']!r} already gave rollout "
                f"{new['rollout']!r} {clash['outcome']!r} on {new['rubric']!r}, and this says {new['outcome']!r}."
                f"{OTHER_RUN}"
            )
        if changed := self._first_with_none("scores_alike") or self._first_with_none("reasons_alike"):
            self._warn_of_change(
                changed["seq"], "is recorded already", not changed["scores_alike"], changed["old_score"]
            )
        if other := self._first_with_none("stands_alike"):
            new = self._stage.fact(Verdict, other["seq"])
            stays = "overrides" if new["second_opinion"] else "is a second opinion"
            self.warnings.append(f"{new['place']}: this verdict is recorded already, and still {stays}.")
