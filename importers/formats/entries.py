"""The facts of one rollout, from what a format found in its record."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ...schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ...schemas.secrets import api_keys_in, without_keys
from ...schemas.validation import validated
from ..files.source import Source
from .checks import Check
from .fields import finite
from .ids import bounded
from .protocol import Entry


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A field that is left out cannot differ from what an earlier import recorded."""
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float)}


def entry(
    source: Source, place: str, task: Mapping[str, Any], checks: Iterable[Check] = (), *, judge: str = "", **fields: Any
) -> Entry:
    """`fields` are the rollout's. It is an evaluation unless they say otherwise."""
    source.reading.secrets |= api_keys_in(task.get("data"))
    own_task = validated(Task, _given(task) | {"id": bounded(task["id"])}, place)
    if fields.get("reward") is not None and finite(fields["reward"]) is None:
        fields |= {"reward": None, "error": fields.get("error") or f"the reward is {fields['reward']}"}
    if fields.get("error"):
        fields["error"] = without_keys(fields["error"])
        source.warn("errors", f"{place}: this rollout ended in an error. Such rollouts have no reward, not 0.")
    fields = {"split": "eval"} | _given(fields) | {"id": bounded(fields["id"]), "task": own_task.id}
    rollout = validated(Rollout, fields, place)
    # The first wording of a task is kept, and a rollout that broke early may know none.
    facts: list[Fact] = [own_task, rollout] if own_task.prompt or own_task.answer else [rollout]
    seen: Counter[str] = Counter()
    for check in checks:
        rubric = name = bounded(check.rubric)
        while seen[rubric]:
            seen[name] += 1
            rubric = f"{name}#{seen[name]}"
        seen[rubric] = 1
        if check.wording:
            facts.append(validated(Rubric, _given(check.wording) | {"id": rubric}, place))
        opinion = _given({"outcome": check.outcome, "score": check.score, "reason": check.reason, "cause": check.cause})
        about = {"rollout": rollout.id, "rubric": rubric, "judge": judge, "split": rollout.split}
        facts.append(validated(Verdict, about | opinion, place))
    return Entry(place, facts)
