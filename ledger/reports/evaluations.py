"""What the ledger holds of the evaluations of one step."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from ..projections.database import Database, Rows
from ..projections.views import COUNTS, counted_verdicts, live
from .rubric_scores import RubricScores, rubric_scores
from .runs import Row
from .stats import ScoredTotals, totals

RETRY_MARK = "~"  # A held-out rollout that broke is played again as ID~2, ID~3 and so on.


class EvaluationRecords:
    """Reads the ledger as it is at each call.

    Verdicts are narrowed to those that a driver gave in its `commits`, or to those of judges with these `fingerprints`.
    """

    def __init__(
        self,
        database: Database,
        run: str,
        step: int,
        *,
        commits: Sequence[int] = (),
        fingerprints: Sequence[str | None] = (),
    ) -> None:
        self._database = database
        self._step = step
        self._parameters = {"run": run, "commits": list(commits), "fingerprints": list(fingerprints)}
        if commits:
            narrowed = f"list_contains($commits, commit) OR contains(rollout, '{RETRY_MARK}')"
        else:  # People's verdicts have no fingerprint, nor has the error of having found no judge.
            narrowed = "fingerprint IS NULL OR list_contains($fingerprints::VARCHAR[], fingerprint)"
        self._verdicts = counted_verdicts(f"{self._among_ids('rollout')} AND ({narrowed})", "run = $run")

    def _rows(self, sql: str, **parameters: Any) -> Rows:
        with self._database.snapshot():
            return self._database.rows(sql, self._parameters | parameters)

    def _among_ids(self, column: str) -> str:
        return f"run = $run AND step = {self._step:d} AND {column} IN (SELECT unnest($ids::VARCHAR[]))"

    def latest_tries(self, first_ids: Sequence[str]) -> dict[str, Row]:
        """The latest try at each of these rollouts, under the id of its first, with the number of `tries`."""
        first_id = f"split_part(id, '{RETRY_MARK}', 1)"
        query = f"""SELECT {first_id} AS first_id, id, task, split, arm, commit, reward, error,
                count(*) OVER (PARTITION BY first_id) AS tries
            FROM {live("rollouts", self._among_ids(first_id))} ORDER BY commit, row"""
        return {row["first_id"]: row for row in self._rows(query, ids=first_ids)}

    def verdicts(self, ids: Sequence[str]) -> Rows:
        """Those that count."""
        return self._rows(
            f"SELECT rollout, rubric, version, judge, outcome, cause FROM {self._verdicts} ORDER BY commit, row",
            ids=ids,
        )

    def counts(self, ids: Sequence[str]) -> dict[tuple[str, int], Row]:
        """The outcomes of each rubric version."""
        rows = self._rows(f"SELECT rubric, version, {COUNTS} FROM {self._verdicts} GROUP BY rubric, version", ids=ids)
        return {(row.pop("rubric"), row.pop("version")): row for row in rows}

    def rubric_scores(self, ids: Sequence[str]) -> RubricScores | None:
        return rubric_scores(partial(self._rows, ids=ids), self._verdicts, self._among_ids("id")).get(None)

    def totals(self, ids: Sequence[str]) -> ScoredTotals:
        counted = (
            f"SELECT rollout AS id, count(*) AS n FROM {live('verdicts', self._among_ids('rollout'))} GROUP BY ALL"
        )
        query = f"""SELECT task, reward, 1 AS rollouts, coalesce(n, 0) AS verdicts
            FROM {live("rollouts", self._among_ids("id"))} LEFT JOIN ({counted}) USING (id) ORDER BY id"""
        return {**totals(self._rows(query, ids=ids)), "rubric_scores": self.rubric_scores(ids)}

    def has_held_out_rollouts(self) -> bool:
        held_out = live("rollouts", f"run = $run AND step = {self._step:d} AND split = 'eval'")
        return bool(self._rows(f"SELECT 1 FROM {held_out} LIMIT 1"))

    def retirements(self, cause: str) -> Rows:
        """The decisions up to this step that retired a rubric for this cause, oldest first."""
        where = f"run = $run AND action = 'retire' AND cause = $cause AND step <= {self._step:d}"
        return self._rows(f"FROM {live('rubric_decisions', where)} ORDER BY commit, row", cause=cause)

    def tasks_sampled(self, first_step: int, last_step: int) -> list[str]:
        batches = live("batches", f"run = $run AND step BETWEEN {first_step:d} AND {last_step:d}")
        return sorted(row["task"] for row in self._rows(f"SELECT DISTINCT unnest(tasks) AS task FROM {batches}"))
