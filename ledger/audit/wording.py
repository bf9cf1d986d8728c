"""The evidence of each kind of decision, in words. It goes by what the evidence holds, never by the recipe."""

from collections.abc import Mapping
from typing import Any

from ...schemas.decisions import GateDecided, RubricDecided, SkillDecided
from ...schemas.facts import Rubric
from ...schemas.values import is_person
from .explanation import DecisionEntry


def figure(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "none" if value is None else str(value)


def _has(evidence: Mapping[str, Any], names: str) -> bool:
    """Whether the evidence has all these keys. A user's own part may use any one of them for something else."""
    return evidence.keys() >= set(names.split())


def _spread(evidence: Mapping[str, Any]) -> str:
    rank = f", rank {evidence['rank']}" if evidence["rank"] else ""
    return f"scores {' '.join(map(figure, evidence['scores']))}; variance {figure(evidence['variance'])}{rank}"


def _of_a_skill(decision: SkillDecided) -> str:
    evidence = decision.evidence
    utility = f"utility {figure(decision.utility)}"
    if _has(evidence, "utility_before reward rollouts"):
        change = f"utility {figure(evidence['utility_before'])} to {figure(decision.utility)}"
        return f"shown to {evidence['rollouts']} rollouts, which earned {figure(evidence['reward'])}: {change}"
    if _has(evidence, "rival rival_utility from to"):
        rival = f"{evidence['rival']} has {figure(evidence['rival_utility'])}"
        return f"{evidence['from']} to {evidence['to']}: {decision.cause} ({utility}; {rival})"
    if "cutoff" in evidence:
        return f"{decision.cause}: {utility} after {decision.uses} uses; the cutoff is {figure(evidence['cutoff'])}"
    written = f"written from {', '.join(evidence['written_from'])}; " if "written_from" in evidence else ""
    return f"to the {decision.tier} with {utility}: {written}{decision.cause}"


def describe(decision: RubricDecided | SkillDecided) -> str | None:
    """One line on a decision whose evidence is more than a pass rate."""
    evidence = decision.evidence
    if isinstance(decision, SkillDecided):
        return None if decision.utility is None or is_person(decision.actor) else _of_a_skill(decision)
    if _has(evidence, "variance rank scores"):
        return f"{decision.cause}: {_spread(evidence)}" if evidence["variance"] is not None else decision.cause
    if _has(evidence, "weight group proposed_by"):
        source = f"from group {evidence['group']}; proposed by {evidence['proposed_by']}"
        return f"with weight {evidence['weight']:+g}, {source}"
    return None


def review_lines(review: DecisionEntry | None, wording: Rubric | None) -> list[str]:
    """The evidence of a review that rests on one group's scores, and not on a pass rate."""
    if review is None or "group" not in review.evidence or wording is None:
        return []
    fault = " It describes a fault, so a pass means that the fault was absent." if wording.weight < 0 else ""
    lines = [f"It belongs to the task {wording.task}, with weight {wording.weight:+g}.{fault}"]
    passes = f"{review.passed} of {review.applicable} passed"
    if _has(review.evidence, "variance keep"):
        rule = f"Of a task's proposed rubrics, the {review.evidence['keep']} whose scores vary most in a group stay."
        lines.append(rule if review.cause != "unjudged" else "It lacked a score in its group, and so stays as it is.")
    if review.action == "retire":
        lines.append(f"This says nothing of mastery: in group {review.evidence['group']}, {passes}.")
    return lines


def gate_lines(gate: GateDecided) -> list[str]:
    evidence = gate.evidence
    lines = []
    if _has(evidence, "gap threshold plain_mean plain_count guided_mean guided_count"):
        plain, guided = (
            f"{figure(evidence[f'{arm}_mean'])} over {evidence[f'{arm}_count']}" for arm in ("plain", "guided")
        )
        lines.append(f"Mean reward: {plain} plain rollouts, {guided} guided.")
        lines.append(f"The gap is {figure(evidence['gap'])}; the threshold is {figure(evidence['threshold'])}.")
    if _has(evidence, "likeness overlap overlap_penalty profile"):
        likeness, overlap, penalty = (figure(evidence[name]) for name in ("likeness", "overlap", "overlap_penalty"))
        lines.append(
            f"Likeness to the batch {likeness}, less {penalty} times its overlap with those picked, {overlap}."
        )
        lines.append("Profile: " + ", ".join(f"{id_} {share:.2f}" for id_, share in evidence["profile"].items()) + ".")
    if _has(evidence, "full_weight opening warmup decay"):
        names = {"full_weight": "full weight", "opening": "gate", "warmup": "warm-up", "decay": "decay"}
        factors = " x ".join(f"{label} {figure(evidence[name])}" for name, label in names.items())
        lines.append(f"Distillation weight {gate.weight:g} = {factors}.")
    elif gate.weight:
        lines.append(f"Distillation weight {gate.weight:g}.")
    if gate.context:
        lines.append(f"Memory: {gate.context}")
    return lines
