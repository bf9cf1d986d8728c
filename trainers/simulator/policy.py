"""A policy of a few dozen numbers: a habit for each behaviour, and a competence at solving tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ledger.batch import Batch
from ...schemas.calls import Episode, RolloutRequest
from .world import Transcript, World

_SKILL_HELP = 0.9  # In log-odds, and a third as much again for each refinement.
_HABITS_MATTER = 2.0
_FORGETTING = 0.002
_RIDGE = 0.15
_LARGEST_MOVE = 0.3
_COMPETENCE_RATE = 0.006


def _sigmoid(log_odds: Any) -> Any:
    return 1 / (1 + np.exp(-np.clip(log_odds, -30, 30)))


class SimulatedPolicy:
    """It learns from advantages alone: it never sees a reward, a verdict or a decision."""

    def __init__(self, world: World) -> None:
        self._world = world
        self._ids = np.array(list(world.index))
        self.learnt = np.zeros(len(world.pairs))
        self.competence = 0.0

    def state(self) -> dict[str, Any]:
        return {"learnt": self.learnt.tolist(), "competence": self.competence}

    def load(self, state: Mapping[str, Any]) -> None:
        self.learnt, self.competence = np.array(state["learnt"]), state["competence"]

    def __call__(self, requests: Sequence[RolloutRequest]) -> list[Episode]:
        helps = {guidance: self._help(guidance) for guidance in {request.guidance for request in requests}}
        return [self._roll_out(request, helps[request.guidance]) for request in requests]

    def _help(self, guidance: str) -> np.ndarray:
        wordings = (enumerate([pair.skill, *pair.refinements]) for pair in self._world.pairs)
        return np.array([sum(_SKILL_HELP * (1 + n / 3) for n, text in own if text in guidance) for own in wordings])

    def _roll_out(self, request: RolloutRequest, help_: np.ndarray) -> Episode:
        world, task = self._world, request.task.id
        if task not in world.calls_for:  # A step that was open when the number of tasks was lowered.
            return Episode(error="the task is no longer in the simulated world")
        draws = np.random.default_rng(request.seed).random(len(self._ids) + 1)
        arises = world.calls_for[task] & (world.arises_at <= self.competence)
        does = draws[1:] < world.ceiling * _sigmoid(world.habit + self.learnt + help_ - world.strain[task])
        diligence = does[arises].mean() - 0.5 if arises.any() else 0.0
        solved = draws[0] < _sigmoid(self.competence + _HABITS_MATTER * diligence - world.difficulty[task])
        transcript = Transcript(self._ids[arises & does].tolist(), self._ids[arises & ~does].tolist())
        messages = [{"role": "system", "content": request.guidance}] if request.guidance else []
        messages.append({"role": "user", "content": request.task.prompt})
        messages.append({"role": "assistant", "content": transcript.text()})
        messages.append({"role": "assistant", "content": "Solved." if solved else "Not solved."})
        return Episode(messages=messages, reward=float(solved))

    def learn(self, batch: Batch, lr: float) -> None:
        """A natural-gradient step: regress the advantages on what each rollout did differently from its group."""
        if not batch.samples:
            return
        choices = np.zeros((len(batch), len(self._ids) + 1))
        for row, sample in zip(choices, batch, strict=True):
            did = Transcript.parse(sample.rollout.messages[-2]["content"]).did
            row[[self._world.index[behaviour] for behaviour in did]] = 1
            row[-1] = sample.rollout.answer == "Solved."
        groups = np.array([sample.rollout.group for sample in batch])
        for group in np.unique(groups):
            choices[groups == group] -= choices[groups == group].mean(axis=0)
        advantages = np.array([sample.advantage for sample in batch])
        ridge = _RIDGE * np.sqrt(len(batch)) * np.eye(choices.shape[1])
        credit = np.linalg.solve(choices.T @ choices + ridge, choices.T @ advantages)
        moves = np.clip(lr * self._world.ease * credit[:-1], -_LARGEST_MOVE, _LARGEST_MOVE)
        # Rounded, so that a resumed run does not hang on the last bit of a linear solver.
        self.learnt = np.round(self.learnt * (1 - _FORGETTING) + moves, 9)
        self.competence = round(self.competence + lr * _COMPETENCE_RATE * float(credit[-1]), 9)
