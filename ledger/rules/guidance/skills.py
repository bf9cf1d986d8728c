"""ARISE's guidance: the pool's active skills, in the system prompt."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ....schemas.decisions import GuidanceChosen
from ....schemas.facts import Skill
from ....schemas.parts import SkillGuidance
from ..kinds import Guidance, OpenStep, RunView
from ..numbers import exact
from ..values import Group, RubricKey

Applied = Mapping[RubricKey, Mapping[str, bool]]  # By rubric and task: whether a verdict was ever a pass or a fail.


def active_skills(skills: Sequence[Skill], actor: str) -> GuidanceChosen | None:
    ids = [skill.id for skill in skills]
    versions = [skill.version for skill in skills]
    text = "\n\n".join(skill.text for skill in skills)
    return GuidanceChosen(actor=actor, skills=ids, skill_versions=versions, text=text) if skills else None


def applicable_tasks(view: RunView, applied: Mapping[str, bool], tasks: Sequence[str]) -> set[str]:
    """Those of `tasks` that a rubric is taken to apply to, given where it has `applied` so far.

    A task that it has judged speaks for itself. Another is left out only if each of its types has been judged, and
    the rubric applied to under half of that type's tasks.
    """
    counts: Counter[tuple[str, bool]] = Counter()
    for task, has_applied in applied.items():
        counts.update((name, has_applied) for name in set(view.tasks[task].types))

    def by_its_types(task: str) -> bool:
        types = view.tasks[task].types
        return not types or any(counts[name, True] >= counts[name, False] for name in types)

    return {task for task in tasks if (applied[task] if task in applied else by_its_types(task))}


class ActiveSkills(Guidance[SkillGuidance]):
    """Shows the active skills, oldest first: as published, all of them to every rollout."""

    actor = "active-skills v1"
    shows_skills = True

    def remember(self, view: RunView, step: OpenStep) -> Applied | None:
        if not self.settings.only_applicable:
            return None
        held: Applied = view.memories.get(self.actor) or {}
        keys = ((rubric.id, rubric.version) for rubric in step.shared_rubrics)
        applied = {key: dict(held.get(key, {})) for key in keys}
        attempts = view.attempts(step.number)
        for rollout, outcomes in view.outcomes(step.number).items():
            task = attempts[rollout].task
            for key, outcome in outcomes.items():
                if key in applied and outcome != "error":
                    applied[key][task] = applied[key].get(task, False) or outcome != "not_applicable"
        return applied

    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        if self.settings.only_applicable or self.settings.varies_within_group:
            return self._by_group(view, step, groups)
        chosen = self._showing(step.skills)
        return [chosen] if chosen and len(step.batches) == 1 else []

    def _showing(self, skills: Sequence[Skill]) -> GuidanceChosen | None:
        chosen = active_skills(skills, self.actor)
        if chosen and self.settings.as_scaffold:
            return chosen.model_copy(update={"placement": "skill-scaffold"})
        return chosen

    def _tasks_shown(self, view: RunView, skill: Skill, tasks: Sequence[str]) -> set[str]:
        """Those of `tasks` that are shown the skill."""
        rubric = view.pool.rubrics.get(skill.rubric or "")
        if rubric is None or not self.settings.only_applicable:
            return set(tasks)
        if rubric.wording.task is not None:
            return {rubric.wording.task}
        held: Applied = view.memories.get(self.actor) or {}
        return applicable_tasks(view, held.get(rubric.key, {}), tasks)

    def _by_group(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        """One choice for each set of skills that some group is shown."""
        tasks = [group.task for group in groups]
        shown_to = [self._tasks_shown(view, skill, tasks) for skill in step.skills]
        audiences: dict[tuple[int, ...], list[str]] = defaultdict(list)
        for group in groups:
            guided = math.ceil(exact(self.settings.guided_share) * len(group.rollouts))
            places = tuple(place for place, shown in enumerate(shown_to) if group.task in shown)
            audiences[places] += group.rollouts[-guided:]
        choices: list[GuidanceChosen] = []
        for places, rollouts in audiences.items():
            chosen = self._showing([step.skills[place] for place in places])
            if chosen:
                choices.append(chosen.model_copy(update={"rollouts": rollouts}))
        return choices
