"""A person's decision applies from the next batch, and overrides a rule's that had not seen it."""

import subprocess

import pytest

from rubricdb.ledger import Ledger
from rubricdb.ledger.log.base import Log
from rubricdb.schemas import BadInput

from support import toy
from support.processes import COMMAND, SMALL_SIMULATION, commit_files


@pytest.fixture
def just_before(monkeypatch, folder):
    """Lets a person commit after a writer has decided, and before its commit lands."""
    append = Log.append

    def arrange(key_part, edit):
        def racing(log, tables, key, **options):
            if key_part in key:
                monkeypatch.setattr(Log, "append", append)
                with Ledger.open(folder) as other:
                    edit(other.run("toy"))
            return append(log, tables, key, **options)

        monkeypatch.setattr(Log, "append", racing)

    return arrange


def assert_sound(run):
    assert run.replay()["mismatches"] == [] and run.what_if()["diverges_at_step"] is None


def test_a_revision_holds_against_a_retirement_that_had_not_seen_it(ledger, just_before):
    just_before("/2/finish/", lambda run: run.revise_rubric("tidy", "Is spotless.", reason="Too easy."))
    toy.train(toy.drive(ledger, judge=lambda rubric: rubric.version == 1), 3)
    run = ledger.run()
    why = run.why("tidy")
    assert [(one.action, one.overridden) for one in why.decisions] == [
        ("add", False),
        ("revise", False),
        ("retire", True),
    ]
    assert (why.status, run.skills()[0]["status"], run.show("3-0000-0")["verdicts"][0]["version"]) == (
        "active",
        "hidden",
        2,
    )
    assert run.audit() == []
    assert_sound(run)


def test_a_persons_wording_holds_against_a_refinement_of_the_same_version(ledger, just_before):
    just_before("/4/finish/", lambda run: run.revise_skill("tidy", "Mine.", reason="Better."))
    toy.train(toy.drive(ledger, judge=lambda: False, reflector=[toy.PAIR]), 5)
    run = ledger.run()
    assert run.show("5-0000-0")["guidance"] == "Mine."
    assert [one["text"] for one in run.skills()[0]["revisions"]] == ["Be tidy.", "Mine."]
    assert_sound(run)


def test_an_edit_of_a_skill_keeps_its_rubric_from_retiring_in_that_step(ledger, just_before):
    just_before("/2/finish/", lambda run: run.activate_skill("tidy", reason="Show it."))
    toy.train(toy.drive(ledger, judge=lambda: True), 3)
    run = ledger.run()
    assert (run.why("tidy").status, run.show("3-0000-0")["skills"]) == ("active", ["tidy/skill"])
    assert_sound(run)


def test_the_step_under_way_keeps_its_pool_and_cannot_undo_the_edit(ledger):
    driver, run, reports = toy.drive(ledger, judge=lambda: True), ledger.run("toy"), []
    for batch in driver.batches(4):
        if batch.step == 2:
            run.retire_rubric("tidy", reason="A slip.")
            run.reinstate_rubric("tidy", reason="It must stay for now.")
        reports.append([decision.action for decision in driver.finish_step().decisions])
    assert reports == [[], [], [], ["retire"]]
    assert [(row["step"], row["overridden"]) for row in run.history("rubric") if row["applicable"]] == [
        (2, True),
        (4, False),
    ]
    assert_sound(run)


def test_a_rubric_that_is_retired_after_its_batch_was_selected_is_judged_in_that_step(ledger, just_before):
    just_before("/2/rollouts/", lambda run: run.retire_rubric("tidy", reason="Unwanted."))
    toy.train(toy.drive(ledger), 3)
    assert [row["verdicts"] for row in ledger.run().stats_by("step")] == [8, 8, 0]
    assert ledger.run().replay()["mismatches"] == []


def test_of_two_people_who_retire_a_rubric_at_once_one_is_refused(ledger, just_before):
    toy.train(toy.drive(ledger), 1)
    just_before("/edit/", lambda run: run.retire_rubric("tidy", reason="First.", by="ann"))
    with pytest.raises(BadInput, match="already retired, by human:ann"):
        ledger.run().retire_rubric("tidy", reason="Second.", by="bob")
    assert toy.actions(ledger.run()) == [(0, "add"), (1, "retire")]


def test_two_revisions_at_once_get_a_version_each(ledger, just_before):
    toy.train(toy.drive(ledger), 1)
    just_before("/edit/", lambda run: run.revise_rubric("tidy", "First.", reason="One."))
    ledger.run().revise_rubric("tidy", weight=2, reason="Two.")
    assert [(row["version"], row["criterion"], row["weight"]) for row in ledger.run().rubrics()][-1] == (3, "First.", 2)


def test_an_edit_outlives_the_branch_that_it_was_made_on(ledger):
    toy.train(toy.drive(ledger), 3, checkpoint_at=[1])
    ledger.run().add_rubric("neat", "Is neat.", reason="It matters.")
    toy.train(toy.drive(ledger), 2)
    assert {row["rubric"] for row in ledger.run().show("2-0000-0")["verdicts"]} == {"tidy", "neat"}
    assert_sound(ledger.run())


@pytest.mark.slow
@pytest.mark.one_core
def test_edits_from_another_process_land_while_a_run_goes_at_full_speed(folder):
    arguments = [*COMMAND, "simulate", *map(str, SMALL_SIMULATION), "--steps", "100000"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while len(commit_files(folder)) < 5:
                assert process.poll() is None
            with Ledger.open(folder) as ledger:
                run = ledger.run()
                added = run.add_rubric("mine", "Is mine.", reason="To race.")["step"]
                steps = [run.revise_rubric("mine", f"Wording {n}.", reason="To race.")["step"] for n in range(8)]
                while ledger.runs()[0]["step"] < steps[-1] + 2:
                    assert process.poll() is None
        finally:
            process.kill()
    with Ledger.open(folder) as ledger:
        versions = ledger.sql("SELECT step, max(version) FROM verdicts WHERE rubric = 'mine' GROUP BY step").rows()
        assert (min(versions)[0] > added, dict(versions)[steps[-1] + 2]) == (True, 9)
        assert_sound(ledger.run())


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda run: run.retire_rubric("tidy", reason="Unwanted."), ("retired", "Is tidy.", None)),
        (
            lambda run: run.revise_rubric("tidy", "Is spotless.", reason="Too lax."),
            ("active", "Is spotless.", "hidden"),
        ),
        (lambda run: run.activate_skill("tidy", reason="Show it."), ("active", "Is tidy.", "active")),
    ],
    ids=["retire", "revise", "activate"],
)
def test_a_branch_takes_along_an_edited_rubric_that_only_abandoned_steps_added(ledger, edit, expected):
    def resumed(steps, **more):
        toy.train(toy.drive(ledger, rubrics=[], reflector=[toy.PAIR]), steps, **more)
        return [
            (row["status"], row["criterion"], row["skill_status"])
            for row in ledger.run().rubrics()
            if not row["superseded"]
        ]

    resumed(3, checkpoint_at=[1])
    edit(ledger.run())
    ledger.drive("toy", tasks=toy.TASKS, policy=toy.policy, judge=toy.half_pass, settings=toy.SMALL).begin()
    assert [(row["status"], row["criterion"], row["skill_status"]) for row in ledger.run().rubrics()] == [expected]
    assert [row[:2] for row in resumed(3) + resumed(5)] == [expected[:2]] * 2
    assert_sound(ledger.run())


def test_a_configs_revision_that_a_person_overrode_is_made_at_the_next_resume(ledger, just_before):
    toy.train(toy.drive(ledger), 1, checkpoint_at=[1])
    just_before("/opening/", lambda run: run.revise_skill("tidy", "Mine.", reason="Better."))
    for steps in (2, 3):
        toy.train(toy.drive(ledger, rubrics=[toy.PAIR | {"criterion": "Is spotless."}]), steps, checkpoint_at=[steps])
    assert (ledger.run().why("tidy").text, ledger.run().why("tidy/skill").text) == ("Is spotless.", "Mine.")
