"""Labelling, editing and the login's gate, without a browser."""

import threading
from collections import Counter
from itertools import pairwise

import pytest
import streamlit as st
from streamlit.runtime.secrets import Secrets, secrets_singleton

from rubricdb.dashboard import access, login, reviewing
from rubricdb.dashboard.pages import review_labelling
from rubricdb.importers import import_files
from rubricdb.ledger.audit.review_queue import Wanted, labelled_once, unlabelled
from rubricdb.ledger.audit.reviewers import team_review
from rubricdb.schemas import Rollout, Verdict
from rubricdb.schemas.errors import BadInput, Conflict

from support import toy
from support.pages import scope_of, shown, text_of
from support.processes import commit_files


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    """No tab of an earlier test is open, and a test may press as fast as it likes."""
    monkeypatch.setenv(access.EDITING_VARIABLE, "local")
    monkeypatch.setattr(reviewing, "_open_verdicts", {})
    monkeypatch.setattr(review_labelling, "DOUBLE_PRESS_S", 0)


def judged(ledger, count):
    """A run in which the judge fails every tenth rollout."""
    run = ledger.run("toy")
    run.record(
        [Rollout(id=n, task="t", step=1 + n // 100) for n in range(count)],
        [Verdict(rollout=n, rubric="a", judge="llm", outcome=n % 10 > 0) for n in range(count)],
    )
    run.flush()
    return run


def press(app, label):
    button = next(button for button in app.button if button.label == label)
    button.proto.disabled = False
    assert not button.click().run().exception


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
    ("editing", "query", "writes"),
    [("local", {}, 1), ("off", {}, 0), ("local", {"step": "1"}, 0), ("anywhere", {}, 0)],
    ids=["on", "off", "in the past", "with no name"],
)
def test_a_label_is_written_only_where_editing_is_on(ledger, folder, monkeypatch, editing, query, writes):
    monkeypatch.setenv(access.EDITING_VARIABLE, editing)
    judged(ledger, 5)
    before = len(commit_files(folder))
    press(shown(page="review", **query), "Fail")
    assert len(commit_files(folder)) == before + writes


def test_the_queue_is_even_within_each_outcome_and_its_order_tells_nothing(ledger):
    judged(ledger, 5000)
    numbers = [int(target.rollout) for target in unlabelled(scope_of(ledger), Wanted("llm"), 600)]
    fails = [n % 10 == 0 for n in numbers]
    assert 260 < sum(fails) < 340
    assert 260 < sum(one == other for one, other in pairwise(fails)) < 340
    fifths = Counter((n % 10 == 0, n // 1000) for n in numbers)
    assert len(fifths) == 10 and all(38 < count < 82 for count in fifths.values())
    assert sorted(int(one.rollout) for one in unlabelled(scope_of(ledger), Wanted("llm"), 6000)) == list(range(5000))


def test_the_queue_leaves_out_what_is_labelled_replaced_or_distrusted(ledger):
    run = judged(ledger, 130)
    run.distrust_judge("llm", (1, 1), reason="Broken.")
    run.record(verdicts=[Verdict(rollout=100, rubric="a", judge="llm", outcome=True)])
    run.set_verdict("110", "a", "pass", reason="Fine.", by="ann")
    fails = Wanted("llm", "a", "fail")
    assert unlabelled(scope_of(ledger), fails, 9) == [("120", "a", 1)]
    assert labelled_once(scope_of(ledger), fails, 9, "human:bo") == [("110", "a", 1)]
    assert labelled_once(scope_of(ledger), fails, 9, "human:ann") == []


def test_a_withdrawn_label_leaves_the_figures_as_they_were(ledger):
    run = judged(ledger, 20)
    run.set_verdict("1", "a", "pass", reason="Fine.", by="bo")

    def figures():
        queue = unlabelled(scope_of(ledger), Wanted("llm"), 99)
        team = team_review(scope_of(ledger), "llm", None)
        return run.rubrics(), run.agreement("human", "llm"), run.calibrate(), queue, team

    before = figures()
    for rollout in "12":
        run.set_verdict(rollout, "a", "fail", reason="Wrong.", by="ann")
    assert all(now != then for now, then in zip(figures(), before, strict=True))
    for rollout in "12":
        run.withdraw_verdict(rollout, "a", reason="A slip.", by="ann")
    assert figures() == before
    assert run.rubrics(judge="human:ann") == []
    assert [row["action"] for row in run.history("verdict")][-3:] == ["override", "withdraw", "withdraw"]
    with pytest.raises(BadInput, match="no verdict"):
        run.withdraw_verdict("2", "a", reason="Again.", by="ann")
    run.set_verdict("2", "a", "fail", reason="After all.", by="ann")
    assert run.rubrics()[0]["failed"] == 3


def test_a_sheet_can_label_what_was_withdrawn(ledger, tmp_path):
    run = judged(ledger, 3)
    for rollout in "12":
        run.set_verdict(rollout, "a", "fail", reason="Wrong.", by="ann")
        run.withdraw_verdict(rollout, "a", reason="A slip.", by="ann")
    sheet = tmp_path / "labels.csv"
    sheet.write_text("rollout,rubric,judge,outcome\n1,a,human:ann,fail\n2,a,human:ann,pass\n")
    import_files(ledger, [sheet], run="toy")
    assert run.calibrate()[0]["labels"] == 2


def test_a_label_and_an_undo_in_an_open_window_decide_nothing_and_replay(ledger):
    driver = toy.drive(ledger, judge=lambda: True)
    toy.train(driver, 1)
    run = ledger.run()
    for rollout in ("1-0000-0", "1-0000-1"):
        run.set_verdict(rollout, "tidy", "fail", reason="Wrong.", by="ann")
    run.set_verdict("1-0000-0", "tidy", "pass", reason="Fine.", by="bo", second_opinion=True)
    run.withdraw_verdict("1-0000-1", "tidy", reason="A slip.", by="ann")
    toy.train(driver, 2)
    assert [(row["passed"], row["applicable"]) for row in run.what_if()["decisions"]] == [(15, 16)]
    assert run.what_if()["differences"] == run.replay()["mismatches"] == []


def test_a_label_and_its_undo_land_on_the_wording_that_was_shown(ledger):
    run = judged(ledger, 1)
    run.revise_rubric("a", "Second wording.", reason="Clearer.")
    override = shown(page="review", rollout="0", rubric="a")
    run.record(verdicts=[Verdict(rollout=0, rubric="a", version=2, judge="other", outcome=True)])
    run.flush()
    queue = shown(page="review", judge="llm")
    assert "Second wording" not in text_of(queue) and "The rubric is at version 2" in text_of(queue)
    for app in (override, queue):
        press(app, "Pass")
        assert [(row["version"], row["labels"]) for row in run.calibrate()] == [(1, 1), (2, 0)]
        press(app, "Undo")
        assert [row["labels"] for row in run.calibrate()] == [0, 0]


def test_undoing_an_override_leaves_a_second_opinion_one(ledger, monkeypatch):
    monkeypatch.setenv("RUBRICDB_USER", "ann")
    run = judged(ledger, 5)
    run.set_verdict("1", "a", "fail", reason="Wrong.", by="bo")
    run.set_verdict("1", "a", "pass", reason="Fine.", second_opinion=True)
    before = run.rubrics(), team_review(scope_of(ledger), "llm", None)
    app = shown(page="review", rollout="1", rubric="a")
    press(app, "Not applicable")
    press(app, "Undo")
    assert (run.rubrics(), team_review(scope_of(ledger), "llm", None)) == before


def test_a_label_lands_on_the_rollout_that_is_shown_while_the_run_goes_on(ledger):
    driver = toy.drive(ledger)
    toy.train(driver, 1)
    app = shown(page="review", skip="1")
    wanted = Wanted(ledger.run().calibrate()[0]["judge"])
    second = unlabelled(scope_of(ledger), wanted, 2)[1]
    toy.train(driver, 8)
    assert unlabelled(scope_of(ledger), wanted, 2)[1] != second
    next(box for box in app.text_input if box.label == "Reason").input("About this one.").run()
    press(app, "Fail")
    press(app, "Pass")
    one, other = ledger.run().history("verdict")
    assert (one["subject"], one["detail"]) == (second.rollout, "tidy is fail: About this one.")
    assert other["subject"] != second.rollout and "About this one" not in other["detail"]


def test_undoing_an_override_brings_back_the_label_that_it_replaced(ledger, monkeypatch):
    monkeypatch.setenv("RUBRICDB_USER", "ann")
    run = judged(ledger, 5)
    run.set_verdict("1", "a", "fail", reason="Wrong.")
    app = shown(page="review", rollout="1", rubric="a")
    press(app, "Not applicable")
    assert run.rubrics()[0]["not_applicable"] == 1
    press(app, "Undo")
    assert run.rubrics()[0]["failed"] == 2
    press(app, "Withdraw my label")
    assert run.rubrics()[0]["failed"] == 1


def test_a_revision_of_a_version_that_is_gone_is_a_conflict(ledger):
    run = judged(ledger, 1)
    run.add_skill("s", "One.", reason="New.")
    for revise, id_ in ((run.revise_rubric, "a"), (run.revise_skill, "s")):
        revise(id_, "Theirs.", reason="Clearer.", if_version=1)
        with pytest.raises(Conflict, match="is at version 2"):
            revise(id_, "Mine.", reason="Clearer.", if_version=1)


SHARED = '[auth]\nredirect_uri = "http://127.0.0.1/oauth2callback"\ncookie_secret = "s"\n'
PROVIDER = 'client_id = "i"\nclient_secret = "s"\nserver_metadata_url = "http://127.0.0.1/"\n'
SECRETS = {
    "[auth]": "[auth] in .streamlit/secrets.toml lacks redirect_uri, cookie_secret",
    "[auth": "secrets cannot be read",
    "auth = 1": "has no table [auth]",
    SHARED: "lacks client_id, client_secret, server_metadata_url",
    f'{SHARED}[auth.one]\n{PROVIDER}[auth.two]\nclient_id = "i"': "[auth.two] in .streamlit/secrets.toml lacks",
    SHARED + PROVIDER: "Log in to see",
    "": "has no table [auth]",  # The file was emptied while the server ran.
}


def test_a_login_that_is_half_written_shows_nothing(ledger, tmp_path, monkeypatch):
    judged(ledger, 5)
    path = tmp_path / "secrets.toml"
    option = st.config.get_option
    monkeypatch.setattr(st.config, "get_option", lambda key: [str(path)] if key == "secrets.files" else option(key))
    monkeypatch.setattr(Secrets, "_maybe_install_file_watchers", lambda self: None)
    monkeypatch.setattr(login, "_was_set_up", threading.Event())
    # Streamlit reads the file into the process's own secrets too, where later tests would find it.
    monkeypatch.setattr(secrets_singleton, "_secrets", {})
    for text, message in SECRETS.items():
        path.write_text(text)
        monkeypatch.setattr(st, "secrets", Secrets())
        app = shown(page="review", run="unknown")
        assert message in text_of(app)
        assert "toy" not in text_of(app) and not app.selectbox
