"""All that a driver is given, checked before anything is written."""

import logging
from collections.abc import Callable, Collection, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from ...judges.authoring import generator_briefs
from ...judges.catalogue import CatalogueReflector
from ...schemas.calls import Judge, Policy, Reflector, Scorer, Typer
from ...schemas.errors import BadInput, suggest
from ...schemas.facts import Task
from ...schemas.pair import Pair, pair_list
from ...schemas.parts import PART_KINDS, DrGrpoLoss, OwnPart
from ...schemas.settings import Settings
from ...schemas.skill_card import LoneSkill
from ...schemas.task_rows import TaskSet
from ...schemas.values import Role, Source
from ..rules.kinds import Requirement
from ..rules.parts import Parts
from ..writer import checked_name
from .user_code import REFLECTOR_METHODS

logger = logging.getLogger("rubricdb")


class WeightVersions(Protocol):
    """The weights of a policy that samples in the background, while the trainer moves on from them."""

    @property
    def holds_one(self) -> bool:
        """Whether publishing a version replaces the last, so that its rollouts must have ended first."""
        ...

    @property
    def needs_the_device(self) -> bool:
        """Whether the policy is sampling on the trainer's own device, or is about to."""
        ...

    def publish(self, version: int) -> None:
        """Lets the policy sample with the trainer's present weights, as this version, unless it has them."""
        ...

    def keep_only(self, versions: Collection[int]) -> None: ...

    def has(self, version: int) -> bool: ...


class UsersVersions:
    """The weights of a user's own background policy, which keeps the versions that its requests name by itself."""

    holds_one = False
    needs_the_device = False

    def __init__(self) -> None:
        self._seen: set[int] = set()  # A resumed trainer has none that is older than its checkpoint.

    def publish(self, version: int) -> None:
        self._seen.add(version)

    def keep_only(self, versions: Collection[int]) -> None:
        self._seen.intersection_update(versions)

    def has(self, version: int) -> bool:
        return version in self._seen


def part_named(settings: Settings, kind: str) -> str:
    """The subject of a sentence about one of the recipe's parts."""
    part = getattr(settings, kind)
    return f"The recipe {settings.recipe!r}, with its {kind} {getattr(part, 'source', part.name)!r},"


@dataclass(frozen=True)
class Plan:
    """A run's settings, tasks, rubrics and models. Making one checks that they fit together."""

    run: str
    source: Source
    settings: Settings
    tasks: TaskSet
    policy: Policy
    eval_tasks: TaskSet = field(default_factory=TaskSet)
    rubrics: list[Pair] = field(default_factory=list)
    judges: Mapping[str, Judge] = field(default_factory=dict)
    reflector: Reflector | None = None
    typer: Typer | None = None
    from_step: int | None = None
    skills: list[LoneSkill] = field(default_factory=list)
    scorer: Scorer | None = None
    trainer: str | None = None  # One that resumes from its own checkpoints, and so plays an unfinished step again.
    versions: WeightVersions | None = None  # With these, the policy is called in the background.
    plays_whole_rounds: bool = False  # After a kill, for an engine whose rounding depends on what shares its batch.
    # Has the servers hold a role's weights of a version, and returns the name by which workers ask for them.
    serve: Callable[[int, Role], str] | None = None

    def __post_init__(self) -> None:
        checked_name(self.run)
        owners = {pair.task for pair in self.rubrics}
        object.__setattr__(self, "tasks", self.tasks.named_as_in(owners))
        object.__setattr__(self, "eval_tasks", self.eval_tasks.named_as_in(owners))
        if not self.tasks.tasks:
            raise BadInput("There are no tasks to train on.")
        if not callable(self.policy):
            raise BadInput("The policy should be a function from a list of requests to a list of episodes.")
        self._require(Parts(self.settings).requirements)
        self._require_fit_for_a_lag()
        if self.settings.rollout.workers and self.source != "train":
            raise BadInput("rollout.workers is for rubricdb train, whose workers sample from a vLLM server.")
        if self.reflector is not None and not self.judges and not self._asks_the_reflector():
            raise BadInput("A reflector reads a judge's diagnoses, and there is no judge. Add one under 'judges'.")
        self.briefs()
        for id_, task in self.eval_tasks.tasks.items():
            if self.tasks.tasks.get(id_, task) != task:
                raise BadInput(
                    f"{self.eval_tasks.places[id_]}: the id {id_!r} belongs to a different task, at "
                    f"{self.tasks.places[id_]}. Training and held-out tasks share one set of ids."
                )
        for pair in pair_list(self.pairs, "The rubrics"):
            if pair.task is not None and pair.task not in self.tasks.tasks and pair.task not in self.eval_tasks.tasks:
                raise BadInput(f"The rubric {pair.id!r} is for the task {pair.task!r}, and there is no such task.")

    def with_task_ids_of(self, recorded: Container[str | None]) -> "Plan":
        """The plan for a run that has `recorded` these tasks, whose ids stay as they are."""
        tasks = self.tasks.named_as_in(recorded)
        eval_tasks = self.eval_tasks.named_as_in(recorded)
        if tasks is self.tasks and eval_tasks is self.eval_tasks:
            return self
        return replace(self, tasks=tasks, eval_tasks=eval_tasks)

    def warn(self) -> None:
        """Logs what is allowed, but is unlikely to be meant."""
        lifecycle = self.settings.lifecycle
        may_reflect = isinstance(lifecycle, OwnPart) or Parts(self.settings).lifecycle.reads_diagnoses
        if self.reflector and not may_reflect and not self._asks_the_reflector() and self.source != "simulate":
            logger.warning("The lifecycle is %r, so the reflector is not used.", lifecycle.name)
        if self.pairs and not self.judges and self.source == "drive":
            logger.warning("There is no judge, so nothing is judged on the rubrics. Pass judge=.")
        if self.skills and not Parts(self.settings).use_of_skills:
            logger.warning("No part shows skills, so 'skills' is not used.")
        gate = self.settings.gate
        if self.settings.teacher and not gate.distils_from_teacher and not isinstance(gate, OwnPart):
            logger.warning("The gate %r does not distil, so 'teacher' is not used.", gate.name)
        if isinstance(self.settings.loss, DrGrpoLoss) and isinstance(self.settings.advantage, OwnPart):
            logger.warning("This is Dr. GRPO only if your own advantage does not divide by the standard deviation.")
        if self.settings.report_to and self.source not in ("train", "collect"):
            logger.warning("Only rubricdb train and collect report to trackers, so 'report_to' is not used.")
        if shared := self.tasks.tasks.keys() & self.eval_tasks.tasks.keys():
            logger.warning("%d of the held-out tasks are training tasks too, such as %r.", len(shared), min(shared))
        lag = self.settings.rollout.lag
        if self.reflector and lag >= getattr(lifecycle, "every", lag + 1):
            logger.warning(
                "rollout.lag is not below lifecycle.every, so a skill is reviewed before any rollout has been shown it."
            )
        if lag and isinstance(self.settings.sampler, OwnPart):
            logger.warning("With a lag, your sampler repeats batches unless it takes its step from draw.step.")
        self._warn_of_unused_weights()
        self._warn_of_unused_refinements()

    def _asks_the_reflector(self) -> bool:
        return not Parts(self.settings).requirements.keys().isdisjoint(REFLECTOR_METHODS)

    def _warn_of_unused_weights(self) -> None:
        parts = Parts(self.settings)
        counted = {parts.reward.counts_rubrics, parts.advantage.counts_rubrics}
        sizes = {abs(pair.weight) for pair in self.pairs}
        if "equally" in counted and "by weight" not in counted and len(sizes) > 1:
            logger.warning(
                "The recipe %r ignores the size of rubrics' weights, which here run from %g to %g: each rubric counts "
                'alike. To train on their points, set reward = "points" or "weighted", or use the recipe ruscarl.',
                *(self.settings.recipe, min(sizes), max(sizes)),
            )

    def _warn_of_unused_refinements(self) -> None:
        catalogue = self.reflector.pairs if isinstance(self.reflector, CatalogueReflector) else {}
        offered = {id_: pair.refinements for id_, pair in catalogue.items()}
        unused = [pair.id for pair in self.pairs if pair.refinements and pair.refinements != offered.get(pair.id)]
        if unused and Parts(self.settings).use_of_skills:
            is_driven = self.source == "drive"
            logger.warning(
                "The rubrics' 'refinements', such as those of %r, are not used: only a catalogue's are. %s",
                unused[0],
                "Pass the rubrics as reflector= too." if is_driven else "Name their file as reflector.catalogue too.",
            )

    def _require(self, wanted: Mapping[Requirement, str]) -> None:
        for requirement, kind in wanted.items():
            if lack := self._lack(requirement):
                raise BadInput(f"{part_named(self.settings, kind)} needs {lack}")
        verifier = getattr(self.settings.reward, "verifier", None)
        ids = {pair.id for pair in self.pairs}
        if verifier and verifier not in ids:
            raise BadInput(f"reward.verifier: there is no rubric {verifier!r}.{suggest(verifier, ids)}")

    def _require_fit_for_a_lag(self) -> None:
        for kind in PART_KINDS if self.settings.rollout.lag else ():
            reason = getattr(Parts(self.settings), kind).why_no_lag
            if reason:
                raise BadInput(f"{part_named(self.settings, kind)} cannot lag: {reason}. Set rollout.lag = 0.")

    def _lack(self, requirement: Requirement) -> str | None:
        """What the plan lacks of a part's requirement, as the end of a message."""
        is_driven = self.source == "drive"
        match requirement:
            case "judge" if not self.judges:
                return "a judge. " + ("Pass judge=." if is_driven else "Add one under 'judges'.")
            case "rubrics or task reward" if self.pairs and not self.judges:
                return f'{self._lack("judge")} Or set reward = "task", which leaves the rubrics unused.'
            case "some rubrics" if not self.pairs and self.settings.lifecycle.is_off:
                return "'rubrics', since with the lifecycle 'none' nothing proposes any."
            case "teacher" if self.settings.teacher is None:
                return "a teacher. Set 'teacher.name' to a model that has the policy's tokenizer."
            case "scorer" if self.scorer is None:
                return "the policy's likelihood of each skill. Pass scorer=."
            case "shared rubrics" if not any(pair.task is None for pair in self.rubrics):
                return "rubrics that all tasks share. Give them as 'rubrics', with a negative weight for each fault."
            case "task rubrics":
                if bare := self.without_rubrics(self.tasks):
                    count = f"{len(bare):,} of {len(self.tasks.tasks):,}"
                    return f"per-task 'rubrics', and {count} tasks have none, such as {self.tasks.places[bare[0]]}."
            case _ if requirement in REFLECTOR_METHODS and not hasattr(self.reflector, requirement):
                if is_driven:
                    return f"a reflector with the method {requirement}(). Pass reflector=LlmReflector(judge)."
                return "a model as its reflector. Set 'reflector.judge' to a judge behind a URL."
        return None

    def evaluates_after(self, step: int) -> bool:
        """Whether the held-out tasks are due: at the start, at the end, and every `eval.every` steps."""
        if self.source == "collect" and step == 0 < self.settings.steps:  # The end has the same weights.
            return False
        every = self.settings.eval.every
        is_due = step in (0, self.settings.steps) or (every > 0 and step % every == 0)
        return is_due and bool(self.eval_tasks.tasks)

    def without_rubrics(self, tasks: TaskSet) -> list[str]:
        owners = {pair.task for pair in self.pairs}
        return [] if None in owners else [id_ for id_ in tasks.tasks if id_ not in owners]

    def briefs(self, recorded: Mapping[str, Task] | None = None) -> list[Task]:
        """The Generator's tasks, if there is one. A task with no types has those that a typer has `recorded`."""
        if "generator" not in Parts(self.settings).requirements:
            return []
        typed = (recorded or {}) if self.typer else {}
        tasks = [
            task.model_copy(update={"types": task.types or typed.get(id_, task).types})
            for id_, task in self.tasks.tasks.items()
        ]
        briefs = generator_briefs(tasks, getattr(self.settings.lifecycle, "tool_rounds", 1))
        places = self.tasks.places | self.eval_tasks.places
        if taken := next((brief.id for brief in briefs if brief.id in places), None):
            raise BadInput(f"{places[taken]}: the id {taken!r} is kept for the Generator. Give the task another.")
        return briefs

    @cached_property
    def pairs(self) -> list[Pair]:
        held_out = (pair for pair in self.eval_tasks.pairs if pair.task not in self.tasks.tasks)
        # An exported pool holds tasks' rubrics too, and a person may have revised those since the task file's.
        given = {pair.full_id for pair in self.rubrics if pair.task is not None}
        return [*self.rubrics, *(pair for pair in (*self.tasks.pairs, *held_out) if pair.full_id not in given)]
