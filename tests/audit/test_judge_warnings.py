import shlex
from random import Random

import pytest

from rubricdb.schemas import Rollout, Verdict

from support import toy
from support.processes import setting
from support.seeds import seeds


def of_kind(run, kind):
    return [warning for warning in run.audit() if warning["kind"] == kind]


def logged(ledger, chance, rubrics, steps=30):
    """Steps of 20 rollouts. `chance` gives that of a pass by step and rubric, or None if it is not judged."""
    run, random = ledger.run("logged"), Random(0)
    places = [(f"{step}-{number}", step) for step in range(1, steps + 1) for number in range(20)]
    verdicts = [
        {"rollout": id_, "rubric": rubric, "judge": "llm", "outcome": random.random() < chance(step, rubric)}
        for id_, step in places
        for rubric in rubrics
        if chance(step, rubric) is not None
    ]
    run.record([Rollout(id=id_, task=id_, step=step) for id_, step in places], verdicts)
    return run


COURSES = {
    "it breaks for good": (lambda step, _: 1 if step > 20 else 0.6, "abc", [(21, 30)]),
    "it breaks for a while": (lambda step, _: 1 if 10 <= step <= 15 else 0.6, "a", [(10, 15)]),
    "it breaks on a good policy": (lambda step, _: 1 if step > 20 else 0.92, "abcdefgh", [(21, 30)]),
    "it always passed": (lambda step, _: 1, "abc", []),
    "slow mastery": (lambda step, _: 0.3 + step / 25, "abc", []),
    "fast mastery": (lambda step, _: step / 8, "abc", []),
    "one rubric is mastered at once": (lambda step, rubric: 0.5 if rubric == "a" and step < 15 else 1, "abc", []),
    "the hard rubrics leave": (lambda step, rubric: 1 if rubric == "a" else 0.3 if step < 15 else None, "abc", []),
}


@pytest.mark.parametrize("course", COURSES)
def test_a_judge_that_passes_everything_is_told_from_a_policy_that_learns(ledger, course):
    chance, rubrics, expected = COURSES[course]
    found = [one["evidence"] for one in of_kind(logged(ledger, chance, rubrics), "judge-passes-everything")]
    assert [(one["first_step"], one["last_step"]) for one in found] == expected


@pytest.mark.slow
@pytest.mark.one_core
@pytest.mark.parametrize("seed", seeds(1, 10))
def test_the_planted_judge_is_named_and_the_printed_commands_undo_its_retirements(cli, seed):
    sizes = ("--steps", 14, "--batch", 4, "--tasks", 60, *setting("lifecycle.every=2"))
    cli("simulate", *sizes, "--seed", seed, "--plant", "broken-judge")
    assert "Next: rubricdb judge distrust simulated --steps 8-1" in cli("audit").out
    distrusted = cli("judge", "distrust", "simulated", "--steps", "8-12", "--reason", "Broken.", "--json").json
    text = cli("audit").out
    assert "judge-passes-everything" not in text
    (line,) = [line for line in text.splitlines() if line.startswith("To undo")]
    changes = cli(*shlex.split(line.partition(": rubricdb ")[2]), "--json").json["changes"]
    retired = [one["rubric"] for one in distrusted["retirements"]]
    assert retired and [one["id"] for one in changes if one["kind"] == "rubric"] == retired
    assert "distrusted-evidence" not in cli("audit").out
    assert cli("replay", "--json").json["mismatches"] == []


def test_only_retirements_that_still_rest_on_distrusted_verdicts_are_undone(ledger, cli):
    driver = toy.drive(ledger, {"lifecycle.retire_at": 0.6}, judge=lambda: True)
    toy.train(driver, 2)
    run = ledger.run()
    assert run.reinstate_distrusted(reason="Nothing is distrusted.")["changes"] == []
    assert "rubric reinstate-distrusted" in cli("judge", "distrust", "main", "--steps", 2, "--reason", "Bad.").out
    changes = run.reinstate_distrusted(reason="Broken.")["changes"]
    assert [(one["id"], one["action"]) for one in changes] == [("tidy", "reinstate"), ("tidy/skill", "hide")]
    run.revise_rubric("tidy", "Is neat.", reason="Clearer.")
    toy.train(driver, 4)
    assert run.why("tidy").status == "retired"
    assert run.reinstate_distrusted(reason="It has retired on sound verdicts since.")["changes"] == []


def label(run, outcome, **within):
    rows = run.rollouts(**within)
    run.record(verdicts=[Verdict(rollout=r["id"], rubric="tidy", judge="human", outcome=outcome(r)) for r in rows])


@pytest.mark.parametrize("is_lenient", [True, False])
def test_why_corrects_a_retirement_and_audit_warns_if_errors_explain_it(ledger, is_lenient):
    toy.train(toy.drive(ledger, judge=lambda: True), 2)
    run = ledger.run()
    assert run.why("tidy").corrected == []
    label(run, lambda row: not is_lenient or row["step"] == 1)
    explanation = run.why("tidy")
    (corrected,) = explanation.corrected
    assert (corrected["judged_rate"], corrected["rate"], corrected["carried"]) == (1, 0.5 if is_lenient else 1, False)
    assert "the corrected rate is" in str(explanation) and "16 labels of steps 1-2" in str(explanation)
    assert len(of_kind(run, "judge-too-lenient")) == is_lenient


@pytest.mark.parametrize(("wrong", "warnings"), [("01234", 1), ("", 0)])
def test_a_lenient_judge_is_named_on_a_run_that_no_recipe_drives(ledger, wrong, warnings):
    run = logged(ledger, lambda *_: 0.95, ["tidy"], steps=5)
    label(run, lambda row: row["passed"] == 1 and row["id"][-1] not in wrong)
    assert len(of_kind(run, "judge-too-lenient")) == warnings


def test_labels_are_late_verdicts_only_where_they_overrule_the_judge(ledger):
    toy.train(toy.drive(ledger, judge=lambda: True), 2)
    run = ledger.run()
    label(run, lambda _: True, steps=(1, 1))
    first, second, *_ = run.rollouts(steps=(2, 2))
    run.record(
        verdicts=[Verdict(rollout=first["id"], rubric="tidy", judge="human", outcome=False, second_opinion=True)]
    )
    assert "late verdict" not in str(run.why("tidy")) + str(run.audit())
    run.set_verdict(second["id"], "tidy", "fail", reason="It is not.")
    assert "1 late verdict" in str(run.why("tidy")) and "1 late verdict" in str(run.audit())


def test_labels_of_other_steps_are_carried_to_the_window(ledger):
    toy.train(toy.drive(ledger, judge=lambda rollout: rollout.step > 1), 4)
    run = ledger.run()
    label(run, lambda row: row["step"] == 2, steps=(1, 2))
    explanation = run.why("tidy")
    (corrected,) = explanation.corrected
    assert [corrected[name] for name in ("first_step", "label_steps", "carried", "rate")] == [3, [1, 2], True, 1]
    assert "assumes that the judge errs alike there" in str(explanation)
    label(run, lambda _: False, steps=(4, 4))
    (corrected,) = run.why("tidy").corrected
    assert [corrected[name] for name in ("label_steps", "carried", "rate")] == [[4, 4], False, 0]


@pytest.mark.parametrize(("sensitivity", "warnings"), [(0.8, 1), (0.96, 0)])
def test_a_judge_that_fails_good_work_keeps_a_rubric_from_its_threshold(ledger, sensitivity, warnings):
    run = logged(ledger, lambda *_: sensitivity, ["tidy"], steps=5)
    label(run, lambda _: True)
    assert len(of_kind(run, "judge-too-strict")) == warnings
    run.revise_rubric("tidy", "Is neat.", reason="Clearer.")
    assert of_kind(run, "judge-too-strict") == []
