"""Gets the proposals that a step wants. A proposer's failure is a fact like any other, and the run goes on."""

import inspect
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ...judges.authoring import read_skill, read_written_task, skill_brief
from ...judges.expected_calls import calls_made
from ...judges.llm.transcript import task_summary
from ...judges.panel import placed_call
from ...plugins.worker import all_settled
from ...schemas.calls import (
    CoachRequest,
    CriteriaRequest,
    Failure,
    Finding,
    Notes,
    PairRequest,
    RefineRequest,
    RolloutRequest,
)
from ...schemas.errors import USER_CODE_ERRORS, CallFailed, describe
from ...schemas.facts import ModelCall, Proposal, Rollout
from ...schemas.secrets import masked
from ..rules.kinds import OpenStep
from ..rules.needs import WantedProposal
from ..rules.randomness import derived_seed
from .episodes import one_episode
from .lease import Lease
from .model_calls import ModelCalls
from .plan import Plan

_BY_THE_POLICY = {"task": "the Generator", "skill": "the policy"}
_FROM_DIAGNOSES = ("add", "refine")
_METHODS = {"add": "propose"}
_TEXT_AS = {"refine": "skill", "coach": "memory"}


class Proposer:
    """Asks the reflector, or the policy, for the proposals of an open step."""

    def __init__(self, plan: Plan, lease: Lease, step: OpenStep) -> None:
        self._reflector = plan.reflector
        self._policy = plan.policy
        self._lease = lease
        self._state = lease.state
        self._step = step
        self._calls = ModelCalls(plan, lease.state)

    def answer(self, wanted: Sequence[WantedProposal]) -> list[Proposal | ModelCall]:
        read = [id_ for one in wanted if one.purpose not in _FROM_DIAGNOSES for id_ in one.rollouts]
        played = self._lease.rollouts(self._step.number, read)
        notes = [Notes() for _ in wanted]
        # A plain function answers here, in the caller's thread. An async one only gets ready.
        begun = [self._begin(one, played, own) for one, own in zip(wanted, notes, strict=True)]
        events: list[Proposal | ModelCall] = []
        with self._lease.let_go():
            answers = all_settled(map(_outcome, begun))
        for one, own, answer in zip(wanted, notes, answers, strict=True):
            events.append(self._proposal(one, own, answer))
            events += [placed_call(call, {"subject": one.subject}, self._calls.secrets) for call in own.calls]
        return events

    def _begin(self, wanted: WantedProposal, played: Mapping[str, Rollout], notes: Notes) -> Any:
        """Starts one call. Returns its answer, an awaitable of that, or the exception that it raised."""
        if wanted.purpose == "task":
            return [read_written_task(played[wanted.rollouts[0]])]
        if wanted.purpose == "skill":
            return self._written_skill(wanted, [played[id_] for id_ in wanted.rollouts])
        method = getattr(self._reflector, _METHODS.get(wanted.purpose, wanted.purpose), None)
        if method is None:
            return LookupError("the run was resumed without its reflector")
        from_diagnoses = wanted.purpose in _FROM_DIAGNOSES
        request = self._about_diagnoses(wanted, notes) if from_diagnoses else self._about_a_group(wanted, played, notes)
        try:
            with self._lease.let_go():
                return method(request)
        except USER_CODE_ERRORS as error:
            return error

    def _written_skill(self, wanted: WantedProposal, solutions: Sequence[Rollout]) -> Any:
        details = wanted.details or {}
        settings = self._step.settings
        id_ = f"{wanted.subject}-skill"
        brief = skill_brief(self._state.tasks[wanted.task], solutions, details["solution_chars"])
        sampling = {"temperature": details["temperature"], "max_tokens": details["max_tokens"], "max_turn_tokens": None}
        seed = derived_seed(settings.seed, id_)
        rollout = settings.rollout.model_copy(update=sampling)
        request = RolloutRequest(
            id_,
            brief,
            self._step.number,
            "probe",
            seed,
            seed,
            "",
            rollout,
            "writer",
            policy_version=self._state.policy_version,
        )
        episode = one_episode(self._policy, request)
        reply = Rollout(id=id_, task=brief.id, messages=episode.messages).answer
        return CallFailed(episode.error) if episode.error else [read_skill(reply)]

    def _about_a_group(
        self, wanted: WantedProposal, played: Mapping[str, Rollout], notes: Notes
    ) -> CriteriaRequest | CoachRequest:
        task = self._state.tasks[wanted.task]
        details = dict(wanted.details or {})
        rollouts = [played[id_] for id_ in wanted.rollouts]
        if wanted.purpose != "coach":
            style = self._step.settings.judging
            return CriteriaRequest(task, limit=wanted.limit, rollouts=rollouts, notes=notes, style=style, **details)
        pairs = zip(details.pop("attempts"), rollouts, strict=True)
        return CoachRequest(task, attempts=[own | self._deeds(one) for own, one in pairs], notes=notes, **details)

    def _deeds(self, rollout: Rollout) -> dict[str, Any]:
        """What a rollout did, as the coach is told it."""
        if rollout.role == "generator":
            return {"query": next(iter(self._step.items("task", rollout.id)), {}).get("query")}
        return {"made_calls": [{"name": name, "arguments": arguments} for name, arguments in calls_made(rollout)]}

    def _about_diagnoses(self, wanted: WantedProposal, notes: Notes) -> PairRequest | RefineRequest:
        state = self._state
        diagnoses = self._lease.diagnoses(self._step.number, wanted.rollouts)
        findings: dict[str, list[Finding]] = {rollout: [] for rollout in wanted.rollouts}
        findings |= {diagnosis.rollout: [Finding(**item) for item in diagnosis.items] for diagnosis in diagnoses}
        window = [state.attempts(step) for step in range(state.window_start, state.finished_steps + 2)]
        attempts = {id_: made[id_] for made in window for id_ in findings if id_ in made}
        if wanted.subject is None:
            pool = (wanted.details or {}).get("pool", [rubric.wording for rubric in state.pool.shared_rubrics()])
            summaries = {id_: task_summary(state.tasks[one.task], one.skills) for id_, one in attempts.items()}
            return PairRequest(findings, pool, wanted.limit, summaries, notes)
        rubric = state.pool.rubrics[wanted.subject]
        reasons = self._lease.reasons(wanted.subject, wanted.rollouts) if wanted.rollouts else {}
        outcomes = {id_: Failure(one.reward, reasons.get(id_)) for id_, one in attempts.items()}
        return RefineRequest(rubric.wording, state.pool.skills[rubric.skill or ""].wording, findings, outcomes, notes)

    def _proposal(self, wanted: WantedProposal, notes: Notes, answer: Any) -> Proposal:
        fields: dict[str, Any] = {"purpose": wanted.purpose, "subject": wanted.subject}
        fields["rollouts"] = [id_ for id_ in wanted.rollouts if id_ not in notes.unread]
        fields["author"] = _BY_THE_POLICY.get(wanted.purpose) or (self._reflector.label if self._reflector else "none")
        try:
            if isinstance(answer, BaseException):
                raise answer
            if wanted.purpose in _TEXT_AS:
                answer = [{_TEXT_AS[wanted.purpose]: answer}] if answer else []
            items = [item.model_dump(mode="json") if isinstance(item, BaseModel) else item for item in answer]
            return Proposal(items=masked(items, self._calls.secrets), **fields)
        except USER_CODE_ERRORS as error:
            return Proposal(error=masked(describe(error), self._calls.secrets), **fields)


async def _outcome(begun: Awaitable[Any] | Any) -> Any:
    try:
        return await begun if inspect.isawaitable(begun) else begun
    except USER_CODE_ERRORS as error:
        return error
