"""A report that stops at a cap says how much it left out, and where the rest is."""

import shlex

import pytest

from rubricdb.cli.render import audit as render_audit
from rubricdb.cli.render.training import evaluation_warnings
from rubricdb.ledger.audit import verify
from rubricdb.ledger.audit.warnings import arrays, rubrics
from rubricdb.schemas import BadInput, Rollout, Task, Verdict

from support.processes import commit_files


@pytest.fixture
def run(ledger):
    """Sixty rollouts, each a group, over ten steps. Each of three rubrics fails a half, a third or a fifth of them."""
    run = ledger.run("r")
    run.record(
        [Rollout(id=n, task=f"t{n}", step=n // 6 + 1, error=None if n else "x" * 81) for n in range(60)],
        [Verdict(rollout=n, rubric=f"k{k}", outcome=n % k > 0) for n in range(60) for k in (2, 3, 5)],
        tasks=[Task(id="t0", prompt="p" * 345)],
    )
    ledger.flush()
    return run


def test_a_sampled_audit_says_so_and_is_not_failed_by_it(run, cli, monkeypatch):
    assert run.audit() == []
    monkeypatch.setattr(arrays, "MOST_VERDICTS", 100)
    (row,) = run.audit()
    assert (row["kind"], row["subject"], row["evidence"]["of"]) == ("left-out", "sample", 180)
    assert 0 < row["evidence"]["left_out"] < 180
    strict = cli("audit", "--strict")
    assert (strict.status, strict.out.splitlines()) == (0, [f"left-out: {row['message']}", "No warnings."])
    assert run.audit(steps=(1, 5)) == []


def test_rubrics_that_were_not_compared_are_counted(run, monkeypatch):
    monkeypatch.setattr(rubrics, "_MOST_RUBRICS_COMPARED", 2)
    assert [(row["subject"], row["evidence"]) for row in run.audit()] == [("always-agree", {"left_out": 1, "of": 3})]


def test_every_judge_that_took_over_is_in_the_audit(ledger):
    run = ledger.run("r")
    run.record(
        [Rollout(id=n, task="t", step=n) for n in range(1, 9)],
        [Verdict(rollout=n, rubric="k", outcome="pass", judge=f"j{n}") for n in range(1, 9)],
    )
    *warnings, rest = run.audit()
    assert [row["subject"] for row in warnings] == ["j2", "j3", "j4", "j5", "j6"]
    assert (rest["kind"], [row["judge"] for row in rest["evidence"]["changes"]]) == ("left-out", ["j7", "j8"])


def test_rollouts_says_how_many_match(run, cli):
    assert cli("rollouts").out.splitlines()[-2:] == [
        "Texts cut short: 1. --json has them whole.",
        "These are the first 50 of 60. --limit shows more.",
    ]
    some = cli("rollouts", "--rubric", "k3", "--outcome", "fail", "--limit", 4, "--json")
    assert (len(some.json), some.err.strip()) == (4, "These are the first 4 of 20. --limit shows more.")
    assert "These are" not in cli("rollouts", "--limit", 60).out


def test_why_leads_to_the_failures_and_the_prompt_that_it_left_out(run, cli):
    count, command = str(run.why("k3")).splitlines()[-1].split("   rubricdb ")
    assert (count, len(cli(*shlex.split(command), "--json").json)) == ("  And 17 more", 20)
    assert run.why("t0").text.endswith("… (45 more characters are in the table tasks)")


def test_verify_says_where_it_stopped(ledger, folder, monkeypatch):
    for n in range(4):
        ledger.run("r").record([Rollout(id=n, task="t")])
        ledger.flush()
    files = commit_files(folder)
    for file in files[:2]:
        file.chmod(0o600)
        file.write_bytes(b"damaged")
    monkeypatch.setattr(verify, "_MAX_PROBLEMS", 2)
    assert "went unchecked. Mend these and verify again." in verify.verify(folder)["problems"][-1]


def test_a_long_list_of_judges_counts_the_rest(ledger):
    run = ledger.run("r")
    run.record([Rollout(id=1, task="t")], [Verdict(rollout=1, rubric="k", outcome=True, judge=n) for n in range(23)])
    with pytest.raises(BadInput, match="and 3 more, which the table verdict_tallies lists"):
        run.agreement("nobody", "1")


def test_mismatches_and_failed_calls_past_the_first_are_counted(capsys):
    mismatch = {"run": "r", "branch": 0, "step": 1, "type": "gate", "subject": None, "recorded": 1, "recomputed": 2}
    render_audit.replay({"decisions": 30, "mismatches": [mismatch] * 23})
    assert "And 3 more, which --json lists." in capsys.readouterr().out
    assert evaluation_warnings(list("aabbccde"), [])[-1].startswith("Calls that failed for other causes: 2.")
