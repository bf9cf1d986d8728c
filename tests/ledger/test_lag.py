"""A run with several steps open: the same batches whatever the timing, and all that holds for a serial run."""

import re
import signal
import threading
import time
from contextlib import closing, suppress
from random import Random

import pytest

from rubricdb.judges import LlmJudge
from rubricdb.ledger import Ledger
from rubricdb.ledger.log.files import FileLog
from rubricdb.ledger.orchestrator.batch import recorded_steps
from rubricdb.ledger.orchestrator.plan import UsersVersions
from rubricdb.ledger.projections.state import rebuild_state
from rubricdb.ledger.rules.recipes import recipe_names
from rubricdb.schemas import BadInput, Episode, RunStopped

from support import toy
from support.scripted_judge import passing, refusal

STEPS = 8
CANDIDATES = [toy.PAIR | {"id": f"fault-{n}", "criterion": f"Has no fault {n}."} for n in range(3)]
PATIENCE_S = 30


class Killed(BaseException):
    pass


class Learner:
    """Weights that are one number. Every batch moves it, and it shows in every rollout."""

    def __init__(self, timing=None):
        self.timing = timing
        self.saved = {None: (0, 0)}
        self.batches = {}

    def pause(self):
        if self.timing:
            time.sleep(self.timing.choice([0, 0, 0, 0.001, 0.002, 0.02]))

    def policy(self, requests):
        requests = self.timing.sample(list(requests), len(requests)) if self.timing else requests
        for request in requests:
            self.pause()
            random = Random(f"{request.seed} {self.weights[request.policy_version]} {request.guidance}")
            yield (
                request,
                Episode(
                    messages=[{"role": "assistant", "content": str(random.random())}], reward=random.random() < 0.5
                ),
            )

    def judge(self, rollout, rubric):
        self.pause()
        return Random(rollout.answer + rubric.id).random() < (
            0.95 if rubric.id == "fault-0" and rollout.step > 2 else 0.15
        )

    def train(self, ledger, settings, background=False):
        given = {"policy": self.policy, "judge": self.judge, "reflector": CANDIDATES, "background": background}
        driver = toy.drive(ledger, settings, **given)
        version, weights = self.saved[driver.resume_from]
        self.weights = {version: weights}
        with closing(driver.batches(STEPS, include_empty=True)) as batches:
            for batch in batches:
                self.pause()
                self.batches[batch.step] = described(batch)
                if batch.samples:
                    self.weights[version + 1] = Random(str(described(batch))).random()
                    version += 1
                driver.finish_step()
                if batch.step % 3 == 0:
                    self.saved[f"weights-{batch.step}"] = version, self.weights[version]
                    driver.checkpoint(f"weights-{batch.step}")
        return driver


def described(batch):
    rollouts = [
        (one.rollout.id, one.rollout.task, one.rollout.answer, one.rollout.skills, one.advantage) for one in batch
    ]
    return batch.policy_version, sorted({one.rollout.policy_version for one in batch}), rollouts


def die_at_a_commit(monkeypatch, number, *, after_it):
    """As a kill does: that commit may have landed, and no later one does."""
    append = FileLog.append
    left = [number]

    def dying(log, *arguments, **named):
        left[0] -= 1
        if left[0] > 0:
            return append(log, *arguments, **named)
        if left[0] == 0 and after_it:
            append(log, *arguments, **named)
        raise Killed

    monkeypatch.setattr(FileLog, "append", dying)


def decisions(run):
    return [(one["id"], toy.actions(run, one["id"])) for one in run.rubrics()]


@pytest.mark.parametrize(
    ("lag", "background", "more"),
    [
        (0, False, {}),
        (1, True, {}),
        (2, False, {"gate": {"name": "refill", "oversample": 1}, "rollout.group": 2, "sampler": "uniform"}),
        (3, True, {"lifecycle.watch_retired": 0.5}),
    ],
)
def test_random_delays_and_kills_change_no_batch(tmp_path, monkeypatch, lag, background, more):
    settings = {"rollout.lag": lag, "lifecycle.min_applicable": 2, "lifecycle.max_diagnoses": 3} | more
    steady = Learner()
    with Ledger.open(tmp_path / "steady") as ledger:
        steady.train(ledger, settings)
        expected = decisions(ledger.run())
    assert {"add", "activate", "retire"} <= {action for _, life in expected for _, action in life}
    assert max(version - min(sampled, default=version) for version, sampled, _ in steady.batches.values()) == lag

    random = Random(lag)
    shaken = Learner(Random(lag))
    for commits in (9, 25, 12, 18):
        with monkeypatch.context() as patch, suppress(Killed), Ledger.open(tmp_path / "shaken") as ledger:
            die_at_a_commit(patch, commits + random.randrange(5), after_it=random.random() < 0.5)
            shaken.train(ledger, settings, background)
    with Ledger.open(tmp_path / "shaken") as ledger:
        driver = shaken.train(ledger, settings, background)
        run = ledger.run()
        assert shaken.batches == steady.batches
        assert decisions(run) == expected
        assert run.replay()["mismatches"] == []
        assert driver._lease.state == rebuild_state(ledger._database, "toy", driver._lease.basis)
        recorded = recorded_steps(ledger._database, "toy", 1, STEPS)
        assert {step.number: described(step.batch) for step in recorded} == steady.batches
        ids = [row["id"] for row in run.rollouts()]
        assert len(ids) == len(set(ids)) >= sum(len(rollouts) for *_, rollouts in steady.batches.values())


def test_a_branch_keeps_the_steps_that_were_open_at_its_checkpoint(tmp_path):
    played = []
    judged = []

    def policy(requests):
        played.append(requests[0].step)
        return toy.policy(requests)

    def judge(rollout):
        judged.append(rollout.step)
        return True

    given = {"policy": policy, "judge": judge, "settings": {"rollout.lag": 2, "lifecycle.every": 9}}
    with Ledger.open(tmp_path) as ledger:
        first = toy.train(toy.drive(ledger, **given), 6, checkpoint_at=[2])
        del played[:], judged[:]
        again = toy.train(toy.drive(ledger, **given), 6)
        assert list(map(described, again)) == list(map(described, first[2:]))
        assert played == sorted(set(judged)) == [5, 6]
        assert ledger.run().replay()["mismatches"] == []


def test_the_trainer_does_not_wait_for_the_judge_of_a_later_step(tmp_path):
    has_trained = threading.Event()

    def judge(rollout):
        return rollout.step == 1 or has_trained.wait(PATIENCE_S)

    with Ledger.open(tmp_path) as ledger:
        driver = toy.drive(ledger, {"rollout.lag": 1}, judge=judge)
        for batch in driver.batches(2):
            if batch.step == 1:
                assert (ledger.run().stats()["rollouts"], ledger.run().stats()["verdicts"]) == (16, 8)
                has_trained.set()
                assert comes_true(lambda: ledger.run().stats()["verdicts"] == 16)
            driver.finish_step()
        assert ledger.run().rubrics()[0]["passed"] == 16


def test_sampling_on_the_trainers_device_goes_before_the_update(tmp_path, monkeypatch):
    monkeypatch.setattr(UsersVersions, "needs_the_device", True)

    def policy(requests):
        if requests[0].step == 2:
            assert comes_true(lambda: ledger.sql("SELECT count(*) FROM advantages").item())
            time.sleep(0.1)
        return toy.policy(requests)

    with Ledger.open(tmp_path) as ledger:
        driver = toy.drive(ledger, {"rollout.lag": 1}, policy=policy, background=True)
        for _ in driver.batches(2):
            assert ledger.run().stats()["rollouts"] == 16
            driver.finish_step()


def comes_true(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_group_is_committed_and_judged_while_another_still_plays(tmp_path, judge_server):
    with Ledger.open(tmp_path) as ledger:

        def policy(requests):
            pairs = list(zip(requests, toy.policy(requests), strict=True))
            yield from pairs[3:]
            assert comes_true(lambda: ledger.run().stats()["verdicts"] == 4)
            assert [row["id"] for row in ledger.run().rollouts()] == [f"1-0001-{n}" for n in range(4)]
            yield from pairs[:3]

        (batch,) = toy.train(toy.drive(ledger, policy=policy, judge=LlmJudge(judge_server.url, "judge")), 1)
        assert [sample.rollout.id for sample in batch] == [f"1-000{slot}-{n}" for slot in range(2) for n in range(4)]


def test_ctrl_c_costs_only_the_call_under_way(tmp_path):
    calls = []

    def judge(rollout):
        calls.append(rollout.id)
        assert threading.current_thread() is threading.main_thread()
        if len(calls) == 8:
            raise KeyboardInterrupt
        return True

    with Ledger.open(tmp_path) as ledger:
        with pytest.raises(KeyboardInterrupt):
            toy.train(toy.drive(ledger, judge=judge), 1)
        assert ledger.run().rubrics()[0]["passed"] == 7
        toy.train(toy.drive(ledger, judge=judge), 1)
        assert calls[8:] == [calls[7]]


@pytest.mark.parametrize("has_landed", [False, True])
def test_ctrl_c_during_a_commit_neither_loses_its_verdicts_nor_stores_them_twice(tmp_path, monkeypatch, has_landed):
    append = FileLog.append
    calls = []

    def interrupted(log, *arguments, **named):
        monkeypatch.setattr(FileLog, "append", append)
        if has_landed:
            append(log, *arguments, **named)
        raise KeyboardInterrupt

    def judge():
        calls.append(1)
        if len(calls) == 1:
            monkeypatch.setattr(FileLog, "append", interrupted)
        return True

    with Ledger.open(tmp_path) as ledger:
        with pytest.raises(KeyboardInterrupt):
            toy.train(toy.drive(ledger, judge=judge), 1)
        assert ledger.sql("SELECT count(*) FROM verdicts").item() == len(calls)


def test_a_judge_that_needs_the_main_thread_gets_it(tmp_path, caplog):
    def judge():
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        return True

    with Ledger.open(tmp_path) as ledger:
        toy.train(toy.drive(ledger, {"rollout.lag": 1, "lifecycle.every": 9}, judge=judge), 3)
        assert ledger.sql("SELECT outcome, count(*) FROM verdicts GROUP BY ALL").rows() == [("pass", 24)]
    assert caplog.text.count("cannot run in another thread") == 1


def test_stop_from_another_thread_ends_the_loop(tmp_path):
    is_over = threading.Event()

    def judge():
        driver.stop()
        return is_over.wait(PATIENCE_S)

    with Ledger.open(tmp_path) as ledger, pytest.raises(RunStopped, match="The driver was stopped"):
        driver = toy.drive(ledger, {"rollout.lag": 1}, judge=judge)
        toy.train(driver, 2)
    is_over.set()


def test_later_steps_are_committed_during_an_evaluation(tmp_path):
    is_evaluating = threading.Event()

    def policy(requests):
        if requests[0].split == "eval":
            is_evaluating.set()
            assert comes_true(lambda: ledger.run().stats()["rollouts"] == 16)
        elif requests[0].step == 2:
            is_evaluating.wait(PATIENCE_S)
        return toy.policy(requests)

    with Ledger.open(tmp_path) as ledger:
        driver = toy.drive(ledger, {"rollout.lag": 1}, policy=policy, background=True, eval_tasks=["Held out"])
        for _ in driver.batches(2):
            driver.finish_step()
            assert driver.evaluate().rollouts == 4


def test_a_resumed_trainer_is_not_asked_for_weights_from_before_its_checkpoint(tmp_path, caplog):
    has_left = threading.Event()
    asked = []

    def policy(requests):
        asked.append(requests[0].policy_version)
        if requests[0].step == 2:
            has_left.wait(PATIENCE_S)
        return toy.policy(requests)

    given = {"settings": {"rollout.lag": 1}, "policy": policy, "background": True}
    with Ledger.open(tmp_path) as ledger:
        driver = toy.drive(ledger, **given)
        with closing(driver.batches(2)) as batches:
            next(batches)
            driver.finish_step()
        driver.checkpoint("weights-1")
        assert comes_true(lambda: asked == [0, 0])
        has_left.set()
        toy.train(toy.drive(ledger, **given), 2)
    assert (asked, "are gone" in caplog.text) == ([0, 0, 1], True)


@pytest.mark.parametrize("answers", [lambda pairs: pairs[1:], lambda pairs: pairs * 2, lambda pairs: [pairs[0][1]]])
def test_a_stream_must_answer_each_request_once(tmp_path, answers):
    def policy(requests):
        return iter(answers(list(zip(requests, toy.policy(requests), strict=True))))

    with Ledger.open(tmp_path) as ledger, pytest.raises(BadInput, match=r"yield \(request, episode\) once for each"):
        toy.train(toy.drive(ledger, policy=policy), 1)


def test_an_error_of_a_background_policy_reaches_the_trainer(tmp_path):
    with Ledger.open(tmp_path) as ledger, pytest.raises(ZeroDivisionError):
        toy.train(toy.drive(ledger, {"rollout.lag": 1}, policy=lambda requests: 1 / 0, background=True), 2)


def test_an_outage_is_made_good_in_every_open_step(tmp_path, judge_server):
    with Ledger.open(tmp_path) as ledger:
        given = {"settings": {"rollout.lag": 2}, "judge": LlmJudge(judge_server.url, "judge", retries=0)}
        judge_server.answers_in_turn(refusal(500))
        with pytest.raises(RunStopped, match="Stopped in step 1"):
            toy.train(toy.drive(ledger, **given), 3)
        judge_server.answer = passing
        toy.train(toy.drive(ledger, **given), 3)
        assert ledger.run().rubrics()[0]["passed"] == 24


def test_a_persons_edit_overrides_the_reviews_of_all_steps_that_were_open(tmp_path):
    settings = {"rollout.lag": 2, "lifecycle.every": 1, "lifecycle.min_applicable": 1}
    with Ledger.open(tmp_path) as ledger:
        driver = toy.drive(ledger, settings, judge=lambda: True)
        for batch in driver.batches(7):
            driver.finish_step()
            if batch.step == 1:
                ledger.run().reinstate_rubric("tidy", reason="Too soon.")
        story = ledger.run().why("tidy").decisions
        retirements = [(one.step, one.overridden) for one in story if one.action == "retire"]
        assert retirements[:3] == [(1, False), (2, True), (3, True)]
        assert ledger.run().replay()["mismatches"] == []


CANNOT_LAG = {"arise-rl": "gate|lifecycle", "online-rubrics": "lifecycle", "skill-library": "lifecycle|guidance"}


@pytest.mark.parametrize("recipe", recipe_names())
def test_each_recipe_lags_and_replays_or_says_why_not(cli, recipe):
    sizes = ["--steps", "4", "--batch", "3", "--group", "4", "--tasks", "12"]
    result = cli("simulate", "--recipe", recipe, *sizes, "--set", "rollout.lag=2")
    if recipe in CANNOT_LAG:
        assert result.status == 2
        assert re.search(rf"with its ({CANNOT_LAG[recipe]}) '.*', cannot lag: it .* Set rollout.lag = 0", result.err)
    else:
        assert result.status == 0, result.err
        assert cli("replay", "--json").json["mismatches"] == []


def test_why_and_what_if_read_a_lagged_run(tmp_path):
    settings = {"rollout.lag": 2, "lifecycle.every": 3, "lifecycle.min_applicable": 1}
    with Ledger.open(tmp_path) as ledger:
        toy.train(toy.drive(ledger, settings, judge=lambda: True), 7)
        run = ledger.run()
        story = run.why("tidy")
        (retirement,) = (one for one in story.decisions if one.action == "retire")
        assert (retirement.first_step, retirement.step, retirement.passed) == (1, 3, 24)
        assert "It stayed in the advantages of steps 4-5, selected before it retired." in str(story)
        assert story.totals["passed"] == 40
        assert "late verdict" not in str(story)
        assert "ahead, as of the end of step 3" in str(run.why("6-0000"))
        later = run.what_if({"lifecycle.every": 4})
        assert [(row["step"], row["action"], row["passed"]) for row in later["decisions"]] == [(4, "retire", 32)]


def test_the_uniform_sampler_makes_the_same_passes_with_a_lag(tmp_path):
    def tasks(lag):
        with Ledger.open(tmp_path / str(lag)) as ledger:
            batches = toy.train(toy.drive(ledger, {"rollout.lag": lag, "rollout.batch": 5, "sampler": "uniform"}), 7)
        return [[sample.rollout.task for sample in batch] for batch in batches]

    assert tasks(3) == tasks(0)
