"""Evaluates a checkpoint at any time, beside a live run too: held-out tasks, and the retention of retired rubrics.

It takes no claim on the run, since nothing that it records is read by a rule.
"""

import json
import logging
import uuid
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from ..schemas.errors import BadInput
from ..schemas.event import Event
from ..schemas.facts import Rollout, Rubric, Verdict
from ..schemas.pair import Pair
from ..schemas.settings import Settings
from ..schemas.values import CONFIG_ACTOR, Split, to_json
from .calls import Calls
from .intake import differing_field
from .log.blocks import to_tables
from .log.keys import run_key
from .opening import WORDING, recorded_settings, task_differs
from .plan import Plan
from .projections.database import Database
from .projections.stream import read_events, rebuild_state
from .projections.views import COUNTS, counted_verdicts, live
from .reports.pool import NO_COUNTS, with_interval
from .reports.runs import Row
from .reports.stats import totals
from .rules.chance import sample, stream
from .rules.needs import WantedJudging, WantedRollout
from .rules.numbers import exact
from .rules.step import rubrics_of_task
from .rules.view import RubricKey, groups_of

logger = logging.getLogger("rubricdb")

_SAMPLING = {"engine", "max_tokens", "max_turn_tokens", "temperature", "top_p"}


class _Trial(NamedTuple):
    """Rollouts to have, and the rubrics to have verdicts on."""

    split: Split
    prefix: str
    wanted: list[WantedRollout]
    rubrics: list[RubricKey]

    @property
    def ids(self) -> list[str]:
        return [one.id for one in self.wanted]


def _digest(value: Any) -> str:
    return sha256(to_json(value).encode()).hexdigest()[:6]


def _conditions(settings: Settings) -> list[Any]:
    chat = settings.model and settings.model.chat_options
    return [settings.seed, settings.rollout.model_dump(include=_SAMPLING), settings.env, chat]


class Checkup:
    """What is recorded is read back, so a second checkup of a step makes only what the first one lacked."""

    def __init__(self, database: Database, plan: Plan, step: int, policy_version: int) -> None:
        self._database, self._plan, self._step = database, plan, step
        with database.lock:
            self._state = state = rebuild_state(database, plan.run, database.refresh())
        state.policy_version = policy_version
        self._place = {"run": plan.run, "branch": state.lineage.branch, "step": step}
        self._problems: list[str] = []
        self._unrecorded: list[Event] = []
        self._take_in_tasks()
        self._retirements = self._retirements_by_rule()
        self._held_out = self._held_out_trial()
        self._retention = {window: self._retention_trial(*window) for window in self._windows()}
        if not self._held_out.wanted and not self._retention:
            raise BadInput("There is nothing to evaluate: tasks.eval is not set, and no retired rubric can be checked.")

    def run(self, on_phase: Callable[[str], None]) -> Row:
        for trial in (self._held_out, *self._retention.values()):
            self._complete(trial, on_phase)
        counts = self._counts(self._held_out)
        rubrics = [
            {"id": id_, "version": version, "status": getattr(self._state.pool.rubrics.get(id_), "status", "active")}
            | with_interval(counts.get((id_, version), NO_COUNTS))
            for id_, version in sorted(self._held_out.rubrics)
        ]
        more = {"rubrics": rubrics, "retention": self._retention_rows(), "problems": self._problems}
        return (
            {"run": self._plan.run, "step": self._step, "split": self._held_out.split}
            | self._totals(self._held_out)
            | more
        )

    def _rows(self, sql: str, **parameters: Any) -> list[Row]:
        with self._database.lock:
            self._database.refresh()
            fingerprints = [judge.fingerprint for judge in self._plan.judges.values()]
            return self._database.rows(sql, {"run": self._plan.run, "fingerprints": fingerprints, **parameters})

    def _take_in_tasks(self) -> None:
        state, tasks = self._state, self._plan.eval_tasks
        for id_, task in tasks.tasks.items():
            if id_ not in state.tasks:
                state.tasks[id_] = task
                self._unrecorded.append(task)
            elif task_differs(state.tasks[id_], task, has_typer=True):
                raise BadInput(
                    f"{tasks.places[id_]}: the run has another task with the id {id_!r}. Give this a new id."
                )

    def _is_in_the_pool(self, pair: Pair) -> bool:
        recorded = self._state.pool.configured.get((Rubric.tag, pair.full_id))
        return recorded is not None and not differing_field(recorded, pair.as_rubric(), WORDING)

    def _own_rubric(self, pair: Pair) -> RubricKey:
        """A task's rubric that the run has not seen is named by its wording, so as never to meet another's verdicts."""
        pool = self._state.pool
        if self._is_in_the_pool(pair):
            return pool.rubrics[pair.full_id].key
        rubric = pair.as_rubric(id=f"{pair.full_id}@{_digest(pair)}")
        if pool.wordings.setdefault((rubric.id, rubric.version), rubric) is rubric:
            self._unrecorded.append(rubric)
        return rubric.id, rubric.version

    def _trial(self, split: Split, name: str, tasks: Sequence[str], rubrics: list[RubricKey]) -> _Trial:
        prefix = f"eval-{self._step}{name}"
        groups = groups_of(prefix, tasks, self._plan.settings.eval.samples)
        wanted = [WantedRollout(id_, group.id, group.task) for group in groups for id_ in group.rollouts]
        return _Trial(split, prefix, wanted, rubrics if self._plan.judges else [])

    def _mark(self, tasks: Sequence[str]) -> str:
        """Tells apart the evaluations of one step that were made under other conditions."""
        settings = self._plan.settings
        return _digest([_conditions(settings), settings.eval.samples, tasks])

    def _held_out_trial(self) -> _Trial:
        state, given = self._state, self._plan.eval_tasks
        # One that was taken out of the config may be unknown to today's judges.
        shared = (one for one in state.pool.rubrics.values() if one.wording.task is None and given.tasks)
        rubrics = [one.key for one in shared if one.status == "active" or one.status_by != CONFIG_ACTOR]
        rubrics += map(self._own_rubric, given.pairs)
        if unused := [pair.id for pair in self._plan.rubrics if not self._is_in_the_pool(pair)]:
            logger.warning("The run's recorded rubrics are judged, not the config's new wording of %s.", unused[0])
        tasks, conditions = sorted(given.tasks), _conditions(self._plan.settings)
        in_training = self._trial("eval", "", tasks, rubrics)
        made = self._made(in_training)
        if made and all(made.get(one.id, {}).get("task") == one.task for one in in_training.wanted):
            with self._database.lock:
                then = recorded_settings(self._database, self._plan.run, made[in_training.ids[0]]["commit"])
            if then and _conditions(then) == conditions:
                return in_training
        trial = self._trial("eval", f"-{self._mark(tasks)}", tasks, rubrics)
        if made := self._made(trial):
            return trial._replace(split=made[trial.ids[0]]["split"])
        # Reports pool a step's held-out rollouts, so those made under other conditions must stay out of them.
        held_out = live("rollouts", f"run = $run AND step = {self._step:d} AND split = 'eval'")
        pool = state.task_pools["eval"]
        is_comparable = not pool or (tasks, conditions) == (pool, _conditions(state.settings))
        return trial if is_comparable and not self._rows(f"FROM {held_out} LIMIT 1") else trial._replace(split="probe")

    def _retirements_by_rule(self) -> list[Row]:
        where = f"run = $run AND action = 'retire' AND first_step IS NOT NULL AND step <= {self._step:d}"
        rows = self._rows(f"FROM {live('rubric_decisions', where)} ORDER BY commit, row")
        latest = {row["rubric"]: row for row in rows}
        return [row for id_, row in latest.items() if self._state.pool.rubrics[id_].status == "retired"]

    def _windows(self) -> list[tuple[int, int]]:
        is_checked = self._plan.judges and self._plan.settings.eval.retention_tasks
        return sorted({(row["first_step"], row["step"]) for row in self._retirements}) if is_checked else []

    def _retention_trial(self, first: int, last: int) -> _Trial:
        """These are training tasks, so their rollouts are probes: as `eval` they would flatter the held-out figures."""
        batches = live("batches", f"run = $run AND step BETWEEN {first:d} AND {last:d}")
        sampled = sorted(row["task"] for row in self._rows(f"SELECT DISTINCT unnest(tasks) AS task FROM {batches}"))
        settings = self._plan.settings
        tasks = sample(stream(settings.seed, last, "retention"), sampled, settings.eval.retention_tasks)
        rubrics = [(row["rubric"], row["version"]) for row in self._retirements if row["step"] == last]
        return self._trial("probe", f"-retired{last}-{self._mark(tasks)}", tasks, rubrics)

    def _within(self, column: str) -> str:
        return f"run = $run AND step = {self._step:d} AND {column} IN (SELECT unnest($ids::VARCHAR[]))"

    def _todays_verdicts(self) -> str:
        """Those of a judge that has since changed do not count here. People's do, and so does having found no judge."""
        todays = "fingerprint IS NULL OR list_contains($fingerprints::VARCHAR[], fingerprint)"
        return counted_verdicts(f"{self._within('rollout')} AND ({todays})", "run = $run")

    def _made(self, trial: _Trial) -> dict[str, Row]:
        rollouts = live("rollouts", self._within("id"))
        return {
            row["id"]: row
            for row in self._rows(f"SELECT id, task, split, commit, error FROM {rollouts}", ids=trial.ids)
        }

    def _append(self, events: Sequence[Event], name: str) -> None:
        stamped = [event if event.run else event.model_copy(update=self._place) for event in events]
        with self._database.lock:
            self._database.log.append(to_tables(stamped), run_key(self._plan.run, "checkup", name))

    def _complete(self, trial: _Trial, on_phase: Callable[[str], None]) -> None:
        calls = Calls(self._plan, self._state)
        if self._unrecorded:
            self._append(self._unrecorded, uuid.uuid4().hex)
            self._unrecorded = []
        if trial.wanted and not self._made(trial):
            rollouts = calls.roll_out(trial.wanted, self._step, trial.split, self._plan.settings)
            if all(rollout.error for rollout in rollouts):  # Recorded, they would be read back for ever.
                self._problems += [rollout.error or "" for rollout in rollouts]
                return
            self._append(rollouts, f"{self._place['branch']}.{trial.prefix}")
        made = self._made(trial)
        self._problems += [row["error"] for row in made.values() if row["error"]]
        settled = f"FROM {self._todays_verdicts()} WHERE outcome != 'error'"
        judged = {(row["rollout"], row["rubric"], row["version"]) for row in self._rows(settled, ids=trial.ids)}
        wanted = []
        for id_ in (id_ for id_ in trial.ids if id_ in made and not made[id_]["error"]):
            own = rubrics_of_task(self._state.pool, trial.rubrics, made[id_]["task"])
            if missing := [key for key in own if (id_, *key) not in judged]:
                wanted.append(WantedJudging(id_, missing, diagnose=False))
        if wanted:
            on_phase("judging")
            found = read_events(self._database.log, Rollout, (row["commit"] for row in made.values()), "id", trial.ids)
            answers = calls.judge(wanted, {rollout.id: rollout for rollout in found})
            self._append(answers, uuid.uuid4().hex)
            self._problems += [answer.cause for answer in answers if isinstance(answer, Verdict) and answer.cause]

    def _totals(self, trial: _Trial) -> Row:
        verdicts = f"SELECT rollout AS id, count(*) AS n FROM {live('verdicts', self._within('rollout'))} GROUP BY ALL"
        query = f"""SELECT task, reward, 1 AS rollouts, coalesce(n, 0) AS verdicts
            FROM {live("rollouts", self._within("id"))} LEFT JOIN ({verdicts}) USING (id) ORDER BY id"""
        return totals(self._rows(query, ids=trial.ids))

    def _counts(self, trial: _Trial) -> dict[RubricKey, Row]:
        verdicts = self._todays_verdicts()
        rows = self._rows(f"SELECT rubric, version, {COUNTS} FROM {verdicts} GROUP BY rubric, version", ids=trial.ids)
        return {(row.pop("rubric"), row.pop("version")): row for row in rows}

    def _retention_rows(self) -> list[Row]:
        counts = {window: self._counts(trial) for window, trial in self._retention.items()}
        rows = []
        for retired in self._retirements if counts else ():
            key, threshold = (retired["rubric"], retired["version"]), json.loads(retired["evidence"])["retire_at"]
            now = with_interval(counts[retired["first_step"], retired["step"]].get(key, NO_COUNTS))
            applicable = now["passed"] + now["failed"]
            retained = now["passed"] >= exact(threshold) * applicable if applicable else None
            about = {"id": key[0], "version": key[1], "retired_at_step": retired["step"], "threshold": threshold}
            rows.append(about | now | {"retained": retained})
        return rows
