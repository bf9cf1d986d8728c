"""Which verdict counts. Rules decide this in Python and reports in SQL, so the two are held to each other."""

from random import Random

import pytest

from rubricdb.ledger.rules.counting import Opinion, counting_opinion, distrusted_judges
from rubricdb.schemas import Rollout, Verdict
from rubricdb.schemas.decisions import TrustDecided
from rubricdb.schemas.facts import RunStarted
from rubricdb.schemas.values import WITHDRAWN

from support import toy

ORDER = ["second-by-name", "first-by-name"]
CASES = {
    "a person's latest": ("human:a fail, second-by-name fail, human:z pass, first-by-name fail", "pass"),
    "the run's order": ("second-by-name pass, first-by-name fail", "pass"),
    "listed before unlisted": ("first-by-name pass, aaa fail", "pass"),
    "unlisted by name": ("aaa pass, bbb fail", "pass"),
    "a judge's latest": ("aaa fail, aaa not_applicable", "not_applicable"),
    "an error comes last": ("zzz fail, second-by-name error, human error, zzz error", "fail"),
    "only errors": ("aaa error", "error"),
    "not every humanist is a person": ("second-by-name pass, humanist fail", "pass"),
}


def counting_outcome(*given):
    return getattr(counting_opinion(*given), "outcome", None)


@pytest.mark.parametrize("case", CASES)
def test_precedence(case):
    opinions, expected = CASES[case]
    assert counting_outcome([Opinion(*one.split()) for one in opinions.split(", ")], ORDER, set()) == expected


def test_sql_and_python_agree_on_random_verdicts_and_distrust(folder, ledger):
    random = Random(0)
    judges = [*ORDER, "aaa", "Zed", "human", "human:kim"]
    rollouts = [Rollout(run="x", id=n, task="t", step=1 + n % 6) for n in range(600)]
    outcomes = ["pass", "fail", "not_applicable", "error"]
    verdicts = [
        Verdict(run="x", step=r.step, rollout=r.id, rubric="a", version=1, judge=judge, outcome=random.choice(outcomes))
        for r in rollouts
        for judge in random.choices(judges, k=random.randint(1, 4))
    ]
    doubts = (v.model_copy(update={"second_opinion": "human" in v.judge and random.random() < 0.5}) for v in verdicts)
    verdicts = [
        v.model_copy(update={"cause": WITHDRAWN}) if v.second_opinion and int(v.rollout) % 2 else v for v in doubts
    ]
    random.shuffle(verdicts)
    ranges = [("aaa", "distrust", None, None), ("aaa", "trust", 2, 3), (ORDER[0], "distrust", 3, 5)]
    trust = [
        TrustDecided(run="x", actor="human", judge=j, action=a, first_step=f, last_step=to) for j, a, f, to in ranges
    ]
    toy.append(
        folder, RunStarted(run="x", source="record", package_version="0", judges=ORDER), *rollouts, *verdicts[:900]
    )
    toy.append(folder, *verdicts[900:], *trust)
    expected = {
        r.id: counting_outcome(
            [
                Opinion(v.judge, v.outcome, None, v.second_opinion, v.cause == WITHDRAWN)
                for v in verdicts
                if v.rollout == r.id
            ],
            ORDER,
            distrusted_judges(trust, r.step),
        )
        for r in rollouts
    }
    assert None in expected.values()
    assert dict(ledger.sql("SELECT rollout, outcome FROM counted_verdicts").rows()) == {
        id_: outcome for id_, outcome in expected.items() if outcome
    }
