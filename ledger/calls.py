"""Gets what a step lacks from the policy, the judges and the reflector, and turns their answers into facts."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from ..judges.panel import Panel
from ..plugins.worker import settled
from ..schemas.calls import Case, Episode, Finding, PairRequest, RefineRequest, RolloutRequest
from ..schemas.errors import USER_CODE_ERRORS, BadInput, describe
from ..schemas.facts import Diagnosis, Proposal, Rollout, Verdict
from ..schemas.secrets import masked, named_secrets
from ..schemas.settings import Settings
from ..schemas.validation import validated
from ..schemas.values import Split
from .plan import Plan
from .projections.state import RunState
from .rules.chance import derived_seed
from .rules.needs import WantedJudging, WantedProposal, WantedRollout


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

    def judge(self, wanted: Sequence[WantedJudging], rollouts: Mapping[str, Rollout]) -> list[Verdict | Diagnosis]:
        pool, reflector = self._state.pool, self._plan.reflector
        covered = {rubric.wording.origin or rubric.wording.id for rubric in pool.shared_rubrics()}
        candidates = [rubric for rubric in (reflector.candidates if reflector else ()) if rubric.id not in covered]
        cases = [
            Case(
                task=self._state.tasks[rollouts[one.rollout].task],
                rollout=rollouts[one.rollout],
                rubrics=[pool.wordings[key] for key in one.rubrics],
                diagnose=one.diagnose,
                candidates=candidates if one.diagnose else (),
            )
            for one in wanted
        ]
        return self._panel.judge(cases)

    def propose(self, wanted: WantedProposal, diagnoses: Sequence[Diagnosis]) -> Proposal:
        """A reflector's failure is a fact like any other, and the run goes on."""
        reflector = self._plan.reflector
        fields: dict[str, Any] = {"purpose": wanted.purpose, "subject": wanted.subject, "rollouts": wanted.rollouts}
        fields["author"] = reflector.label if reflector else "none"
        findings = {rollout: [] for rollout in wanted.rollouts}
        findings |= {diagnosis.rollout: [Finding(**item) for item in diagnosis.items] for diagnosis in diagnoses}
        try:
            return Proposal(items=masked(self._ask(wanted, findings), self._secrets), **fields)
        except USER_CODE_ERRORS as error:
            return Proposal(error=masked(describe(error), self._secrets), **fields)

    def _ask(self, wanted: WantedProposal, findings: Mapping[str, Sequence[Finding]]) -> list[Any]:
        pool, reflector = self._state.pool, self._plan.reflector
        if reflector is None:
            raise LookupError("the run was resumed without its reflector")
        if wanted.subject is None:
            request = PairRequest(findings, [rubric.wording for rubric in pool.shared_rubrics()], wanted.limit)
            items = settled(reflector.propose(request))
            return [item.model_dump(mode="json") if isinstance(item, BaseModel) else item for item in items]
        rubric = pool.rubrics[wanted.subject]
        text = settled(
            reflector.refine(RefineRequest(rubric.wording, pool.skills[rubric.skill or ""].wording, findings))
        )
        return [{"skill": text}] if text else []
