"""Why a group of rollouts was played, guided, gated and weighed as it was."""

import re
from typing import Any

from ...schemas.decisions import AdvantagesAssigned, BatchSelected, Decision, GateDecided, GuidanceChosen
from ..reports.pool import positioned_events
from ..reports.scope import Scope
from .commands import command
from .explanation import Explanation, Moment
from .wording import figure, gate_lines

_GROUP = re.compile(r"(\d{1,9})-(\d{4,9})")
_KINDS = (BatchSelected, GuidanceChosen, GateDecided, AdvantagesAssigned)


def moment(decision: Decision, action: str, told: str, evidence: dict[str, Any]) -> Moment:
    fields = decision.model_dump(include={"step", "actor", "basis", "cause", "reason"})
    return Moment(action=action, told=told, evidence=evidence, **fields)


def selection(batch: BatchSelected, slot: int, lead: str) -> Moment:
    """A sampler's evidence that is a list has an entry for each slot."""
    lists = (item for item in batch.evidence.items() if isinstance(item[1], list) and len(item[1]) == len(batch.tasks))
    own = {name: values[slot] for name, values in lists if values[slot] is not None}
    evidence = {"task": batch.tasks[slot], "path": batch.paths[slot], "probability": batch.probabilities[slot]} | own
    more = "".join(f", {name} {figure(v)}" for name, v in own.items())
    told = f"{lead}: {batch.paths[slot]}, with probability {figure(batch.probabilities[slot])}{more}"
    return moment(batch, "select", told, evidence)


def _guidance(chosen: GuidanceChosen, group: str) -> Moment | None:
    own = None if chosen.rollouts is None else [id_ for id_ in chosen.rollouts if id_.rpartition("-")[0] == group]
    if own == []:
        return None
    what = ", ".join(chosen.skills)
    if isinstance(chances := chosen.evidence.get("probabilities"), dict) and what in chances:
        what += f" (p = {figure(chances[what])})"
    audience = "all" if own is None else own[0] if len(own) == 1 else f"{len(own)} rollouts"
    told = f"{audience}: {'; '.join(filter(None, (what, chosen.cause)))}"
    return moment(
        chosen, "guide", told, {"rollouts": own, "skills": chosen.skills, "text": chosen.text} | chosen.evidence
    )


def _advantages(assigned: AdvantagesAssigned, group: str) -> Moment | None:
    rows = zip(assigned.rollouts, assigned.rewards, assigned.advantages, strict=True)
    if not (own := [row for row in rows if row[0].rpartition("-")[0] == group]):
        return None
    rollouts, rewards, advantages = map(list, zip(*own, strict=True))
    made_of = assigned.evidence.get("rewards", {})
    evidence = {"rollouts": rollouts, "rewards": rewards, "advantages": advantages}
    evidence["parts"] = [made_of.get(id_) for id_ in rollouts]
    told = f"rewards {' '.join(map(figure, rewards))}; advantages {' '.join(f'{value:.2f}' for value in advantages)}"
    return moment(assigned, "assign", told, evidence)


def _gate_evidence(gate: GateDecided) -> dict[str, Any]:
    return gate.evidence | {"weight": gate.weight, "memory": gate.context or None}


def _gating(gate: GateDecided) -> Moment:
    rewards = (
        f": {' '.join(map(figure, gate.evidence['rewards']))}" if isinstance(gate.evidence.get("rewards"), list) else ""
    )
    return moment(gate, gate.action, f"{gate.reason or gate.cause}{rewards}", _gate_evidence(gate))


def explain_group(scope: Scope, id_: str) -> Explanation | None:
    if (match := _GROUP.fullmatch(id_)) is None:
        return None
    step, slot = int(match[1]), int(match[2])
    events = [event for _, event in positioned_events(scope, _KINDS, lambda _: f"step = {step:d}")]
    slots = [(one, n) for one in events if isinstance(one, BatchSelected) for n in range(len(one.tasks))]
    if slot >= len(slots) or id_ != f"{step}-{slot:04d}":
        return None
    batch, index = slots[slot]
    gate = next((one for one in events if isinstance(one, GateDecided) and one.group == id_), None)
    moments = [
        selection(batch, index, batch.tasks[index]),
        *(_guidance(one, id_) for one in events if isinstance(one, GuidanceChosen)),
        gate and _gating(gate),
        *(_advantages(one, id_) for one in events if isinstance(one, AdvantagesAssigned)),
    ]
    is_decided = gate or any(isinstance(one, AdvantagesAssigned) for one in events)
    status = "undecided" if not is_decided else "dropped" if gate and gate.action == "drop" else "kept"
    is_empty = status == "kept" and moments[-1] is None and isinstance(events[-1], AdvantagesAssigned)
    how = f" by rule {gate.actor}: {gate.cause}" if gate else ": no gate looked at it" if is_decided else ""
    return Explanation(
        id=id_,
        kind="gate",
        run=scope.name,
        status=status,
        decisions=[one for one in moments if one],
        next=command("why", f"{id_}-0"),
        simulated=scope.run["simulated"],
        details=_gate_evidence(gate) if gate else {},
        headline=f"Group {id_}, of the task {batch.tasks[index]}, was {status} at step {step}{how}.",
        lines=(gate_lines(gate) if gate else []) + ["None of its rollouts had a reward, so none trained."] * is_empty,
    )
