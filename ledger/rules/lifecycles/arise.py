"""ARISE's lifecycle: review each rubric after a window, then add pairs for the faults that no rubric covers."""

import math
from collections import Counter
from typing import Any

from pydantic import ValidationError

from ....schemas.decisions import RubricDecided
from ....schemas.event import Event
from ....schemas.facts import Proposal, Rubric
from ....schemas.pair import ProposedPair
from ....schemas.parts import AriseLifecycle
from ....schemas.values import is_person
from ..kinds import Lifecycle, OpenStep, RunView
from ..missing_work import unanswered, unbroken
from ..needs import Judging, Need, WantedJudging, WantedProposal
from ..numbers import exact
from ..pairs import add_pair, follow_rubric, plain, unused_id, write_skill
from ..randomness import sample, stream
from ..values import RubricKey
from .review import ACTOR, Window, is_guided, review_pool, staying, watched

_EXAMPLES_KEPT = 5


def _grounded_pair(item: dict[str, Any], shown: set[str]) -> ProposedPair | None:
    """The proposed pair, if it is valid and cites only rollouts that the reflector was shown."""
    try:
        pair = ProposedPair.model_validate(item)
    except ValidationError:
        return None
    faulty = set(pair.evidence)
    clean = set(pair.counterexamples)
    contrasted = bool(clean) or faulty == shown  # If all that were shown have the fault, none can lack it.
    grounded = faulty and contrasted and faulty | clean <= shown and not faulty & clean
    return pair if grounded and pair.task is None and pair.call is None else None


class Arise(Lifecycle[AriseLifecycle]):
    actor = ACTOR
    reads_diagnoses = True

    @property
    def window(self) -> int:
        return self.settings.every

    def closes_window(self, step: int) -> bool:
        return step % self.settings.every == 0

    def after_update(self, view: RunView, step: OpenStep) -> Need | None:
        unwatched = self._watching(view, step)
        if unwatched:
            return unwatched
        if not self.closes_window(step.number) or step.settings.reflector is None:
            return None
        reviews = self._reviews(view, step)
        wanted = [self._refinement(view, step, decision) for decision in reviews if decision.action == "refine"]
        diagnosed = (view.diagnosed(number).items() for number in self._steps(view, step))
        with_findings = [rollout for items in diagnosed for rollout, diagnosis in items if diagnosis.findings]
        room = self._room(reviews)
        if with_findings and room:
            random = stream(step.settings.seed, step.number, "diagnoses")
            read = sample(random, with_findings, self.settings.max_diagnoses)
            wanted.append(WantedProposal("add", None, read, room, details={"pool": self._not_to_add(view)}))
        return unanswered(step, wanted)

    def decide(self, view: RunView, step: OpenStep) -> list[Event]:
        if not self.closes_window(step.number):
            return []
        reviews = self._reviews(view, step)
        events: list[Event] = list(reviews)
        for decision in reviews:
            events += follow_rubric(view.pool, decision)
            events += self._refined(view, decision, step.proposals.get(("refine", decision.rubric)))
        proposal = step.proposals.get(("add", None))
        if proposal:
            events += self._additions(view, proposal, self._room(reviews))
        return events

    def _steps(self, view: RunView, step: OpenStep) -> range:
        return range(max(view.window_start, step.number - self.window + 1), step.number + 1)

    def _watching(self, view: RunView, step: OpenStep) -> Judging | None:
        """The missing verdicts on retired rubrics, for a sample of rollouts. They come too late to reach the update."""
        keys = [rubric.key for rubric in watched(view.pool, self.settings)]
        if not keys or not step.settings.judges:
            return None
        played = [id_ for group in step.groups for id_ in unbroken(view, step, group)]
        size = math.ceil(exact(self.settings.watch_retired) * len(played))
        judged = view.opinions(step.number)
        wanted: list[WantedJudging] = []
        for id_ in sample(stream(step.settings.seed, step.number, "watch"), played, size):
            missing = [key for key in keys if key not in judged.get(id_, ())]
            if missing:
                wanted.append(WantedJudging(id_, missing, diagnose=False))
        return Judging(wanted) if wanted else None

    def _not_to_add(self, view: RunView) -> list[Rubric]:
        """The rubrics that a proposal must not repeat: active, waiting to be reinstated, or retired by a person."""
        waiting = watched(view.pool, self.settings) if self.settings.reinstate_below is not None else []
        retired = (rubric for rubric in view.pool.rubrics.values() if rubric.status == "retired")
        unwanted = (rubric for rubric in retired if is_person(rubric.status_by) and rubric.wording.task is None)
        return [rubric.wording for rubric in (*view.pool.shared_rubrics(), *waiting, *unwanted)]

    def _room(self, reviews: list[RubricDecided]) -> int:
        """How many pairs may be added after these reviews."""
        return max(0, min(self.settings.max_added, self.settings.max_pairs - staying(reviews)))

    def _window(self, view: RunView, step: OpenStep) -> Window:
        steps = self._steps(view, step)
        window = Window(steps.start)
        tally: Counter[tuple[RubricKey, str]] = Counter()
        for number in steps:
            attempts = view.attempts(number)
            for id_, row in view.outcomes(number).items():
                tally.update(row.items())
                if not self.settings.retire_on_unguided:
                    continue
                for key, outcome in row.items():
                    if not is_guided(key[0], attempts[id_].arm, attempts[id_].skills):
                        window.unguided[key][outcome] += 1
        for (key, outcome), number in tally.items():
            window.outcomes[key][outcome] = number
        return window

    def _reviews(self, view: RunView, step: OpenStep) -> list[RubricDecided]:
        return review_pool(view.pool, self._window(view, step), self.settings, step.parts.use_of_skills)

    def _refinement(self, view: RunView, step: OpenStep, decision: RubricDecided) -> WantedProposal:
        """The request for a better skill, from a sample of the rollouts that failed despite it."""
        skill = view.pool.rubrics[decision.rubric].skill
        key = (decision.rubric, decision.version)
        is_distilled = "skill_distilled" in decision.evidence  # Then no training rollout is shown it.
        failures: list[str] = []
        for number in self._steps(view, step):
            outcomes = view.outcomes(number)
            guided = [id_ for id_, one in view.attempts(number).items() if skill in one.skills or is_distilled]
            failures += [id_ for id_ in guided if outcomes.get(id_, {}).get(key) == "fail"]
        random = stream(step.settings.seed, step.number, f"failures/{decision.rubric}")
        return WantedProposal("refine", decision.rubric, sample(random, failures, self.settings.max_failures))

    def _refined(self, view: RunView, decision: RubricDecided, refinement: Proposal | None) -> list[Event]:
        skill = view.pool.skill_of(view.pool.rubrics[decision.rubric])
        text = refinement.items[0].get("skill") if refinement and refinement.items else None
        if decision.action != "refine" or skill is None or not isinstance(text, str):
            return []
        if not text.strip() or text == skill.wording.text:
            return []
        return write_skill(decision.rubric, skill.wording.version + 1, text, self.actor, decision.cause)

    def _additions(self, view: RunView, proposal: Proposal, room: int) -> list[Event]:
        """The events that add up to `room` of the proposed pairs, without duplicates."""
        before = self._not_to_add(view)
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
