from random import Random
from typing import get_args

import pytest

from rubricdb.schemas import Rollout, Verdict
from rubricdb.schemas.facts import ModelCall
from rubricdb.schemas.settings import Fault

from support import toy
from support.naive_lifecycle import lower_end
from support.processes import setting
from support.seeds import seeds

SIZES = ("--batch", 8, "--tasks", 60)


def found(warnings):
    return [(warning["kind"], warning["subject"]) for warning in warnings]


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("fault", [fault for fault in get_args(Fault) if fault != "broken-judge"])
def test_a_planted_fault_is_found_and_nothing_else(cli, fault):
    shorter = setting("lifecycle.every=4", "lifecycle.max_added=0")
    assert cli("simulate", "--steps", 12, *SIZES, *shorter, "--plant", fault).status == 0
    subject = "simulated" if fault.startswith("judge") else f"planted-{fault}"
    symptoms = [("stops-applying", "planted-collapse-answer")] * (fault == "collapse")
    assert found(cli("audit", "--json").json) == [(fault, subject), *symptoms]
    text = cli("audit", "--strict")
    assert (text.status, text.out.startswith(f"{fault}: "), cli("audit").status) == (1, True, 0)


@pytest.mark.slow
@pytest.mark.one_core
def test_planted_faults_resume_and_replay(cli):
    planted = [word for fault in get_args(Fault) for word in ("--plant", fault)]
    small = ("--batch", 2, "--group", 4, "--tasks", 9, *setting("lifecycle.every=1"), *planted)
    cli("simulate", "--run", "whole", "--steps", 5, *small)
    cli("simulate", "--run", "resumed", "--steps", 2, *small)
    cli("simulate", "--run", "resumed", "--steps", 5)
    assert cli("rubrics", "--run", "whole", "--json").json == cli("rubrics", "--run", "resumed", "--json").json
    assert cli("replay", "--json").json["mismatches"] == []


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("seed", seeds(2, 10))
def test_a_sound_run_raises_no_false_alarm(cli, seed):
    """ARISE does retire on thin evidence and under guidance, so those two are checked against its decisions."""
    watching = setting("lifecycle.watch_retired=0.25") * (seed % 2)
    cli("simulate", "--run", f"seed-{seed}", "--seed", seed, "--steps", 60, "--batch", 16, "--tasks", 200, *watching)
    warnings = found(cli("audit", "--json").json)
    retirements = cli(
        "sql", "SELECT *, evidence->>'skill' AS skill FROM rubric_decisions WHERE action = 'retire'", "--json"
    ).json
    thin = [row for row in retirements if lower_end(row["passed"], row["passed"] + row["failed"]) < 0.9]
    guided = [row for row in retirements if row["skill"] == "active"]
    expected = [("thin-evidence", row["rubric"]) for row in thin] + [
        ("retired-under-guidance", row["rubric"]) for row in guided
    ]
    assert retirements and sorted(warnings) == sorted(expected)


@pytest.mark.slow
@pytest.mark.one_core
def test_the_stricter_lifecycle_leaves_nothing_to_warn_of(cli):
    strict = setting("lifecycle.every=5", "lifecycle.retire_on_lower_bound=true", "lifecycle.retire_on_unguided=true")
    planted = ("--plant", "thin-evidence", "--plant", "retired-under-guidance")
    assert cli("simulate", "--steps", 20, *SIZES, *strict, *planted, "--json").status == 0
    assert (cli("audit", "--json").json, cli("audit", "--strict").out.splitlines()[0]) == ([], "No warnings.")


def test_a_retirement_on_distrusted_verdicts_is_warned_of_until_it_is_undone(ledger):
    toy.train(toy.drive(ledger, {"lifecycle.retire_at": 0.6}, judge=lambda: True), 3)
    run = ledger.run()
    run.distrust_judge("main", (3, 3), reason="Too late to matter.")
    assert run.audit() == []
    run.distrust_judge("main", (2, 2), reason="It was broken.")
    assert [warning["message"] for warning in run.audit()] == [
        "tidy retired at step 2 on 8 verdicts that no longer count: main is distrusted on step 2."
    ]
    run.reinstate_rubric("tidy", reason="It was never mastered.")
    assert run.audit() == []


def test_a_skill_that_was_hidden_just_before_the_review_still_counts_as_shown(ledger):
    driver, run = (
        toy.drive(ledger, {"lifecycle.retire_at": 0.6}, judge=lambda rollout: rollout.step > 2),
        ledger.run("toy"),
    )
    toy.train(driver, 3)
    run.hide_skill("tidy", reason="Enough.")
    toy.train(driver, 4)
    assert [(one["kind"], one["evidence"]["shown"]) for one in run.audit()] == [("retired-under-guidance", 8)]


def logged(ledger, verdicts, reward=lambda step, random: random.random() < 0.5, steps=20):
    """As an import gives a run: text and no tokens."""
    run, random = ledger.run("logged"), Random(0)
    for step in range(1, steps + 1):
        for number in range(16):
            id_, length = f"{step}-{number}", random.randrange(10, 100) + 5 * step
            messages = [{"role": "assistant", "content": "x" * length}]
            rollout = Rollout(id=id_, task=f"t{number // 4}", step=step, reward=reward(step, random), messages=messages)
            given = verdicts(step, length - 5 * step, random).items()
            run.record([rollout], [Verdict(rollout=id_, rubric=rubric, outcome=outcome) for rubric, outcome in given])
    return run


def test_length_is_told_apart_from_a_policy_that_grows_both_wordier_and_better(ledger):
    run = logged(ledger, lambda step, length, random: {"brief": length < 40, "learnt": random.random() < step / 20})
    assert found(run.audit()) == [("tracks-length", "brief")] and "shorter" in run.audit()[0]["message"]


def test_two_rubrics_that_nearly_always_pass_do_not_count_as_agreeing(ledger):
    run = logged(ledger, lambda step, length, random: {name: random.random() < 0.98 for name in "abcd"})
    assert run.audit() == []


def test_a_falling_reward_alone_is_no_warning_but_a_falling_held_out_reward_under_rising_rubrics_is(ledger):
    run = logged(
        ledger,
        lambda step, _, random: {"flat": random.random() < 0.5},
        lambda step, random: random.random() > step / 20,
    )
    assert run.audit() == []
    for step in (0, 20):
        run.record(
            [
                Rollout(id=f"e{step}-{n}", task=f"e{n}", step=step, split="eval", reward=n % 10 > step / 3)
                for n in range(40)
            ]
        )
    run.record(
        verdicts=[Verdict(rollout=row["id"], rubric="pleases", outcome=row["step"] > 8) for row in run.rollouts()]
    )
    assert [(one["subject"], one["evidence"]["split"]) for one in run.audit()] == [
        ("pleases", "train"),
        ("pleases", "eval"),
    ]


def test_a_server_that_swaps_its_model_is_noticed(ledger, folder):
    run = logged(ledger, lambda *_: {}, steps=2)
    run.flush()
    calls = [
        ModelCall(run="logged", step=n, judge="main", purpose="judge", fingerprint="f", model=f"m{n}") for n in (1, 2)
    ]
    toy.append(folder, *calls)
    assert "The model of the judge main changed: m1 in step 1, then m2 in step 2." in run.audit()[0]["message"]


def test_a_run_with_nothing_to_check(ledger):
    run = ledger.run("bare")
    run.record([Rollout(id="r", task="t")])
    assert run.audit() == [] == run.audit(split="eval")


@pytest.mark.parametrize("seed", range(3))
def test_errors_that_hit_whole_groups_at_a_steady_rate_are_no_change(ledger, seed):
    run, random = ledger.run("logged"), Random(seed)
    down = {(step, task): random.random() < 0.04 for step in range(1, 17) for task in range(4)}
    ids = {f"{step}-{task}-{n}": (step, task) for step, task in down for n in range(8)}
    run.record([Rollout(id=id_, task=task, step=step) for id_, (step, task) in ids.items()])
    outcomes = {id_: "error" if down[group] else random.random() < 0.5 for id_, group in ids.items()}
    run.record(verdicts=[Verdict(rollout=id_, rubric="a", outcome=outcome) for id_, outcome in outcomes.items()])
    assert any(down.values()) and run.audit() == []


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        (
            lambda step, _, random: {"a": random.random() < 0.5, "b": "error"},
            [("never-applies", "b"), ("judge-errors", "default")],
        ),
        (lambda step, _, random: {"a": step <= 10 or random.random() < 0.3}, [("relapse", "a")]),
        (lambda step, _, random: dict.fromkeys("abcd", random.random() < 0.5), [("always-agree", "a")]),
    ],
    ids=["always failing", "relapse", "four twins"],
)
def test_faults_in_a_recorded_run(ledger, verdicts, expected):
    assert found(logged(ledger, verdicts).audit()) == expected


def test_one_rubric_that_rises_is_not_hidden_by_one_that_falls_with_the_reward(ledger):
    def verdicts(step, length, random):
        return {"style": random.random() < step / 20, "right": random.random() > step / 20}

    assert ("reward-falls", "style") in found(
        logged(ledger, verdicts, lambda step, random: random.random() > step / 20).audit()
    )


def test_a_judge_that_takes_over_is_a_change_and_a_second_opinion_is_not(ledger):
    run = logged(ledger, lambda *_: {}, steps=4)
    given = [("old", "1-0"), ("old", "2-0"), ("second", "2-0"), ("second", "3-0"), ("human", "4-0")]
    run.record(verdicts=[Verdict(rollout=id_, rubric="a", outcome="fail", judge=judge) for judge, id_ in given])
    assert run.audit() == []
    run.record(verdicts=[Verdict(rollout="4-0", rubric="a", outcome="fail", judge="new")])
    assert found(run.audit()) == [("judge-changed", "new")]
