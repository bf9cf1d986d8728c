"""Why a group of rollouts was played, guided, gated and weighed as it was."""

import re
from typing import Any

from ...schemas.decisions import AS_OF, AdvantagesAssigned, BatchSelected, Decision, GateDecided, GuidanceChosen
from ..reports.pool import positioned_events
from ..reports.scope import Scope
from .commands import command
from .explanation import DecisionEntry, Explanation
from .wording import figure, gate_lines

_GROUP = re.compile(r"(\d{1,9})-(\d{4,9})")
_KINDS = (BatchSelected, GuidanceChosen, GateDecided, AdvantagesAssigned)


def entry(decision: Decision, action: str, description: str, evidence: dict[str, Any]) -> DecisionEntry:
    """A decision on a whole batch or group, as it bears on one subject."""
    fields = decision.model_dump(include={"step", "actor", "basis", "cause", "reason"})
    return DecisionEntry(action=action, description=description, evidence=evidence, **fields)


def selection(batch: BatchSelected, slot: int, lead: str) -> DecisionEntry:
    """Why the sampler picked the task in one slot. Evidence that is a list has an entry for each slot."""
    lists = (item for item in batch.evidence.items() if isinstance(item[1], list) and len(item[1]) == len(batch.tasks))
    own = {name: values[slot] for name, values in lists if values[slot] is not None}
    evidence = {"task": batch.tasks[slot], "path": batch.paths[slot], "probability": batch.probabilities[slot]} | own
    if AS_OF in batch.evidence:
        evidence[AS_OF] = batch.evidence[AS_OF]
        lead += f", ahead, as of the end of step {batch.evidence[AS_OF]}"
    more = "".join(f", {name} {figure(v)}" for name, v in own.items())
    description = f"{lead}: {batch.paths[slot]}, with probability {figure(batch.probabilities[slot])}{more}"
    return entry(batch, "select", description, evidence)


def _guidance(chosen: GuidanceChosen, group: str) -> DecisionEntry | None:
    own = None if chosen.rollouts is None else [id_ for id_ in chosen.rollouts if id_.rpartition("-")[0] == group]
    if own == []:
        return None
    what = ", ".join(chosen.skills)
    chances = chosen.evidence.get("probabilities")
    if isinstance(chances, dict) and what in chances:
        what += f" (p = {figure(chances[what])})"
    audience = "all"
    if own is not None:
        audience = own[0] if len(own) == 1 else f"{len(own)} rollouts"
    description = f"{audience}: {'; '.join(filter(None, (what, chosen.cause)))}"
    evidence = {"rollouts": own, "skills": chosen.skills, "text": chosen.text} | chosen.evidence
    return entry(chosen, "guide", description, evidence)


def group_results(assigned: AdvantagesAssigned, group: str) -> tuple[list[str], list[float], list[float]]:
    """The ids, rewards and advantages of one group's rollouts."""
    own = [n for n, id_ in enumerate(assigned.rollouts) if id_.rpartition("-")[0] == group]
    ids = [assigned.rollouts[n] for n in own]
    return ids, [assigned.rewards[n] for n in own], [assigned.advantages[n] for n in own]


def _advantages(assigned: AdvantagesAssigned, group: str) -> DecisionEntry | None:
    ids, rewards, advantages = group_results(assigned, group)
    if not ids:
        return None
    parts = [assigned.evidence.get("rewards", {}).get(id_) for id_ in ids]
    evidence = {"rollouts": ids, "rewards": rewards, "advantages": advantages, "parts": parts}
    rounded = " ".join(f"{value:.2f}" for value in advantages)
    return entry(assigned, "assign", f"rewards {' '.join(map(figure, rewards))}; advantages {rounded}", evidence)


def _gate_evidence(gate: GateDecided) -> dict[str, Any]:
    return gate.evidence | {"weight": gate.weight, "memory": gate.context or None}


def _gate_entry(gate: GateDecided) -> DecisionEntry:
    description = str(gate.reason or gate.cause)
    if isinstance(gate.evidence.get("rewards"), list):
        description += f": {' '.join(map(figure, gate.evidence['rewards']))}"
    return entry(gate, gate.action, description, _gate_evidence(gate))


def explain_group(scope: Scope, id_: str) -> Explanation | None:
    match = _GROUP.fullmatch(id_)
    if match is None:
        return None
    step, slot = map(int, match.groups())
    events = [event for _, event in positioned_events(scope, _KINDS, lambda _: f"step = {step:d}")]
    slots = [(one, n) for one in events if isinstance(one, BatchSelected) for n in range(len(one.tasks))]
    if slot >= len(slots) or id_ != f"{step}-{slot:04d}":
        return None
    batch, index = slots[slot]
    gate = next((one for one in events if isinstance(one, GateDecided) and one.group == id_), None)
    entries = [
        selection(batch, index, batch.tasks[index]),
        *(_guidance(one, id_) for one in events if isinstance(one, GuidanceChosen)),
        gate and _gate_entry(gate),
        *(_advantages(one, id_) for one in events if isinstance(one, AdvantagesAssigned)),
    ]
    if gate:
        status = "dropped" if gate.action == "drop" else "kept"
        how = f" by rule {gate.actor}: {gate.cause}"
    elif any(isinstance(one, AdvantagesAssigned) for one in events):
        status = "kept"
        how = ": no gate looked at it"
    else:
        status = "undecided"
        how = ""
    lines = gate_lines(gate) if gate else []
    if status == "kept" and entries[-1] is None and isinstance(events[-1], AdvantagesAssigned):
        lines.append("None of its rollouts had a reward, so none trained.")
    return Explanation(
        id=id_,
        kind="gate",
        run=scope.name,
        status=status,
        decisions=[one for one in entries if one],
        next=command("why", f"{id_}-0"),
        simulated=scope.run["simulated"],
        details=_gate_evidence(gate) if gate else {},
        headline=f"Group {id_}, of the task {batch.tasks[index]}, was {status} at step {step}{how}.",
        lines=lines,
    )
