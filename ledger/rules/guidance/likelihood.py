"""Shows one skill from a library's cache: that which the policy finds likeliest after the question."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from ....schemas.decisions import GuidanceChosen
from ....schemas.event import Event
from ....schemas.facts import Skill, SkillsScored
from ....schemas.parts import LikelihoodGuidance
from ..kinds import Guidance, OpenStep, Requirement, RunView
from ..needs import Decisions, Need, Scores
from ..numbers import exact
from ..randomness import stream
from ..values import Group


def softmax(scores: Sequence[float], temperature: float) -> list[float]:
    weights = [math.exp((score - max(scores)) / temperature) for score in scores]
    return [weight / math.fsum(weights) for weight in weights]


def shown_skill(skill: Skill, actor: str, **fields: Any) -> GuidanceChosen:
    text = f"SKILL:{skill.text}\n"
    return GuidanceChosen(
        actor=actor, skills=[skill.id], skill_versions=[skill.version], text=text, placement="question", **fields
    )


class Likeliest(Guidance[LikelihoodGuidance]):
    actor = "likeliest-skill v1"
    shows_skills = True

    @property
    def requires(self) -> Collection[Requirement]:
        return ("scorer",)

    def _scores(self, cache: list[Skill], step: int, tasks: Sequence[str]) -> Scores | None:
        is_due = cache and tasks and step > self.settings.warmup_steps
        return Scores(list(dict.fromkeys(tasks)), cache, self.settings.max_tokens) if is_due else None

    def needs(self, view: RunView, step: OpenStep) -> Need | None:
        settled = step.guidance_by_rollout().keys() | view.attempts(step.number).keys()
        waiting = [group for group in step.groups if group.rollouts[0] not in settled]
        unscored = [group.task for group in waiting if group.task not in step.scores]
        scores = self._scores(step.skills, step.number, unscored)
        if scores:
            return scores
        scored = (group for group in waiting if group.task in step.scores)
        events: list[Event] = [chosen for group in scored for chosen in self._for_group(view, step, group)]
        return Decisions("guide", step.number, events) if events else None

    def scores_to_evaluate(self, view: RunView, tasks: Sequence[str]) -> Scores | None:
        return self._scores(view.pool.active_skills(), view.finished_steps, tasks)

    def in_evaluation(self, view: RunView, scored: SkillsScored) -> GuidanceChosen | None:
        best, _ = self._likeliest(view, scored)
        return None if best is None else shown_skill(view.pool.skills[best].wording, self.actor)

    def _likeliest(self, view: RunView, scored: SkillsScored) -> tuple[str | None, dict[str, float]]:
        """The likeliest skill, or None if it is too unlikely, and each skill's probability. The older wins a tie."""
        divisors = (max(tokens, 1) if self.settings.per_token else 1 for tokens in scored.tokens)
        scores = [logprob / divisor for logprob, divisor in zip(scored.logprobs, divisors, strict=True)]
        chances = dict(zip(scored.skills, softmax(scores, self.settings.temperature), strict=True))
        ranks = {id_: (score, view.pool.skills[id_].utility) for id_, score in zip(scored.skills, scores, strict=True)}
        best = max(ranks, key=ranks.__getitem__)
        return best if chances[best] >= self.settings.min_probability else None, chances

    def _for_group(self, view: RunView, step: OpenStep, group: Group) -> list[GuidanceChosen]:
        scored = step.scores[group.task]
        best, chances = self._likeliest(view, scored)
        evidence = {"probabilities": chances, "min_probability": self.settings.min_probability}
        if best is None:
            cause = f"no skill is likely enough: the best has {max(chances.values()):.2f}"
            return [GuidanceChosen(actor=self.actor, rollouts=group.rollouts, text="", cause=cause, evidence=evidence)]
        random = stream(step.settings.seed, step.number, f"explore/{group.id}")
        plain = math.ceil(exact(self.settings.plain_share) * len(group.rollouts))
        audiences: dict[tuple[str, str], list[str]] = defaultdict(list)
        for rollout in group.rollouts[: max(1, len(group.rollouts) - plain)]:
            explores = random.random_sample() < self.settings.explore
            choice = (scored.skills[random.randint(len(chances))], "explored") if explores else (best, "likeliest")
            audiences[choice].append(rollout)
        return [
            shown_skill(view.pool.skills[id_].wording, self.actor, rollouts=rollouts, cause=cause, evidence=evidence)
            for (id_, cause), rollouts in audiences.items()
        ]
