"""No report pools the verdicts on two versions of a rubric."""

import pytest

from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.reports.paging import Page
from rubricdb.ledger.reports.scope import make_scope
from rubricdb.ledger.reports.searching import Search, search_rollouts
from rubricdb.ledger.reports.skills import skill_results
from rubricdb.schemas import BadInput, Rollout, Rubric, Verdict


@pytest.fixture
def run(ledger):
    """Version 1 fails r1 and r2, and version 2 passes r1. The judges agree on version 1 alone."""
    rubrics = [Rubric(id="cites", version=n, criterion=f"Cites {n}.", task="t", tags=["facts"]) for n in (1, 2)]
    given = [("r1", 1, "a", False), ("r1", 1, "b", False), ("r1", 2, "a", True), ("r1", 2, "b", False)]
    verdicts = [
        Verdict(rollout=id_, rubric="cites", version=version, judge=judge, outcome=passed)
        for id_, version, judge, passed in [*given, ("r2", 1, "a", False)]
    ]
    run = ledger.run("r")
    run.record([Rollout(id=id_, task="t") for id_ in ("r1", "r2")], verdicts, rubrics=rubrics)
    run.flush()
    return run


def listed(rows):
    return [(row["id"], row["version"], row["passed"], row["failed"]) for row in rows]


def test_a_named_rubric_means_its_newest_version_unless_another_is_named(run, caplog):
    assert listed(run.rollouts("cites", "fail", version=1)) == [("r1", 1, 0, 1), ("r2", 1, 0, 1)]
    assert not caplog.text
    assert (listed(run.rollouts("cites", "pass")), run.rollouts("cites", "fail")) == ([("r1", 2, 1, 0)], [])
    assert "version 2 of 'cites', the newest." in caplog.text


def test_with_no_rubric_named_a_rollout_counts_once_on_each(run):
    assert listed(run.rollouts()) == [("r1", None, 1, 0), ("r2", None, 0, 1)]
    assert [row["id"] for row in run.rollouts(outcome="fail")] == ["r2"]
    assert run.stats()["rubric_scores"]["mean_share"] == 0.5
    assert [(row["passed"], row["failed"]) for row in run.stats_by("tag")] == [(1, 1)]
    assert "It passes 1 of 1 rubric." in run.why("r1").lines


def test_agreement_is_on_the_newest_version_and_says_so(run, cli):
    both = run.agreement("a", "b")
    assert (both["agreement"], both["pairs"]) == (0, 1)
    assert "leaves out 1 pair of verdicts on older versions" in both["notes"][0]
    assert [(row["version"], row["agreement"]) for row in run.agreement_by("rubric", "a", "b")] == [(1, 1), (2, 0)]
    assert [(row["agreement"], row["pairs"]) for row in run.agreement_by("step", "a", "b")] == [(0, 1)]
    assert all("older versions" in cli("agreement", "a", "b", *by).err for by in ([], ["--by", "step"]))


def test_a_newest_version_with_no_verdicts_does_not_borrow_an_older_ones(run, cli):
    run.revise_rubric("cites", "Cites a page.", reason="Sharper.", by="ann")
    found = cli("rollouts", "--rubric", "cites", "--json")
    assert found.json == []
    assert "version 3 of 'cites', the newest, which has no verdicts yet" in found.err and "1, 2." in found.err
    both = run.agreement("a", "b")
    assert (both["agreement"], both["pairs"]) == (None, 0) and "2 pairs" in both["notes"][0]


def test_the_command_line_takes_and_shows_the_version(run, cli):
    heading, first, _ = map(str.split, cli("rollouts", "--rubric", "cites", "--version", 1).out.splitlines())
    assert dict(zip(heading, first, strict=True))["version"] == "1"
    old = cli("why", "cites", "--version", 1, "--json").json
    assert (old["version"], old["status"], old["text"], old["totals"]["failed"]) == (1, "superseded", "Cites 1.", 2)
    assert (run.why("cites").version, run.why("cites").totals["failed"]) == (2, 0)


def test_a_version_that_cannot_be_meant_is_refused(run):
    for ask, message in [
        (lambda: run.rollouts("cites", version=3), "no version 3. It has: 1, 2."),
        (lambda: run.why("cites", version=0), "no version 0"),
        (lambda: run.rollouts(version=1), "Name the rubric too"),
        (lambda: run.why("r1", "rollout", version=1), "not for a rollout"),
    ]:
        with pytest.raises(BadInput, match=message):
            ask()


def test_the_dashboards_reports_mean_one_version_too(run, ledger):
    run.add_skill("cites", "Cite.", reason="To help.", by="ann")
    run.record(
        [Rollout(id="r3", task="t", step=5)],
        [Verdict(rollout="r3", rubric="cites", version=n, outcome=n == 2) for n in (1, 2)],
    )
    scope = make_scope(database_of(ledger), "r")

    def failing(**search):
        return sorted(row["id"] for row in search_rollouts(scope, Search(outcome="fail", **search), Page(9)))

    assert (failing(), failing(rubric="cites"), failing(rubric="cites", version=1)) == (["r2"], [], ["r1", "r2", "r3"])
    results = skill_results(scope, "cites/skill", "cites")
    assert [(row["rollouts"], row["passed"], row["failed"]) for row in results if row["step"] == 5] == [(1, 1, 0)]
