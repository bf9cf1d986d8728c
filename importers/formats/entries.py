"""The facts of one rollout, from what a format found in its record."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from ...schemas.facts import Fact, Rollout, Rubric, Task, Verdict
from ...schemas.scores import snapped
from ...schemas.secrets import api_keys_in, keys_quoted_in, without_keys
from ...schemas.validation import validated
from ...schemas.values import Outcome
from ..files.source import Source
from .faults import is_fault
from .fields import as_text, finite, from_text
from .ids import bounded
from .protocol import Entry


class Check(NamedTuple):
    """What a log says of one rollout on one rubric."""

    rubric: str
    outcome: Outcome
    reason: str | None = None
    score: float | None = None
    cause: str | None = None
    wording: Mapping[str, Any] | None = None  # The fields of its Rubric.


def from_score(source: Source, rubric: str, value: Any, reason: str | None = None) -> Check:
    """The check for a score, which passes at 1 or more. One that the user named a fault passes at 0."""
    score = finite(from_text(value))
    wording = {"weight": -1.0} if is_fault(source, rubric) else None
    if score is None:
        source.warn(
            "no score", f"{source.path}: some scores, such as for {rubric!r:.80}, are no number. They count as errors."
        )
        return Check(rubric, "error", reason, cause=f"the score is {as_text(value) or 'missing':.200}", wording=wording)
    if wording:
        score = 1 - abs(score)
    elif snapped(score) not in (0, 1):
        source.warn(
            "graded",
            f"{source.path}: some scores, such as for {rubric!r:.80}, are neither 0 nor 1. They pass at 1 or more.",
        )
    outcome = "pass" if snapped(score) >= 1 else "fail"
    return Check(rubric, outcome, reason, score if 0 <= score <= 1 else None, wording=wording)


def from_flag(rubric: str, passed: bool | None, reason: str | None, wording: Mapping[str, Any]) -> Check:
    if passed is None:
        return Check(rubric, "error", reason, cause="the log holds no grade", wording=wording)
    return Check(rubric, "pass" if passed else "fail", reason, wording=wording)


def voided(rubric: str) -> Check:
    """The check for a rollout that broke. Some tools score that as 0, which says nothing of the policy."""
    return Check(rubric, "error", cause="the rollout ended in an error")


def hide_keys(source: Source, record: Any) -> None:
    """Has the API keys in a record's settings masked wherever the import repeats them."""
    source.reading.secrets |= api_keys_in(record)


def warn_of_left_out(source: Source, place: str, record: Mapping[str, Any], kept: Container[str]) -> None:
    """Names the fields of a record that have a value and are not kept."""
    names = [name for name, value in record.items() if name not in kept and value not in (None, "", [], {})]
    new = [name for name in names if name not in source.reading.left_out]
    if new:
        source.reading.left_out.update(new)
        listing = ", ".join(f"{name!r:.80}" for name in new)
        source.warn(f"left out {listing}", f"{place}: these fields are left out, here and in later records: {listing}.")


def warn_of_missing(source: Source, found: int, stated: Any, noun: str) -> None:
    """Warns if a log holds fewer records than it says that it has."""
    if isinstance(stated, int) and found < stated:
        message = f"{source.path} holds {found:,} of its {stated:,} {noun}. Its figures here are of those alone."
        source.warn(f"missing from {source.path}", message)


def warn_of_shared_prompt(source: Source, place: str, step: int) -> None:
    source.warn(
        "shared prompt",
        f"{place}: two groups of step {step} have the same prompt, and no field tells their tasks apart. "
        "Such groups count as one task, also in pass@k.",
    )


def _given(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that have a value. One that is left out cannot differ from what an earlier import recorded."""
    return {name: value for name, value in fields.items() if value or isinstance(value, int | float)}


def entry(
    source: Source, place: str, task: Mapping[str, Any], checks: Iterable[Check] = (), *, judge: str = "", **fields: Any
) -> Entry:
    """The facts of one rollout: its task, its checks' rubrics and verdicts, and itself, from `fields`.

    It is an evaluation unless `fields` give another split.
    """
    # A server's tool, as of MCP, is defined with its address and headers.
    served = [tool for tool in fields.get("tools") or () if "function" not in tool]
    for stored in (task.get("data"), fields.get("details"), *served):
        hide_keys(source, stored)
    source.reading.secrets |= keys_quoted_in(fields.get("error") or "")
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
        if rubric != name:
            source.warn("same name", f"{place} names {name!r:.80} twice. Such rubrics are numbered by their order.")
        if check.wording:
            facts.append(validated(Rubric, _given(check.wording) | {"id": rubric}, place))
        opinion = _given({"outcome": check.outcome, "score": check.score, "reason": check.reason, "cause": check.cause})
        about = {"rollout": rollout.id, "rubric": rubric, "judge": judge, "split": rollout.split}
        facts.append(validated(Verdict, about | opinion, place))
    return Entry(place, facts)
