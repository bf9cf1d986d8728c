"""Sampling, Gates, What-if and History without a browser, and the reports behind them."""

import html
import os

import pytest

from rubricdb.dashboard.access import LEDGER_VARIABLE
from rubricdb.dashboard.source import source_of
from rubricdb.ledger.audit.what_if.lives import lives
from rubricdb.ledger.audit.what_if.offer import gate_offer, lifecycle_offer
from rubricdb.ledger.ledger import database_of
from rubricdb.ledger.projections.state import rebuild_state
from rubricdb.ledger.reports.favourites import vade_favourites
from rubricdb.ledger.reports.history import HistoryFilter, history_page
from rubricdb.ledger.reports.lifetimes import periods
from rubricdb.ledger.reports.paging import Page
from rubricdb.ledger.reports.settings import settings_of
from rubricdb.ledger.rules import Gate, Lifecycle, Pick, Sampler, Selection
from rubricdb.ledger.rules.samplers.vade import Vade
from rubricdb.schemas import BadInput
from rubricdb.schemas.decisions import GateDecided, RubricDecided

from support import toy
from support.pages import rows_of, scope_of, shown, text_of

SMALL = ("--run", "toy", "--batch", 3, "--tasks", 12)


class FirstTasks(Sampler):
    def select(self, view, draw):
        return Selection([Pick(task, "first", 1.0) for task in draw.tasks[: draw.size]], {})


class Fussy(Gate):
    """Drops the first group of each step, each time for another cause, and once for none."""

    def decide(self, view, step):
        cause = f"whim {step.number}" if step.number > 1 else None
        return [GateDecided(actor=self.actor, group=step.groups[0].id, task=step.tasks[0], action="drop", cause=cause)]


class RetiresAt(Lifecycle):
    def decide(self, view, step):
        retirement = RubricDecided(actor=self.actor, rubric="tidy", version=1, action="retire")
        return [retirement] if step.number == self.settings.at_step else []


def words(app):
    return html.unescape(text_of(app))


def favourites_of(ledger, **within):
    scope = scope_of(ledger, **within)
    return vade_favourites(scope, settings_of(scope).sampler)


VADE_BESIDE = {
    "the task's reward": {},
    "a length term, and a lag": {"reward": "length", "reward.above_tokens": 0, "rollout.lag": 1},
    "a rubric's reward, and dropped groups": {"reward": "weighted", "gate": "refill", "gate.oversample": 2},
}


@pytest.mark.parametrize("case", VADE_BESIDE)
def test_vades_favourites_hold_what_the_sampler_remembers(ledger, case):
    def remembered():
        database = database_of(ledger)
        memory = rebuild_state(database, "toy", database.refresh()).memories[Vade.actor]
        return {task.id: pytest.approx(memory.get(task.id, (0, 0))) for task in toy.TASKS}

    def listed(**within):
        return {row["task"]: (row["successes"], row["failures"]) for row in favourites_of(ledger, **within)["tasks"]}

    toy.train(toy.drive(ledger, VADE_BESIDE[case] | {"sampler.idle_decay": 0.9}, recipe="vade"), 4, checkpoint_at=[4])
    earlier = remembered()
    toy.train(toy.drive(ledger, VADE_BESIDE[case] | {"sampler.idle_decay": 0.7}, recipe="vade"), 6)
    assert remembered() == listed() != listed(at_step=4) == earlier


def test_dropped_groups_whose_rewards_are_not_recorded_are_counted(ledger):
    toy.train(toy.drive(ledger, {"reward": "weighted", "gate": "profile"}, recipe="vade"), 2)
    assert "leave out 4 dropped groups" in words(shown(page="sampling"))


def test_arises_favourites_are_its_priorities_and_open_their_tasks(simulated, cli):
    priorities = cli("priorities", "--json").json
    capability = priorities[-1]["capability"]
    app = shown(page="sampling", capability=capability)
    wanted = [row for row in priorities if row["capability"] == capability][:10]
    assert [(row["task_type"], row["priority"]) for row in rows_of(app)] == [
        (row["task_type"], row["priority"]) for row in wanted
    ]
    assert "Beta(1 + successes, 1 + failures)" in words(app) and "The favourites over time" in words(app)
    assert rows_of(app)[0]["times_the_even_share"] == round(wanted[0]["priority"] * len(priorities), 2)
    assert words(app).count("Click a row") == 1
    task_type = wanted[0]["task_type"]
    tasks = rows_of(shown(page="sampling", tasks_of=task_type), "played")
    assert task_type in cli("why", tasks[0]["task"], "--json").json["details"]["types"]


def test_parts_of_ones_own_show_their_picks_and_every_cause(ledger):
    own = {"sampler": f"{__name__}:FirstTasks", "sampler.eager": 3, "gate": f"{__name__}:Fussy"}
    toy.train(toy.drive(ledger, own, recipe="grpo"), 5)
    app = shown(page="sampling")
    assert "FirstTasks. Its rule is in your own code" in words(app) and "eager = 3" in words(app)
    assert [(row["task"], row["groups"], row["rollouts"]) for row in rows_of(app, "played")] == [
        ("t0", 5, 20),
        ("t1", 5, 20),
    ]
    app = shown(page="gates", cause="whim 5")
    assert "Dropped: no cause given 1 20.0%" in words(app) and "Dropped: other causes 2 40.0%" in words(app)
    assert [row["group"] for row in rows_of(app)] == ["5-0000"]


def test_an_import_with_nothing_to_rank_has_no_chart_and_nothing_to_replay(ledger, cli):
    run = ledger.run("toy")
    run.record([{"id": f"r{step}", "task": "t", "step": step} for step in (1, 2, 3)])
    ledger.flush()
    assert "Nothing can be varied here" in words(shown(page="what-if"))
    run.record(verdicts=[{"rollout": f"r{step}", "rubric": "a", "outcome": "pass", "judge": "j"} for step in (1, 2, 3)])
    ledger.flush()
    app = shown(page="sampling")
    assert "only one task type and capability" in words(app) and not app.get("vega_lite_chart")
    assert [row["action"] for row in rows_of(shown(page="what-if", every=1))] == [["retire"]]
    replayed = cli("replay")
    assert (replayed.status, "nothing to check" in replayed.out) == (0, True)


def test_a_gates_what_if_is_what_a_run_with_those_settings_decides(cli, ledger):
    changes = {"gate.threshold": 0.3, "gate.shape": "sigmoid", "gate.softness": 0.2, "gate.warmup_steps": 0}
    flags = [word for name, value in changes.items() for word in ("--set", f"{name}={value}")]
    cli("simulate", "--recipe", "arise-rl", "--steps", 2, *SMALL)
    cli("simulate", "--recipe", "arise-rl", "--steps", 1, *SMALL[2:], "--run", "other", *flags)
    really = ledger.sql("SELECT \"group\", weight FROM gates WHERE run = 'other' AND weight > 0").to_dicts()
    result = cli("what-if", "--run", "toy", "--json", *flags).json["gate"]
    exact = [{"group": row["group"], "weight": row["weight"]} for row in result["differences"] if not row["estimate"]]
    assert exact == really != []
    assert "first differ at step 1" in cli("what-if", "--run", "toy", *flags).out
    assert ledger.run("toy").what_if({"gate": {"threshold": 0.05}})["gate"]["differences"] == []
    assert lifecycle_offer(scope_of(ledger)) is None
    assert {one.name: one.value for one in gate_offer(scope_of(ledger))}["decay_steps"] == 46
    for name, value, message in (("gate.memory", "skills", "Choose from gate.threshold"), ("gate.floor", 2, "floor")):
        with pytest.raises(BadInput, match=message):
            ledger.run("toy").what_if({name: value})


def test_a_long_what_if_waits_to_be_asked_and_ends_the_lives_that_it_retires(cli, ledger, monkeypatch):
    cli("simulate", "--recipe", "rler", "--steps", 3, *SMALL)
    monkeypatch.setattr("rubricdb.ledger.audit.what_if.offer._FEW_EVENTS", 0)
    app = shown(page="what-if")
    assert [(one.label, one.value) for one in app.main.slider] == [("Rubrics that a task keeps", 5)]
    assert "No action differs" not in words(app)
    assert "No action differs" in words(app.main.button[0].click().run())
    assert {row["why"] for row in rows_of(shown(page="what-if", keep=0))} >= {"outside the top 0"}
    would_be = lives(scope_of(ledger), {"lifecycle.keep": 0}).would_be.changes
    assert {one["end"] - one["start"] for one in periods(would_be, 3)} == {0}


def test_released_addresses_of_what_if_and_history_keep_their_meaning(ledger):
    toy.train(toy.drive(ledger), 6)
    run = ledger.run()
    settings = {"retire_at": 0.2, "activate_at": 0.1, "every": 3, "min_applicable": 2}
    switches = {"lifecycle.retire_on_lower_bound": True, "lifecycle.retire_on_unguided": True}
    wanted = run.what_if({f"lifecycle.{name}": value for name, value in settings.items()} | switches)["differences"]
    rows = rows_of(shown(page="what-if", lower_bound=1, unguided=1, **settings))
    assert [(row["step"], row["action"]) for row in rows] == [(row["step"], [row["action"]]) for row in wanted] != []

    assert "Decision 2 of 6, at step 2" in words(shown(page="history", kind="batch", decision=2))
    whole = run.history("rubric")
    page = history_page(scope_of(ledger), HistoryFilter("rubric", "keep", "TIDY"), Page(2, 1, "step", descending=True))
    assert page == [whole[number - 1] | {"number": number} for number in (3, 2)]


def test_a_check_holds_up_no_other_visitor_and_lists_its_mismatches(ledger, monkeypatch):
    def replay(database, run, progress):
        lock = source_of(os.environ[LEDGER_VARIABLE]).database.exclusive()
        assert lock.acquire(timeout=20)
        lock.release()
        mismatch = {"step": 2, "type": "gate_decided", "subject": "2-0000", "recorded": {"a": 1}, "recomputed": None}
        return {"decisions": 9, "mismatches": [mismatch]}

    toy.train(toy.drive(ledger), 1)
    monkeypatch.setattr("rubricdb.ledger.audit.replay.replay", replay)
    app = shown(page="history").main.button[0].click().run()
    assert [tuple(row.values()) for row in rows_of(app, "mismatches")] == [
        (2, "gate decided", "2-0000", "{'a': 1}", "nothing")
    ]


def test_what_if_offers_reinstating_where_it_can_happen_and_a_users_own_numbers(ledger):
    toy.train(toy.drive(ledger, {"lifecycle.watch_retired": 0.5}), 1)
    app = shown(page="what-if", reinstate_below=0.95)
    assert "reinstate_below (0.95) must be at most" in words(app)
    own = {"lifecycle": f"{__name__}:RetiresAt", "lifecycle.at_step": 9, "lifecycle.motto": "No numbers here."}
    toy.train(toy.drive(ledger, own, recipe="grpo"), 2)
    app = shown(page="what-if", **{"own-at_step": 2})
    assert [(one.label, one.value) for one in app.main.number_input] == [("at step", 2)]
    assert [(row["step"], row["action"]) for row in rows_of(app)] == [(2, ["retire"])]
