"""The dashboard as people meet it: started by its command, and driven in a real browser."""

import json
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from rubricdb.dashboard.frame import PAGES
from rubricdb.ledger import Ledger, verify
from rubricdb.ledger.rules.recipes import recipe_names
from rubricdb.schemas import Episode, Task

from support import toy
from support.browser import Table, assert_sound, changing, choose, dashboard, go, open_page, opened, query_of, settled
from support.processes import setting
from support.servers import Response, serving

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


# 100 ms each way on the websocket. Once `armed`, the page's timer fires 150 ms after the next message is sent.
SLOW_NETWORK = """
    const { send, addEventListener } = WebSocket.prototype;
    const every = window.setInterval;
    window.setInterval = (call, ms) => { if (ms === 2000) window.refresh = call; return every(call, ms); };
    WebSocket.prototype.send = function (data) {
        setTimeout(() => send.call(this, data), 100);
        if (window.armed) setTimeout(() => { window.refresh(); window.fired = location.search; }, 150);
        window.armed = false;
    };
    WebSocket.prototype.addEventListener = function (kind, call) {
        addEventListener.call(this, kind, kind === "message" ? (event) => setTimeout(call, 100, event) : call);
    };
"""
# The next `window.slowly` messages from the server arrive 150 ms apart, as from one that is busy.
TRICKLE = """
    const { addEventListener } = WebSocket.prototype;
    let queue = Promise.resolve();
    const pause = () => window.slowly-- > 0 && new Promise((done) => setTimeout(done, 150));
    WebSocket.prototype.addEventListener = function (kind, call) {
        const inTurn = (event) => (queue = queue.then(pause).then(() => call(event)));
        addEventListener.call(this, kind, kind === "message" ? inTurn : call);
    };
"""


BY_RECIPE = ("overview", "skills", "sampling", "gates", "what-if")  # The other pages look alike for all recipes.
WITH_DETAILS = ("rubrics", "skills", "gates", "rollouts")


def moment(page):
    return page.locator(".st-key-heading .rdb-faint")


def test_tables_sort_and_filter_over_the_whole_run_and_an_address_holds_the_view(simulated, page, cli):
    rubrics = sorted(cli("rubrics", "--json").json, key=lambda row: -row["failed"])
    rollouts = cli("rollouts", "--limit", 10_000, "--json").json
    with dashboard(simulated) as (address, _):
        table = Table(opened(page, address, page="rubrics"))
        assert query_of(page) == {"page": "rubrics", "run": "simulated"} and "page=" not in page.url
        worst = rubrics[0]
        assert list(table.rows()[0].values())[:3] == [worst["criterion"], str(worst["failed"]), str(worst["passed"])]
        assert query_of(table.open())["rubric"] == worst["id"]
        failing = Table(page, "rollouts")
        rollout = failing.column("Rollout")[0]
        failing.open()
        expect(page.locator(".rdb-failures")).to_contain_text(worst["criterion"])
        verdict = page.locator(".rdb-verdict", has=page.get_by_role("link", name=worst["id"], exact=True))
        changing(page, verdict.get_by_role("link", name="Override").click)
        assert query_of(page) == {"page": "review", "run": "simulated", "rubric": worst["id"], "rollout": rollout}

        open_page(page, "rollouts")
        table.sort("Failed")
        assert int(table.column("Failed")[0]) == max(row["failed"] for row in rollouts)
        table.sort("Step")
        table.sort("Step")
        assert table.column("Step")[0] == "1"
        changing(page, lambda: choose(page, "Outcome", "fail"))
        page.get_by_label("Reward to").fill("0")
        changing(page, lambda: page.keyboard.press("Enter"))
        matching = [row["id"] for row in rollouts if row["reward"] == 0 and row["failed"]]
        changing(page, page.get_by_role("button", name="Next page").click)
        expect(page.get_by_text(f"Rows 26 to 50 of {len(matching)}.")).to_be_visible()
        assert {result.split(",")[0] for result in table.column("Result")} == {"failure"}
        filtered, shown = query_of(page), table.rows()
        assert table.element.locator(".dvn-scroller").evaluate("box => box.scrollWidth <= box.clientWidth")
        for back in (page.go_back, page.get_by_role("link", name="← Rollouts").click):
            assert query_of(table.open(1))["rollout"] == shown[1]["Rollout"]
            assert (query_of(changing(page, back)), table.rows()) == (filtered, shown)

        changing(page, lambda: page.get_by_role("slider", name="As it was at step").press("ArrowLeft"))
        assert query_of(open_page(page, "rubrics")) == {"page": "rubrics", "run": "simulated", "step": "29"}
        go(page, "/?page=rubrics&run=simulated&step=7")
        assert sorted(table.column("Id")) == [row["id"] for row in cli("rubrics", "--at-step", 7, "--json").json]
        assert query_of(changing(page, page.go_back))["step"] == "29"
        expect(go(page, "/rollouts?run=simulated&step=x&outcome=y").get_by_text("step=x, outcome=y")).to_be_visible()
        assert_sound(go(page, "/?page=nowhere&run=simulated"))
        assert_sound(go(page, "/?page=what-if&run=simulated&step=999&retire_at=nan&every=-1"))


def test_reading_a_transcript_and_two_side_by_side(ledger, folder, page):
    call = {"function": {"name": "write", "arguments": json.dumps({"code": "if a:\n    b()\n" * 30, "to": {"n": 1}})}}
    turn = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "Written. " * 99 + "Disk full."}]
    reason = "It went on. " * 200 + "See [M61]."
    ledger.run("read").record(
        [
            {"id": "long", "task": "t", "reward": 0, "messages": [{"role": "user", "content": "Go."}, *turn * 40]},
            {"id": "short", "task": "t", "reward": 1, "messages": [{"role": "assistant", "content": "No need."}]},
        ],
        [
            {"rollout": "long", "rubric": "brief", "outcome": "pass"},
            {"rollout": "short", "rubric": "brief", "outcome": "pass"},
            {"rollout": "long", "rubric": "stops", "outcome": "fail", "reason": reason},
            {"rollout": "short", "rubric": "stops", "outcome": "pass"},
        ],
        rubrics=[{"id": "stops", "criterion": "Stops at an error."}],
    )
    ledger.flush()
    with dashboard(folder) as (address, _):
        opened(page, address, "rollouts", run="read", rollout="long")
        assert page.locator(".rdb-tiles").inner_text().split("\n") == ["Reward", "0", "Rubrics passed", "1 of 2"]
        expect(page.locator(".rdb-failures")).to_have_text("fail Stops at an error.")
        expect(page.locator(".rdb-failures")).to_be_in_viewport()
        code = page.locator("#chat-2 .rdb-argument").first
        expect(code).to_be_hidden()
        page.locator("#chat-2 summary").click()
        assert "if a:\n    b()\n" in code.inner_text() and '{\n  "n": 1\n}' in page.locator("#chat-2").inner_text()
        verdict = page.locator(".rdb-verdict").first
        expect(verdict).to_contain_text(reason.replace("[M61]", "M61"))
        # Messages that come into view change height, and the browser's scroll anchoring only mostly makes up for it.
        page.add_style_tag(content="* { overflow-anchor: none }")
        verdict.get_by_role("link", name="M61").click()
        for _ in range(10):
            page.evaluate("new Promise(requestAnimationFrame)")
        expect(page.locator("#chat-61").get_by_text("Disk full.")).to_be_in_viewport()
        expect(page.locator("#chat-61")).to_contain_text("cited against stops")
        expect(verdict).to_be_in_viewport()
        late = {"rollout": "long", "rubric": "late", "outcome": "fail", "reason": "[M2]"}
        ledger.run("read").record(verdicts=[late])
        ledger.flush()
        go(page, "/rollouts?run=read&rollout=long&live=1")
        expect(page.locator("#chat-2")).to_contain_text("cited against late")
        expect(code).to_be_visible()

        changing(page, lambda: choose(page, "Beside it", "short: step 1, reward 1"))
        assert Table(page, "differing").rows() == [
            {"Criterion": "Stops at an error.", "Left": "fail", "Right": "pass"},
            {"Criterion": "late", "Left": "fail", "Right": ""},
        ]
        left, right = (page.locator(f"#{side}-1").bounding_box() for side in ("left", "right"))
        assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]


def test_results_by_version_a_pinned_step_following_and_a_ledger_that_is_replaced(folder, page):
    def record(run, step, version, outcome):
        shown = {"skills": ["tidy/skill"], "skill_versions": [version]}
        rollouts = [{"id": f"{step}-{n}", "task": "t", "step": step, **shown} for n in range(step + 1)]
        run.record(rollouts, [{"rollout": one["id"], "rubric": "tidy", "outcome": outcome} for one in rollouts])

    with dashboard(folder) as (address, _):
        with Ledger.open(folder) as ledger:
            run = ledger.run("old")
            run.record([{"id": "first", "task": "t"}])
            run.add_rubric("tidy", "Is tidy.", reason="Needed.")
            run.add_skill("tidy", "Be tidy.", reason="To help.")
            record(run, 2, 1, "fail")
            run.revise_rubric("tidy", "Leaves no files.", reason="Vague.")
            run.revise_skill("tidy/skill", "Delete your files.", reason="Vague.")
            record(run, 3, 2, "pass")
            ledger.flush()
            versions = Table(opened(page, address, "rubrics", run="old", rubric="tidy"), "versions")
            results = [(row["Criterion"], row["Failed"], row["Passed"]) for row in versions.rows()]
            assert results == [("Leaves no files.", "0", "4"), ("Is tidy.", "3", "0")]
            expect(page.get_by_text("No verdict that counts has failed it.")).to_be_visible()
            versions.open(1)
            assert Table(page, "rollouts").column("Rollout") == ["2-0", "2-1", "2-2"]
            go(page, "/skills?run=old&skill=tidy/skill")
            results = [(row["Shown"], row["Rollouts"], row["Failed its rubric"]) for row in versions.rows()]
            assert results[:2] == [("version 2", "4", "0"), ("version 1", "3", "0")]
            assert set(Table(page, "rollouts").column("Step")) == {"3"}

            open_page(page, "rollouts")
            pinned = changing(page, page.get_by_role("button", name="Pin step 3").click).url
            changing(page, page.get_by_role("button", name="Go to the newest step").click)
            changing(page, page.get_by_text("Follow the run").click)
            record(run, 4, 2, "pass")
        expect(moment(page)).to_have_text("old · step 4, the newest")
        assert Table(settled(page)).column("Step")[0] == "4"
        page.goto(pinned)
        assert Table(settled(page)).column("Step")[0] == "3"

        shutil.rmtree(folder)
        with Ledger.open(folder) as ledger:
            ledger.run("new").record([{"id": "r", "task": "t"}])
        opened(page, address, "history")
        expect(moment(page)).to_have_text("new · step 1, the newest")
        page.get_by_role("button", name="Verify").click()
        expect(page.get_by_text(verify(folder)["head"])).to_be_visible()


def test_a_refresh_that_crosses_a_choice_leaves_the_address_true(ledger, folder, page):
    for name in ("first", "second"):
        ledger.run(name).record([{"id": f"r{step}", "task": "t", "step": step, "reward": 1} for step in (1, 2, 3)])
    ledger.flush()
    page.add_init_script(SLOW_NETWORK)

    def crossing(act):
        before = page.evaluate("() => { window.armed = true; window.fired = null; return location.search; }")
        act()
        assert page.wait_for_function("window.fired").json_value() == before
        page.wait_for_timeout(2600)  # For what the next refresh writes, too.
        return query_of(settled(page)), moment(page).inner_text()

    with dashboard(folder) as (address, _):
        opened(page, address, run="first")
        second = {"page": "overview", "run": "second"}
        assert crossing(lambda: choose(page, "Run", "second")) == (second, "second · step 3, the newest")
        earlier = crossing(lambda: page.get_by_role("slider", name="As it was at step").press("ArrowLeft"))
        assert earlier == (second | {"step": "2"}, "second · as it was at step 2 of 3")
        go(page, "/rollouts?run=second&live=1")  # At an earlier step, this page has no refresh of its own.
        earlier = crossing(lambda: page.get_by_role("slider", name="As it was at step").press("ArrowLeft"))
        assert earlier[0] == {"page": "rollouts", "run": "second", "live": "1", "step": "2"}


def test_a_row_that_opens_slowly_is_one_step_from_its_table(ledger, folder, page):
    ledger.run("one").record(
        [{"id": "r", "task": "t"}], [{"rollout": "r", "rubric": "a", "outcome": "fail", "judge": "j"}]
    )
    ledger.flush()
    page.add_init_script(TRICKLE)
    with dashboard(folder) as (address, _):
        table = opened(page, address, "rubrics", run="one", rubric="a").url
        entries = page.evaluate("() => { window.slowly = 20; return history.length; }")
        assert query_of(Table(page, "rollouts").open()) == {"page": "rollouts", "run": "one", "rollout": "r"}
        assert page.evaluate("history.length") == entries + 1
        page.go_back()
        assert settled(page).url == table


@pytest.mark.parametrize("half", [0, 1])
def test_the_pages_open_for_every_recipe_and_an_import(cli, folder, page, tmp_path, half):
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
        for run in (*runs, "table"):
            for name in PAGES if run in ("arise-rl", "table") else BY_RECIPE:
                assert_sound(go(page, f"/{name.removeprefix('overview')}?run={run}"))
                if name in WITH_DETAILS and Table(page).element.count():
                    assert_sound(Table(page).open())


def test_an_empty_ledger_says_so_and_then_follows_a_run_that_starts_and_branches(folder, page):
    with dashboard(folder) as (address, _):
        opened(page, address)
        for name in reversed(PAGES):
            expect(open_page(page, name).get_by_text("has no runs yet")).to_be_visible()
        assert not folder.exists()
        step = page.locator(".rdb-figure").first
        with Ledger.open(folder) as ledger:
            toy.train(toy.drive(ledger), 4, checkpoint_at=[1])
            expect(step).to_have_text("4")
            toy.train(toy.drive(ledger), 2)
            expect(step).to_have_text("2")
            expect(page.get_by_text("abandoned branch").first).to_be_visible()
            ledger.run("other").record([{"id": "r", "task": "t", "reward": 1}])
        expect(go(page, "?run=toy&versus=other").locator(".role-legend-label", has_text="other").first).to_be_visible()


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
