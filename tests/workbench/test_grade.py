import os
import signal
import threading
from itertools import pairwise

import pytest

from rubricdb.judges import LlmJudge
from rubricdb.ledger import Ledger
from rubricdb.ledger.workbench import asking
from rubricdb.ledger.writer import RunWriter
from rubricdb.schemas import BadInput, Rollout, RunStopped, Verdict

from support import toy
from support.scripted_judge import completion, passing, refusal, verdicts
from support.servers import free_port

POLITE = {"id": "polite", "criterion": "Says please."}
BRIEF = {"id": "brief", "criterion": "Is brief."}


def chat(number):
    reply = "Please wait." if number % 2 else "Wait."
    messages = [{"role": "user", "content": f"Question {number}."}, {"role": "assistant", "content": reply}]
    return Rollout(id=f"r{number}", task=f"t{number % 3}", reward=number % 2, messages=messages)


@pytest.fixture
def run(ledger):
    run = ledger.run("logged")
    run.record(map(chat, range(12)))
    run.flush()
    return run


@pytest.fixture
def model(judge_server):
    judge_server.answer = passing
    return lambda **settings: LlmJudge(judge_server.url, "m", **{"retries": 0} | settings)


def says_please(rollout):
    return "Please" in rollout.answer


def counts(result):
    return [result[name] for name in ("rollouts", "verdicts", "errors", "requests")]


def rates(run):
    return {(row["id"], row["version"]): (row["passed"], row["failed"]) for row in run.rubrics()}


def test_it_pays_once_for_each_verdict_however_the_work_is_split(run, model, judge_server):
    assert counts(run.grade(model(), [POLITE], limit=5)) == [5, 5, 0, 5]
    assert counts(run.grade(model(), [POLITE, BRIEF])) == [12, 19, 0, 12]
    again = run.grade(model(temperature=0.5))
    assert (counts(again), again["skipped"]) == ([0, 0, 0, 0], 24)
    asked = [
        (one.data("transcript")[0]["content"], row["id"])
        for one in judge_server.requests
        for row in one.data("rubrics")
    ]
    assert len(asked) == len(set(asked)) == 24
    assert run.rejudge(model(), "main")["verdicts"] == 0


def test_a_label_an_error_or_a_distrusted_verdict_is_no_reason_to_skip(run, caplog):
    given = [("r0", "human:ann", "pass"), ("r1", "old", "error"), ("r2", "broken", "pass"), ("r3", "old", "fail")]
    run.record(verdicts=[Verdict(rollout=id_, rubric="polite", judge=by, outcome=said) for id_, by, said in given])
    run.distrust_judge("broken", reason="It passes everything.")
    result = run.grade(says_please, [POLITE])
    assert (result["verdicts"], result["skipped"], list(rates(run))) == (11, 1, [("polite", 1)])
    assert "Other judges have given 1 verdict" in caplog.text


def test_another_wording_is_a_new_version_and_an_old_one_is_known_again(run, caplog):
    run.grade(says_please, [POLITE])
    assert run.grade(lambda: True, [POLITE | {"criterion": "Is kind."}])["verdicts"] == 12
    assert run.grade(says_please, [POLITE])["verdicts"] == 0
    assert rates(run) == {("polite", 1): (6, 6), ("polite", 2): (12, 0)}
    assert "so this is its version 2" in caplog.text and "reads as its version 1" in caplog.text
    run.revise_rubric("polite", "Is never rude.", reason="Clearer.")
    assert run.grade(lambda rubric: rubric.criterion == "Is never rude.")["verdicts"] == 12
    assert rates(run)["polite", 3] == (12, 0)


@pytest.mark.parametrize(
    ("filters", "judged"),
    [
        ({"task": "t1", "min_reward": 1}, ["r1", "r7"]),
        ({"max_reward": 0, "where": "task = 't0' -- The first."}, ["r0", "r6"]),
        ({"outcome": "fail", "task": "t2"}, ["r2", "r8"]),
        ({"split": "eval"}, []),
    ],
)
def test_the_filters_choose_the_rollouts(run, filters, judged):
    run.grade(says_please, [POLITE])
    assert run.grade(lambda: True, [BRIEF], **filters)["rollouts"] == len(judged)
    assert [row["id"] for row in run.rollouts("brief")] == judged


def test_a_tasks_rubric_is_for_its_rollouts_alone_and_an_expected_call_needs_no_model(run, model):
    own = [
        BRIEF | {"task": "t0"},
        {"id": "c", "task": "t1", "criterion": "Calls f.", "call": {"name": "f", "arguments": {}}},
    ]
    assert run.grade(model(), own, dry_run=True)["requests"] == 4
    assert counts(run.grade(model(), own)) == [8, 8, 0, 4]
    assert rates(run) == {("t0/brief", 1): (4, 0), ("t1/c", 1): (0, 4)}


def test_judges_are_asked_in_order(run, model):
    judges = {"code": lambda rollout: says_please(rollout) or NotImplemented, "llm": model()}
    assert counts(run.grade(judges, [POLITE])) == [12, 12, 0, 6]


def test_grading_a_driven_run_leaves_its_pool_its_training_and_its_replay_alone(tmp_path):
    def trained(name, between):
        with Ledger.open(tmp_path / name) as ledger:
            driver = toy.drive(ledger)
            toy.train(driver, 2)
            between(ledger.run())
            toy.train(driver, 4)
            assert ledger.run().replay()["mismatches"] == []
            return ledger.sql("SELECT advantages, rewards FROM advantages ORDER BY step").rows()

    def grade(run):
        assert run.grade(lambda: False, [POLITE, {"id": "tidy", "criterion": "Is neat."}])["verdicts"] > 0

    assert trained("graded", grade) == trained("plain", lambda run: None)


def test_a_dry_run_writes_nothing_and_counts_the_requests_that_are_then_made(run, ledger, model, judge_server):
    judge = model(input_price=2, output_price=10, rubrics_per_call=1)
    before = ledger.sql("FROM events").height
    planned = run.grade(judge, [POLITE, BRIEF], dry_run=True)
    assert (judge_server.requests, ledger.sql("FROM events").height) == ([], before)
    assert planned["cost"] == pytest.approx((2 * planned["prompt_tokens"] + 10 * planned["completion_tokens"]) / 1e6)
    done = run.grade(judge, [POLITE, BRIEF])
    assert counts(done) == counts(planned) == [12, 24, 0, 24]
    assert 3 < sum(len(one.prompt) for one in judge_server.requests) / planned["prompt_tokens"] < 4
    assert (done["prompt_tokens"], done["cost"]) == (2400, pytest.approx(24 * (200 + 100) / 1e6))
    assert run.grade(model(), [POLITE], dry_run=True)["cost"] is None


@pytest.mark.parametrize("usage", [{"prompt_tokens": 5000, "completion_tokens": 1000}, None])
def test_a_budget_holds_though_the_estimate_is_far_too_low_or_nothing_is_counted(run, model, judge_server, usage):
    def answer(request):
        response = passing(request)
        return response._replace(body=response.body | {"usage": usage})

    judge_server.answer = answer
    judge = model(input_price=1, output_price=1)
    each = 0.006 if usage else run.grade(judge, [POLITE], limit=1, dry_run=True)["cost"]
    stopped = run.grade(judge, [POLITE], budget=5.5 * each)
    assert [stopped[name] for name in ("rollouts", "left", "over_budget")] == [5, 7, True]
    assert (counts(run.grade(judge, max_requests=4)), counts(run.grade(judge))) == ([4, 4, 0, 4], [3, 3, 0, 3])


def test_a_budget_holds_when_the_first_request_cost_nothing(run, model, judge_server):
    def dear(request):
        response = passing(request)
        return response._replace(body=response.body | {"usage": {"prompt_tokens": 6000, "completion_tokens": 0}})

    judge_server.answers_in_turn(refusal(500), dear)
    assert run.grade(model(input_price=1, output_price=1), [POLITE], budget=0.02)["cost"] == pytest.approx(0.018)


def test_a_limit_on_requests_may_end_within_a_rollout(run, model):
    stopped = run.grade(model(rubrics_per_call=1), [POLITE, BRIEF], max_requests=3)
    assert (counts(stopped), stopped["left"]) == ([2, 3, 0, 3], 11)
    assert counts(run.grade(model(rubrics_per_call=1))) == [11, 21, 0, 21]


@pytest.mark.parametrize("command", ["grade", "rejudge"])
def test_a_stop_keeps_the_answered_requests_of_a_rollout_that_takes_several(run, model, judge_server, command):
    released = threading.Event()

    def interrupt(request):
        os.kill(os.getpid(), signal.SIGINT)
        released.wait(10)
        return passing(request)

    def ask():
        judge = model(rubrics_per_call=1, concurrency=1)
        return run.grade(judge, [POLITE, BRIEF]) if command == "grade" else run.rejudge(judge, "second")

    if command == "rejudge":
        run.grade(says_please, [POLITE, BRIEF])
    judge_server.answers_in_turn(passing, passing, passing, interrupt, passing)
    with pytest.raises(KeyboardInterrupt):
        ask()
    released.set()
    assert ask()["verdicts"] == 24 - 3


@pytest.mark.parametrize("is_driven", [True, False])
def test_a_graded_wording_keeps_its_verdicts_when_it_enters_the_pool(ledger, is_driven):
    run = ledger.run("toy")
    if is_driven:
        toy.train(toy.drive(ledger), 1)
    else:
        run.record(map(chat, range(4)))
        run.add_rubric("tidy", "Is tidy.", reason="Wanted.")
    file = [POLITE, {"id": "tidy", "criterion": "Is neat."}]
    run.grade(lambda: True, file)
    run.load_pool(file, reason="They work.")
    assert run.grade(lambda: True)["verdicts"] == 0
    assert {("polite", 1), ("tidy", 2)} <= rates(run).keys() <= {("polite", 1), ("tidy", 1), ("tidy", 2)}


def test_many_new_wordings_make_few_notes(run):
    many = [{"id": f"c{number}", "criterion": "Is good."} for number in range(20)]
    run.grade(says_please, many, limit=0)
    notes = run.grade(says_please, [one | {"criterion": "Is fine."} for one in many], dry_run=True)["notes"]
    assert (len(notes), notes[-1]) == (6, "The versions of 15 more differ likewise.")


def test_a_model_is_sent_odd_messages_but_not_the_bytes_of_an_image(ledger, model, judge_server):
    url = "data:image/png;base64," + "iVBO" * 50_000
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": url}}]
    run = ledger.run("seeing")
    messages = [{"role": "user", "content": parts}, {"role": "assistant", "content": None}]
    run.record(Rollout(id="r", task="t", messages=messages))
    assert counts(run.grade(model(window_chars=5000), [POLITE])) == [1, 1, 0, 1]
    shown = judge_server.requests[0].data("transcript")[0]["content"]
    assert shown == [parts[0], parts[1] | {"image_url": {"url": "data:image/png;base64,[not shown]"}}]
    assert run.grade(lambda rollout: url in str(rollout.messages), [BRIEF])["verdicts"] == rates(run)["brief", 1][0]


def test_errors_are_asked_for_again_after_the_rest_and_recorded_once(run, ledger, model, judge_server):
    judge_server.answer = lambda one: refusal(400, "No.") if "Question 1." in one.prompt else passing(one)
    assert counts(run.grade(model(structured_output="none"), [POLITE], limit=4)) == [4, 3, 1, 4]
    assert counts(run.grade(model(structured_output="none"), limit=8)) == [8, 8, 0, 8]
    assert counts(run.grade(model(structured_output="none"))) == [1, 0, 1, 1]
    assert ledger.sql("FROM verdicts WHERE outcome = 'error'").height == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_every_answer_that_had_come(run, cli, tmp_path, judge_server, stop):
    released = threading.Event()

    def answer(request):
        if len(judge_server.requests) == 8:
            os.kill(os.getpid(), stop)
            released.wait(10)
        return passing(request)

    judge_server.answer = answer
    config = tmp_path / "config.toml"
    config.write_text(
        f'run = "logged"\nrubrics = "rubrics.toml"\n[judges.llm]\nbase_url = "{judge_server.url}"\nmodel = "m"'
    )
    (tmp_path / "rubrics.toml").write_text('[[rubrics]]\nid = "polite"\ncriterion = "Says please."')
    assert cli("grade", config, "--set", "judges.llm.concurrency=1").status == 130
    released.set()
    assert counts(cli("grade", config, "--json").json) == [5, 5, 0, 5]


def test_a_fast_servers_answers_are_on_disk_before_many_more_are_asked_for(run, model, judge_server, monkeypatch):
    monkeypatch.setattr(asking, "_COMMIT_EVERY_S", 60)
    asked_at_commit = [0]
    append = RunWriter.append

    def noted(writer, events, kind):
        asked_at_commit.append(len(judge_server.requests))
        append(writer, events, kind)

    monkeypatch.setattr(RunWriter, "append", noted)
    run.grade(model(concurrency=2), [POLITE])
    assert max(later - earlier for earlier, later in pairwise(asked_at_commit)) <= 4


def test_a_judge_that_fails_after_a_long_good_stretch_is_stopped(run, model, judge_server, monkeypatch):
    monkeypatch.setattr(asking, "_JOBS_OF_AN_OUTAGE", 4)
    judge_server.answer = lambda one: passing(one) if len(judge_server.requests) <= 6 else refusal(503)
    with pytest.raises(RunStopped, match="HTTP 503"):
        run.grade(model(concurrency=1), [POLITE])
    assert run.rubrics()[0]["errors"] == 3


def test_a_verdict_cites_messages_by_their_place_in_the_record(ledger, model, judge_server, cli):
    def answer(request):
        (shown,) = (one["n"] for one in request.data("transcript") if one["content"] == "Wait.")
        entry = verdicts(request, "fail")["verdicts"]["polite"] | {"reason": "See [M1] [M9].", "cites": [shown, 77]}
        return completion({"verdicts": {"polite": entry}})

    judge_server.answer = answer
    messages = [{"role": "system", "content": "Be polite to all."}, *chat(0).messages]
    run = ledger.run("guided")
    run.record(Rollout(id="r", task="t", messages=messages, guidance="Be polite to all.", prompt_messages=2))
    run.grade(model(), [POLITE])
    (verdict,) = run.show("r")["verdicts"]
    assert (verdict["reason"], verdict["cites"]) == ("See [M2]. [M3]", [2, 3])
    assert "M3 [assistant]\n  Wait." in cli("show", "r").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no rubric with a criterion"),
        ({"only": ["polit"]}, "no rubric 'polit'"),
        ({"rubrics": [POLITE], "only": ["polit"]}, "Did you mean 'polite'"),
        ({"rubrics": [POLITE | {"task": "t9"}]}, "for the task 't9'"),
        ({"rubrics": [POLITE], "version": 1}, "belongs to one rubric"),
        ({"rubrics": [POLITE], "budget": 1}, "needs prices"),
        ({"rubrics": [POLITE], "max_requests": -1}, "from 0 up"),
        ({"rubrics": [POLITE], "min_reward": 1, "max_reward": 0}, "No reward is"),
        ({"rubrics": [POLITE], "where": "nothing > 1"}, 'column "nothing" not found'),
        ({"rubrics": [POLITE], "where": "id IN (FROM 'other.csv')"}, "The query failed"),
    ],
)
def test_what_it_refuses_before_any_request(run, model, judge_server, options, message):
    with pytest.raises(BadInput, match=message):
        run.grade(model(), **options)
    assert (judge_server.requests, run.rubrics()) == ([], [])


def test_a_server_that_is_not_there_is_named_with_the_fix(run):
    with pytest.raises(BadInput, match="Start the server"):
        run.grade(LlmJudge(f"http://127.0.0.1:{free_port()}/v1", "m", retries=0), [POLITE])
