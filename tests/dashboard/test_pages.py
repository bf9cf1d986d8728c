"""The pages' script without a browser, and the figures behind them."""

import socket
import sys

from rubricdb.dashboard.frame import PAGES
from rubricdb.ledger.log.blob import Blob
from rubricdb.ledger.reports.lifetimes import periods, pool_changes, pool_sizes
from rubricdb.ledger.reports.paging import Page
from rubricdb.ledger.reports.searching import Search, holding_text, search_rollouts
from rubricdb.ledger.reports.skills import skill_results
from rubricdb.schemas import Episode

from support import toy
from support.pages import scope_of, shown, text_of


def test_no_transcript_is_read_until_it_is_opened(simulated, monkeypatch):
    with_bulk, blocks = [], Blob.blocks
    monkeypatch.setattr(
        Blob, "blocks", lambda *given, **more: with_bulk.append(more.get("bulk")) or blocks(*given, **more)
    )
    for name in PAGES.keys() - {"review"}:
        shown(page=name)
    shown(page="rollouts", find="task-000", outcome="fail")
    assert not any(with_bulk)
    shown(page="rollouts", rollout="3-0001-1")
    assert any(with_bulk)


def test_an_archived_run_is_listed_only_where_the_address_names_it(ledger):
    for name in ("kept", "old"):
        ledger.run(name).record([{"id": "r", "task": "t"}])
    ledger.run("old").archive()
    assert shown(page="skills").sidebar.selectbox[0].options == ["kept"]
    assert shown(page="skills", run="old").sidebar.selectbox[0].value == "old"


def test_values_of_an_address_that_the_view_ignores_are_named(ledger):
    ledger.run("one").record([{"id": "r", "task": "t"}])
    ledger.flush()
    ignored = {"outcome": "passs", "skip": "nan", "sort": "-rewards", "verdicts": "50"}
    text = text_of(shown(page="rollouts", **ignored))
    assert [name for name, value in ignored.items() if f"{name}={value}" not in text] == []
    assert "no use for" not in text_of(shown(page="rollouts", skip="0", sort="-reward"))


def test_what_keeps_the_dashboard_from_starting_is_said(cli, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in cli("dashboard", "--port", taken.getsockname()[1]).err
    (tmp_path / "notes.txt").touch()
    assert "is not a ledger" in cli("dashboard", "--ledger", tmp_path).err
    monkeypatch.setitem(sys.modules, "streamlit", None)
    missing = cli("dashboard")
    assert (missing.status, 'pip install ".[dashboard]"' in missing.err) == (2, True)


def test_a_rubrics_life_and_its_skills_results(ledger):
    driver = toy.drive(ledger, judge=lambda rollout: bool(rollout.skills) and toy.half_pass(rollout))
    toy.train(driver, 5)
    ledger.run().activate_skill("tidy", reason="Again.")
    toy.train(driver, 7)
    ledger.run().retire_rubric("tidy", reason="Enough.")
    toy.train(driver, 8)
    points = pool_changes(scope_of(ledger))
    shown_in = [(one["start"], one["end"]) for one in periods(points, 8) if one["state"] == "skill active"]
    assert shown_in == [(2, 4), (5, 7)]
    assert [tuple(row.values()) for row in pool_sizes(scope_of(ledger))][:3] == [(0, 1, 0), (2, 1, 1), (4, 1, 0)]
    assert pool_sizes(scope_of(ledger))[-1] == {"step": 8, "rubrics": 0, "skills": 0}
    *_, with_it, without = skill_results(scope_of(ledger), "tidy/skill", "tidy")
    assert (with_it["passed"] == with_it["failed"] == with_it["rollouts"] / 2, without["passed"]) == (True, 0)


def test_searching(ledger):
    def policy(requests):
        return [
            Episode(messages=[{"role": "assistant", "content": f"Café {one.id[::-1]}"}], reward=0) for one in requests
        ]

    toy.train(
        toy.drive(
            ledger, policy=policy, judge=lambda rollout: (toy.half_pass(rollout), f"Saw 100% of {rollout.id[2:]}")
        ),
        2,
    )

    def ids(*search, limit=9, skip=0, **more):
        search = Search(*search, **more)
        if search.in_transcripts:
            search = holding_text(scope_of(ledger), search)
        return [row["id"] for row in search_rollouts(scope_of(ledger), search, Page(limit, skip))]

    assert ids("tidy", "fail", limit=2, skip=3) == ["2-0001-3", "1-0000-1"]
    assert (ids(text="SAW 100% of 0001-2"), ids(text="%%"), ids(text="café")) == (["2-0001-2", "1-0001-2"], [], [])
    assert ids(text="CAFÉ 3-1000-1", in_transcripts=True) == ["1-0001-3"]


def test_pages_count_the_rollouts_that_they_leave_out(ledger, monkeypatch):
    ledger.run("toy").record([{"id": f"r{n}", "task": "t"} for n in range(20)])
    ledger.flush()
    monkeypatch.setattr("rubricdb.dashboard.pages.rollouts.MOST_TRANSCRIPTS_SEARCHED", 15)

    def text(**query):
        return " ".join(element.proto.body for element in shown(page="rollouts", **query).get("html"))

    assert "The first 16 of 20." in text(rollout="r1")
    assert "and 5 older ones not." in text(find="x", transcripts="1")


def test_a_rubric_that_only_held_out_rollouts_met_and_a_distrusted_one_are_told_truly(ledger):
    run = ledger.run("logged")
    run.record([{"id": "r", "task": "t"}, {"id": "e", "task": "u", "split": "eval"}])
    run.record(
        verdicts=[{"rollout": id_, "rubric": f"of-{id_}", "outcome": "fail", "judge": f"j-{id_}"} for id_ in "re"]
    )
    run.distrust_judge("j-r", reason="Broken.")

    def text(**query):
        return " ".join(element.proto.body for element in shown(**query).get("html"))

    assert "0.0% passed (0 of 1" in text(page="rubrics", rubric="of-e")
    assert "Does it meet" in text(page="review", rubric="of-e")
    assert "leave out 1 verdict of j-r" in text(page="rubrics", rubric="of-r")
