"""Labelling and editing, without a browser."""

import pytest

from rubricdb.dashboard import access
from rubricdb.ledger.reports.searching import next_to_label

from support import toy
from support.pages import scope_of, shown
from support.processes import commit_files


@pytest.mark.parametrize(
    ("host", "allowed", "reached_as", "expected"),
    [
        ("127.0.0.1", False, "127.0.0.1:8501", True),
        ("127.0.0.1", False, "localhost:9000", True),
        ("::1", False, "[::1]:8501", True),
        ("127.0.0.1", False, "rebound.example:8501", False),
        ("0.0.0.0", False, "localhost:8501", False),
        ("trainer-7", False, "trainer-7:8501", False),
        ("0.0.0.0", True, "trainer-7", True),
    ],
)
def test_who_may_edit(host, allowed, reached_as, expected):
    assert access.may_edit(access.editing_on(host, allowed=allowed), reached_as) == expected


@pytest.mark.parametrize(
    ("editing", "query", "writes"), [("local", {}, 1), ("off", {}, 0), ("local", {"step": "7"}, 0)]
)
def test_a_label_is_written_only_where_editing_is_on(simulated, monkeypatch, editing, query, writes):
    monkeypatch.setenv(access.EDITING_VARIABLE, editing)
    before, app = len(commit_files(simulated)), shown(page="review", **query)
    button = next(button for button in app.button if button.label == "Fail")
    assert button.disabled == (not writes)
    button.proto.disabled = False
    button.click().run()
    assert len(commit_files(simulated)) == before + writes


def test_labelling_comes_to_every_verdict_once(ledger):
    toy.train(toy.drive(ledger), 1)
    skipped, labelled = next_to_label(scope_of(ledger), None, None, 0), []
    while target := next_to_label(scope_of(ledger), "tidy", None, 1):
        labelled.append(ledger.run().set_verdict(**target, outcome="pass", reason="Fine.")["rollout"])
    assert sorted([*labelled, skipped["rollout"]]) == sorted(row["id"] for row in ledger.run().rollouts())


def press(app, label):
    assert not next(button for button in app.button if button.label == label).click().run().exception


def test_a_label_lands_on_the_rollout_that_is_shown_while_the_run_goes_on(ledger, monkeypatch):
    monkeypatch.setenv(access.EDITING_VARIABLE, "local")
    driver = toy.drive(ledger)
    toy.train(driver, 1)
    app = shown(page="review")
    press(app, "Skip")
    first = next_to_label(scope_of(ledger), None, None, 1)
    toy.train(driver, 8)
    assert next_to_label(scope_of(ledger), None, None, 1) != first
    next(box for box in app.text_input if box.label == "Reason").input("About the first.").run()
    press(app, "Fail")
    press(app, "Pass")
    one, other = ledger.run().history("verdict")
    assert (one["subject"], one["detail"]) == (first["rollout"], "tidy is fail: About the first.")
    assert other["subject"] != first["rollout"] and "About the first" not in other["detail"]
