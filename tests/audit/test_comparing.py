"""agreement and diff."""

import json

import pytest

from rubricdb.schemas import BadInput, Rollout, Rubric, Task, Verdict

from support.processes import setting


def judged(ledger, rows):
    run = ledger.run("logged")
    run.record([Rollout(id=id_, task="t") for id_ in {row[0] for row in rows}])
    run.record(verdicts=[dict(zip(("rollout", "rubric", "judge", "outcome"), row, strict=True)) for row in rows])
    return run


def test_the_devai_tables_give_their_figures(cli, public_data):
    expected = [entry for entry in json.loads((public_data / "expected.json").read_text()) if "agreement" in entry]
    for entry in expected:
        wanted, run = (
            entry["agreement"],
            ("--run", cli("import", public_data / entry["file"], "--json").json["runs"][0]),
        )
        result = cli("agreement", *wanted.pop("judges"), *run, "--json").json
        assert {name: result[name] for name in wanted} == pytest.approx(wanted, abs=1e-6)
        by_rubric = cli("agreement", *result["judges"], "--by", "rubric", *run, "--json").json
        assert sum(row["pairs"] for row in by_rubric) == sum(result["confusion"].values()) == wanted["pairs"]
        assert len(result["disagreements"]) == round(wanted["pairs"] * (1 - wanted["agreement"]))
    assert len(expected) == 2


def test_a_worked_example(ledger, cli):
    cells = [("pass", "pass")] * 20 + [("pass", "fail")] * 5 + [("fail", "pass")] * 10 + [("fail", "fail")] * 15
    cells += [("error", "pass"), ("not_applicable", "not_applicable"), ("pass", "not_applicable")]
    run = judged(
        ledger,
        [
            (f"r{n:02}", "a", judge, outcome)
            for n, cell in enumerate(cells)
            for judge, outcome in zip("xy", cell, strict=True)
        ],
    )
    result = run.agreement("x", "y")
    assert (result["pairs"], result["agreement"], result["kappa"]) == (50, 0.7, 0.4)
    assert result["confusion"] == {"pass_pass": 20, "pass_fail": 5, "fail_pass": 10, "fail_fail": 15}
    assert [row["rollout"] for row in result["disagreements"]] == [f"r{n}" for n in range(20, 35)]
    assert (
        "agree on 70.0% of 50" in cli("agreement", "x", "y").out
        and "r20" in cli("agreement", "x", "y", "--by", "rubric").out
    )


def test_each_judges_latest_counts_and_human_is_any_person(ledger):
    run = judged(
        ledger,
        [
            ("r1", "a", "main", "pass"),
            ("r2", "a", "main", "pass"),
            ("r1", "a", "human:ann", "fail"),
            ("r3", "a", "lone", "pass"),
        ],
    )
    run.set_verdict("r1", "a", "pass", reason="On a second look.", by="ann")
    run.set_verdict("r2", "a", "pass", reason="Right.", by="bob")
    run.distrust_judge("main", reason="It is being checked.")
    figures = [
        [run.agreement("main", other)[name] for name in ("pairs", "agreement", "kappa")]
        for other in ("human", "human:bob", "lone")
    ]
    assert figures == [[2, 1, None], [1, 1, None], [0, None, None]]
    for other, message in (("main", "two different"), ("lome", "Did you mean 'lone'")):
        with pytest.raises(BadInput, match=message):
            run.agreement("main", other)


@pytest.fixture
def two_runs(ledger):
    for name, tasks, wording in (("old", "abc", "Is brief."), ("new", "bcdd", "Is very brief.")):
        run, is_new = ledger.run(name), name == "new"
        rubrics = [Rubric(id="brief", criterion=wording), Rubric(id="right", criterion="Is right.")]
        run.record(tasks=[Task(id=task, types=["easy" if task == "d" else "hard"]) for task in tasks], rubrics=rubrics)
        for number, task in enumerate(tasks):
            fields = {"reward": task == "d" or (task == "b" and not is_new), "generated_tokens": 10 + 20 * is_new}
            run.record([Rollout(id=f"r{number}", task=task, step=number + 1, truncated=task == "d", **fields)])
            outcomes = {"brief": "pass", "right": task != "c" or is_new, name: "error" if is_new else "pass"}
            run.record(
                verdicts=[Verdict(rollout=f"r{number}", rubric=id_, outcome=one) for id_, one in outcomes.items()]
            )
        run.record([Rollout(id="e", task="e", step=3, split="eval", reward=not is_new)])
    ledger.flush()


def test_a_reward_that_rose_through_easier_tasks_is_seen_to_have_fallen(two_runs, ledger, cli):
    result = ledger.diff("old", "new")
    a, b = result["a"], result["b"]
    assert (a["mean_reward"], b["mean_reward"]) == pytest.approx((1 / 3, 1 / 2))
    assert (result["reward"]["tasks"], result["reward"]["change"], result["held_out"]["change"]) == (2, -0.5, -1)
    assert [(row["id"], row["change"]) for row in result["rubrics"]] == [("right", 0.5)]
    assert (result["reworded"], result["only_in_a"], result["only_in_b"]) == (["brief"], ["old"], ["new"])
    assert [(side["mean_tokens"], side["truncated"], side["judge_errors"]) for side in (a, b)] == [
        (10, None, 0),
        (30, 0.5, 1 / 3),
    ]
    assert (result["task_mix"][0], result["settings"]) == ({"task_type": "easy", "a": 0, "b": 0.5}, None)
    assert "reward, on 2 common tasks" in cli("diff", "old", "new").out


def test_how_sides_are_named(two_runs, ledger):
    assert ledger.diff("old:1-2", "3", run="new")["a"]["rollouts"] == 2
    for sides, message in (
        (("old", "nwe"), "Did you mean 'new'"),
        (("old", "1-2"), "Name one with --run"),
        (("old", "new:7-9"), "no rollouts in steps 7-9"),
    ):
        with pytest.raises(BadInput, match=message):
            ledger.diff(*sides)


def test_two_ranges_show_the_settings_that_changed_between_them(cli):
    cli("simulate", "--steps", 2, "--batch", 2, "--tasks", 4)
    cli("simulate", "--steps", 4, *setting("lifecycle.retire_at=0.95"))
    assert cli("diff", "1-2", "3-4", "--json").json["settings"] == {"lifecycle.retire_at": [0.9, 0.95]}
    assert "The settings are the same." in cli("diff", "1", "2").out
