from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from pydantic import ValidationError

from rubricdb.ledger import Ledger, verify
from rubricdb.schemas import BadInput, Conflict, Rollout, Rubric, Task, Verdict

from support.processes import commit_files

R1 = Rollout(id="r1", task="t1", reward=1.0, messages=[{"role": "user", "content": "Hi"}])


def verdict(outcome, judge="main", **fields):
    return Verdict(rollout="r1", rubric="a", outcome=outcome, judge=judge, **fields)


def counts(run):
    return [(row["passed"], row["failed"]) for row in run.rubrics()]


def test_small_appends_share_a_commit_which_leaving_the_block_acknowledges(folder):
    with Ledger.open(folder) as ledger:
        for n in range(50):
            ledger.run("x").record([Rollout(id=n, task="t")])
    assert verify(folder)["events"] == 51
    assert len(commit_files(folder)) < 5


def test_what_was_recorded_is_kept_when_the_block_raises(folder):
    with pytest.raises(ZeroDivisionError), Ledger.open(folder) as ledger:
        ledger.run("x").record([R1])
        raise ZeroDivisionError
    assert verify(folder)["events"] == 2
    with pytest.raises(BadInput, match="closed"):
        ledger.run("x").record([R1])


def test_sending_facts_again_adds_nothing_however_they_are_batched(folder):
    facts = {"tasks": [Task(id="t1", types=["d"])], "rubrics": [Rubric(id="a", criterion="A.")]}
    with Ledger.open(folder) as ledger:
        ledger.run("x").record([R1, R1], [verdict("fail"), verdict("pass")], **facts)
    head = verify(folder)["head"]
    with Ledger.open(folder) as ledger:
        ledger.run("x").record([R1], [verdict("fail"), verdict("pass")], **facts)
        ledger.flush()
        ledger.run("x").record(verdicts=[verdict("pass")])
    assert verify(folder)["head"] == head


def test_a_person_can_go_back_to_an_earlier_verdict(ledger):
    run = ledger.run("x")
    run.record([R1])
    for outcome, expected in (("pass", (1, 0)), ("fail", (0, 1)), ("pass", (1, 0))):
        run.record(verdicts=[verdict(outcome, "human:kim")])
        assert counts(run) == [expected]


@pytest.mark.parametrize("flushed", [False, True])
def test_a_rollout_cannot_change_and_a_refused_call_records_none_of_its_facts(ledger, flushed):
    run = ledger.run("x")
    run.record([R1])
    if flushed:
        run.flush()
    with pytest.raises(Conflict, match="messages"):
        run.record([Rollout(id="r2", task="t"), R1.model_copy(update={"messages": []})])
    assert run.stats()["rollouts"] == 1


def test_a_conflict_with_another_process_loses_nothing_else(folder):
    with Ledger.open(folder) as ours:
        ours.run("x").record([R1, Rollout(id="r2", task="t")])
        with Ledger.open(folder) as theirs:
            theirs.run("x").record([Rollout(id="r1", task="another")])
        with pytest.raises(Conflict):
            ours.flush()
        assert [row["task"] for row in ours.run("x").rollouts()] == ["another", "t"]


def test_a_verdict_needs_its_rollout_and_takes_its_step_and_split(ledger):
    run = ledger.run("x")
    with pytest.raises(BadInput, match="no rollout 'r1'"):
        run.record(verdicts=[verdict("pass")])
    run.record([Rollout(id="r1", task="t", step=7, split="eval")], [verdict("pass")])
    assert run.pass_rates().select("step", "passed").rows() == [(7, 1)]


def test_frames_record_as_objects_do(ledger):
    ledger.run("x").record(
        pl.DataFrame({"id": ["r1", "r2"], "task": ["t", "t"], "step": [1, 2], "reward": [0.9, None]}),
        pl.DataFrame({"rollout": ["r1", "r2"], "rubric": ["a", "a"], "outcome": ["pass", "fail"]}),
    )
    assert (counts(ledger.run("x")), ledger.run("x").stats()["mean_reward"]) == ([(1, 1)], 0.9)
    with pytest.raises(BadInput, match="Did you mean 'reward'"):
        ledger.run("x").record(pl.DataFrame({"id": ["r3"], "task": ["t"], "rewrd": [1.0]}))


def test_the_versions_of_a_rubric_are_counted_apart(ledger):
    run = ledger.run("x")
    run.record([R1], [verdict("fail")])
    run.flush()
    run.record(
        [Rollout(id="r2", task="t")],
        [Verdict(rollout="r2", rubric="a", outcome=True)],
        rubrics=[{"id": "a", "version": 2}],
    )
    assert counts(run) == [(0, 1), (1, 0)]
    run.record(verdicts=[verdict("pass", "human")])
    assert counts(run) == [(1, 0), (1, 0)]


def test_a_late_retry_does_not_undo_a_judges_correction(ledger):
    run = ledger.run("x")
    for outcome in ("pass", "fail", "pass"):
        run.record([R1], [verdict(outcome)])
        run.flush()
    assert (counts(run), run.stats()["verdicts"]) == ([(0, 1)], 2)


def test_another_wording_of_the_same_version_is_refused_with_its_verdicts(ledger):
    run = ledger.run("x")
    run.record([R1], rubrics=[Rubric(id="a", criterion="Old.")])
    with pytest.raises(Conflict, match="new version"):
        run.record(verdicts=[verdict("pass")], rubrics=[Rubric(id="a", criterion="New.")])
    assert run.stats()["verdicts"] == 0


@pytest.mark.parametrize("number", [float("nan"), float("inf")])
def test_nan_and_infinity_never_enter(number):
    tokens = {"token_ids": [1], "loss_mask": [True], "logprobs": [number]}
    for fields in ({"reward": number}, {"messages": [{"score": number}]}, tokens):
        with pytest.raises(ValidationError):
            Rollout(id="r", task="t", **fields)
    with pytest.raises(ValidationError):
        verdict("pass", score=number)


def test_a_lone_surrogate_is_stored_as_a_replacement_character(ledger):
    run = ledger.run("x")
    run.record([Rollout(id="r1", task="t", messages=[{"content": "a\ud83d"}])], [verdict("pass", reason="\udc00")])
    shown = run.show("r1")
    assert (shown["messages"], shown["verdicts"][0]["reason"]) == ([{"content": "a\ufffd"}], "\ufffd")


def test_changing_a_list_after_recording_it_changes_nothing(ledger):
    messages = [{"role": "user", "content": ["Hi"]}]
    ledger.run("x").record([Rollout(id="r1", task="t", messages=messages)])
    messages[0]["content"].append("later")
    assert ledger.run("x").show("r1")["messages"][0]["content"] == ["Hi"]


def test_threads_share_a_ledger(ledger):
    def record(n):
        ledger.run("x").record([Rollout(id=n, task="t")], [Verdict(rollout=n, rubric="a", outcome=True)])
        if n % 20 == 0:
            ledger.flush()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(record, range(200)))
    assert counts(ledger.run("x")) == [(200, 0)]


def test_workers_that_each_bring_their_own_rubrics_do_not_make_one_another_start_again(folder, monkeypatch):
    def record(ledger, task):
        verdict = Verdict(rollout=task, rubric=f"{task}/1", outcome="pass")
        ledger.run("x").record([Rollout(id=task, task=task)], [verdict], rubrics=[{"id": f"{task}/1", "task": task}])
        ledger.flush()

    with Ledger.open(folder) as ours, Ledger.open(folder) as theirs:
        record(ours, "first")
        log = ours._database.log
        attempts, append = [], log.append

        def outrun(*arguments, **options):
            attempts.append(len(attempts))
            if len(attempts) < 3:
                record(theirs, f"theirs-{len(attempts)}")
            return append(*arguments, **options)

        monkeypatch.setattr(log, "append", outrun)
        record(ours, "ours")
        assert (attempts, [row["id"] for row in ours.run("x").rollouts()]) == ([0], ["first", "theirs-1", "ours"])
