"""Gets what a step lacks from the policy, the judges and the reflector, and turns their answers into facts."""

import inspect
import os
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from ..judges.llm.transcript import task_text
from ..judges.panel import Judged, Panel, placed_call
from ..plugins.worker import all_settled, settled
from ..schemas.calls import Case, Episode, Failure, Finding, Notes, PairRequest, RefineRequest, RolloutRequest, Summary
from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe
from ..schemas.facts import Diagnosis, ModelCall, Proposal, Rollout, Task
from ..schemas.secrets import masked, named_secrets
from ..schemas.settings import Settings
from ..schemas.validation import validated
from ..schemas.values import Split
from .plan import Plan
from .projections.state import RunState
from .rules.chance import derived_seed
from .rules.needs import WantedJudging, WantedProposal, WantedRollout

_LONGEST_TASK_SUMMARY = 240


class Reflection(NamedTuple):
    """A proposal that a step wants, with what the log holds on its rollouts."""

    wanted: WantedProposal
    diagnoses: Sequence[Diagnosis]
    reasons: Mapping[str, str]


class Calls:
    def __init__(self, plan: Plan, state: RunState) -> None:
        self._plan = plan
        self._state = state
        self._secrets = named_secrets(plan.settings.model_dump(mode="json"), os.environ)
        self._panel = Panel(plan.judges, self._secrets)

    def roll_out(self, wanted: Sequence[WantedRollout], step: int, split: Split, settings: Settings) -> list[Rollout]:
        def seed(id_: str) -> int:
            # Every evaluation draws the same numbers, so that two differ by the weights alone.
            return derived_seed(settings.seed, id_.replace(f"eval-{step}-", "eval-"))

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
            )
            for one in wanted
        ]
        answers = settled(self._plan.policy(requests))
        if not isinstance(answers, Sequence) or len(answers) != len(requests):
            raise BadInput(f"The policy should return a list of {len(requests)} episodes, one for each request.")
        model = settings.model.name if settings.model else "simulated" if settings.simulator else None
        common = {"run": self._state.run, "branch": self._state.lineage.branch, "step": step, "split": split}
        common |= {"policy": model, "policy_version": self._state.policy_version}
        return [self._rollout(one, answer, common) for one, answer in zip(wanted, answers, strict=True)]

    def _rollout(self, wanted: WantedRollout, answer: Any, common: dict[str, Any]) -> Rollout:
        fields = dict(validated(Episode, answer, f"The policy's episode for {wanted.id}"))
        fields |= {name: masked(fields[name], self._secrets) for name in ("messages", "error")}
        if shown := wanted.guidance:
            fields |= {
                "arm": "guided",
                "skills": shown.skills,
                "skill_versions": shown.skill_versions,
                "guidance": shown.text,
            }
        return Rollout(id=wanted.id, task=wanted.task, group=wanted.group, **common, **fields)

    def judge(self, wanted: Sequence[WantedJudging], rollouts: Mapping[str, Rollout]) -> list[Judged]:
        pool, reflector = self._state.pool, self._plan.reflector
        shared = [rubric.wording for rubric in pool.shared_rubrics()]
        covered = {rubric.origin or rubric.id for rubric in shared}
        candidates = [rubric for rubric in (reflector.candidates if reflector else ()) if rubric.id not in covered]
        cases = [
            Case(
                task=self._state.tasks[rollouts[one.rollout].task],
                rollout=rollouts[one.rollout],
                rubrics=[pool.wordings[key] for key in one.rubrics],
                diagnose=one.diagnose,
                candidates=candidates if one.diagnose else (),
                pool=shared,
            )
            for one in wanted
        ]
        return self._panel.judge(cases)

    def type_tasks(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, list[ModelCall], str | None]]:
        """Each task as it is to be recorded again, the calls that it took, and why they failed if they did."""
        typer = self._plan.typer
        assert typer is not None
        for task, (types, error, calls) in zip(tasks, typer.type_tasks(tasks), strict=True):
            typed = task.model_copy(update={"types": list(types), "typed_by": typer.label, "run": "", "time": None})
            placed = [placed_call(call, {"subject": task.id}, self._secrets) for call in calls]
            yield typed, placed, masked(error, self._secrets)

    def propose(self, reflections: Sequence[Reflection]) -> list[Proposal | ModelCall]:
        """A reflector's failure is a fact like any other, and the run goes on."""
        notes = [Notes() for _ in reflections]
        # A plain function answers here, in the caller's thread. An async one only gets ready.
        begun = [self._begin(reflection, own) for reflection, own in zip(reflections, notes, strict=True)]
        events: list[Proposal | ModelCall] = []
        for (wanted, *_), own, answer in zip(reflections, notes, all_settled(map(_outcome, begun)), strict=True):
            events.append(self._proposal(wanted, own, answer))
            events += [placed_call(call, {"subject": wanted.subject}, self._secrets) for call in own.calls]
        return events

    def _begin(self, reflection: Reflection, notes: Notes) -> Any:
        (wanted, diagnoses, reasons), state, reflector = reflection, self._state, self._plan.reflector
        if reflector is None:
            return LookupError("the run was resumed without its reflector")
        findings: dict[str, list[Finding]] = {rollout: [] for rollout in wanted.rollouts}
        findings |= {diagnosis.rollout: [Finding(**item) for item in diagnosis.items] for diagnosis in diagnoses}
        window = [state.attempts(step) for step in range(state.window_start, state.finished_steps + 2)]
        attempts = {id_: made[id_] for made in window for id_ in findings if id_ in made}
        try:
            if wanted.subject is None:
                pool = [rubric.wording for rubric in state.pool.shared_rubrics()]
                summaries = {id_: self._summary(one.task, one.skills) for id_, one in attempts.items()}
                return reflector.propose(PairRequest(findings, pool, wanted.limit, summaries, notes))
            rubric = state.pool.rubrics[wanted.subject]
            skill = state.pool.skills[rubric.skill or ""].wording
            outcomes = {id_: Failure(one.reward, reasons.get(id_)) for id_, one in attempts.items()}
            return reflector.refine(RefineRequest(rubric.wording, skill, findings, outcomes, notes))
        except USER_CODE_ERRORS as error:
            return error

    def _summary(self, task_id: str, skills: Sequence[str]) -> Summary:
        task = self._state.tasks[task_id]
        return Summary(task_text(task, _LONGEST_TASK_SUMMARY), task.types, skills)

    def _proposal(self, wanted: WantedProposal, notes: Notes, answer: Any) -> Proposal:
        fields: dict[str, Any] = {"purpose": wanted.purpose, "subject": wanted.subject}
        fields["rollouts"] = [id_ for id_ in wanted.rollouts if id_ not in notes.unread]
        fields["author"] = self._plan.reflector.label if self._plan.reflector else "none"
        try:
            if isinstance(answer, BaseException):
                raise answer
            given = answer if wanted.subject is None else [{"skill": answer}] * bool(answer)
            items = [item.model_dump(mode="json") if isinstance(item, BaseModel) else item for item in given]
            return Proposal(items=masked(items, self._secrets), **fields)
        except USER_CODE_ERRORS as error:
            return Proposal(error=masked(describe(error), self._secrets), **fields)


async def _outcome(begun: Awaitable[Any] | Any) -> Any:
    try:
        return await begun if inspect.isawaitable(begun) else begun
    except USER_CODE_ERRORS as error:
        return error
