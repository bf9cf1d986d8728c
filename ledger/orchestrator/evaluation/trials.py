"""Which rollouts and verdicts the evaluation of a checkpoint consists of."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Rubric
from ....schemas.pair import WORDING, Pair
from ....schemas.settings import Settings
from ....schemas.values import CONFIG_ACTOR, Split, to_json
from ...ingest.recording.deduplication import differing_field
from ...projections.database import Database
from ...projections.state import RunState
from ...projections.views import live
from ...reports.runs import Row
from ...reports.settings import recorded_settings
from ...rules.lifecycles.review import MASTERED
from ...rules.needs import WantedRollout
from ...rules.randomness import sample, stream
from ...rules.values import RubricKey, groups_of
from ..plan import Plan
from ..resume import task_differs
from .records import Records, Trial

logger = logging.getLogger("rubricdb")

_SAMPLING = {"engine", "max_tokens", "max_turn_tokens", "temperature", "top_p"}


def _digest(value: Any) -> str:
    return sha256(to_json(value).encode()).hexdigest()[:6]


def _conditions(settings: Settings) -> list[Any]:
    chat = settings.model and settings.model.chat_options
    return [settings.seed, settings.rollout.model_dump(include=_SAMPLING), settings.env, settings.envs, chat]


class Trials:
    """Tasks and rubrics that the run has not seen are added to `state`, and listed in `unrecorded`."""

    def __init__(self, database: Database, plan: Plan, state: RunState, step: int) -> None:
        self._database, self._plan, self._state, self._step = database, plan, state, step
        self._records = Records(database, plan, step)
        self.unrecorded: list[Event] = []
        self._take_in_tasks()
        self.retirements = self._retirements_by_rule()
        self.held_out = self._held_out_trial()
        self.retention = {window: self._retention_trial(*window) for window in self._windows()}
        if not self.held_out.wanted and not self.retention:
            raise BadInput("There is nothing to evaluate: tasks.eval is not set, and no retired rubric can be checked.")

    def _take_in_tasks(self) -> None:
        state, tasks = self._state, self._plan.eval_tasks
        for id_, task in tasks.tasks.items():
            if id_ not in state.tasks:
                state.tasks[id_] = task
                self.unrecorded.append(task)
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
        wording = pair.model_dump(mode="json", exclude={"tags"})
        rubric = pair.as_rubric(id=f"{pair.full_id}@{_digest(wording)}")
        if pool.wordings.setdefault((rubric.id, rubric.version), rubric) is rubric:
            self.unrecorded.append(rubric)
        return rubric.id, rubric.version

    def _trial(self, split: Split, name: str, tasks: Sequence[str], rubrics: list[RubricKey]) -> Trial:
        prefix = f"eval-{self._step}{name}"
        groups = groups_of(prefix, tasks, self._plan.settings.eval.samples)
        wanted = [WantedRollout(id_, group.id, group.task) for group in groups for id_ in group.rollouts]
        return Trial(split, prefix, wanted, rubrics if self._plan.judges else [])

    def _mark(self, tasks: Sequence[str]) -> str:
        """Tells apart the evaluations of one step that were made under other conditions."""
        settings = self._plan.settings
        return _digest([_conditions(settings), settings.eval.samples, tasks])

    def _held_out_trial(self) -> Trial:
        state, given = self._state, self._plan.eval_tasks
        # One that was taken out of the config may be unknown to today's judges.
        shared = (one for one in state.pool.rubrics.values() if one.wording.task is None and given.tasks)
        rubrics = [one.key for one in shared if one.status == "active" or one.status_by != CONFIG_ACTOR]
        rubrics += map(self._own_rubric, given.pairs)
        if unused := [pair.id for pair in self._plan.rubrics if not self._is_in_the_pool(pair)]:
            logger.warning("The run's recorded rubrics are judged, not the config's new wording of %s.", unused[0])
        tasks, conditions = sorted(given.tasks), _conditions(self._plan.settings)
        in_training = self._trial("eval", "", tasks, rubrics)
        made = self._records.made(in_training)
        plain = {id_: row["task"] for id_, row in made.items() if row["arm"] == "plain"}
        if made and all(plain.get(one.id) == one.task for one in in_training.wanted):
            with self._database.exclusive():
                then = recorded_settings(self._database, self._plan.run, made[in_training.ids[0]]["commit"])
            if then and _conditions(then) == conditions:
                return in_training
        trial = self._trial("eval", f"-{self._mark(tasks)}", tasks, rubrics)
        if made := self._records.made(trial):
            return trial._replace(split=made[trial.ids[0]]["split"])
        # Reports pool a step's held-out rollouts, so those made under other conditions must stay out of them.
        held_out = live("rollouts", f"run = $run AND step = {self._step:d} AND split = 'eval'")
        pool = state.task_pools["eval"]
        is_comparable = not pool or (tasks, conditions) == (pool, _conditions(state.settings))
        return (
            trial
            if is_comparable and not self._records.rows(f"FROM {held_out} LIMIT 1")
            else trial._replace(split="probe")
        )

    def _retirements_by_rule(self) -> list[Row]:
        where = f"run = $run AND action = 'retire' AND cause = '{MASTERED}' AND step <= {self._step:d}"
        rows = self._records.rows(f"FROM {live('rubric_decisions', where)} ORDER BY commit, row")
        latest = {row["rubric"]: row for row in rows}
        return [row for id_, row in latest.items() if self._state.pool.rubrics[id_].status == "retired"]

    def _windows(self) -> list[tuple[int, int]]:
        is_checked = self._plan.judges and self._plan.settings.eval.retention_tasks
        return sorted({(row["first_step"], row["step"]) for row in self.retirements}) if is_checked else []

    def _retention_trial(self, first: int, last: int) -> Trial:
        """These are training tasks, so their rollouts are probes: as `eval` they would flatter the held-out figures."""
        batches = live("batches", f"run = $run AND step BETWEEN {first:d} AND {last:d}")
        sampled = sorted(
            row["task"] for row in self._records.rows(f"SELECT DISTINCT unnest(tasks) AS task FROM {batches}")
        )
        settings = self._plan.settings
        tasks = sample(stream(settings.seed, last, "retention"), sampled, settings.eval.retention_tasks)
        rubrics = [(row["rubric"], row["version"]) for row in self.retirements if row["step"] == last]
        return self._trial("probe", f"-retired{last}-{self._mark(tasks)}", tasks, rubrics)
