from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.ledger.rules.randomness import derived_seed, stream
from rubricdb.ledger.rules.samplers.adaptive import BatchDraw, Evidence, RubricEvidence, Tally
from rubricdb.schemas.parts import AdaptiveSampler

from support import toy

KEY = ("r", 1)


def covered_everywhere(types, tallies):
    return Evidence({KEY: RubricEvidence(tallies, set(types), set(types))})


def picks(types, evidence, size, seed, pool=(KEY,)):
    draw = BatchDraw(types, evidence, dict.fromkeys(pool, "cap"), 0, AdaptiveSampler())
    return draw.fill(stream(seed, 1, "test"), size), draw.cells


def shares(types, evidence, pool=(KEY,), draws=2000):
    counts = Counter(picks(types, evidence, 1, seed, pool)[0][0][:2] for seed in range(draws))
    return {pick: count / draws for pick, count in counts.items()}


def test_cells_are_drawn_in_proportion_and_not_by_the_largest():
    types = {"hard": ["h"], "even": ["e"], "easy": ["y"]}
    tallies = {"h": Tally(2e5, 8e5, 0), "e": Tally(5e5, 5e5, 0), "y": Tally(9e5, 1e5, 0)}
    expected = {("hard", "adaptive"): 0.4885, ("even", "adaptive"): 0.4771, ("easy", "adaptive"): 0.0344}
    assert shares(types, covered_everywhere(types, tallies)) == pytest.approx(expected, abs=0.03)


def test_discovery_takes_one_minus_the_coverage_and_only_uncovered_tasks():
    types = {name: ["d"] for name in ("a", "b", "c", "new")}
    found = shares(types, covered_everywhere(["a", "b", "c"], {"d": Tally(1, 1, 0)}))
    expected = {("new", "discovery"): 0.25} | {(name, "adaptive"): 0.25 for name in "abc"}
    assert found == pytest.approx(expected, abs=0.03)


def test_with_an_empty_pool_a_task_weighs_one_over_one_plus_its_attempts():
    found = shares({"new": ["d"], "worn": ["d"]}, Evidence(attempts=Counter(worn=3)), pool=())
    assert found == pytest.approx({("new", "fallback"): 0.8, ("worn", "fallback"): 0.2}, abs=0.03)


def test_one_cell_fills_at_most_a_quarter_of_a_batch():
    types = {f"t{n}": ["d"] for n in range(20)}
    batch, _ = picks(types, covered_everywhere(types, {"d": Tally(1, 1, 0)}), 10, 0)
    assert Counter(pick.path for pick in batch) == {"adaptive": 3, "fallback": 7}


@given(st.integers(1, 12), st.integers(1, 15), st.integers(0, 12), st.integers(0, 99))
def test_a_batch_is_full_and_repeats_no_task(tasks, size, covered, seed):
    types = {f"t{n}": [f"d{n % 3}", "all"] for n in range(tasks)}
    batch, _ = picks(types, covered_everywhere(list(types)[:covered], {}), size, seed)
    assert len({pick.task for pick in batch}) == len(batch) == min(tasks, size)
    assert all(0 < pick.probability <= 1 for pick in batch)


def test_the_uniform_sampler_takes_every_task_once_an_epoch(ledger):
    toy.train(toy.drive(ledger, {"rollout.batch": 5}, recipe="grpo"), 8)
    batches = ledger.sql("SELECT tasks FROM batches ORDER BY step")["tasks"].to_list()
    order = [task for batch in batches for task in batch]
    assert all(len(set(batch)) == 5 for batch in batches)
    assert [len(set(order[start : start + 12])) for start in (0, 12, 24)] == [12, 12, 12]
    assert order[:12] != order[12:24]


def test_random_streams_are_those_that_stored_ledgers_were_made_with():
    assert derived_seed(0, "1-0000-0") == 866711492
    assert stream(0, 1, "batch").random_sample() == 0.786740803066787


def test_tasks_that_always_break_do_not_take_over_the_batches(ledger):
    def policy(requests):
        return [{"error": "too long"} if request.task.id == "t0" else {"reward": 1} for request in requests]

    toy.train(toy.drive(ledger, {"lifecycle.every": 99, "sampler.min_discovery": 1}, policy=policy), 20)
    assert len(ledger.run().rollouts(task="t0")) == 3 * 4
