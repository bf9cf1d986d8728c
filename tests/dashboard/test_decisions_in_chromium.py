"""Sampling, Gates, What-if and History, in a browser."""

import pytest
from playwright.sync_api import expect

from support import toy
from support.browser import Table, assert_sound, changing, choose, dashboard, go, opened, query_of, settled

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


def tile(page, name):
    return page.locator(".rdb-card", has=page.get_by_text(name, exact=True)).locator(".rdb-figure").inner_text()


def test_favourites_causes_and_a_recipes_own_settings(cli, ledger, folder, page):
    for recipe, steps in (("vade", 1), ("dapo", 4), ("arise-rl", 3)):
        cli("simulate", "--recipe", recipe, "--run", recipe, "--steps", steps, "--batch", 8, "--tasks", 30)
    played = ledger.sql(
        """SELECT task, count(*) FILTER (reward > 0) AS successes, count(*) FILTER (reward <= 0) AS failures
        FROM rollouts WHERE run = 'vade' AND split = 'train' GROUP BY task"""
    ).to_dicts()
    rates = {row["task"]: (1 + row["successes"]) / (2 + row["successes"] + row["failures"]) for row in played}
    best = min(played, key=lambda row: (-rates[row["task"]] * (1 - rates[row["task"]]) ** 2, row["task"]))
    gated = ledger.sql("SELECT * FROM gates WHERE run = 'dapo' AND step <= 3 ORDER BY commit, row").to_dicts()
    equal = [row["group"] for row in gated if row["cause"] == "equal rewards"]
    full = [row["group"] for row in gated if row["cause"] == "the batch was full"]
    gaps = "SELECT count(*) AS n FROM gates WHERE run = 'arise-rl' AND weight > 0 AND (evidence->>'gap')::DOUBLE > 0.3"

    with dashboard(folder) as (address, _):
        opened(page, address, "sampling", run="vade")
        expect(page.get_by_text("For each task it draws a success rate p from Beta(1 + successes")).to_be_visible()
        first = Table(page).rows()[0]
        assert (first["Task"], int(first["Successes"]), int(first["Failures"])) == tuple(best.values())
        assert query_of(Table(page).open()) == {"page": "rollouts", "run": "vade", "task": best["task"]}

        go(page, "/gates?run=dapo&skip=300&step=3")
        expect(page.get_by_text("Rows 51 to 72 of 72.")).to_be_visible()
        assert Table(page).column("Group")[-1] == "1-0000"
        assert tile(page, "Dropped: equal rewards") == str(len(equal))
        assert tile(page, "Dropped: the batch was full") == str(len(full))
        expect(page.get_by_test_id("stVegaLiteChart")).to_contain_text("dropped: equal rewards")
        changing(page, lambda: choose(page, "Cause", "equal rewards"))
        assert Table(page).column("Group") == equal[::-1]
        Table(page).open()
        rollouts = Table(page, "rollouts").rows()
        assert sorted(row["Rollout"] for row in rollouts) == [f"{equal[-1]}-{number}" for number in range(8)]
        assert len({row["Reward"] for row in rollouts}) == 1

        go(page, "/what-if?run=arise-rl")
        expect(page.get_by_role("slider", name="Retire at or above")).to_have_count(0)
        threshold = page.get_by_role("spinbutton", name="Distil above a gap of")
        expect(threshold).to_have_value("0.05")
        assert tile(page, "Would distil") == tile(page, "Distilled")
        threshold.fill("0.3")
        assert query_of(changing(page, lambda: threshold.press("Enter")))["threshold"] == "0.3"
        assert tile(page, "Would distil") == str(ledger.sql(gaps)["n"][0]) != tile(page, "Distilled")
        assert_sound(page)


def test_replay_says_what_it_checked_and_its_result_outlasts_a_live_step(ledger, folder, page):
    ledger.run("logged").record([{"id": "r", "task": "t"}])
    driver = toy.drive(ledger)
    toy.train(driver, 2)
    decisions = ledger.run("toy").replay()["decisions"]
    with dashboard(folder) as (address, _):
        opened(page, address, "history", run="logged").get_by_role("button", name="Replay").click()
        expect(page.get_by_text("There is nothing to check")).to_be_visible()

        settled(page)
        go(page, "/history?run=toy&live=1")
        expect(page.get_by_text("There is nothing to check")).to_have_count(0)
        page.get_by_role("button", name="Replay").click()
        replayed = page.get_by_text(f"Replayed {decisions} decisions, with no mismatch.")
        expect(replayed).to_be_visible()
        settled(page).get_by_role("button", name="Verify").click()
        expect(page.get_by_text("The log is whole")).to_be_visible()
        toy.train(driver, 4)
        expect(page.get_by_text("Decision 3 of 3, at step 4")).to_be_visible()
        expect(page.get_by_text("The ledger has grown since. Replay again")).to_be_visible()
        expect(replayed).to_be_visible()
        assert query_of(Table(settled(page)).open())["rubric"] == "tidy"
