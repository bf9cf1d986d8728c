"""What the ledger holds of the evaluations of one step."""

from functools import partial
from typing import Any, NamedTuple

from ....judges.llm.judge import verdict_fingerprint
from ....schemas.values import Split
from ...projections.database import Database
from ...projections.views import COUNTS, counted_verdicts, live
from ...reports.rubric_scores import rubric_scores
from ...reports.runs import Row
from ...reports.stats import totals
from ...rules.needs import WantedRollout
from ...rules.values import RubricKey
from ..plan import Plan


class Trial(NamedTuple):
    """Rollouts to have, and the rubrics to have verdicts on."""

    split: Split
    prefix: str
    wanted: list[WantedRollout]
    rubrics: list[RubricKey]

    @property
    def ids(self) -> list[str]:
        return [one.id for one in self.wanted]


class Records:
    def __init__(self, database: Database, plan: Plan, step: int) -> None:
        self._database, self._plan, self._step = database, plan, step

    def rows(self, sql: str, **parameters: Any) -> list[Row]:
        with self._database.exclusive():
            self._database.refresh()
            style = self._plan.settings.judging
            fingerprints = [verdict_fingerprint(judge, style) for judge in self._plan.judges.values()]
            return self._database.rows(sql, {"run": self._plan.run, "fingerprints": fingerprints, **parameters})

    def within(self, column: str) -> str:
        return f"run = $run AND step = {self._step:d} AND {column} IN (SELECT unnest($ids::VARCHAR[]))"

    def todays_verdicts(self) -> str:
        """Those of a judge that has since changed do not count here. People's do, and so does having found no judge."""
        todays = "fingerprint IS NULL OR list_contains($fingerprints::VARCHAR[], fingerprint)"
        return counted_verdicts(f"{self.within('rollout')} AND ({todays})", "run = $run")

    def made(self, trial: Trial) -> dict[str, Row]:
        rollouts = live("rollouts", self.within("id"))
        return {
            row["id"]: row
            for row in self.rows(f"SELECT id, task, split, arm, commit, error FROM {rollouts}", ids=trial.ids)
        }

    def totals(self, trial: Trial) -> Row:
        verdicts = f"SELECT rollout AS id, count(*) AS n FROM {live('verdicts', self.within('rollout'))} GROUP BY ALL"
        query = f"""SELECT task, reward, 1 AS rollouts, coalesce(n, 0) AS verdicts
            FROM {live("rollouts", self.within("id"))} LEFT JOIN ({verdicts}) USING (id) ORDER BY id"""
        found = totals(self.rows(query, ids=trial.ids))
        scores = rubric_scores(partial(self.rows, ids=trial.ids), self.todays_verdicts(), self.within("id"))
        return found | {"rubric_scores": scores.get(None)}

    def counts(self, trial: Trial) -> dict[RubricKey, Row]:
        verdicts = self.todays_verdicts()
        rows = self.rows(f"SELECT rubric, version, {COUNTS} FROM {verdicts} GROUP BY rubric, version", ids=trial.ids)
        return {(row.pop("rubric"), row.pop("version")): row for row in rows}
