"""Facts from outside a driver, and what they must not disturb."""

import multiprocessing
import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from pydantic import ValidationError

from rubricdb.importers import import_files
from rubricdb.ledger import Ledger
from rubricdb.ledger.log.blocks import to_events, to_table
from rubricdb.ledger.projections.feeds import Finder
from rubricdb.schemas import BadInput, Conflict, Rollout, Rubric, RunStopped, Task, Verdict

from support import processes, toy

FIRST = "1-0000-0"
SLOW = {"rollout": FIRST, "rubric": "tidy", "outcome": "fail", "judge": "slow"}


def branches_judged(run):
    return [branch for branch in (0, 1) if any(one["judge"] == "slow" for one in run.show(FIRST, branch)["verdicts"])]


FORMS = {
    "an object": (Verdict(**SLOW, branch=0), [0]),
    "its dump": (Verdict(**SLOW, branch=0).model_dump(), [0]),
    "a frame": (pl.DataFrame([SLOW | {"branch": 0}] * 100), [0]),
    "the current branch": (Verdict(**SLOW, branch=1), [1]),
    "no branch": (Verdict(**SLOW), [1]),
    "another run's branch": (Verdict(**SLOW, run="other", branch=0), [1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_verdict_lands_on_the_branch_that_it_names(ledger, caplog, form):
    verdicts, expected = FORMS[form]
    for _ in range(2):
        toy.train(toy.drive(ledger), 1)
    run = ledger.run("toy")
    for _ in range(2):
        run.record(verdicts=verdicts)
        run.flush()
    assert branches_judged(run) == expected
    assert ("count for nothing" in caplog.text) == (expected == [0])
    assert ledger._database.value("SELECT count(*) FROM verdicts WHERE judge = 'slow'") == 1


def test_a_branch_that_lacks_the_rollout_is_refused_unless_it_is_a_dumps_default(ledger):
    toy.train(toy.drive(ledger), 1)
    toy.train(toy.drive(ledger), 2)
    run, later = ledger.run("toy"), SLOW | {"rollout": "2-0000-0"}
    for branch in (0, 2):
        with pytest.raises(BadInput, match=f"Branch {branch} of run 'toy' has no rollout '2-0000-0'"):
            run.record(verdicts=[later | {"branch": branch}])
    run.record(verdicts=[Verdict(**later).model_dump()])
    assert [row["failed"] for row in run.rubrics("slow")] == [1]


def test_a_buffered_verdict_stays_with_its_rollout_when_the_run_branches(ledger, folder):
    toy.train(toy.drive(ledger), 1)
    with Ledger.open(folder) as outside:
        outside.run("toy").record(verdicts=[SLOW])
        toy.train(toy.drive(ledger), 1)
    assert branches_judged(ledger.run("toy")) == [0]


def test_record_cannot_change_a_driven_runs_task_even_one_that_it_buffered_first(ledger, folder):
    prompts = []

    def policy(requests):
        prompts.extend(request.task.prompt for request in requests)
        return toy.policy(requests)

    with Ledger.open(folder) as outside:
        outside.run("toy").record(tasks=[Task(id="t", prompt="Another."), Task(id="new", prompt="Held out.")])
        driver = toy.drive(ledger, {"rollout.batch": 1}, tasks=[Task(id="t", prompt="Hello.")], policy=policy)
        toy.train(driver, 1)
        with pytest.raises(Conflict, match="Only its driver"):
            outside.flush()
        outside.run("toy").record(tasks=[Task(id="t", prompt="Hello.")])
    toy.train(driver, 2)
    assert set(prompts) == {"Hello."}
    assert ledger._database.rows("SELECT id FROM tasks ORDER BY id") == [{"id": "new"}, {"id": "t"}]


# What an outside judge records, the config's next rubric, and the version that this gets.
OUTSIDE_VERSIONS = {
    "another wording": (Rubric(id="tidy", version=2, criterion="Is neat."), "tidy", 3),
    "the same wording": (Rubric(id="tidy", version=2, criterion="Is spotless."), "tidy", 2),
    "a verdict alone": (Verdict(**SLOW, version=2), "tidy", 3),
    "an id that the config then adds": (Rubric(id="new", criterion="Is neat."), "new", 2),
}


@pytest.mark.parametrize("case", OUTSIDE_VERSIONS)
def test_a_config_never_gives_an_outside_version_a_second_wording(ledger, case):
    fact, id_, version = OUTSIDE_VERSIONS[case]
    toy.train(toy.drive(ledger), 1, checkpoint_at=[1])
    run = ledger.run("toy")
    run.record(fact)
    for steps in (2, 3):
        toy.train(toy.drive(ledger, rubrics=[{"id": id_, "criterion": "Is spotless."}]), steps, checkpoint_at=[steps])
    rows = [row for row in run.rubrics() if row["criterion"] == "Is spotless."]
    assert [(row["id"], row["version"], row["passed"], row["failed"]) for row in rows] == [(id_, version, 8, 8)]
    assert not ledger._database.rows(
        "FROM (SELECT id, version, count(DISTINCT criterion) n FROM rubrics GROUP BY ALL) WHERE n > 1"
    )
    assert run.replay()["mismatches"] == []


def test_an_outside_verdict_does_not_stand_in_for_the_runs_own_judge(ledger):
    def interrupted():
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        toy.train(toy.drive(ledger, judge={"own": interrupted}), 1)
    run = ledger.run("toy")
    run.record(verdicts=[SLOW, SLOW | {"rollout": "1-0000-1", "outcome": "error"}])
    toy.train(toy.drive(ledger, judge={"own": lambda: True}), 1)
    assert [(row["passed"], row["failed"], row["errors"]) for row in run.rubrics()] == [(8, 0, 0)]
    assert run.replay()["mismatches"] == []


def test_an_outside_verdict_hides_no_outage(ledger):
    def down(rollout):
        run = ledger.run("toy")
        run.record(verdicts=[SLOW | {"rollout": rollout.id}])
        if rollout.id == FIRST:  # Nor does a label that was withdrawn.
            run.set_verdict(FIRST, "tidy", "fail", reason="Wrong.", by="ann")
            run.withdraw_verdict(FIRST, "tidy", reason="A slip.", by="ann")
        ledger.flush()
        raise ConnectionError

    with pytest.raises(RunStopped, match="failed on 8 of 8"):
        toy.train(toy.drive(ledger, {"judges.main.max_error_rate": 0.1}, judge=down), 1)
    toy.train(toy.drive(ledger, judge=lambda: True), 1)
    assert [(row["passed"], row["failed"]) for row in ledger.run("toy").rubrics()] == [(8, 0)]


def test_a_config_takes_up_an_outside_version_of_a_tasks_rubric(ledger):
    def drive(criterion):
        rubrics = [{"id": "k", "task": "t0", "criterion": criterion}]
        return toy.drive(ledger, rubrics=rubrics).begin()

    drive("Is neat.")
    ledger.run("toy").record(rubrics=[Rubric(id="t0/k", version=2, task="t0", criterion="Is spotless.")])
    drive("Is spotless.")
    assert [(row["version"], row["criterion"]) for row in ledger.run("toy").rubrics()] == [(2, "Is spotless.")]


def test_a_person_can_change_a_versions_tags_and_record_cannot(ledger):
    toy.drive(ledger).begin()
    run = ledger.run("toy")
    with pytest.raises(Conflict, match="another tags"):
        run.record(rubrics=[{"id": "tidy", "tags": ["tone"]}])
    assert "new tags" in run.load_pool([toy.PAIR | {"tags": ["form"]}], reason="Sorting.")["notes"][0]
    assert [(row["version"], row["tags"]) for row in run.rubrics()] == [(1, ["form"])]


def test_new_tasks_for_a_driven_run_are_not_looked_up_one_by_one(ledger, monkeypatch):
    toy.drive(ledger).begin()
    asked, table = [], Finder.table
    monkeypatch.setattr(Finder, "table", lambda *given: asked.append(given[1]) or table(*given))
    for number in range(20):
        ledger.run("toy").record(tasks=[Task(id=f"new-{number}"), toy.TASKS[0]])
    assert asked == [[toy.TASKS[0].id]]


def nested(depth):
    value = 1
    for _ in range(depth):
        value = [value]
    return value


ODD_VALUES = [
    "v\udc80",
    ["v\udc80"],
    {"v\udc80": 1.0},
    [{"v\udc80": "\ud800"}],
    2**63,
    [2**63],
    {"a": 10**5000},
    {"a": nested(249)},
    [{"a": nested(300)}],
    datetime.min.replace(tzinfo=timezone(timedelta(hours=5))),
    datetime.max.replace(tzinfo=UTC),
]
LEAST = {
    Task: {},
    Rubric: {"id": "a"},
    Rollout: {"id": "r", "task": "t"},
    Verdict: {"rollout": "r", "rubric": "a", "outcome": "pass"},
}


@pytest.mark.parametrize("kind", LEAST)
def test_whatever_a_field_accepts_can_be_stored_and_read_back(kind):
    accepted = 0
    for name in kind.model_fields:
        for value in ODD_VALUES:
            with suppress(ValidationError):
                fact = kind(**LEAST[kind] | {name: value})
                accepted += 1
                stored = to_table(kind, [fact]).drop_columns(["time"])  # The ledger sets that.
                assert to_events(kind, stored)[0].model_dump_json(exclude={"time"}), name
    assert accepted > 3


def test_a_fact_that_cannot_be_stored_costs_no_other(ledger):
    run = ledger.run("x")
    run.record([{"id": "r", "task": "t"}], [LEAST[Verdict] | {"fingerprint": "v\udc80"}])
    with pytest.raises(BadInput, match="nested more than 250 deep"):
        run.record([{"id": "deep", "task": "t", "details": {"a": nested(300)}}])
    unchecked = [
        Rollout(id="bad", task="t").model_copy(update={"reward": "high"}),
        Rollout(id="nan", task="t").model_copy(update={"reward": float("nan")}),
        Rollout(id="none", task="t").model_copy(update={"step": None}),
        Verdict(**LEAST[Verdict]).model_copy(update={"reason": "\udc80"}),
        Verdict(**LEAST[Verdict]).model_copy(update={"outcome": "maybe"}),
    ]
    run.record([*unchecked, Rollout(id="deepest", task="t", details={"a": nested(249)})])
    with pytest.raises(BadInput, match="reward was changed into what cannot be stored"):
        ledger.flush()
    assert [row["id"] for row in run.rollouts()] == ["r", "deepest"]
    assert [one["fingerprint"] for one in run.show("r")["verdicts"]] == ["v\ufffd"]
    assert run.show("deepest")["details"] == {"a": nested(249)}


CHANGES = {
    "a score": ("0.8,Hard to follow.", "with the score 0.2 where this has 0.8"),
    "a reason": ("0.2,Nearly clear.", "with another reason"),
    "neither given": (",", None),
    "a score as a spreadsheet rounds it": ("0.200000000000001,Hard to follow.", None),
}


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("case", CHANGES)
def test_an_import_says_when_a_verdict_comes_again_changed(ledger, tmp_path, caplog, case, at_once):
    cells, warning = CHANGES[case]
    files = [tmp_path / "first.csv", tmp_path / "second.csv"]
    for file, rest in zip(files, ("0.2,Hard to follow.", cells), strict=True):
        file.write_text(f"rollout,rubric,outcome,score,reason\nr1,clear,fail,{rest}\n")
    for paths in [files] if at_once else [files[:1], files[1:]]:
        import_files(ledger, paths, run="r")
    assert [one["score"] for one in ledger.run("r").show("r1")["verdicts"]] == [0.2]
    assert (warning in caplog.text and "second.csv, line 2" in caplog.text) if warning else not caplog.text


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_told_at_once_to_open_its_own_ledger(ledger):
    def child():
        for use in (ledger.close, ledger.flush, run.stats, lambda: run.record([Rollout(id="child", task="t")])):
            with pytest.raises(BadInput, match="Open the ledger in the child"):
                use()
        ledger._flush_at_exit()
        os._exit(7)

    def hold():
        with ledger._database.snapshot():
            held.set()
            done.wait()

    run, held, done = ledger.run("r"), threading.Event(), threading.Event()
    run.record([Rollout(id="parent", task="t")])
    threading.Thread(target=hold).start()
    held.wait()
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    done.set()
    assert process.exitcode == 7
    assert [row["id"] for row in run.rollouts()] == ["parent"]


FORK = """
import os, sys
from rubricdb.ledger import Ledger
with Ledger.open() as ledger:
    ledger.run("r").record([{"id": "parent", "task": "t"}])
    if not os.fork():
        with Ledger.open() as own:
            own.run("r").record([{"id": "child", "task": "t"}])
        sys.exit()
    print(os.wait()[1], [row["id"] for row in ledger.run("r").rollouts()])
"""


def test_a_forked_process_with_a_ledger_of_its_own_exits_cleanly(folder):
    assert processes.run(sys.executable, "-c", FORK).stdout.strip() == "0 ['child', 'parent']"


def test_a_buffer_whose_only_verdict_cannot_be_stored_keeps_its_rollouts(ledger):
    run = ledger.run("x")
    run.record([LEAST[Rollout]], [Verdict(**LEAST[Verdict]).model_copy(update={"outcome": "maybe"})])
    with pytest.raises(BadInput, match="outcome was changed"):
        ledger.flush()
    assert [row["id"] for row in run.rollouts()] == ["r"]


def test_a_task_that_differs_only_in_its_actor_is_recorded_again(ledger):
    for actor in ("first", "second"):
        ledger.run("x").record(tasks=[Task(id="t", actor=actor)])
        ledger.flush()
    assert ledger.sql("SELECT actor FROM tasks ORDER BY commit").rows() == [("first",), ("second",)]
