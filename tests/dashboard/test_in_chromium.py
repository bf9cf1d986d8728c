"""The dashboard as people meet it: started by its command, and driven in a real browser."""

from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from rubricdb.dashboard.frame import PAGES
from rubricdb.ledger import Ledger
from rubricdb.ledger.rules.recipes import recipe_names
from rubricdb.schemas import Episode, Task

from support import toy
from support.browser import assert_sound, dashboard, go, open_page, opened, query_of, settled
from support.processes import setting
from support.servers import Response, serving

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


def test_from_the_overview_to_a_retired_rubric_to_a_transcript_to_an_override(simulated, page, cli):
    with dashboard(simulated) as (address, _):
        opened(page, address)
        retired = (
            page.get_by_role("row").filter(has=page.locator(".rdb-badge", has_text="retire")).first.get_by_role("link")
        )
        rubric = retired.inner_text()
        retired.click()
        expect(settled(page).get_by_text("was retired at step")).to_be_visible()
        failing = page.locator("a[href*='rollout=']").first
        rollout = failing.inner_text()
        failing.click()
        expect(settled(page).locator(".rdb-assistant").first).to_contain_text("Skipped:")
        assert page.locator(".rdb-cards .rdb-card").count() == 4
        verdict = page.get_by_role("row").filter(has=page.get_by_role("link", name=rubric, exact=True))
        expect(verdict).to_contain_text("fail")
        verdict.get_by_role("link", name="Override").click()
        settled(page).get_by_label("Your name").fill("ada")
        page.get_by_label("Reason").fill("It did, in other words.")
        page.get_by_role("button", name="Pass", exact=True).click()
        expect(page.get_by_text(f"{rollout} now has pass on {rubric}.")).to_be_visible()
        expect(page.get_by_role("row").filter(has_text="0.0% of 1")).to_be_visible()

        settled(page).get_by_role("button", name="Reinstate").click()
        expect(page.get_by_text("A decision needs a reason")).to_be_visible()
        settled(page).get_by_label("Why").fill("It was too soon.")
        page.get_by_role("button", name="Reinstate").click()
        expect(page.get_by_text(f"Reinstated {rubric}.")).to_be_visible()
        open_page(page, "history").get_by_role("button", name="Replay").click()
        expect(page.get_by_text("with no mismatch")).to_be_visible()
        page.get_by_role("button", name="Verify").click()
        expect(page.get_by_text("The log is whole")).to_be_visible()
    assert [
        (row["action"], row["subject"], row["actor"], row["detail"]) for row in cli("history", "--json").json[-2:]
    ] == [
        ("override", rollout, "human:ada", f"{rubric} is pass: It did, in other words."),
        ("reinstate", rubric, "human:ada", "It was too soon."),
    ]


def test_an_address_holds_the_view_and_the_slider_shows_the_past(simulated, page, cli):
    with dashboard(simulated) as (address, _):
        open_page(opened(page, address), "what-if")
        page.get_by_role("slider", name="Retire at or above").press("ArrowRight")
        page.wait_for_url("**retire_at=0.91*")
        settled(page).get_by_role("slider", name="As it was at step").press("ArrowLeft")
        page.wait_for_url("**step=29*")
        assert query_of(settled(page)) == {"page": "what-if", "run": "simulated", "retire_at": "0.91", "step": "29"}
        shown = page.get_by_test_id("stMain").inner_text()
        page.reload()
        assert settled(page).get_by_test_id("stMain").inner_text() == shown
        assert query_of(open_page(page, "rubrics")) == {"page": "rubrics", "run": "simulated", "step": "29"}
        listed = go(page, "?page=rubrics&run=simulated&step=7").locator("td a").all_inner_texts()
        assert sorted(listed) == [row["id"] for row in cli("rubrics", "--at-step", 7, "--json").json]
        page.go_back()
        assert query_of(settled(page))["step"] == "29"
        for junk in (
            "?page=nowhere&run=simulated&step=x",
            "?page=what-if&run=simulated&step=999&retire_at=nan&every=-1",
        ):
            assert_sound(go(page, junk))


@pytest.mark.parametrize("half", [0, 1])
def test_every_page_opens_for_every_recipe_and_an_import(cli, folder, page, tmp_path, half):
    runs = recipe_names()[half::2]
    for recipe in runs:
        sizes = ("--steps", 6 if recipe == "arise-rl" else 4, "--batch", 2, "--group", 4, "--tasks", 6)
        shorter = setting("lifecycle.every=1") * (recipe == "arise")
        assert cli("simulate", "--run", recipe, "--recipe", recipe, *sizes, *shorter).status == 0
    steps = "rollout,rubric,outcome,step,reward,response\na,r,pass,1,1,Hi\nb,r,fail,12,0,Ho"
    (tmp_path / "table.csv").write_text(steps if half else "rollout,rubric,outcome\na,r,pass")
    assert cli("import", tmp_path / "table.csv").status == 0
    with dashboard(folder) as (address, _):
        opened(page, address)
        for run, name in ((run, name) for run in (*runs, "table") for name in PAGES):
            assert_sound(go(page, f"?page={name}&run={run}"))
            if name in ("rubrics", "skills", "gates", "rollouts") and (links := page.locator("td a")).count():
                assert_sound(go(page, links.first.get_attribute("href")))


def test_an_empty_ledger_says_so_and_then_follows_a_run_that_starts_and_branches(folder, page):
    with dashboard(folder) as (address, _):
        opened(page, address)
        for name in reversed(PAGES):
            expect(open_page(page, name).get_by_text("has no runs yet")).to_be_visible()
        assert not folder.exists()
        step = page.locator(".rdb-card", has_text="Step").locator(".rdb-figure")
        with Ledger.open(folder) as ledger:
            toy.train(toy.drive(ledger), 4, checkpoint_at=[1])
            expect(step).to_have_text("4")
            toy.train(toy.drive(ledger), 2)
            expect(step).to_have_text("2")
            expect(page.get_by_text("abandoned branch").first).to_be_visible()
            ledger.run("other").record([{"id": "r", "task": "t", "reward": 1}])
        expect(go(page, "?run=toy&versus=other").get_by_text("other: training")).to_be_visible()


def test_text_from_models_and_users_neither_runs_nor_fetches(folder, page):
    fetched, requested = [], []
    page.on("request", lambda request: requested.append(request.url))
    with serving(lambda request: fetched.append(request.path) or Response(200, {})) as bait:
        text = f'<img src={bait}/a onerror="window.ran=1"> ![b]({bait}/b) [c]({bait}/c) <script>window.ran=1</script>'
        short = f"![d]({bait}/d)<img src={bait}/e>"
        call = {"function": {"name": text, "arguments": text}}
        picture = {"type": "image_url", "image_url": {"url": f"{bait}/f"}}
        messages = [{"role": short, "content": [picture]}, {"role": "assistant", "content": text, "tool_calls": [call]}]
        with Ledger.open(folder) as ledger:
            driver = ledger.drive(
                short,
                tasks=[Task(id=f"{short}{n}", prompt=text, types=[short]) for n in range(2)],
                policy=lambda requests: [Episode(messages=messages, reward=n % 2) for n, _ in enumerate(requests)],
                judge={short: lambda rollout: (toy.sample_of(rollout) == 0, text)},
                rubrics=[{"id": short, "criterion": text, "skill": text, "capability": short}],
                settings=toy.SMALL | {"gate": "equal-rewards"},
            )
            toy.train(driver, 4)
            ledger.run().revise_rubric(short, text + text, reason=text, by=short)
            ledger.run().set_verdict("1-0000-1", short, "pass", reason=text, by=short)
        details = [("rubrics", "rubric", short), ("skills", "skill", f"{short}/skill"), ("gates", "group", "3-0000")]
        details += [("rollouts", "rollout", "3-0000-1"), ("review", "rubric", short), ("rollouts", "find", text)]
        details += [("rubrics", "rubric", text), ("overview", "run", text)]
        with dashboard(folder) as (address, _):
            opened(page, address)
            for query in (
                *({"page": name} for name in PAGES),
                *({"page": name, key: value} for name, key, value in details),
            ):
                go(page, "?" + urlencode({"run": short} | query))
                for mark in page.locator(".marks :is(.mark-rect, .mark-symbol).role-mark path").all()[:2]:
                    mark.hover(force=True)
                assert page.locator("[data-testid=stException], img, a[href^='http']").count() == 0, query
            go(page, "?" + urlencode({"run": short, "page": "rollouts", "rollout": "3-0000-1"}))
            assert text in page.locator(".rdb-assistant").inner_text()
    assert (page.evaluate("window.ran"), fetched) == (None, [])
    # Streamlit's usage statistics would go to another host.
    assert {url for url in requested if not url.startswith((address, "data:", "blob:"))} == set()
