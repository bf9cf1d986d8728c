"""The overview, the warnings and the health page, in a real browser."""

import json
import re

import pytest
from playwright.sync_api import expect

from rubricdb.dashboard.charts import BLUE, ORANGE
from rubricdb.ledger import Ledger
from rubricdb.schemas import Episode

from support import toy
from support.browser import Table, assert_sound, changing, choose, dashboard, go, opened, query_of, settled
from support.processes import setting

pytestmark = [pytest.mark.slow, pytest.mark.one_core]


def tiles(page):
    """Each tile's lines of text, by its name."""
    cards = (text.split("\n") for text in page.locator(".rdb-tiles .rdb-card").all_inner_texts())
    return {name: [line for line in lines if line] for name, *lines in cards}


def marks(page, title, kind="symbol"):
    """What the chart under this title has drawn: each mark's description, and its colour."""
    titled = f"//*[@class='rdb-title'][text()=\"{title}\"]/following::*[@data-testid='stVegaLiteChart'][1]"
    drawn = page.locator(titled).locator(f".mark-{kind}.role-mark > [aria-label]")
    drawn.first.wait_for(state="attached")
    found = drawn.evaluate_all("marks => marks.map(one => [one.getAttribute('aria-label'), one.getAttribute('fill')])")
    described = ((label.replace("\u2212", "-").split("; "), fill) for label, fill in found)
    return [dict(part.split(": ", 1) for part in parts) | {"fill": fill} for parts, fill in described]


def points(page, title, series):
    return {int(one["Step"]): float(one["Value"]) for one in marks(page, title) if one["Series"] == series}


def test_the_tiles_are_of_one_moment_and_say_which_reward_they_show(cli, folder, page):
    sizes = ("--steps", 6, "--batch", 2, "--group", 4, "--tasks", 6)
    printed = cli("simulate", "--run", "arise-rl", "--recipe", "arise-rl", *sizes)
    in_the_terminal = re.search(r"step 6/6  reward (\S+)", printed.out + printed.err)[1]
    of_stats = re.findall(r"(?m)^(?:mean reward|trained on) +(\S+)", cli("stats").out)
    last_step = cli("stats", "--steps", 6, "--json").json["mean_reward"]
    cli("simulate", "--run", "dapo", "--recipe", "dapo", "--steps", 3, "--batch", 4, "--tasks", 40)
    causes = cli("sql", "SELECT step, cause FROM gates WHERE run = 'dapo'", "--json").json
    equal = [row["step"] for row in causes if row["cause"] == "equal rewards"]
    assert equal and any(row["cause"] == "the batch was full" for row in causes)

    def policy(requests):
        return [Episode(reward=int(one.id.partition("-")[0]) / 10) for one in requests]

    with dashboard(folder) as (address, _), Ledger.open(folder) as ledger:
        shown = tiles(opened(page, address, run="arise-rl"))
        assert shown["Task reward"] == [f"{last_step:.4g}", "step 6", f"steps 1-6: {of_stats[0]}"]
        assert shown["Trained on"] == [in_the_terminal, "step 6", f"steps 1-6: {of_stats[1]}"]
        assert len({in_the_terminal, f"{last_step:.4g}", *of_stats}) == 4

        go(page, "/?run=dapo")
        shares = {step: equal.count(step) / sum(row["step"] == step for row in causes) for step in (1, 2, 3)}
        assert points(page, "Groups with equal rewards", "equal rewards") == pytest.approx(shares, rel=1e-3)
        expect(page.get_by_text(f"in {len(equal) / len(causes):.1%} of {len(causes)} groups")).to_be_visible()

        driver = toy.drive(ledger, policy=policy)
        for batch in driver.batches(3):
            if batch.step == 3:
                shown = tiles(go(page, "/?run=toy"))
                assert shown["Step"] == ["2", "step 3 under way"]
                assert shown["Task reward"] == ["0.2", "step 2", "steps 1-2: 0.15"]
                assert shown["Rollouts"] == ["16", "steps 1-2"]
            driver.finish_step(loss=0.0)
        expect(page.get_by_text("steps 1-3: 0.2").first).to_be_visible()
        shown = tiles(page)
        assert [shown[name][0] for name in ("Step", "Task reward", "Rollouts")] == ["3", "0.3", "24"]


def test_the_count_of_warnings_leads_to_each_ones_chart_and_rollouts(cli, folder, page):
    faults = [part for kind in ("relapse", "judge-errors", "never-applies") for part in ("--plant", kind)]
    cli("simulate", "--steps", 9, "--batch", 8, "--group", 4, "--tasks", 30, *setting("lifecycle.every=3"), *faults)
    warnings = cli("audit", "--json").json
    (relapse,) = (one for one in warnings if one["subject"] == "planted-relapse" and one["kind"] == "relapse")
    first, last = relapse["evidence"]["first_step"], relapse["evidence"]["last_step"]
    within = ("--rubric", "planted-relapse", "--outcome", "fail", "--steps", f"{first}-{last}", "--json")
    failed = {row["id"] for row in cli("rollouts", *within).json}
    rates = cli("sql", "SELECT step, pass_rate FROM pass_rates WHERE rubric = 'planted-relapse'", "--json").json
    with dashboard(folder) as (address, _):
        changing(page, opened(page, address).get_by_role("link", name=f"{len(warnings)} warnings").click)
        assert Table(page).column("Warning") == [one["message"] for one in warnings]
        Table(page).sort("Kind")
        expect(Table(page).element.locator("td").first).to_have_text(min(one["kind"] for one in warnings))
        changing(page, lambda: choose(page, "Kind", "relapse"))
        expect(Table(page).element.locator("td").first).to_have_text("relapse")
        Table(page).open(Table(page).column("About").index("planted-relapse"))
        expect(page.get_by_text(relapse["message"])).to_be_visible()
        expected = {row["step"]: row["pass_rate"] for row in rates if row["pass_rate"] is not None}
        assert points(page, "Pass rate", "planted-relapse") == pytest.approx(expected, rel=1e-3)
        assert len(marks(page, "Pass rate", "rect")) == 1
        expect(page.get_by_text(f"Shaded: steps {first}-{last}.")).to_be_visible()
        listed = Table(page, "rollouts-1").column("Rollout")
        assert listed and set(listed) <= failed
        assert query_of(Table(page, "rollouts-1").open())["rollout"] == listed[0]
        page.go_back()
        changing(page, settled(page).get_by_role("link", name="All warnings").click)
        assert query_of(page)["kind"] == "relapse"
        for warning in warnings:
            assert_sound(go(page, f"/warnings?run=simulated&warning={warning['kind']}&about={warning['subject']}"))
            assert marks(page, page.locator(".rdb-title").nth(1).inner_text())
            assert Table(page, "rollouts-1").rows()


def test_the_charts_of_a_trained_run_hold_its_recorded_metrics(cli, config, folder, page):
    assert cli("train", config, *setting("steps=3")).status == 0
    rows = cli("sql", "SELECT step, loss, metrics::VARCHAR AS metrics FROM steps", "--json").json
    recorded = {row["step"]: json.loads(row["metrics"]) | {"loss": row["loss"]} for row in rows}
    rewards = {row["step"]: row["mean_reward"] for row in cli("stats", "--by", "step", "--json").json}
    with Ledger.open(folder) as ledger:
        driver = toy.drive(ledger)
        for batch in driver.batches(2):
            driver.finish_step(batch.step / 4, {"entropy": 1.5, "seconds/training": 2.0})

    def of(metric):
        values = {step: one[metric] for step, one in recorded.items() if metric in one}
        assert values
        return pytest.approx(values, rel=1e-3)

    with dashboard(folder) as (address, _):
        opened(page, address, run="tiny")
        assert points(page, "Task reward", "training") == pytest.approx(rewards, rel=1e-3)
        changing(page, page.get_by_role("link", name="Training health").click)
        assert points(page, "Length", "mean") == of("length/mean")
        assert points(page, "Gap between sampler and trainer", "largest") == of("max_logprob_gap")
        training = [one for one in marks(page, "Phases of each step of tiny", "rect") if one["Series"] == "training"]
        assert {int(one["step"]): float(one["Value"]) for one in training} == of("seconds/training")

        changing(page, lambda: choose(page, "Compare with", "toy"))
        assert query_of(page)["versus"] == "toy"
        titles = {"Loss": "loss", "Gradient norm": "grad_norm", "Learning rate": "lr", "Entropy": "entropy"}
        titles |= {"Clipped tokens": "clipped_share", "Time of a step": "seconds/step"}
        for title, metric in titles.items():
            assert points(page, title, "tiny") == of(metric)
        assert points(page, "Loss", "toy") == {1: 0.25, 2: 0.5}
        drawn = [*marks(page, "Loss"), *marks(page, "Entropy"), *marks(page, "Time by phase", "rect")]
        drawn += marks(go(page, "/?run=tiny&versus=toy"), "Task reward")
        assert {(one["Series"], one["fill"]) for one in drawn} == {("tiny", BLUE), ("toy", ORANGE)}
