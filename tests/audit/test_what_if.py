from itertools import count
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rubricdb.ledger import Ledger, allow_import
from rubricdb.ledger.audit.what_if import undriven
from rubricdb.ledger.rules.parts import ALLOWED
from rubricdb.schemas import BadInput, Rollout, Verdict

from support import naive_lifecycle, toy
from support.processes import commit_files, setting

RUNS = count()
OUTCOMES = st.sampled_from(["pass"] * 6 + ["fail"] * 3 + ["not_applicable", "error"])
ROLLOUTS = st.lists(
    st.tuples(
        st.integers(1, 9),
        st.booleans(),
        st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from(["j1", "j2", "human:ann"]), OUTCOMES), max_size=6),
    ),
    min_size=8,
    max_size=40,
)
SETTINGS = st.fixed_dictionaries(
    {
        "every": st.integers(1, 4),
        "activate_at": st.sampled_from([0.0, 0.25, 0.3, 0.4]),
        "retire_at": st.sampled_from([0.41, 0.5, 0.75, 0.9, 1.0]),
        "min_applicable": st.integers(1, 3),
        "retire_on_lower_bound": st.booleans(),
        "retire_on_unguided": st.booleans(),
    }
)


def made(result):
    return [(row["step"], row["rubric"], row["action"]) for row in result["decisions"]]


def recorded(run):
    rows = (row for row in run.history("rubric") if row["applicable"] is not None and not row["overridden"])
    return sorted((row["step"], row["subject"], row["action"]) for row in rows)


def assert_unchanged(run):
    result = run.what_if()
    assert (made(result), result["diverges_at_step"]) == (recorded(run), None) and made(result)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Ledger.open(tmp_path_factory.mktemp("what-if")) as ledger:
        yield ledger


@given(ROLLOUTS, st.lists(SETTINGS, min_size=2, max_size=2), st.none() | st.integers(1, 7))
def test_it_agrees_with_a_naive_lifecycle(shared, rollouts, variants, distrusted_from):
    run, verdicts = shared.run(f"run-{next(RUNS)}"), []
    for number, (step, _, given_verdicts) in enumerate(rollouts):
        for rubric, judge, outcome in given_verdicts:
            fields = {"rubric": rubric, "judge": judge, "outcome": outcome, "reason": str(len(verdicts))}
            verdicts.append({"rollout": f"r{number}", "step": step, **fields})
    guided = {f"r{number}" for number, (_, is_guided, _) in enumerate(rollouts) if is_guided}
    arms = [(f"r{n}", step, "guided" if is_guided else "plain") for n, (step, is_guided, _) in enumerate(rollouts)]
    run.record([Rollout(id=id_, task="t", step=step, arm=arm) for id_, step, arm in arms], verdicts)
    distrusted = set()
    if distrusted_from and any(verdict["judge"] == "j1" for verdict in verdicts):
        run.distrust_judge("j1", (distrusted_from, distrusted_from + 2), reason="It was down.", by="ann")
        distrusted = {("j1", distrusted_from + n) for n in range(3)}
    for settings in variants:
        result = run.what_if({"lifecycle": settings})
        expected = naive_lifecycle.decide(verdicts, max(row[0] for row in rollouts), settings, guided, distrusted)
        assert (made(result), result["diverges_at_step"]) == (expected, None)


def test_unchanged_settings_give_the_recorded_decisions_and_nothing_is_written(simulated, ledger):
    before = commit_files(simulated)
    assert_unchanged(ledger.run())
    assert {"keep", "activate", "hide", "retire"} <= {action for *_, action in recorded(ledger.run())}
    assert commit_files(simulated) == before


@pytest.mark.slow
@pytest.mark.one_core
def test_it_foretells_the_first_decision_of_a_run_with_those_settings(simulated, cli):
    stricter = setting("lifecycle.retire_at=0.97")
    result = cli("what-if", *stricter, "--json").json
    step = result["diverges_at_step"]
    sizes = ("--batch", 8, "--group", 4, "--tasks", 60, "--seed", 1, "--set", "lifecycle.every=5")
    cli("simulate", "--run", "strict", "--steps", step, *sizes, *stricter)
    with Ledger.open(simulated) as ledger:
        assert [row for row in made(result) if row[0] <= step] == recorded(ledger.run("strict"))
        assert recorded(ledger.run("simulated"))[: len(recorded(ledger.run("strict")))] != recorded(
            ledger.run("strict")
        )
    assert all(row["estimate"] == (row["step"] > step) for row in result["decisions"])
    assert f"first differ from the run's at step {step}" in cli("what-if", *stricter, "--run", "simulated").out


@pytest.mark.parametrize(
    "flags",
    [
        ("--recipe", "rler"),
        ("--recipe", "online-rubrics"),
        setting("lifecycle.every=1", "gate=reward-gap", "gate.memory=skills", "guidance=none"),
        setting(
            "lifecycle.every=1", "guidance=none", "lifecycle.retire_at=0.6", "lifecycle.retire_on_lower_bound=true"
        ),
        setting("lifecycle.every=1", "lifecycle.retire_at=0.5", "lifecycle.retire_on_unguided=true"),
        setting(*(f"lifecycle.{s}" for s in ("every=1", "retire_at=0.6", "watch_retired=1", "reinstate_below=0.6"))),
    ],
    ids=lambda flags: flags[-1],
)
def test_other_lifecycles_and_settings_give_their_recorded_decisions(cli, ledger, flags):
    assert cli("simulate", "--steps", 6, "--batch", 3, "--group", 4, "--tasks", 9, *flags).status == 0
    assert_unchanged(ledger.run())


def test_rler_with_fewer_places_and_with_an_override(cli, ledger):
    cli("simulate", "--recipe", "rler", "--steps", 3, "--batch", 2, "--group", 4, "--tasks", 4)
    run = ledger.run()
    first = run.what_if({"lifecycle.keep": 1})["differences"][0]
    assert (first["step"], first["recorded"], first["action"], first["cause"]) == (
        1,
        "keep",
        "retire",
        "outside the top 1",
    )
    for rollout in run.rollouts(first["rubric"], steps=(1, 1)):
        run.set_verdict(rollout["id"], first["rubric"], "pass", reason="All are fine.")
    assert next(row["cause"] for row in run.what_if()["differences"] if row["rubric"] == first["rubric"]) == "no spread"


def test_through_edits_a_branch_and_changed_settings(ledger):
    run, driver = ledger.run("toy"), toy.drive(ledger, judge=lambda rollout: toy.sample_of(rollout) == 0)
    toy.train(driver, 5, checkpoint_at=[3])
    run.add_rubric("neat", "Is neat.", skill="Be neat.", reason="It matters.")
    driver = toy.drive(ledger, {"lifecycle.every": 3, "lifecycle.activate_at": 0.1})
    for batch in driver.batches(12):
        if batch.step == 6:
            run.activate_skill("neat", reason="While its window closes.")
        if batch.step == 7:
            run.revise_rubric("tidy", "Is very tidy.", reason="Too lax.")
        driver.finish_step()
    assert_unchanged(run)
    assert [row["subject"] for row in run.history() if row["overridden"]] == ["neat"]


def test_overrides_and_distrust_change_it_and_replay_still_passes(ledger):
    toy.train(toy.drive(ledger, judge=lambda: True), 4)
    run = ledger.run("toy")
    run.set_verdict("1-0000-0", "tidy", "fail", reason="It is a mess.")
    assert made(run.what_if()) == [(2, "tidy", "retire")]
    run.set_verdict("1-0000-1", "tidy", "fail", reason="So is this.")
    assert (made(run.what_if()), run.what_if()["diverges_at_step"]) == ([(2, "tidy", "keep"), (4, "tidy", "keep")], 2)
    run.distrust_judge("main", reason="It passes all.")
    assert made(run.what_if())[0] == (2, "tidy", "activate")
    assert run.what_if(at_step=2)["diverges_at_step"] is None and run.replay()["mismatches"] == []


def test_a_run_without_a_lifecycle_gets_arises_and_a_recipe_without_one_decides_nothing(ledger):
    toy.train(toy.drive(ledger, recipe="grpo", judge=lambda: False), 4)
    result = ledger.run("toy").what_if({"lifecycle.every": 2})
    assert (made(result), result["diverges_at_step"]) == ([(2, "tidy", "activate"), (4, "tidy", "refine")], None)
    assert "No window has closed" in ledger.run("toy").what_if()["notes"][0]
    assert ledger.run("toy").what_if(recipe="dapo")["notes"] == ["The lifecycle 'none' reviews no rubric."]


def test_an_imports_rubric_joins_in_the_window_of_its_first_verdict_and_follows_a_persons_edits(ledger):
    run, steps = ledger.run("logged"), (3, 14, 25, 39)
    run.record([Rollout(id=f"r{step}", task="t", step=step) for step in steps])
    run.record(
        verdicts=[
            Verdict(rollout="r14", rubric="late", outcome="fail"),
            Verdict(rollout="r25", rubric="late", outcome="pass"),
        ]
    )
    assert made(run.what_if()) == [(20, "late", "activate"), (30, "late", "retire")]
    run.record(verdicts=[Verdict(rollout="r3", rubric="early", outcome="error")])
    run.retire_rubric("early", reason="Useless.")
    run.record([Rollout(id="r50", task="t", step=50)])
    assert [step for step, rubric, _ in made(run.what_if()) if rubric == "early"] == [10, 20, 30]


def test_a_lifecycle_of_ones_own_is_run_once_it_is_allowed(ledger, tmp_path, monkeypatch):
    (tmp_path / "hasty.py").write_text(
        "from rubricdb.ledger.rules import Lifecycle, RubricDecided\n"
        "class Hasty(Lifecycle):\n"
        "    def decide(self, view, step):\n"
        "        keys = [rubric.key for rubric in view.pool.active_rubrics()]\n"
        "        return [RubricDecided(actor=self.actor, rubric=i, version=v, action='retire') for i, v in keys]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(ALLOWED, "unrelated", None)
    toy.train(toy.drive(ledger), 2)
    with pytest.raises(BadInput, match="--allow-import hasty:Hasty"):
        ledger.run("toy").what_if({"lifecycle": "hasty:Hasty"})
    allow_import("hasty:Hasty", tmp_path)
    assert made(ledger.run("toy").what_if({"lifecycle": "hasty:Hasty"})) == [(1, "tidy", "retire")]
    del ALLOWED["hasty:Hasty"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"settings": {"retire_at": 0.5}}, "Did you mean 'lifecycle.retire_at'"),
        ({"settings": {"train.lr": 1}}, "lifecycle's settings alone"),
        ({"settings": {"lifecycle.retire_at": 0.1}}, "must be below"),
        ({"recipe": "arsie"}, "Did you mean 'arise'"),
        ({"steps": 3}, "a first and a last step"),
        ({"recipe": "rler"}, "needs the batches"),
    ],
)
def test_what_cannot_be_asked(ledger, arguments, message):
    run = ledger.run("logged")
    run.record([Rollout(id=f"r{step}", task="t", step=step) for step in (1, 10**9)])
    run.record(verdicts=[Verdict(rollout="r1", rubric="a", outcome="fail")])
    with pytest.raises(BadInput, match=message):
        run.what_if(**arguments)


def own_rubrics_beside_a_relapse(ledger, tasks):
    """A task to a step, each with two rubrics of its own. The shared `safe` passes for ten steps, and then fails."""
    run = ledger.run("logged")
    rollouts = [Rollout(id=f"{task}-{n}", task=f"t{task}", step=task + 1) for task in range(tasks) for n in range(4)]
    own = [Verdict(rollout=one.id, rubric=f"{one.task}/{k}", outcome="fail") for one in rollouts for k in range(2)]
    run.record(rollouts, own + [Verdict(rollout=one.id, rubric="safe", outcome=one.step <= 10) for one in rollouts])
    return run


def test_only_rubrics_with_verdicts_are_reviewed_and_the_idle_ones_are_listed_or_counted(ledger, monkeypatch):
    run = own_rubrics_beside_a_relapse(ledger, 30)
    review = Mock(wraps=undriven.review_active)
    monkeypatch.setattr(undriven, "review_active", review)
    whole = run.what_if()
    assert (review.call_count, len(whole["decisions"]), whole["left_out"]) == (61, 61 + 20 + 40, 0)
    monkeypatch.setattr(undriven, "MOST_IDLE_REVIEWS", 59)
    capped = run.what_if()
    assert capped["decisions"] == [row for row in whole["decisions"] if row["applicable"]]
    assert capped["left_out"] == 60 and "60 more reviews are left out" in capped["notes"][-1]
    assert run.what_if(steps=(21, 30))["decisions"] == [row for row in whole["decisions"] if row["step"] == 30]
    review.reset_mock()
    assert [(one["kind"], one["subject"]) for one in run.audit()] == [("relapse", "safe")]
    assert review.call_count == 1


def test_a_billion_windows_without_verdicts_are_not_visited(ledger):
    run = ledger.run("logged")
    run.record([Rollout(id=f"r{step}", task="t", step=step) for step in (1, 10**9)])
    run.record(verdicts=[Verdict(rollout="r1", rubric="a", outcome="fail")])
    result = run.what_if({"lifecycle.every": 1})
    assert (made(result), result["left_out"]) == ([(1, "a", "activate")], 10**9 - 1)
