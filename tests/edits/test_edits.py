import pytest

from rubricdb.ledger import Ledger
from rubricdb.schemas import BadInput, Rollout, Rubric, Verdict

from support import toy
from support.processes import commit_files

WHY = ("--reason", "Because.")


@pytest.fixture
def driver(ledger, monkeypatch):
    monkeypatch.setenv("RUBRICDB_USER", "ann")
    driver = toy.drive(ledger, rubrics=[toy.PAIR, {"id": "bare", "criterion": "Is bare."}])
    toy.train(driver, 1)
    return driver


def judged_on(run, step):
    return {(row["rubric"], row["version"]) for row in run.show(f"{step}-0000-0")["verdicts"]}


def test_a_live_run_takes_each_edit_up_at_its_next_batch(driver, ledger, cli):
    run = ledger.run()
    for arguments in (
        ("rubric", "add", "neat", "--criterion", "Is neat.", "--skill", "Be neat.", "--capability", "Style"),
        ("rubric", "revise", "tidy", "--criterion", "Is very tidy."),
        ("rubric", "retire", "bare"),
        ("skill", "revise", "neat", "--text", "Be very neat."),
        ("skill", "activate", "neat/skill"),
        ("skill", "add", "calm", "--text", "Stay calm.", "--active", "--by", "bob"),
    ):
        assert cli(*arguments, *WHY).status == 0
    toy.train(driver, 2)
    assert (judged_on(run, 2), run.show("2-0000-0")["guidance"]) == (
        {("tidy", 2), ("neat", 1)},
        "Be very neat.\n\nStay calm.",
    )
    cli("rubric", "reinstate", "bare", *WHY)
    cli("skill", "hide", "calm", *WHY)
    toy.train(driver, 3)
    assert ("bare", 1) in judged_on(run, 3) and "calm" not in run.show("3-0000-0")["skills"]
    by_people = [(row["action"], row["subject"], row["actor"]) for row in run.history() if row["detail"] == "Because."]
    assert by_people[:3] == [
        ("add", "neat", "human:ann"),
        ("revise", "tidy", "human:ann"),
        ("retire", "bare", "human:ann"),
    ]
    assert ("add", "calm", "human:bob") in by_people and run.replay()["mismatches"] == []


def test_versions_are_never_mixed_and_why_shows_the_change(driver, ledger):
    run = ledger.run()
    run.revise_rubric("tidy", "Is very tidy.", weight=2, reason="Too lax.")
    toy.train(driver, 2)
    assert [(row["version"], row["passed"] + row["failed"]) for row in run.rubrics() if row["id"] == "tidy"] == [
        (1, 8),
        (2, 8),
    ]
    why = run.why("tidy")
    assert why.decisions[1].changes == {"criterion": ["Is tidy.", "Is very tidy."], "weight": [1, 2]}
    assert (why.decisions[-1].version, why.decisions[-1].applicable) == (2, 8)
    assert "- criterion: Is tidy.\n" in str(why) and "by human:ann: Too lax." in str(why)


def test_a_persons_verdict_counts_and_shows_in_the_history(driver, ledger, cli):
    result = cli("verdict", "set", "1-0000-0", "tidy", "No", *WHY, "--json").json
    assert (result["outcome"], result["before"]) == ("fail", {"judge": "main", "outcome": "pass"})
    assert [(row["passed"], row["failed"]) for row in ledger.run().rubrics()] == [(4, 4), (3, 5)]
    assert (
        cli("history", "--json").json[-1].items()
        >= {"action": "override", "subject": "1-0000-0", "actor": "human:ann"}.items()
    )
    assert cli("verdict", "set", "1-0000-0", "tidy", "fail", *WHY).status == 2
    assert cli("verdict", "set", "1-0000-0", "tidy", "n/a", *WHY).status == 0
    toy.train(driver, 2)
    assert ledger.run().why("tidy").decisions[-1].applicable == 15


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["rubric", "retire", "tidy"], "needs a reason"),
        (["rubric", "retire", "tidy", "--reason", " "], "needs a reason"),
        (["rubric", "retire", "tidy", "--reason", "x" * 10_001], "the limit is 10,000"),
        (["rubric", "retire", "tidy", *WHY, "--by", ""], "Give your name"),
        (["rubric", "retire", "tidyy", *WHY], "Did you mean 'tidy'"),
        (["rubric", "retire", "gone", *WHY], "already retired, by human:ann"),
        (["rubric", "retire", "tidy", *WHY, "--run", "other"], "There is no run 'other'"),
        (["rubric", "reinstate", "tidy", *WHY], "is active"),
        (["rubric", "revise", "gone", "--criterion", "New.", *WHY], "Reinstate it first"),
        (["rubric", "revise", "tidy", "--criterion", "Is tidy.", *WHY], "Nothing about 'tidy' would change"),
        (["rubric", "revise", "tidy", "--criterion", " ", *WHY], "cannot be blank"),
        (["rubric", "revise", "tidy", "--weight", "nan", *WHY], "finite"),
        (["rubric", "add", "tidy", "--criterion", "Again.", *WHY], "Use rubric revise"),
        (["rubric", "add", "gone", "--criterion", "Again.", *WHY], "Use rubric reinstate"),
        (["rubric", "add", "new", "--criterion", "Heavy.", "--weight", "1e308", *WHY], "1000000"),
        (["rubric", "add", "new", *WHY], "needs a criterion"),
        (["rubric", "add", "", "--criterion", "Nameless.", *WHY], "A rubric's id"),
        (["rubric", "add", "new/skill", "--criterion", "Odd.", *WHY], "ends in /skill"),
        (["rubric", "add", "new", "--criterion", "New.", "--task", "t111", *WHY], "Did you mean 't11'"),
        (["skill", "hide", "tidy", *WHY], "already hidden"),
        (["skill", "activate", "gone", *WHY], "Reinstate its rubric 'gone' first"),
        (["skill", "activate", "bare", *WHY], "has no skill"),
        (["skill", "activate", "tidy/skil", *WHY], "Did you mean 'tidy/skill'"),
        (["skill", "add", "tidy", "--text", "Again.", *WHY], "already has a skill"),
        (["skill", "add", "new", *WHY], "--text"),
        (["skill", "revise", "tidy", "--text", "Be tidy.", *WHY], "already has these words"),
        (["verdict", "set", "1-0000-9", "tidy", "pass", *WHY], "Did you mean '1-0000-"),
        (["verdict", "set", "1-0000-0", "tidi", "pass", *WHY], "Did you mean 'tidy'"),
        (["verdict", "set", "1-0000-0", "tidy", "error", *WHY], "one of pass, fail, not_applicable"),
        (["verdict", "set", "1-0000-0", "tidy", "maybe", *WHY], "not 'maybe'"),
        (["verdict", "set", "1-0000-0", "tidy", "pass"], "needs a reason"),
        (["judge", "distrust", "mian", *WHY], "Did you mean 'main'"),
        (["judge", "distrust", "main"], "needs a reason"),
        (["judge", "distrust", "main", "--steps", "6-4", *WHY], "not a range"),
        (["judge", "distrust", "main", "--steps", "8", *WHY], "already distrusted"),
        (["judge", "trust", "main", "--steps", "1-6", *WHY], "already trusted"),
    ],
    ids=lambda value: " ".join(value)[:50] if isinstance(value, list) else "",
)
def test_an_edit_that_makes_no_sense_is_refused_and_writes_nothing(edited, cli, arguments, message):
    before = commit_files(edited)
    result = cli(*arguments, "--ledger", edited)
    assert (result.status, result.out, commit_files(edited)) == (2, "", before) and message in result.err


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    with Ledger.open(tmp_path_factory.mktemp("edited")) as ledger:
        toy.train(toy.drive(ledger, rubrics=[toy.PAIR, {"id": "bare", "criterion": "Is bare."}]), 1)
        ledger.run().add_rubric("gone", "Is gone.", skill="Go.", reason="To retire it.", by="ann")
        ledger.run().retire_rubric("gone", reason="As planned.", by="ann")
        ledger.run().distrust_judge("main", (7, 9), reason="Planned downtime.", by="ann")
    return ledger.folder


def test_the_rubrics_of_a_recorded_run_can_be_edited_too(ledger):
    run = ledger.run("logged")
    verdicts = [Verdict(rollout="r1", rubric=id_, outcome="pass") for id_ in ("worded", "unworded")]
    run.record([Rollout(id="r1", task="t")], verdicts, rubrics=[Rubric(id="worded", criterion="Old.")])
    run.retire_rubric("unworded", reason="Useless.")
    run.add_skill("worded", "Try.", reason="It may help.")
    run.revise_rubric("worded", "New.", reason="Clearer.")
    run.record([Rollout(id="r2", task="t", step=2)], [Verdict(rollout="r2", rubric="worded", outcome="fail")])
    rows = [(row["id"], row["version"], row["status"], row["pass_rate"]) for row in run.rubrics()]
    assert rows == [("unworded", 1, "retired", 1), ("worded", 1, "active", 1), ("worded", 2, "active", 0)]
    assert run.why("worded").decisions[-1].changes == {"criterion": ["Old.", "New."]}
    with pytest.raises(BadInput, match="Use rubric revise"):
        run.add_rubric("worded", "Again.", reason="By mistake.")
    run.retire_rubric("worded", reason="Done.")
    assert (run.skills()[0]["status"], run.replay()["mismatches"]) == ("deleted", [])


def test_a_librarys_skill_moves_between_its_tiers(cli, ledger):
    cli("simulate", "--recipe", "skill-library", "--steps", 1, "--batch", 2, "--tasks", 4)
    run = ledger.run()
    run.hide_skill(first := run.skills()[0]["id"], reason="It misleads.")
    run.add_skill("mine", "Think first.", active=True, reason="It helps.")
    tiers = {row["id"]: (row["status"], row["tier"]) for row in run.skills()}
    assert (tiers[first], tiers["mine"]) == (("hidden", "reservoir"), ("active", "cache"))
    assert cli("simulate", "--steps", 4).status == 0 and run.replay()["mismatches"] == []


def test_resuming_undoes_no_edit(ledger):
    toy.train(toy.drive(ledger), 1, checkpoint_at=[1])
    run = ledger.run()
    run.revise_rubric("tidy", "Is very tidy.", reason="Too lax.")
    toy.train(toy.drive(ledger), 2, checkpoint_at=[2])
    toy.train(toy.drive(ledger, rubrics=[]), 3, checkpoint_at=[3])
    run.reinstate_rubric("tidy", reason="It is still wanted.")
    toy.train(toy.drive(ledger, rubrics=[]), 4)
    assert [judged_on(run, step) for step in (2, 3, 4)] == [{("tidy", 2)}, set(), {("tidy", 2)}]


def test_a_table_with_the_old_criterion_adds_to_the_old_version(cli, ledger, tmp_path):
    def imported(rollout, criterion):
        (tmp_path / "t.csv").write_text(f"rollout,rubric,outcome,criterion\n{rollout},a,pass,{criterion}\n")
        assert cli("import", tmp_path / "t.csv").err == ""

    imported("r1", "Old.")
    ledger.run().revise_rubric("a", "New.", reason="Clearer.")
    for row in (("r2", "Old."), ("r3", "New."), ("r4", "")):
        imported(*row)
    assert [(row["version"], row["passed"]) for row in ledger.run().rubrics()] == [(1, 2), (2, 2)]
