"""A Generator of three numbers: how often it explores, keeps to the form, and asks for much."""

import numpy as np

from ...ledger.orchestrator.batch import Batch
from ...schemas.calls import Episode, RolloutRequest
from ...schemas.values import to_json
from .learning import LARGEST_MOVE, credit_for, sigmoid
from .world import World, opening, tool_use

ADVICE = "Search first, and keep to the form."
_HELP_OF_ADVICE = np.array([1.0, 1.0, 0.0])
_DISTILLING_RATE = 0.1
_TOPICS = 200  # Few enough that it repeats itself.
_MUCH = "in depth"


class SimulatedGenerator:
    def __init__(self, world: World) -> None:
        self._world = world
        self.habits = np.array([0.5, 1.0, 0.0])

    def write(self, request: RolloutRequest, like: str, random: np.random.Generator) -> Episode:
        advised = _HELP_OF_ADVICE * (ADVICE in request.guidance)
        explores, keeps_form, asks_much = random.random(3) < sigmoid(self.habits + advised)
        world = self._world
        kind = request.task.types[0]
        easiest = sorted(world.early(like), key=lambda pair: -world.habit[world.index[pair.id]])
        written = {
            "query": f"Simulated task: {kind}, topic {random.integers(_TOPICS)}, {_MUCH if asks_much else 'briefly'}.",
            "rubrics": [pair.criterion for pair in easiest[: 6 if asks_much else 3]],
            "expected_tools": [{"name": "search", "arguments": {"query": kind}}],
        }
        messages = [*opening(request), *(tool_use(kind) if explores else ())]
        reply = to_json(written) if keeps_form else written["query"]
        return Episode(messages=[*messages, {"role": "assistant", "content": reply}])

    def learn(self, batch: Batch, lr: float) -> None:
        rollouts = [sample.rollout for sample in batch]
        choices = [[one.messages[-2]["role"] == "tool", one.answer[0] == "{", _MUCH in one.answer] for one in rollouts]
        taught = sum(sample.lesson.weight for sample in batch if sample.lesson) / len(batch)
        moves = credit_for(np.array(choices, dtype=float), batch) + _DISTILLING_RATE * taught * _HELP_OF_ADVICE
        self.habits = np.round(self.habits + np.clip(lr * moves, -LARGEST_MOVE, LARGEST_MOVE), 9)
