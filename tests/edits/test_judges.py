"""Distrusting a judge, and asking another."""

import sys
from itertools import count

import pytest

from rubricdb.judges import LlmJudge
from rubricdb.ledger import Ledger
from rubricdb.schemas import BadInput, Rollout, RunStopped, Verdict

from support import toy
from support.processes import COMMAND, commit_files, kill_when, rubricdb
from support.scripted_judge import refusal


def broken_in_3_and_4(rollout):
    return rollout.step in (3, 4) or toy.half_pass(rollout)


@pytest.fixture
def run(ledger):
    toy.train(toy.drive(ledger, judge=broken_in_3_and_4), 6, checkpoint_at=[1, 2, 5])
    return ledger.run()


def steps_of(rows):
    return [row["step"] for row in rows]


def test_the_whole_job(run, folder):
    before = commit_files(folder)
    rested = run.distrust_judge("main", (3, 4), dry_run=True)
    assert commit_files(folder) == before and (rested["verdicts"], rested["replaced"]) == (16, 0)
    assert [(row["step"], row["rubric"], row["from_judge"]) for row in rested["retirements"]] == [(4, "tidy", 16)]
    assert (rested["updates"], steps_of(rested["checkpoints"])) == ([3, 4], [5])
    assert (rested["last_clean_checkpoint"]["id"], rested["last_clean_step"]) == ("checkpoint-2", 2)
    assert (
        run.distrust_judge("main", (3, 4), reason="It passed everything.").items()
        >= (rested | {"dry_run": False}).items()
    )
    assert (run.rubrics()[0]["pass_rate"], run.what_if()["differences"][0]["cause"]) == (0.5, "too few verdicts")
    assert [run.why(f"checkpoint-{step}").status for step in (2, 5)] == ["clean", "tainted"]
    assert run.rejudge(toy.half_pass, "second", steps=(3, 4))["verdicts"] == 16
    assert (run.what_if()["differences"][0]["cause"], run.rubrics()[0]["passed"]) == ("not yet mastered", 16)
    assert run.distrust_judge("main", (3, 4), dry_run=True) == rested | {"replaced": 16}
    assert run.distrust_judge("second", dry_run=True)["updates"] == [] and run.replay()["mismatches"] == []
    run.trust_judge("main", (4, 9), reason="Only step 3 was bad.")
    assert run.rubrics()[0]["passed"] == 20


def test_verdicts_that_no_part_reads_taint_no_weights(ledger):
    toy.train(toy.drive(ledger, recipe="grpo"), 2, checkpoint_at=[2])
    rested = ledger.run().distrust_judge("main", dry_run=True)
    assert (rested["verdicts"], rested["updates"], rested["last_clean_checkpoint"]["step"]) == (16, [], 2)


def test_a_live_run_turns_to_its_next_judge_and_its_later_updates_are_clean(ledger, caplog):
    driver = toy.drive(ledger, judge={"main": lambda: True, "backup": toy.half_pass})
    toy.train(driver, 1)
    ledger.run().distrust_judge("main", reason="It passes everything.")
    toy.train(driver, 3)
    run = ledger.run()
    assert "distrusted on coming steps, from step 2" in caplog.text and run.rubrics()[0]["pass_rate"] == 0.5
    assert [run.distrust_judge(name, dry_run=True)["updates"] for name in ("main", "backup")] == [[1], [2, 3]]
    assert run.replay()["mismatches"] == []


def test_an_interrupted_rejudge_keeps_what_it_has_and_goes_on_from_there(run):
    calls = count(1)

    def second(rollout):
        if next(calls) == 11:
            raise KeyboardInterrupt
        return toy.half_pass(rollout)

    with pytest.raises(KeyboardInterrupt):
        run.rejudge(second, "second")
    assert run.agreement("main", "second")["pairs"] == 10
    assert [run.rejudge(second, "second")[name] for name in ("verdicts", "skipped")] == [22, 32]
    assert (next(calls), run.stats()["verdicts"]) == (34, 64)


@pytest.mark.slow
@pytest.mark.one_core
def test_a_killed_rejudge_command_resumes(simulated, tmp_path):
    (tmp_path / "slow_judge.py").write_text(
        "import os, time\ndef check():\n    time.sleep(0.01 * os.path.exists(__file__ + '.slow'))\n    return True"
    )
    (config := tmp_path / "second.toml").write_text('run = "simulated"\njudges.second.function = "slow_judge:check"')
    (slow := tmp_path / "slow_judge.py.slow").touch()
    before, arguments = len(commit_files(simulated)), ("rejudge", config, "--judge", "second", "--steps", "11-15")
    kill_when(lambda: len(commit_files(simulated)) > before, *COMMAND, *arguments)
    slow.unlink()
    result = rubricdb(*arguments)
    with Ledger.open(simulated) as ledger:
        counts = ledger.sql("SELECT judge, count(*) FROM verdicts WHERE step BETWEEN 11 AND 15 GROUP BY judge").rows()
    assert result["skipped"] > 0 and dict(counts) == dict.fromkeys(
        ["simulated", "second"], result["skipped"] + result["verdicts"]
    )


def test_a_failed_call_is_an_error_that_the_next_try_makes_good(run, folder):
    is_down = [True]

    def flaky(rollout):
        if is_down and rollout.step == 2:
            raise OSError("down")
        return True

    assert [run.rejudge(flaky, "second")[name] for name in ("errors", "errors")] == [8, 8]
    assert [(row["errors"], row["passed"]) for row in run.rubrics("second")] == [(8, 24)] and run.stats()[
        "verdicts"
    ] == 64
    is_down.clear()
    assert (run.rejudge(flaky, "second")["verdicts"], run.rubrics("second")[0]["errors"]) == (8, 0)


def test_each_rollout_is_judged_on_the_version_that_it_had(ledger):
    driver = toy.drive(ledger)
    toy.train(driver, 1)
    ledger.run().revise_rubric("tidy", "Is spotless.", reason="Too lax.")
    toy.train(driver, 2)
    ledger.run().rejudge(lambda rubric: rubric.criterion == "Is tidy.", "second")
    assert [(row["version"], row["passed"], row["failed"]) for row in ledger.run().rubrics("second")] == [
        (1, 8, 0),
        (2, 0, 8),
    ]


def test_a_model_rejudges_an_import_and_its_key_stays_out(cli, tmp_path, judge_server, monkeypatch, folder):
    monkeypatch.setenv("SECOND_KEY", "sk-not-for-the-ledger")
    (tmp_path / "t.csv").write_text("rollout,rubric,outcome,response,criterion\nr1,a,pass,Hello,Greets.\nr2,a,fail,,\n")
    (config := tmp_path / "second.toml").write_text(
        f'run = "t"\njudges.llm = {{ base_url = "{judge_server.url}", model = "m", api_key_env = "SECOND_KEY" }}'
    )
    cli("import", tmp_path / "t.csv")
    result = cli("rejudge", config, "--judge", "llm", "--json")
    assert (result.json["verdicts"], "1 rollouts have no transcript" in result.err) == (1, True)
    shown = cli("show", "r1", "--json")
    assert len(shown.json["judge_calls"]) == 1 and "sk-not" not in shown.out
    assert "Did you mean 'llm'" in cli("rejudge", config, "--judge", "lm").err


def test_a_judge_that_is_down_is_not_asked_for_ever(ledger, judge_server):
    run, said = ledger.run("logged"), [{"role": "assistant", "content": "Hi"}]
    run.record([Rollout(id=f"r{n}", task="t", messages=said) for n in range(400)])
    run.record(verdicts=[Verdict(rollout=f"r{n}", rubric="a", outcome="pass") for n in range(400)])
    judge_server.answers_in_turn(refusal(503))
    with pytest.raises(RunStopped, match="failed on 200 of the last 200 verdicts"):
        run.rejudge(LlmJudge(judge_server.url, "m", retries=0), "llm")
    assert 200 <= run.rubrics("llm")[0]["errors"] < 200 + 16


def test_what_rejudge_refuses(run, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(BadInput, match="kept for people"):
        run.rejudge(toy.half_pass, "human:ann")
    with pytest.raises(BadInput, match="no verdicts in steps 5-6"):
        run.rejudge(toy.half_pass, "second", steps=(5, 6))
    (config := tmp_path / "second.toml").write_text('run = "toy"')
    assert "'judges' is missing. A config needs run and judges." in cli("rejudge", config, "--judge", "x").err


def test_the_update_under_way_and_a_retirement_without_an_update_both_end_the_clean_steps(ledger, tmp_path):
    driver = toy.drive(ledger)
    next(driver.batches(1))
    assert ledger.run().distrust_judge("main", dry_run=True)["updates"] == [1]
    with Ledger.open(tmp_path / "gated") as gated:
        flat = {"policy": lambda requests: [{"reward": 1}] * len(requests), "judge": broken_in_3_and_4}
        toy.train(toy.drive(gated, {"gate": "equal-rewards"}, **flat), 5)
        rested = gated.run().distrust_judge("main", (3, 4), dry_run=True)
    assert (rested["updates"], steps_of(rested["retirements"]), rested["last_clean_step"]) == ([], [4], 3)


def test_two_versions_on_one_rollout_are_both_judged_again(ledger):
    run = ledger.run("logged")
    run.record(
        [Rollout(id="r", task="t")], [Verdict(rollout="r", rubric="a", version=n, outcome="pass") for n in (1, 2)]
    )
    run.rejudge(lambda rubric: rubric.version == 1, "second")
    assert [row["pass_rate"] for row in run.rubrics("second")] == [1, 0]


@pytest.mark.parametrize(("new_wordings", "asked"), [(True, (2, "Is spotless.")), (False, (1, "Is tidy."))])
def test_rejudge_offers_a_revised_rubrics_new_wording_before_any_call(ledger, caplog, new_wordings, asked):
    def second(rubric):
        seen.append((rubric.version, rubric.criterion, "version 2, pass --new-wordings" in caplog.text))
        return True

    toy.train(toy.drive(ledger), 1)
    run, seen = ledger.run("toy"), []
    run.revise_rubric("tidy", "Is spotless.", reason="Too vague.")
    run.record(rubrics=[{"id": "tidy", "version": 3, "criterion": "An outside judge's."}])
    notes = run.rejudge(second, "second", new_wordings=new_wordings)["notes"]
    assert any("old wording" in note for note in notes) != new_wordings
    assert run.rejudge(second, "second", new_wordings=new_wordings)["skipped"] == 8
    assert seen == [(*asked, not new_wordings)] * 8
