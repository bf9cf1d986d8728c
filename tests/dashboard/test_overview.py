"""The overview and the figures behind it, without a browser."""

import re

from rubricdb.ledger.reports.curves import curves
from rubricdb.schemas import Episode

from support import toy
from support.pages import scope_of, shown


def test_curves_tell_abandoned_steps_and_groups_with_no_signal(ledger):
    def policy(requests):
        return [Episode(reward="-0000-" in one.id and one.id[-1] == "0", generated_tokens=3) for one in requests]

    def judge(rollout):
        return "error" if rollout.id == "1-0001-0" else False

    toy.train(toy.drive(ledger, policy=policy, judge=judge), 3, checkpoint_at=[1])
    toy.train(toy.drive(ledger, policy=policy, judge=judge), 2)
    rows = curves(scope_of(ledger))
    assert [(row["branch"], row["step"], row["abandoned"]) for row in rows] == [
        (0, 1, False),
        (0, 2, True),
        (0, 3, True),
        (1, 2, False),
    ]
    names = ("reward", "no_signal", "judge_errors", "generated_tokens", "loss")
    assert [rows[0][name] for name in names] == [1 / 8, 1 / 2, 1 / 8, 24, 0]


def test_the_overview_shows_the_reward_that_was_trained_on(ledger):
    def policy(requests):
        return [Episode(messages=[{"role": "assistant", "content": "Hello."}], reward=1) for _ in requests]

    toy.train(toy.drive(ledger, recipe="ruscarl", policy=policy), 2)
    app = shown()
    tiles = next(one.proto.body for one in app.get("html") if "Rubrics in the pool" in one.proto.body)
    assert re.findall(r">([^<]+)<", tiles)[2:6] == ["Reward", "1", "Trained on", "1.5"]
    assert "trained on" in app.get("vega_lite_chart")[0].proto.spec
