"""ARISE's lifecycle as its description reads, sharing no code with the real one."""

from fractions import Fraction
from math import sqrt


def lower_end(passed, n, z=1.959963984540054):
    p = passed / n
    return (p + z * z / (2 * n) - z * sqrt(p * (1 - p) / n + z * z / (4 * n * n))) / (1 + z * z / n)


def outcome_that_counts(verdicts, distrusted):
    """`verdicts` are of one rollout and rubric, oldest first."""
    trusted = [v for v in verdicts if (v["judge"], v["step"]) not in distrusted and v["outcome"] != "error"]
    by_people = [v for v in trusted if v["judge"].startswith("human")]
    if by_people:
        return by_people[-1]["outcome"]
    return [v for v in trusted if v["judge"] == min(w["judge"] for w in trusted)][-1]["outcome"] if trusted else None


def is_mastered(outcomes, settings):
    passed, n = outcomes.count("pass"), outcomes.count("pass") + outcomes.count("fail")
    if n < settings["min_applicable"] or Fraction(passed, n) < Fraction(str(settings["retire_at"])):
        return False
    return not settings["retire_on_lower_bound"] or lower_end(passed, n) >= settings["retire_at"]


def decide(verdicts, last_step, settings, guided=(), distrusted=()):
    decisions, every = [], settings["every"]
    for rubric in {v["rubric"] for v in verdicts}:
        own, shown = [v for v in verdicts if v["rubric"] == rubric], False
        for end in range(every, last_step + 1, every):
            if end < min(v["step"] for v in own):
                continue
            rollouts = {v["rollout"] for v in own if end - every < v["step"] <= end}
            outcomes = {r: outcome_that_counts([v for v in own if v["rollout"] == r], distrusted) for r in rollouts}
            proof = [o for r, o in outcomes.items() if not (settings["retire_on_unguided"] and r in guided)]
            passed, failed = (list(outcomes.values()).count(outcome) for outcome in ("pass", "fail"))
            if passed + failed < settings["min_applicable"]:
                action = "keep"
            elif is_mastered(proof, settings):
                decisions.append((end, rubric, "retire"))
                break
            elif is_mastered(proof, settings | {"retire_on_lower_bound": False}):
                action, shown = "hide" if shown else "keep", False
            elif Fraction(passed, passed + failed) <= Fraction(str(settings["activate_at"])):
                action, shown = "refine" if shown else "activate", True
            else:
                action, shown = "hide" if shown else "keep", False
            decisions.append((end, rubric, action))
    return sorted(decisions)
