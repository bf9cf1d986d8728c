"""The settings that make a retirement harder to earn, and that can undo one."""

from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.ledger import Ledger
from rubricdb.ledger.reports.figures import wilson_interval
from rubricdb.ledger.rules.lifecycles.review import is_guided, review
from rubricdb.ledger.rules.numbers import is_surely_at_least, is_surely_below
from rubricdb.schemas import BadInput
from rubricdb.schemas.parts import AriseLifecycle

from support import toy

WATCHING = {"lifecycle.watch_retired": 0.5}


def passes_at_first(rollout):
    return rollout.step <= 2 or toy.sample_of(rollout) == 0


@given(st.integers(1, 2000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))), st.integers(1, 99))
def test_the_exact_test_is_wilsons_interval(counts, percent):
    (low, high), rate = wilson_interval(*counts), Fraction(percent, 100)
    assert (is_surely_at_least(*counts, rate), is_surely_below(*counts, rate)) == (low >= rate, high <= rate)


@pytest.mark.parametrize(
    ("passed", "failed", "action"), [(34, 0, "keep"), (35, 0, "retire"), (95, 5, "keep"), (96, 4, "retire")]
)
def test_the_lower_end_must_reach_the_threshold(passed, failed, action):
    assert (
        review(Counter({"pass": passed, "fail": failed}), "hidden", AriseLifecycle(retire_on_lower_bound=True)).action
        == action
    )


@pytest.mark.parametrize(
    ("arm", "skills", "guided"),
    [
        ("plain", [], False),
        ("guided", [], True),
        ("guided", ["a/skill"], True),
        ("guided", ["b/skill"], False),
        ("guided", ["lone"], True),
    ],
)
def test_what_counts_as_guidance_for_a_rubric(arm, skills, guided):
    assert is_guided("a", arm, skills) == guided


def test_a_rubric_that_needs_its_skill_retires_unless_only_unguided_rollouts_count(tmp_path):
    def life(name, settings):
        with Ledger.open(tmp_path / name) as ledger:
            toy.train(toy.drive(ledger, settings, judge=lambda rollout: bool(rollout.skills)), 6)
            return [action for _, action in toy.actions(ledger.run())]

    assert life("as-published", {}) == ["add", "activate", "retire"]
    assert life("unguided", {"lifecycle.retire_on_unguided": True}) == ["add", "activate", "hide", "activate"]


def test_watching_judges_a_sample_and_changes_no_batch(tmp_path):
    def trained(name, settings):
        with Ledger.open(tmp_path / name) as ledger:
            batches = toy.train(toy.drive(ledger, settings, judge=passes_at_first), 6)
            assert ledger.run().replay()["mismatches"] == []
            samples = [(sample.rollout.task, sample.advantage) for batch in batches for sample in batch]
            return samples, ledger.run().stats(steps=(3, 6))["verdicts"], ledger.run().rubrics()[0]["status"]

    (plain, unwatched, _), (watched, verdicts, status) = trained("plain", {}), trained("watched", WATCHING)
    assert (plain == watched, unwatched, verdicts, status) == (True, 0, 4 * 4, "retired")


def test_a_relapse_reinstates_the_rubric_itself_with_its_skill(ledger):
    settings = WATCHING | {"lifecycle.reinstate_below": 0.8}
    toy.train(toy.drive(ledger, settings, judge=passes_at_first, reflector=[toy.PAIR]), 6)
    run = ledger.run()
    assert toy.actions(run) == [(0, "add"), (2, "retire"), (4, "reinstate"), (6, "activate")]
    assert [(row["id"], row["status"]) for row in (*run.rubrics(), *run.skills())] == [
        ("tidy", "active"),
        ("tidy/skill", "active"),
    ]
    assert "the whole interval is below 80%" in str(run.why("tidy", at_step=4))
    assert run.replay()["mismatches"] == []


def test_what_a_person_retired_is_not_watched(ledger):
    driver = toy.drive(ledger, WATCHING | {"lifecycle.reinstate_below": 0.8}, judge=lambda: False)
    toy.train(driver, 1)
    ledger.run().retire_rubric("tidy", reason="Not wanted.")
    toy.train(driver, 4)
    assert (ledger.run().stats(steps=(2, 4))["verdicts"], ledger.run().why("tidy").status) == (0, "retired")


def test_reinstating_needs_watching(ledger):
    with pytest.raises(BadInput, match=r"set lifecycle\.watch_retired"):
        toy.drive(ledger, {"lifecycle.reinstate_below": 0.5})
