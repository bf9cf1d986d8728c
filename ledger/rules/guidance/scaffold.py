"""RuscaRL's scaffold: some of a task's own criteria, fewer for each rollout of a group and none later in the run."""

from collections.abc import Collection, Iterator, Sequence

from ....schemas.decisions import GuidanceChosen
from ....schemas.facts import Rubric
from ....schemas.parts import ScaffoldGuidance
from ..kinds import Guidance, OpenStep, Requirement, RunView
from ..numbers import sigmoid
from ..randomness import sample, stream
from ..values import Group

_OPENING = "Your reply will be judged on points such as these. Keep to them, and do not mention them."


def criteria_shown(criteria: int, group: int, step: int, steps: int, settings: ScaffoldGuidance) -> list[int]:
    """How many criteria each rollout of a group is shown."""
    progress = (step - 1) / max(steps - 1, 1)
    strength = sigmoid(settings.steepness * (settings.midpoint - progress))
    # Rounded first, so that a half stays a half whatever the last bit of exp() is.
    return [round(round(criteria * (group - j) / (group - 1) * strength, 12)) for j in range(1, group + 1)]


def _line(rubric: Rubric) -> str:
    return f"- {'Avoid' if rubric.weight < 0 else 'Do'} ({rubric.weight:+g} points): {rubric.criterion}"


class Scaffold(Guidance[ScaffoldGuidance]):
    actor = "scaffold v1"

    @property
    def requires(self) -> Collection[Requirement]:
        return "judge", "task rubrics"

    def choose(self, view: RunView, step: OpenStep, groups: Sequence[Group]) -> list[GuidanceChosen]:
        return [chosen for group in groups for chosen in self._for_group(step, group)]

    def _for_group(self, step: OpenStep, group: Group) -> Iterator[GuidanceChosen]:
        rubrics = step.rubrics_of(group)
        random = stream(step.settings.seed, step.number, f"scaffold/{group.id}")
        counts = criteria_shown(len(rubrics), len(group.rollouts), step.number, step.settings.steps, self.settings)
        for rollout, count in zip(group.rollouts, counts, strict=True):
            shown = sample(random, rubrics, count)
            if shown:
                yield GuidanceChosen(
                    actor=self.actor,
                    rollouts=[rollout],
                    text="\n".join([_OPENING, *map(_line, shown)]),
                    placement="scaffold",
                    cause=f"{count} of {len(rubrics)} criteria",
                    evidence={"rubrics": [rubric.id for rubric in shown]},
                )
