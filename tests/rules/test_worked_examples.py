"""Examples of the formulas in docs/recipes.md and docs/losses.md, worked by hand to four decimals."""

from collections import Counter

import numpy as np
import pytest

from rubricdb.ledger.rules.advantages import OutcomeOnly, WithRubrics
from rubricdb.ledger.rules.kinds import BatchSize
from rubricdb.ledger.rules.lifecycles.review import review
from rubricdb.ledger.rules.losses import ClippedRatio, MaskedRatio, arise_terms
from rubricdb.ledger.rules.rewards.task import LengthTerm
from rubricdb.ledger.rules.samplers.adaptive import BatchDraw, Evidence, RubricEvidence, Tally, promise, updated
from rubricdb.schemas import parts

A, B, C = ("a", 1), ("b", 1), ("c", 1)
SAMPLER = parts.AdaptiveSampler()


def near(values):
    return pytest.approx(values, abs=5e-5)


def group(**columns):
    """One string for each rubric, with a letter for each rollout."""
    words = {"1": "pass", "0": "fail", "-": "not_applicable", "e": "error"}
    rows = zip(*columns.values(), strict=True)
    return [{(name, 1): words[letter] for name, letter in zip(columns, row, strict=True)} for row in rows]


@pytest.mark.parametrize(
    ("passed", "applicable", "if_hidden", "if_active"),
    [
        (3, 10, "activate", "refine"),
        (31, 100, "keep", "hide"),
        (899, 1000, "keep", "hide"),
        (9, 10, "retire", "retire"),
        (0, 0, "keep", "keep"),
    ],
)
def test_lifecycle(passed, applicable, if_hidden, if_active):
    outcomes = Counter({"pass": passed, "fail": applicable - passed, "not_applicable": 7, "error": 50})
    assert review(outcomes, "hidden", parts.AriseLifecycle()).action == if_hidden
    assert review(outcomes, "active", parts.AriseLifecycle()).action == if_active


def test_lifecycle_waits_for_enough_verdicts_and_needs_a_skill_to_activate():
    assert review(Counter({"pass": 9}), "hidden", parts.AriseLifecycle(min_applicable=10)).action == "keep"
    assert review(Counter({"fail": 9}), None, parts.AriseLifecycle()).action == "keep"


def test_with_retiring_off_a_mastered_rubric_stays_and_its_skill_is_hidden():
    frozen = parts.AriseLifecycle(retires=False)
    assert [review(Counter({"pass": 9}), skill, frozen).action for skill in ("hidden", "active")] == ["keep", "hide"]


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [([1, 0, 0, 0], [1.3185, -0.1481, -0.7663, -0.5774]), ([0, 0, 0, 0], [0.1061, 0.2561, -0.3621, 0])],
)
def test_advantage(rewards, expected):
    outcomes = group(a="110-", b="-10-", c="1111")
    assert WithRubrics(parts.AriseAdvantage()).assign(rewards, outcomes, [A, B, C]) == near(expected)


def test_advantage_of_huge_rewards_is_finite():
    assert OutcomeOnly(parts.OutcomeAdvantage()).assign([1e308, -1e308], [{}, {}], []) == near([1, -1])


def test_advantage_with_the_sample_deviation():
    rule = OutcomeOnly(parts.OutcomeAdvantage(sample_std=True))
    assert rule.assign([1, 0, 0, 0], [{}] * 4, []) == near([1.5, -0.5, -0.5, -0.5])


@pytest.mark.parametrize(
    ("rewards", "longest", "expected"),
    [([1, 1, 1, 0], 24000, [1.3, 1.1, 0.5, 0]), ([1, 1, 1, 0], 16384, [1, 1, 1, 0]), ([1, 1, 1, 1], 24000, [1] * 4)],
)
def test_length_term(rewards, longest, expected):
    assert LengthTerm(parts.LengthReward()).shape(rewards, [8000, 12000, longest, 4000]) == near(expected)


def test_evidence():
    evidence = Evidence({A: RubricEvidence({"d": Tally(4, 2, 5)})})
    both = {A: "cap", B: "cap"}
    evidence.add_group("task", ["d"], group(a="110-", b="10--"), both, 8, SAMPLER)
    assert evidence.of(A).tallies["d"] == near((1.7984, 1.3992, 8))
    assert evidence.of(B).tallies["d"] == near((0.5, 0.5, 8))
    assert [1 + count for count in evidence.read(both, 18, SAMPLER)["d", "cap"]] == near([3.2755, 2.8803])
    assert [1 + count for count in evidence.read({A: "cap"}, 18, SAMPLER)["d", "cap"]] == near([2.7805, 2.3853])


@pytest.mark.parametrize("version", [5, 3])
def test_evidence_of_the_same_or_an_older_policy_adds_without_decay(version):
    assert updated(Tally(4, 2, 5), Tally(1, 1, version), SAMPLER) == (5, 3, 5)


def test_a_judges_error_leaves_a_rubric_uncovered_but_counts_as_an_attempt():
    evidence = Evidence()
    evidence.add_group("task", ["d"], group(a="1e", b="--"), {A: "cap", B: "cap"}, 0, SAMPLER)
    assert (evidence.of(A).covered, evidence.of(B).covered) == (set(), {"task"})
    assert (evidence.of(A).tallies, evidence.of(B).tallies) == ({"d": (1, 0, 0)}, {})
    assert evidence.attempts == {"task": 1}


def test_selection():
    weights = promise(np.array([0.2, 0.5, 0.9]))
    assert list(weights / weights.sum()) == near([0.4885, 0.4771, 0.0344])
    covered = {A: {"x", "y"}, B: {"x"}, C: {"x"}}
    evidence = Evidence({key: RubricEvidence(covered=tasks) for key, tasks in covered.items()})
    draw = BatchDraw({"x": ["d"], "y": ["d"]}, evidence, {A: "one", B: "one", C: "other"}, 0, SAMPLER)
    assert (draw.coverage, draw.discovery_rate) == (0.625, 0.375)


def test_loss():
    tokens = [(1.2, 1), (4, 1), (2, -1), (4, -1), (0.5, 1), (5, -1)]
    terms, gradients = zip(*(arise_terms(np.array([w]), a, parts.AriseLoss()) for w, a in tokens), strict=True)
    assert list(np.concatenate(terms)) == near([-1.2, -4, 2, 3, 0, 0])
    assert np.concatenate(terms).sum() / 6 == near(-0.0333)
    assert list(np.concatenate(gradients) / 6) == near([-0.2, -0.6667, 0.3333, 0, 0, 0])
    share = MaskedRatio(parts.AriseLoss()).share(np.log([1.2, 4, 0.4]), np.zeros(3), None, 1, BatchSize(2, 6))
    assert (share.value, list(share.gradient)) == (near(-5.2 / 6), near([-0.2, -0.6667, 0]))


@pytest.mark.parametrize(("mean_over", "divisor"), [("rollouts", 3 * 2), ("tokens", 10)])
def test_grpo_loss(mean_over, divisor):
    rule = ClippedRatio(parts.GrpoLoss(mean_over=mean_over))
    now = np.log([0.5, 1.1, 1.5])
    share = rule.share(now, np.zeros(3), now + np.log([1, 2, 1]), 1.0, BatchSize(2, 10))
    assert share.value * divisor == near(-0.5 - 1.1 - 1.2 + 0.04 * (2 - np.log(2) - 1))
    assert list(share.gradient * divisor) == near([-0.5, -1.1 - 0.04, 0])
