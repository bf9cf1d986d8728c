import math
import shlex

import pytest

from rubricdb.schemas import BadInput, Episode, Rollout, Verdict

from support import toy


def test_every_kind_ends_with_a_command_that_runs(simulated, cli):
    skill, task = cli("skills", "--json").json[0]["id"], cli("rollouts", "--json").json[0]["task"]
    ids = {
        "rubric": skill.removesuffix("/skill"),
        "skill": skill,
        "task": task,
        "gate": "7-0001",
        "rollout": "7-0001-2",
        "checkpoint": "checkpoint-9",
    }
    for kind, id_ in ids.items():
        assert cli("why", id_, "--json").json.items() >= {"id": id_, "kind": kind}.items()
        last = cli("why", id_, "--ledger", simulated).out.splitlines()[-1]
        assert f"--ledger {simulated}" in last and cli(*shlex.split(last.partition("rubricdb ")[2])).status == 0


@pytest.mark.parametrize("id_", ["-x", 'it\'s $(odd); "so"', "a -- b"])
def test_an_odd_id_stays_one_argument(ledger, cli, id_):
    ledger.run("a run").record([Rollout(id=id_, task="t")], [Verdict(rollout=id_, rubric="r", outcome="fail")])
    ledger.flush()
    last = cli("why", "r", "--run", "a run").out.splitlines()[-1]
    assert cli(*shlex.split(last.partition("rubricdb ")[2])).out.startswith(f"{id_}: task t")


def test_the_shares_of_an_advantage_add_up_to_it_whatever_counts_today(simulated, ledger):
    run = ledger.run()
    for row in run.rollouts(steps=(12, 12))[:12]:
        details = run.why(row["id"]).details
        assert math.fsum(term["share"] for term in details["terms"]) == pytest.approx(run.show(row["id"])["advantage"])
    term = details["terms"][1]
    run.set_verdict(row["id"], term["rubric"], term["outcome"] != "pass", reason="Wrong.")
    later = run.why(row["id"])
    assert later.details["terms"] == details["terms"] and term["rubric"] in later.warnings[0]


def test_a_rollout_that_did_not_train_says_why(ledger):
    def policy(requests):
        return [
            Episode(error="no sandbox")
            if one.id == "1-0000-0"
            else Episode(reward=one.id[-1] == "1" and "0000" in one.id)
            for one in requests
        ]

    driver = toy.drive(ledger, {"gate": "equal-rewards"}, policy=policy, eval_tasks=["Held out."])
    toy.train(driver, 1)
    driver.evaluate()
    told = [
        ledger.run().why(id_).headline.partition("no advantage: ")[2]
        for id_ in ("1-0000-0", "1-0001-0", "eval-1-0000-0")
    ]
    assert told == ["it was broken off: no sandbox.", "its group was dropped.", "it is held out."]


def test_a_checkpoint_holds_the_steps_of_its_own_branch_and_each_version(ledger, tmp_path):
    toy.train(toy.drive(ledger, judge={"lost": toy.half_pass}), 1)
    driver, run = toy.drive(ledger), ledger.run()
    toy.train(driver, 2)
    run.revise_rubric("tidy", "Is spotless.", reason="Too lax.")
    toy.train(driver, 3)
    (tmp_path / "weights").mkdir()
    driver.checkpoint(tmp_path / "weights", "abcdef0123456789")
    toy.train(driver, 4)
    details = run.why("checkpoint-3").details
    assert (details["batches"], details["on_disk"]) == ([{"step": n, "rollouts": 8} for n in (1, 2, 3)], True)
    assert [(row["judge"], row["verdicts"]) for row in details["judges"]] == [("main", 24)]
    assert [(row["version"], row["verdicts"]) for row in details["rubrics"]] == [(1, 16), (2, 8)]
    assert {
        run.why(name).id for name in ("latest", "step-3", "3", "abcdef01", "weights", str(tmp_path / "weights"))
    } == {"checkpoint-3"}
    with pytest.raises(BadInput, match="It has checkpoints of step 3"):
        run.why("checkpoint-4")


def test_why_a_rubric_has_not_retired_and_what_a_refinement_changed(ledger):
    toy.train(
        toy.drive(ledger, judge=lambda rollout: rollout.step == 1 and rollout.id[-1] < "2", reflector=[toy.PAIR]), 4
    )
    why = ledger.run().why("tidy")
    assert why.decisions[-1].changes == {"skill": ["Be tidy.", "Be very tidy."]}
    assert "Its best window was 25.0% in steps 1-2" in str(why) and "+ skill: Be very tidy." in str(why)


def test_kind_tells_apart_a_rollout_and_a_task_of_one_id(ledger):
    run = ledger.run("logged")
    run.record([Rollout(id="same", task="same", reward=1)])
    assert (run.why("same").kind, run.why("same", "task").details["mean_reward"]) == ("rollout", 1)
    with pytest.raises(BadInput, match="has no rubric 'same'"):
        run.why("same", "rubric")
