"""The curves and the rollouts behind each kind of warning."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from rubricdb.ledger.audit import warnings
from rubricdb.ledger.audit.evidence import FINDERS, evidence_of
from rubricdb.ledger.reports.paging import Page
from rubricdb.ledger.reports.searching import search_rollouts
from rubricdb.schemas import Rollout, Verdict

from support import toy
from support.pages import scope_of


def evidence(ledger, kind):
    """The first such warning's curves, and the ids of each list of its rollouts."""
    warning = next(one for one in ledger.run("toy").audit() if one["kind"] == kind)
    scope = scope_of(ledger)
    found = evidence_of(scope, warning)
    hits = [
        search_rollouts(replace(scope, split=one.split or scope.split), one.search, Page(999)) for one in found.examples
    ]
    return found.curves, [{row["id"] for row in rows} for rows in hits]


def values(curve, series):
    return {point["step"]: point["value"] for point in curve.points if point["series"] == series}


def ids(steps, numbers=range(20)):
    return {f"{step}-{number}" for step in steps for number in numbers}


def record(ledger, steps, verdicts_of, **fields):
    """Steps of 20 rollouts. `verdicts_of` and each of `fields` take a rollout's step and number."""
    places = [(f"{step}-{number}", step, number) for step in range(1, steps + 1) for number in range(20)]
    rollouts = [
        Rollout(id=id_, task=f"t{number // 2}", step=step, **{name: of(step, number) for name, of in fields.items()})
        for id_, step, number in places
    ]
    verdicts = [
        {"rollout": id_, "rubric": "a", "judge": "llm"} | one for id_, *place in places for one in verdicts_of(*place)
    ]
    ledger.run("toy").record(rollouts, verdicts)


def test_every_kind_of_warning_has_its_evidence():
    table = (Path(__file__).parents[2] / "docs/audit.md").read_text().partition("| Kind |")[2].partition("\n\n")[0]
    source = "".join(path.read_text() for path in Path(warnings.__file__).parent.glob("*.py"))
    assert set(FINDERS) == set(re.findall(r"^\| `(.+?)`", table, re.MULTILINE))
    assert set(FINDERS) == set(re.findall(r'(?:kind=|KIND = |about\()"(?!stable)(.+?)"', source))


def test_a_retirement_leads_to_the_verdicts_that_cast_doubt_on_it(ledger):
    batches = toy.train(toy.drive(ledger, judge=lambda rollout: rollout.step > 2), 4)
    run = ledger.run()
    of_step = {batch.step: {row["id"] for row in run.rollouts(steps=(batch.step,) * 2)} for batch in batches}
    window = of_step[3] | of_step[4]
    (rate, counts), rollouts = evidence(ledger, "thin-evidence")
    assert (values(rate, "tidy"), rate.marked, rate.threshold) == ({1: 0, 2: 0, 3: 1, 4: 1}, [(3, 4)], 0.9)
    assert values(counts, "verdicts")[3] == 8 and rollouts == [window, set()]
    (_, shown), rollouts = evidence(ledger, "retired-under-guidance")
    assert values(shown, "shown") == {1: 0, 2: 0, 3: 1, 4: 1} and rollouts == [window]

    run.record(verdicts=[Verdict(rollout="3-0000-1", rubric="tidy", judge="human", outcome=True)])
    run.set_verdict("3-0000-0", "tidy", "fail", reason="It is not.")
    run.set_verdict("3-0000-2", "tidy", "fail", reason="It is not.")
    run.withdraw_verdict("3-0000-2", "tidy", reason="A slip.")
    (rate, _), rollouts = evidence(ledger, "late-verdicts")
    assert values(rate, "tidy")[3] == 7 / 8 and rollouts == [{"3-0000-0"}]

    run.distrust_judge("main", steps=(4, 4), reason="Broken.")
    (rate,), rollouts = evidence(ledger, "distrusted-evidence")
    assert values(rate, "main")[4] == 1 and rate.marked == [(4, 4)] and rollouts == [of_step[4]]


@pytest.mark.parametrize(("kind", "judged"), [("judge-too-lenient", True), ("judge-too-strict", False)])
def test_a_judges_errors_lead_to_where_people_differ(ledger, kind, judged):
    def verdicts(_, number):
        differ = number < 8
        return [
            {"outcome": judged if differ else number < 19},
            {"judge": "human:ada", "outcome": not judged if differ else number < 19},
        ]

    record(ledger, 3, verdicts)
    ledger.run("toy").set_verdict("1-9", "a", not judged, reason="Wrong.", by="bo")
    ledger.run("toy").withdraw_verdict("1-9", "a", reason="A slip.", by="bo")
    (rate,), rollouts = evidence(ledger, kind)
    assert {values(rate, "llm")[1], values(rate, "people")[1]} == {0.95, 0.55}
    assert rate.marked and rollouts == [ids([1, 2, 3], range(8))]


def test_a_broken_judge_leads_to_its_steps(ledger):
    def verdicts(step, number):
        outcome = "error" if step == 2 and number < 15 else step in (7, 8) or number % 2 == 0
        return [{"outcome": outcome, "judge": "llm" if step < 12 else "new"}]

    record(ledger, 12, verdicts)
    (rate,), rollouts = evidence(ledger, "judge-errors")
    assert values(rate, "llm")[2] == 0.75 and rate.marked == [(2, 2)] and rollouts == [ids([2], range(15))]
    (rate,), (passed, _) = evidence(ledger, "judge-passes-everything")
    assert values(rate, "llm")[7] == 1 and rate.marked == [(7, 8)] and passed == ids([7, 8])
    (rate,), rollouts = evidence(ledger, "judge-changed")
    assert values(rate, "new") == {12: 0.5} and rollouts == [ids([12]), ids(range(7, 12))]
    ledger.run().distrust_judge("llm", steps=(2, 2), reason="Broken.")
    assert evidence(ledger, "judge-errors")[1] == [ids([2], range(15))]


def test_a_rubric_that_measures_something_else_leads_to_the_rollouts_that_show_it(ledger):
    def verdicts(_, number):
        twins = [{"rubric": rubric, "outcome": number % 2 == 1} for rubric in "ab"]
        return [*twins, {"rubric": "c", "outcome": "not_applicable"}]

    record(ledger, 2, verdicts, generated_tokens=lambda _, number: 10 + 90 * (number % 2))
    long, short = ids([1, 2], range(1, 20, 2)), ids([1, 2], range(0, 20, 2))
    (lengths,), rollouts = evidence(ledger, "tracks-length")
    assert (values(lengths, "pass")[1], values(lengths, "fail")[1], rollouts) == (100, 10, [long, short])
    (_, agreement), rollouts = evidence(ledger, "always-agree")
    assert values(agreement, "fail") == {1: 10, 2: 10} and rollouts == [short, long, set()]
    (counts,), rollouts = evidence(ledger, "never-applies")
    assert values(counts, "not applicable") == {1: 20, 2: 20} and rollouts == [long | short, set()]


def test_a_fall_leads_to_the_later_rollouts(ledger):
    def verdicts(step, number):
        return [{"outcome": step > 10 or number < 4}, {"rubric": "b", "outcome": step <= 10 or number < 4}]

    record(ledger, 20, verdicts, reward=lambda step, number: step <= 10 or number == 0)
    (rewards, rates), (pleasing, _) = evidence(ledger, "reward-falls")
    (_, last_before), (first, last) = rewards.marked
    assert last_before <= 10 < first and values(rewards, "reward")[20] == 0.05 and values(rates, "a")[20] == 1
    assert pleasing == ids(range(first, last + 1), range(1, 20))
    (rate,), (failed, _) = evidence(ledger, "relapse")
    assert values(rate, "b")[20] == 0.2 and rate.marked == [(11, 20)] and failed == ids(range(11, 21), range(4, 20))
