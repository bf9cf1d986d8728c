"""`train --check`: one rollout, and one call to each judge. Nothing of it is recorded."""

import os
from collections.abc import Callable
from dataclasses import replace

from ..judges.llm.judge import LlmJudge
from ..judges.panel import Panel
from ..ledger.orchestrator.episodes import one_episode
from ..ledger.orchestrator.plan import Plan
from ..ledger.reports.figures import counted
from ..ledger.rules.parts import Parts
from ..ledger.rules.randomness import derived_seed
from ..schemas.calls import Case, Judge, RolloutRequest
from ..schemas.errors import RunStopped
from ..schemas.facts import Diagnosis, Rollout, Rubric, Task, Verdict
from ..schemas.secrets import masked, named_secrets
from ..schemas.values import Role

_ANY_RUBRIC = Rubric(id="answers-the-task", criterion="The last reply is about what the task asked.")


def _failed(cause: str) -> RunStopped:
    return RunStopped(f"The check failed, and nothing was recorded: {cause}")


def _rollout(plan: Plan, task: Task, secrets: list[str], tell: Callable[[str], None], role: Role = "policy") -> Rollout:
    seed = derived_seed(plan.settings.seed, "check")
    request = RolloutRequest("check", task, 0, "probe", seed, seed, "", plan.settings.rollout, role)
    episode = one_episode(plan.policy, request)
    if episode.error or (episode.reward is None and "task reward" in Parts(plan.settings).requirements):
        cause = masked(episode.error, secrets) or "the environment ended it with no reward"
        raise _failed(f"in a rollout of the task {task.id!r}, {cause}.")
    fields = dict(episode) | {"messages": masked(episode.messages, secrets)}
    rollout = Rollout(id="check", task=task.id, split="probe", **fields)
    turns = sum(message["role"] == "assistant" for message in rollout.messages)
    reward = "no reward of its own" if rollout.reward is None else f"reward {rollout.reward:g}"
    about = f"{reward}, {counted(turns, 'turn')}, {rollout.generated_tokens} tokens"
    if rollout.truncated:
        about += ", and was cut off"
    tell(f"check: a rollout of {task.id} has {about}")
    return rollout


def _try_judge(name: str, judge: Judge, case: Case, secrets: list[str], tell: Callable[[str], None]) -> set[str]:
    """Asks one judge about the case, and returns the rubrics that it gave a verdict on."""
    answers = Panel({name: judge}, secrets).judge([case])
    verdicts = [answer for answer in answers if isinstance(answer, Verdict) and answer.judge == name]
    errors = [f"on {verdict.rubric!r}: {verdict.cause}" for verdict in verdicts if verdict.outcome == "error"]
    errors += [f"to diagnose: {answer.error}" for answer in answers if isinstance(answer, Diagnosis) and answer.error]
    if errors:
        raise _failed(f"the judge {name!r} failed {errors[0]}.")
    said = ", ".join(f"{verdict.rubric} {verdict.outcome}" for verdict in verdicts[:5])
    tell(f"check: the judge {name} gave {said or 'no verdict, having no rubric of its own to try'}")
    return {verdict.rubric for verdict in verdicts}


def dry_run(plan: Plan, tell: Callable[[str], None]) -> None:
    secrets = named_secrets(plan.settings.model_dump(mode="json"), os.environ)
    task = next(iter(plan.tasks.tasks.values()))
    for brief in plan.briefs()[:1]:
        _rollout(plan, brief, secrets, tell, "generator")
    rubrics = [pair.as_rubric() for pair in plan.pairs if pair.task in (None, task.id) and not pair.call]
    candidates = plan.reflector.candidates if plan.reflector else ()
    diagnose = plan.reflector is not None and Parts(plan.settings).lifecycle.reads_diagnoses
    case = Case(task, _rollout(plan, task, secrets, tell), rubrics, diagnose, candidates, style=plan.settings.judging)
    judged: set[str] = set()
    for name, judge in plan.judges.items():
        own = replace(case, rubrics=[_ANY_RUBRIC]) if isinstance(judge, LlmJudge) and not rubrics else case
        judged |= _try_judge(name, judge, own, secrets, tell)
    left = [rubric.id for rubric in rubrics if rubric.id not in judged]
    if plan.judges and left:
        raise _failed(f"no judge takes the rubric {left[0]!r}.")
