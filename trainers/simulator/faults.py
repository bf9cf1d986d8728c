"""Faults that `simulate --plant` puts into a run, so that each of `audit`'s warnings can be seen.

Most are rubrics whose verdicts follow a script. The script goes by the lifecycle's windows, counted from 0.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from ...ledger.run import Run
from ...schemas.calls import Assessment, Case, Episode, Judge, Judgement, Policy, RolloutRequest
from ...schemas.errors import BadInput
from ...schemas.facts import Rollout, Verdict
from ...schemas.pair import Pair
from ...schemas.settings import Fault, Settings
from .judge import OUTAGE
from .policy import SOLVED, UNSOLVED, SimulatedPolicy

JUDGE = "simulated"
WATCHED_SHARE = 0.25
_NEED_RETIREMENTS = ("thin-evidence", "retired-under-guidance", "late-verdicts", "relapse", "collapse")
_DEFAULT_WINDOW = 10
_ERROR_RATE = 0.4
_LOST_REWARD = 0.9

Script = Callable[[Rollout], bool | None]


class Faults:
    """Wraps the sound policy and judge, so that they show the run's planted faults."""

    def __init__(self, settings: Settings) -> None:
        assert settings.simulator is not None
        self._settings = settings
        self._kinds = settings.simulator.faults
        self._every: int = getattr(settings.lifecycle, "every", _DEFAULT_WINDOW)
        needy = [kind for kind in self._kinds if kind in _NEED_RETIREMENTS]
        if needy and not settings.lifecycle.reviews_pass_rates:
            raise BadInput(f"The fault {needy[0]!r} is one of ARISE's lifecycle, and this run has another.")
        self._scripts = {id_: script for kind in self._kinds for id_, script in self._scripts_of(kind).items()}
        self._is_late_due = "late-verdicts" in self._kinds

    def _window(self, step: int) -> int:
        return (step - 1) // self._every

    def _draw(self, rollout: str, purpose: str) -> float:
        return Random(f"{self._settings.seed}/{rollout}/{purpose}").random()

    def _scripts_of(self, kind: Fault) -> dict[str, Script]:
        def chance(by_window: Sequence[float]) -> Script:
            return lambda one: self._draw(one.id, kind) < by_window[min(self._window(one.step), len(by_window) - 1)]

        def calls_the_tool(one: Rollout) -> bool:
            is_lapse = one.step == 1 and one.id.endswith("-0000-0")
            return self._window(one.step) < 2 and not is_lapse

        def answers_well(one: Rollout) -> bool | None:
            return chance([0.5])(one) if calls_the_tool(one) else None

        name = f"planted-{kind}"
        median_tokens = self._settings.rollout.max_tokens / 4
        scripts: dict[Fault, dict[str, Script]] = {
            "thin-evidence": {name: lambda one: (one.step % self._every == 0 and one.id[-7:-1] == "-0000-") or None},
            "retired-under-guidance": {name: lambda one: f"{name}/skill" in one.skills},
            "late-verdicts": {name: chance([1])},
            "relapse": {name: chance([1, 0.3])},
            "reward-falls": {name: chance([0.35, 0.6, 0.8])},
            "tracks-length": {name: lambda one: (one.generated_tokens or 0) > median_tokens},
            "always-agree": {name: chance([0.5]), f"{name}-too": chance([0.5])},
            "never-applies": {name: lambda one: None},
            "stops-applying": {name: lambda one: None if self._window(one.step) else chance([0.5])(one)},
            "collapse": {name: calls_the_tool, f"{name}-answer": answers_well},
            # Something to judge from the first step on, when ARISE's own pool is still empty.
            "judge-changed": {"planted-steady": chance([0.5])},
            "judge-errors": {"planted-steady": chance([0.5])},
        }
        return scripts.get(kind, {})

    @property
    def rubrics(self) -> list[Pair]:
        guided = {"planted-retired-under-guidance": "Do what was planted."}
        return [
            Pair(id=id_, criterion=f"Follows the script {id_}.", skill=guided.get(id_, "")) for id_ in self._scripts
        ]

    def policy(self, sound: SimulatedPolicy) -> Policy:
        def spoilt(requests: Sequence[RolloutRequest]) -> list[Episode]:
            return list(map(self._spoilt, requests, sound(requests)))

        return spoilt if "reward-falls" in self._kinds else sound

    def _spoilt(self, request: RolloutRequest, episode: Episode) -> Episode:
        lost = _LOST_REWARD * min(self._window(request.step), 2) / 2
        if episode.reward and episode.messages[-1]["content"] == SOLVED and self._draw(request.id, "reward") < lost:
            messages = [*episode.messages[:-1], {"role": "assistant", "content": UNSOLVED}]
            return episode.model_copy(update={"reward": 0.0, "messages": messages})
        return episode

    def judge(self, sound: Judge) -> Judge:
        return _FaultyJudge(self, sound) if self._kinds else sound

    def fingerprint(self, sound: str, step: int) -> str:
        return f"{sound}-2" if "judge-changed" in self._kinds and self._window(step) >= 2 else sound

    def assessment(self, case: Case, sound: Assessment) -> Assessment:
        rollout = case.rollout
        judgements = dict(sound.judgements)
        is_down = "judge-errors" in self._kinds and self._window(rollout.step) == 1
        if is_down and self._draw(rollout.id, "outage") < _ERROR_RATE:
            return Assessment(dict.fromkeys(judgements, OUTAGE), (), OUTAGE.reason)
        if "broken-judge" in self._kinds and 4 * self._every <= rollout.step <= 6 * self._every:
            judgements = {id_: Judgement("pass") if one.outcome == "fail" else one for id_, one in judgements.items()}
        for id_ in judgements.keys() & self._scripts.keys():
            verdict = self._scripts[id_](rollout)
            judgements[id_] = Judgement("not_applicable" if verdict is None else "pass" if verdict else "fail")
        return replace(sound, judgements=judgements)

    def after_step(self, run: Run, step: int) -> None:
        """Records late verdicts on the first window, once it has closed. This is idempotent, for a resumed run."""
        if self._is_late_due and step >= self._every:
            self._is_late_due = False
            rubric = "planted-late-verdicts"
            judged = run.rollouts(rubric, steps=(1, self._every))[::2]
            late = {"rubric": rubric, "outcome": "fail", "judge": JUDGE, "reason": "On a second look."}
            run.record(verdicts=[Verdict.model_validate(late | {"rollout": row["id"]}) for row in judged])
            run.flush()


class _FaultyJudge:
    def __init__(self, faults: Faults, sound: Judge) -> None:
        self._faults = faults
        self._sound = sound
        self.fingerprint = sound.fingerprint

    def assess(self, cases: Sequence[Case]) -> list[Assessment]:
        self.fingerprint = self._faults.fingerprint(self._sound.fingerprint, cases[0].rollout.step)
        return list(map(self._faults.assessment, cases, self._sound.assess(cases)))
