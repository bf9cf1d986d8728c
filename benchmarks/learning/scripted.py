"""`rubricdb train` on the lookup task, with a script wherever a recipe needs a model that can write.

SmolLM2-135M cannot write a rubric, a task, a skill or advice. The script knows two criteria, a list of names and one
skill. All else is real: the rules that pick among its proposals, the rollouts, the verdicts and the updates.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest.mock import patch

from rubricdb.cli.main import main
from rubricdb.schemas import Episode, Rollout, RolloutRequest, Rubric, Task
from rubricdb.schemas.calls import CoachRequest, CriteriaRequest
from rubricdb.trainers import config
from rubricdb.trainers.environments.lookup import Lookup
from rubricdb.trainers.training import Training

QUESTIONS = {"age": "How old is {}?", "height": "How tall is {}?", "weight": "How heavy is {}?"}
NAMES = ("Alan", "Beth", "Carl", "Dora", "Evan", "Faye", "Glen", "Hope")
NAMES += ("Ivan", "Joan", "Kurt", "Lois", "Neil", "Opal", "Ruth", "Seth")
SKILL = {"skill_name": "look_up", "key_insight": "Call the tool first.", "method": ["Call lookup(name).", "Answer."]}
ADVICE = "(Give only the number that the tool returned.)"


def _result(rollout: Rollout) -> str | None:
    """The value that the tool returned, if the rollout made the right call."""
    found = re.match(r"Result: (\d+)", rollout.messages[-2]["content"])
    return found[1] if found else None


CRITERIA: dict[str, Callable[[Rollout], bool]] = {
    "Calls lookup with the right name.": lambda rollout: _result(rollout) is not None,
    "Gives the tool's value, and no other.": lambda rollout: re.findall(r"\d+", rollout.answer) == [_result(rollout)],
}


def check(rollout: Rollout, rubric: Rubric) -> bool:
    """The judge."""
    return CRITERIA[rubric.criterion](rollout)


class Directory(Lookup):
    """The lookup task, for written questions too. Those come with no key or answer, so it makes them up."""

    async def reset(self, task: Task, seed: int) -> list[dict[str, Any]]:
        if task.parent:
            name = task.prompt.rstrip("?").split()[-1]
            task = task.model_copy(update={"answer": str(40 + seed % 40), "data": task.data | {"key": name}})
        return await super().reset(task, seed)


class ScriptedReflector:
    """Proposes the criteria on which the rollouts that it is shown differ, and always gives the same advice."""

    label = "scripted writer (no model)"
    candidates = ()

    def contrast(self, request: CriteriaRequest) -> list[dict[str, Any]]:
        differing = (text for text, is_met in CRITERIA.items() if len(set(map(is_met, request.rollouts))) > 1)
        return [{"criterion": text, "weight": 1} for text in differing]

    elicit = contrast

    def merge(self, request: CriteriaRequest) -> list[Any]:
        return list({item["criterion"]: item for item in request.criteria}.values())

    def coach(self, request: CoachRequest) -> str:
        return ADVICE


def written(request: RolloutRequest) -> dict[str, Any] | None:
    """The script's reply in the policy's place: a skill, or a task for the Solver's pool. None for all else."""
    if request.role == "writer":
        return SKILL
    _, is_for_the_pool, number = request.id.partition("-new-")
    if not is_for_the_pool:
        return None
    name = NAMES[int(number) // len(QUESTIONS) % len(NAMES)]
    return {"query": QUESTIONS[request.task.types[0]].format(name), "rubrics": list(CRITERIA)[1:]}


_roll_out = Training._roll_out


def roll_out(training: Training, requests: Sequence[RolloutRequest]) -> Iterator[tuple[RolloutRequest, Episode]]:
    for request in filter(written, requests):
        yield request, Episode(messages=[{"role": "assistant", "content": json.dumps(written(request))}])
    unscripted = [request for request in requests if not written(request)]
    if unscripted:
        yield from _roll_out(training, unscripted)


if __name__ == "__main__":
    with (
        patch.object(config, "reflector_of", lambda _, judges: ScriptedReflector() if judges else None),
        patch.object(Training, "_roll_out", roll_out),
    ):
        main()
