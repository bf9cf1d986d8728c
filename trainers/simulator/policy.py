"""A policy of a few dozen numbers: a habit for each behaviour, and a competence at solving tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ledger.orchestrator.batch import Batch
from ...schemas.calls import Episode, RolloutRequest, ScoreRequest
from ...schemas.values import to_json
from .generator import SimulatedGenerator
from .learning import LARGEST_MOVE, credit_for, sigmoid
from .world import Transcript, World, as_card, opening, tool_use

SOLVED, UNSOLVED = "Solved.", "Not solved."
_SKILL_HELP = 0.9  # In log-odds, and a third as much again for each refinement.
_HABITS_MATTER = 2.0
_FORGETTING = 0.002
_COMPETENCE_RATE = 0.006
_DISTILLING_RATE = 0.1
_TEACHERS_LEAD = 0.3
_USES_THE_TOOL = 0.9


class SimulatedPolicy:
    """The simulator's policy. It learns from advantages and lessons alone, never from a reward or a verdict."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._ids = np.array(list(world.index))
        self._generator = SimulatedGenerator(world)
        self.learnt = np.zeros(len(world.pairs))
        self.competence = 0.0

    def state(self) -> dict[str, Any]:
        return {"learnt": self.learnt.tolist(), "competence": self.competence, "generator": self._generator.habits}

    def load(self, state: Mapping[str, Any]) -> None:
        self.learnt = np.array(state["learnt"])
        self.competence = state["competence"]
        self._generator.habits = np.array(state["generator"])

    def __call__(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        helps = {guidance: self._help(guidance) for guidance in {request.guidance for request in requests}}
        return [self._answer(request, helps[request.guidance]) for request in requests]

    def score(self, requests: Sequence[ScoreRequest]) -> list[list[list[float]]]:
        """One log-probability for each skill: the more the task strains its behaviour, the likelier it is."""
        strains = (self._world.strain.get(request.task.id, 0 * self.learnt) for request in requests)
        return [
            [[min(0.0, round(4 * float(strain[self._help(text).argmax()]) - 6, 9))] for text in request.texts]
            for request, strain in zip(requests, strains, strict=True)
        ]

    def _help(self, guidance: str) -> np.ndarray:
        """How much this guidance adds to the log-odds of each behaviour."""
        pairs = self._world.pairs if guidance else ()
        helps = np.zeros(len(self._ids))
        for index, pair in enumerate(pairs):
            wordings = [(0, pair.criterion), *enumerate([pair.skill, *pair.refinements])]
            helps[index] = sum(_SKILL_HELP * (1 + n / 3) for n, text in wordings if text in guidance)
        return helps

    def _answer(self, request: RolloutRequest, help_: np.ndarray) -> Episode:
        random = np.random.default_rng(request.seed)
        if request.role == "writer":
            card = as_card(self._world.pairs[random.integers(len(self._ids))])
            return Episode(messages=[{"role": "assistant", "content": to_json(card)}])
        task = self._world.model_for(request.task)
        if task is None:  # A step that was open when tasks were taken away.
            return Episode(error="the task is no longer in the simulated world")
        if request.role == "generator":
            return self._generator.write(request, task, random)
        return self._solve(request, task, help_, random)

    def _solve(self, request: RolloutRequest, task: str, help_: np.ndarray, random: np.random.Generator) -> Episode:
        world = self._world
        draws = random.random(len(self._ids) + 3)
        learnt, competence = (0.0, 0.0) if request.role == "initial" else (self.learnt, self.competence)
        arises = world.calls_for[task] & (world.arises_at <= competence)
        does = draws[1:-2] < world.ceiling * sigmoid(world.habit + learnt + help_ - world.strain[task])
        diligence = does[arises].mean() - 0.5 if arises.any() else 0.0
        solved = draws[0] < sigmoid(competence + _HABITS_MATTER * diligence - world.difficulty[task])
        transcript = Transcript(self._ids[arises & does].tolist(), self._ids[arises & ~does].tolist())
        messages = opening(request)
        if request.task.parent and draws[-2] < _USES_THE_TOOL:
            messages += tool_use(request.task.types[0])
        messages.append({"role": "assistant", "content": transcript.text()})
        messages.append({"role": "assistant", "content": SOLVED if solved else UNSOLVED})
        tokens = 1 + int(request.settings.max_tokens * draws[-1] ** 2)
        return Episode(messages=messages, reward=float(solved), generated_tokens=tokens)

    def learn(self, batch: Batch, lr: float) -> None:
        if not batch.samples:
            return
        if batch.role == "generator":
            return self._generator.learn(batch, lr)
        choices = np.zeros((len(batch), len(self._ids) + 1))
        for row, sample in zip(choices, batch, strict=True):
            row[[self._world.index[behaviour] for behaviour in Transcript.of(sample.rollout).did]] = 1
            row[-1] = sample.rollout.answer == SOLVED
        credit = credit_for(choices, batch)
        moves = np.clip(lr * self._world.ease * (credit[:-1] + self._taught(batch)), -LARGEST_MOVE, LARGEST_MOVE)
        # Rounded, so that a resumed run does not hang on the last bit of a linear solver.
        self.learnt = np.round(self.learnt * (1 - _FORGETTING) + moves, 9)
        self.competence = round(self.competence + lr * _COMPETENCE_RATE * float(credit[-1]), 9)

    def _taught(self, batch: Batch) -> Any:
        """The pull of distillation on each habit: a little towards what the teacher, with its context, would do."""
        lessons = Counter(sample.lesson for sample in batch if sample.lesson)
        lead = _TEACHERS_LEAD if batch.settings.teacher else 0.0
        pull = sum(count * lesson.weight * (lead + self._help(lesson.context)) for lesson, count in lessons.items())
        return _DISTILLING_RATE * pull / len(batch)
