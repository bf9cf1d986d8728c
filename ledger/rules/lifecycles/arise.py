"""ARISE's lifecycle: review each rubric after a window, then add pairs for the faults that no rubric covers."""

from collections import Counter, defaultdict
from typing import Any

from pydantic import ValidationError

from ....schemas.decisions import RubricDecided, SkillDecided
from ....schemas.event import Event
from ....schemas.facts import Proposal
from ....schemas.pair import ProposedPair
from ....schemas.parts import AriseLifecycle
from ..chance import sample, stream
from ..kinds import Lifecycle
from ..lacking import unanswered
from ..needs import Need, WantedProposal
from ..pairs import add_pair, plain, unused_id, write_skill
from ..view import OpenStep, RubricKey, RunView
from .review import review

_SKILL_ACTIONS = {"activate": "activate", "hide": "hide", "retire": "delete"}
_EXAMPLES_KEPT = 5


def _grounded_pair(item: dict[str, Any], shown: set[str]) -> ProposedPair | None:
    try:
        pair = ProposedPair.model_validate(item)
    except ValidationError:
        return None
    faulty, clean = set(pair.evidence), set(pair.counterexamples)
    contrasted = bool(clean) or faulty == shown  # If all that were shown have the fault, none can lack it.
    grounded = faulty and contrasted and faulty | clean <= shown and not faulty & clean
    return pair if grounded and pair.task is None and pair.call is None else None


class Arise(Lifecycle[AriseLifecycle]):
    actor = "arise-lifecycle v1"
    reads_diagnoses = True

    @property
    def window(self) -> int:
        return self.settings.every

    def closes_window(self, step: int) -> bool:
        return step % self.settings.every == 0

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        if not self.closes_window(step.number) or step.settings.reflector is None:
            return None
        reviews = self._reviews(view, step)
        wanted = [self._refinement(view, step, decision) for decision in reviews if decision.action == "refine"]
        diagnosed = (view.diagnosed(number).items() for number in self._steps(view, step))
        telling = [rollout for items in diagnosed for rollout, diagnosis in items if diagnosis.findings]
        if telling and (room := self._room(reviews)):
            read = sample(stream(step.settings.seed, step.number, "diagnoses"), telling, self.settings.max_diagnoses)
            wanted.append(WantedProposal("add", None, read, room))
        return unanswered(step, wanted)

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        if not self.closes_window(step.number):
            return []
        reviews = self._reviews(view, step)
        events: list[Event] = list(reviews)
        for decision in reviews:
            events += self._carry_out(view, decision, step.proposals.get(("refine", decision.rubric)))
        if proposal := step.proposals.get(("add", None)):
            events += self._additions(view, proposal, self._room(reviews))
        return events

    def _steps(self, view: RunView, step: OpenStep) -> range:
        return range(max(view.window_start, step.number - self.window + 1), step.number + 1)

    def _room(self, reviews: list[RubricDecided]) -> int:
        staying = sum(decision.action != "retire" for decision in reviews)
        return max(0, min(self.settings.max_added, self.settings.max_pairs - staying))

    def _reviews(self, view: RunView, step: OpenStep) -> list[RubricDecided]:
        steps = self._steps(view, step)
        tally = Counter(item for number in steps for row in view.outcomes(number).values() for item in row.items())
        counts: dict[RubricKey, Counter[str]] = defaultdict(Counter)
        for (key, outcome), number in tally.items():
            counts[key][outcome] = number
        thresholds = self.settings.model_dump(include={"activate_at", "retire_at", "min_applicable"})
        shows_skills, decisions = step.parts.guidance.shows_skills or step.parts.gate.shows_skills, []
        distilled = {"skill_distilled": True} if shows_skills and not step.parts.guidance.shows_skills else {}
        for rubric in view.pool.shared_rubrics():
            skill = view.pool.skill_of(rubric)
            status = skill.status if skill and shows_skills else None
            outcomes = counts[rubric.key]
            action, cause = review(outcomes, status, self.settings)
            decisions.append(
                RubricDecided(
                    actor=self.actor,
                    rubric=rubric.key[0],
                    version=rubric.key[1],
                    action=action,
                    cause=cause,
                    first_step=steps.start,
                    passed=outcomes["pass"],
                    failed=outcomes["fail"],
                    not_applicable=outcomes["not_applicable"],
                    errors=outcomes["error"],
                    evidence=thresholds | {"skill": status} | distilled,
                )
            )
        return decisions

    def _refinement(self, view: RunView, step: OpenStep, decision: RubricDecided) -> WantedProposal:
        skill, key = view.pool.rubrics[decision.rubric].skill, (decision.rubric, decision.version)
        is_distilled, failures = "skill_distilled" in decision.evidence, []  # Then no training rollout sees it.
        for number in self._steps(view, step):
            outcomes = view.outcomes(number)
            guided = (
                attempt.id for attempt in view.attempts(number).values() if skill in attempt.skills or is_distilled
            )
            failures += [rollout for rollout in guided if outcomes.get(rollout, {}).get(key) == "fail"]
        random = stream(step.settings.seed, step.number, f"failures/{decision.rubric}")
        return WantedProposal("refine", decision.rubric, sample(random, failures, self.settings.max_failures))

    def _carry_out(self, view: RunView, decision: RubricDecided, refinement: Proposal | None) -> list[Event]:
        paired = view.pool.skill_of(view.pool.rubrics[decision.rubric])
        if paired is None:
            return []
        skill, cause = paired.wording, decision.cause or ""
        if action := _SKILL_ACTIONS.get(decision.action):
            fields = {"skill": skill.id, "version": skill.version, "rubric": decision.rubric}
            return [SkillDecided(actor=self.actor, action=action, cause=cause, **fields)]
        text = refinement.items[0].get("skill") if refinement and refinement.items else None
        if decision.action == "refine" and isinstance(text, str) and text.strip() and text != skill.text:
            return write_skill(decision.rubric, skill.version + 1, text, self.actor, cause)
        return []

    def _additions(self, view: RunView, proposal: Proposal, room: int) -> list[Event]:
        before = [rubric.wording for rubric in view.pool.shared_rubrics()]
        names = {rubric.origin or rubric.id for rubric in before}
        criteria = {plain(rubric.criterion) for rubric in before}
        taken = {id_ for id_, _ in view.pool.wordings}
        events: list[Event] = []
        for item in proposal.items:
            pair = _grounded_pair(item, set(proposal.rollouts))
            if not room or pair is None or pair.id in names or plain(pair.criterion) in criteria:
                continue
            id_ = unused_id(pair.id, taken)
            evidence = {
                "proposed_by": proposal.author,
                "diagnoses": len(proposal.rollouts),
                "with_fault": len(set(pair.evidence)),
                "examples": pair.evidence[:_EXAMPLES_KEPT],
            }
            events += add_pair(pair, id_, self.actor, "fault diagnosed", evidence)
            taken.add(id_)
            names.add(pair.id)
            criteria.add(plain(pair.criterion))
            room -= 1
        return events
