"""Gets what a step lacks from the policy, the judges and the typer, and turns their answers into facts."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple

from ...judges.built_in import BuiltInJudge
from ...judges.panel import Judged, Panel, placed_call
from ...plugins.worker import settled
from ...schemas.calls import Case, Episode, Policy, RolloutRequest, ScoreRequest
from ...schemas.errors import BadInput, PolicyOutage
from ...schemas.facts import ModelCall, Rollout, Rubric, SkillsScored, Task
from ...schemas.secrets import masked, named_secrets
from ...schemas.settings import Settings
from ...schemas.values import BUILT_IN_JUDGE, Split
from ..projections.state import RunState
from ..reports.evaluations import RETRY_MARK
from ..rules.counting import distrusted_judges
from ..rules.needs import Scores, WantedJudging, WantedRollout
from ..rules.randomness import derived_seed
from .episodes import episodes_in
from .plan import Plan

Waiting = Callable[[], AbstractContextManager[None]]


class Order(NamedTuple):
    """Rollouts to ask the policy for, and the fields that all of them are recorded with."""

    wanted: Sequence[WantedRollout]
    requests: list[RolloutRequest]
    model: str | None
    common: dict[str, Any]


def _require_plain_prompt(episode: Episode, rollout: str) -> None:
    """Refuses an episode that could not train without its skills, while its step can still be played again."""
    stored = vars(episode)  # Any other way to read the token arrays copies them.
    has_tokens = episode.error is None and stored["token_ids"] is not None
    if has_tokens and stored["plain_prompt_ids"] is None:
        raise BadInput(f"With guidance.as_scaffold, the episode of {rollout} needs plain_prompt_ids to train on.")


class PolicyCalls:
    """Calls a policy, and masks the settings' secrets in what it answers."""

    def __init__(self, policy: Policy, settings: Settings, state: RunState, waiting: Waiting = nullcontext) -> None:
        self._policy = policy
        self._waiting = waiting
        self._state = state
        self.secrets = named_secrets(settings.model_dump(mode="json"), os.environ)

    def order(
        self, wanted: Sequence[WantedRollout], step: int, split: Split, settings: Settings, policy_version: int
    ) -> Order:
        """The requests for these rollouts. Playing them then needs no more of the run's state."""

        def seed(id_: str) -> int:
            # Every evaluation draws the same numbers, so that two differ by the weights alone.
            first_try = id_.partition(RETRY_MARK)[0]
            return derived_seed(settings.seed, first_try.replace(f"eval-{step}-", "eval-"))

        requests = [
            RolloutRequest(
                id=one.id,
                task=self._state.tasks[one.task],
                step=step,
                split=split,
                seed=seed(one.id),
                group_seed=seed(one.group),
                guidance=one.guidance.text if one.guidance else "",
                settings=settings.rollout,
                role=one.role,
                placement=one.guidance.placement if one.guidance else "system",
                policy_version=policy_version,
            )
            for one in wanted
        ]
        model = settings.model.name if settings.model else "simulated" if settings.simulator else None
        common = {"run": self._state.run, "branch": self._state.lineage.branch, "step": step, "split": split}
        return Order(wanted, requests, model, common | {"policy_version": policy_version})

    def roll_out(
        self, wanted: Sequence[WantedRollout], step: int, split: Split, settings: Settings, *, version: int
    ) -> list[Rollout]:
        """Plays these rollouts, and returns them in the order asked for."""
        order = self.order(wanted, step, split, settings, version)
        with self._waiting():
            played = {rollout.id: rollout for ended in self.whole_groups(order) for rollout in ended}
        return [played[one.id] for one in wanted]

    def roll_out_until_an_outage(
        self, wanted: Sequence[WantedRollout], step: int, split: Split, settings: Settings
    ) -> tuple[list[Rollout], PolicyOutage | None]:
        """As `roll_out`, but an outage is returned if a group had ended by then. The other rollouts come broken."""
        order = self.order(wanted, step, split, settings, self._state.policy_version)
        played: dict[str, Rollout] = {}
        outage = None
        try:
            with self._waiting():
                for ended in self.whole_groups(order):
                    played |= {rollout.id: rollout for rollout in ended}
        except PolicyOutage as error:
            if not played:
                raise
            outage = error
        unplayed = Episode(error="not played, since the model's server had stopped answering")
        rollouts = [played.get(one.id) or self._rollout(one, unplayed, order.model, order.common) for one in wanted]
        return rollouts, outage

    def whole_groups(self, order: Order) -> Generator[list[Rollout], None, None]:
        """Yields the rollouts of each group as it ends, or all at once from a policy that returns a list."""
        wanted = {one.id: one for one in order.wanted}
        members: dict[str, list[str]] = defaultdict(list)
        for one in order.wanted:
            members[one.group].append(one.id)
        answer = settled(self._policy(order.requests))
        is_a_stream = isinstance(answer, Iterator)
        episodes = episodes_in(answer, order.requests)
        del answer  # Or the step would be held twice.
        ended: dict[str, Rollout] = {}
        with closing(episodes):
            for id_, episode in episodes:
                ended[id_] = self._rollout(wanted[id_], episode, order.model, order.common)
                group = members[wanted[id_].group]
                if is_a_stream and all(member in ended for member in group):
                    yield [ended.pop(member) for member in group]
        if ended:
            yield [ended.pop(id_) for id_ in list(ended)]

    def _rollout(self, wanted: WantedRollout, episode: Episode, model: str | None, common: dict[str, Any]) -> Rollout:
        fields = dict(vars(episode))  # Its attributes would make lists of the token arrays.
        fields |= {name: masked(fields[name], self.secrets) for name in ("messages", "error", "tools", "details")}
        fields["policy"] = model if wanted.role == "policy" else f"{model or 'policy'} ({wanted.role})"
        shown = wanted.guidance
        if shown and shown.text:
            if shown.placement == "skill-scaffold" and common["split"] == "train":
                _require_plain_prompt(episode, wanted.id)
            fields |= {
                "arm": "guided",
                "skills": shown.skills,
                "skill_versions": shown.skill_versions,
                "guidance": shown.text,
                "placement": shown.placement,
            }
        place = {"id": wanted.id, "task": wanted.task, "group": wanted.group, "role": wanted.role}
        return Rollout(parent=wanted.parent, **place, **common, **fields)


class ModelCalls(PolicyCalls):
    """Calls all of a plan's models. It reads none of the state while it is `waiting` for one."""

    def __init__(self, plan: Plan, state: RunState, waiting: Waiting = nullcontext) -> None:
        super().__init__(plan.policy, plan.settings, state, waiting)
        self._plan = plan

    def score(self, wanted: Scores, split: Split = "train") -> list[SkillsScored]:
        if self._plan.scorer is None:
            raise BadInput("The open step chooses its skills by likelihood, and the run was resumed with no scorer.")
        texts = [skill.text for skill in wanted.skills]
        requests = [ScoreRequest(self._state.tasks[task], texts, wanted.max_tokens) for task in wanted.tasks]
        answers = settled(self._plan.scorer(requests))
        common = {"split": split, "skills": [skill.id for skill in wanted.skills]}
        common["skill_versions"] = [skill.version for skill in wanted.skills]
        try:
            scored = []
            for task, answer in zip(wanted.tasks, answers, strict=True):
                own = [list(map(float, tokens))[: wanted.max_tokens] for _, tokens in zip(texts, answer, strict=True)]
                sums = list(map(math.fsum, own))
                counts = list(map(len, own))
                scored.append(SkillsScored(task=task, logprobs=sums, tokens=counts, **common))
        except (TypeError, ValueError):
            raise BadInput(
                "The scorer should return, for each request and each of its texts, its tokens' finite logprobs."
            ) from None
        return scored

    def judge(
        self, wanted: Sequence[WantedJudging], rollouts: Mapping[str, Rollout], settings: Settings
    ) -> list[Judged]:
        """Judges held-out rollouts, in the caller's thread."""
        active = [rubric.wording for rubric in self._state.pool.active_rubrics()]
        panel, cases = self.panel_and_cases(wanted, rollouts, settings, active)
        with self._waiting():
            return panel.judge(cases)

    def panel_and_cases(
        self,
        wanted: Sequence[WantedJudging],
        rollouts: Mapping[str, Rollout],
        settings: Settings,
        in_force: Collection[Rubric],
    ) -> tuple[Panel, list[Case]]:
        """The judges to ask and what to ask them. `in_force` are all the rubrics that the rollouts are held to."""
        reflector = self._plan.reflector
        shared = [rubric for rubric in in_force if rubric.task is None]
        covered = {rubric.origin or rubric.id for rubric in shared}
        candidates = [rubric for rubric in (reflector.candidates if reflector else ()) if rubric.id not in covered]
        cases = [
            Case(
                task=self._state.tasks[rollouts[one.rollout].task],
                rollout=rollouts[one.rollout],
                rubrics=[self._state.pool.wordings[key] for key in one.rubrics],
                diagnose=one.diagnose,
                candidates=candidates if one.diagnose else (),
                pool=shared,
                style=settings.judging,
            )
            for one in wanted
        ]
        has_checks = settings.judging.graded or any(rubric.call for case in cases for rubric in case.rubrics)
        first = {BUILT_IN_JUDGE: BuiltInJudge(in_force)} if has_checks else {}
        # One whose verdicts would count for nothing gets only what the others leave.
        distrusted = distrusted_judges(self._state.trust, cases[0].rollout.step) if cases else set()
        judges = dict(sorted(self._plan.judges.items(), key=lambda named: named[0] in distrusted))
        return Panel({**first, **judges}, self.secrets), cases

    def type_tasks(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, list[ModelCall], str | None]]:
        """Each task as it is to be recorded again, the calls that it took, and why they failed if they did."""
        typer = self._plan.typer
        assert typer is not None
        for task, (types, error, calls) in zip(tasks, typer.type_tasks(tasks), strict=True):
            typed = task.model_copy(update={"types": list(types), "typed_by": typer.label, "run": "", "time": None})
            placed = [placed_call(call, {"subject": task.id}, self.secrets) for call in calls]
            yield typed, placed, masked(error, self.secrets)
