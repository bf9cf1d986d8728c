"""The evidence of each kind of decision, in words. It goes by what the evidence holds, never by the recipe."""

from collections.abc import Mapping
from typing import Any

from ...schemas.decisions import GateDecided, RubricDecided, SkillDecided
from ...schemas.facts import Rubric
from ...schemas.values import is_person
from .explanation import Moment

_NOT_MASTERY = "This says nothing of mastery"


def figure(value: Any) -> str:
    return "none" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _has(evidence: Mapping[str, Any], names: str) -> bool:
    """All of them, since a user's own part may use any one for something else."""
    return evidence.keys() >= set(names.split())


def _spread(evidence: Mapping[str, Any]) -> str:
    rank = f", rank {evidence['rank']}" if evidence["rank"] else ""
    return f"scores {' '.join(map(figure, evidence['scores']))}; variance {figure(evidence['variance'])}{rank}"


def _of_a_skill(decision: SkillDecided) -> str:
    evidence, utility = decision.evidence, f"utility {figure(decision.utility)}"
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


def told(decision: RubricDecided | SkillDecided) -> str | None:
    evidence = decision.evidence
    if isinstance(decision, SkillDecided):
        return None if decision.utility is None or is_person(decision.actor) else _of_a_skill(decision)
    if _has(evidence, "variance rank scores"):
        return f"{decision.cause}: {_spread(evidence)}" if evidence["variance"] is not None else decision.cause
    if _has(evidence, "weight group proposed_by"):
        source = f"from group {evidence['group']}; proposed by {evidence['proposed_by']}"
        return f"with weight {evidence['weight']:+g}, {source}"
    return None


def review_lines(review: Moment | None, wording: Rubric | None) -> list[str]:
    """Of a review that rests on something else than a pass rate."""
    if review is None or "group" not in review.evidence or wording is None:
        return []
    fault = " It describes a fault, so a pass means that the fault was absent." * (wording.weight < 0)
    lines = [f"It belongs to the task {wording.task}, with weight {wording.weight:+g}.{fault}"]
    passes = f"{review.passed} of {review.applicable} passed"
    if _has(review.evidence, "variance keep"):
        rule = f"Of a task's proposed rubrics, the {review.evidence['keep']} whose scores vary most in a group stay."
        lines.append(rule if review.cause != "unjudged" else "It lacked a score in its group, and so stays as it is.")
    if review.action == "retire":
        lines.append(f"{_NOT_MASTERY}: in group {review.evidence['group']}, {passes}.")
    return lines


def gate_lines(gate: GateDecided) -> list[str]:
    evidence, lines = gate.evidence, []
    if _has(evidence, "gap threshold plain_mean plain_count guided_mean guided_count"):
        plain, guided = (
            f"{figure(evidence[f'{arm}_mean'])} over {evidence[f'{arm}_count']}" for arm in ("plain", "guided")
        )
        lines.append(f"Mean reward: {plain} plain rollouts, {guided} guided.")
        lines.append(f"The gap is {figure(evidence['gap'])}; the threshold is {figure(evidence['threshold'])}.")
    if _has(evidence, "likeness overlap overlap_penalty profile"):
        likeness, overlap = figure(evidence["likeness"]), figure(evidence["overlap"])
        penalty = figure(evidence["overlap_penalty"])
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
    return lines + [f"Memory: {gate.context}"] * bool(gate.context)
