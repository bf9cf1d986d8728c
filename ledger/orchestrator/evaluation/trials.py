"""Which rollouts and verdicts the evaluation of a checkpoint consists of."""

import logging
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

from ....schemas.errors import BadInput
from ....schemas.event import Event
from ....schemas.facts import Rubric
from ....schemas.pair import WORDING, Pair
from ....schemas.settings import EnvSettings, Settings
from ....schemas.values import CONFIG_ACTOR, Split, to_json
from ...projections.database import Database
from ...projections.state import RunState
from ...reports.evaluations import EvaluationRecords
from ...reports.runs import Row
from ...reports.settings import recorded_settings
from ...rules.lifecycles.review import MASTERED
from ...rules.needs import WantedRollout
from ...rules.randomness import sample, stream
from ...rules.values import RubricKey, groups_of
from ...writer import differing_field
from ..plan import Plan
from ..plan_changes import task_differs
from .completing import Trial

logger = logging.getLogger("rubricdb")

_SAMPLING = {"engine", "max_tokens", "max_turn_tokens", "temperature", "top_p"}


def _digest(value: Any) -> str:
    return sha256(to_json(value).encode()).hexdigest()[:6]


def _played_in(env: EnvSettings, settings: Settings) -> dict[str, Any]:
    """An environment, with the model that plays its user. With no user, the digest is what older ledgers have."""
    judge = env.user and settings.judges.get(env.user.judge)
    user = {"user": judge.model_dump(include={"model", "temperature", "extra_body"})} if judge else {}
    return env.model_dump(mode="json", exclude={"user"}) | user


def _conditions(settings: Settings) -> list[Any]:
    """The settings that must be equal for two evaluations to be comparable."""
    model = settings.model
    chat = model and ({"served": model.extra_body} if model.base_url else model.chat_options)
    envs = {name: _played_in(env, settings) for name, env in settings.envs.items()}
    env = _played_in(settings.env, settings)
    return [settings.seed, settings.rollout.model_dump(include=_SAMPLING), env, envs, chat]


class Trials:
    """The held-out trial, and a retention trial for each window in which rubrics retired as mastered.

    Tasks and rubrics that the run has not seen are added to `state`, and listed in `unrecorded`.
    """

    def __init__(self, database: Database, plan: Plan, state: RunState, step: int, records: EvaluationRecords) -> None:
        self._database = database
        self._plan = plan
        self._state = state
        self._step = step
        self._records = records
        self.unrecorded: list[Event] = []
        self._take_in_tasks()
        self.retirements = self._retirements_by_rule()
        self.held_out = self._held_out_trial()
        self.retention = {window: self._retention_trial(*window) for window in self._windows()}
        if not self.held_out.wanted and not self.retention:
            raise BadInput("There is nothing to evaluate: tasks.eval is not set, and no retired rubric can be checked.")

    def _take_in_tasks(self) -> None:
        state = self._state
        tasks = self._plan.eval_tasks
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
        groups = groups_of(f"eval-{self._step}{name}", tasks, self._plan.settings.eval.samples)
        wanted = [WantedRollout(id_, group.id, group.task) for group in groups for id_ in group.rollouts]
        return Trial(split, wanted, rubrics if self._plan.judges else [])

    def _mark(self, tasks: Sequence[str]) -> str:
        """Tells apart the evaluations of one step that were made under other conditions."""
        settings = self._plan.settings
        return _digest([_conditions(settings), settings.eval.samples, tasks])

    def _held_out_trial(self) -> Trial:
        state = self._state
        given = self._plan.eval_tasks
        # One that was taken out of the config may be unknown to today's judges.
        shared = (one for one in state.pool.rubrics.values() if one.wording.task is None and given.tasks)
        rubrics = [one.key for one in shared if one.status == "active" or one.status_by != CONFIG_ACTOR]
        rubrics += map(self._own_rubric, given.pairs)
        if unused := [pair.id for pair in self._plan.rubrics if not self._is_in_the_pool(pair)]:
            logger.warning("The run's recorded rubrics are judged, not the config's new wording of %s.", unused[0])
        tasks = sorted(given.tasks)
        conditions = _conditions(self._plan.settings)
        in_training = self._trial("eval", "", tasks, rubrics)
        made = self._records.latest_tries(in_training.ids)
        plain = {id_: row["task"] for id_, row in made.items() if row["arm"] == "plain"}
        if made and all(plain.get(one.id) == one.task for one in in_training.wanted):
            then = recorded_settings(self._database, self._plan.run, made[in_training.ids[0]]["commit"])
            if then and _conditions(then) == conditions:
                return in_training
        trial = self._trial("eval", f"-{self._mark(tasks)}", tasks, rubrics)
        made = self._records.latest_tries(trial.ids)
        if made:
            return trial._replace(split=made[trial.ids[0]]["split"])
        # Reports pool a step's held-out rollouts, so those made under other conditions must stay out of them.
        pool = state.task_pools["eval"]
        is_comparable = not pool or (tasks, conditions) == (pool, _conditions(state.settings))
        return trial if is_comparable and not self._records.has_held_out_rollouts() else trial._replace(split="probe")

    def _retirements_by_rule(self) -> list[Row]:
        latest = {row["rubric"]: row for row in self._records.retirements(MASTERED)}
        return [row for id_, row in latest.items() if self._state.pool.rubrics[id_].status == "retired"]

    def _windows(self) -> list[tuple[int, int]]:
        is_checked = self._plan.judges and self._plan.settings.eval.retention_tasks
        return sorted({(row["first_step"], row["step"]) for row in self.retirements}) if is_checked else []

    def _retention_trial(self, first: int, last: int) -> Trial:
        """Plays some of a window's training tasks again. They are probes, which would flatter the held-out figures."""
        sampled = self._records.tasks_sampled(first, last)
        settings = self._plan.settings
        tasks = sample(stream(settings.seed, last, "retention"), sampled, settings.eval.retention_tasks)
        rubrics = [(row["rubric"], row["version"]) for row in self.retirements if row["step"] == last]
        return self._trial("probe", f"-retired{last}-{self._mark(tasks)}", tasks, rubrics)
