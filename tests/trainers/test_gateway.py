"""Users' own agents, over real HTTP with the OpenAI SDK, against an engine that says what each test tells it to."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import openai
import psutil
import pytest

from rubricdb.judges.expected_calls import calls_made
from rubricdb.judges.llm.transcript import final_answer, shown_messages
from rubricdb.judges.llm.visibility import hide_guidance
from rubricdb.ledger import Sample
from rubricdb.ledger.rules.recipes import resolve_settings
from rubricdb.schemas import BadInput, Rollout, RolloutRequest, Task
from rubricdb.schemas.settings import RolloutSettings
from rubricdb.trainers.environments.loading import Environments
from rubricdb.trainers.gateway import server, supervisor
from rubricdb.trainers.learning.teacher import with_context
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.chat import Chat
from rubricdb.trainers.rollouts.engine import BatchedEngine, Completion

from support import toy
from support.tiny_model import tiny_tokenizer

TOKENIZER = tiny_tokenizer()
CHAT = Chat(TOKENIZER)
SEARCH = {"type": "function", "function": {"name": "search", "parameters": {"required": ["q"]}}}
CALL = '<tool_call>{"name": "search", "arguments": {"q": "cats"}}</tool_call>'
GO = {"role": "user", "content": "Go"}
POOL = openai.DefaultHttpxClient()


def said(text):
    return [*TOKENIZER.encode(text, add_special_tokens=False), TOKENIZER.eos_token_id]


def user(text):
    return {"role": "user", "content": text}


def ask(client, *messages, **fields):
    return client.chat.completions.create(model="any", messages=messages, **fields).choices[0].message


class Script:
    """A turn is text, ids, or a function that gives text. The last is repeated."""

    context_tokens = 1000

    def __init__(self, *turns):
        self._turns, self.prompts = list(turns), []

    def generate(self, prompts, *_):
        completions = []
        for prompt in prompts:
            turn = self._turns[min(len(self.prompts), len(self._turns) - 1)]
            self.prompts.append(TOKENIZER.decode(prompt.token_ids))
            turn = turn() if callable(turn) else turn
            ids = (said(turn) if isinstance(turn, str) else turn)[: prompt.max_tokens]
            completions.append(Completion(ids, [-1.0] * len(ids)))
        return completions


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Of an agent that is a function of a client, or a command."""

    def make(agent, engine, **limits):
        def function(base_url, api_key):
            return agent(openai.OpenAI(base_url=base_url, api_key=api_key, http_client=POOL))

        monkeypatch.setattr(toy, "agent", function, raising=False)
        options = {"function": "support.toy:agent"} if callable(agent) else {"command": agent}
        environments = Environments(
            resolve_settings({"env": {"name": "agent", "options": options, **limits}}), tmp_path
        )
        return Agent(BatchedEngine(engine), CHAT, lambda request: environments.env_factory(request.task))

    return make


@pytest.fixture
def play(policy):
    def play(agent, engine, guidance="", placement="system", **limits):
        task = Task(id="t", prompt="Go", answer="3", data={"ü": 1})
        request = RolloutRequest("r", task, 1, "train", 0, 7, guidance, RolloutSettings(), placement=placement)
        (episode,) = policy(agent, engine, **limits)([request])
        return Rollout(id="r", task="t", guidance=guidance or None, placement=placement, **dict(episode))

    return play


def texts(rollout):
    """Each sequence's text, and the sampled part of it."""
    sample = Sample(rollout, 1.0)
    pairs = [one.arrays() for one in sample.sequences or [sample]]
    return [(TOKENIZER.decode(ids), TOKENIZER.decode(ids[positions])) for ids, positions in pairs]


def trained(rollout):
    return [sampled.replace("<|im_end|>", "|") for _, sampled in texts(rollout)]


def contents(rollout):
    return [message["content"] for message in rollout.messages]


@pytest.mark.parametrize("streams", [False, True])
def test_calls_that_extend_each_other_are_one_sequence_with_the_tokens_as_sampled(play, streams):
    seen = []

    def complete(client, messages):
        fields = {"model": "any", "messages": messages, "tools": [SEARCH]}
        if not streams:
            return client.chat.completions.create(**fields)
        with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    def agent(client):
        seen.append(complete(client, [GO]))
        message = seen[0].choices[0].message
        result = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "3 cats"}
        seen.append(complete(client, [GO, message, result]))
        return {"reward": 1, "terms": {"calls": 2}, "note": "kept"}

    first = [*TOKENIZER.convert_tokens_to_ids(["ca", "t"]), *said(CALL)]  # Encoded again, "cat" would be one token.
    rollout = play(agent, Script(first, "Three."), guidance="Be brief.")
    assert (rollout.error, rollout.reward, rollout.terms) == (None, 1, {"calls": 2})
    assert rollout.details == {"result": {"note": "kept"}}
    sample = Sample(rollout, 1.0)
    assert [sample.token_ids[at] for at in sample.positions] == first + said("Three.")
    assert [message["role"] for message in rollout.messages] == ["system", "user", "assistant", "tool", "assistant"]
    assert texts(rollout)[0][0].startswith("<|im_start|>system\nBe brief.") and rollout.tools == [SEARCH]
    function = seen[0].choices[0].message.tool_calls[0].function
    assert (function.name, json.loads(function.arguments)) == ("search", {"q": "cats"})
    assert [one.choices[0].finish_reason for one in seen] == ["tool_calls", "stop"]
    assert (seen[1].choices[0].message.content, seen[1].usage.total_tokens) == ("Three.", len(rollout.token_ids))


def test_a_reply_is_known_again_however_a_framework_writes_it_back(play):
    def agent(client):
        first = ask(client, GO, tools=[SEARCH])
        assert (first.content, first.reasoning_content) == (None, "Hm.")
        call = {"id": "own", "type": "function", "function": {"name": "search", "arguments": '{ "q" : "cats" }'}}
        history = [user([{"type": "text", "text": "Go"}]), {"role": "assistant", "tool_calls": [call], "refusal": None}]
        history.append({"role": "tool", "tool_call_id": "own", "content": "3"})
        second = ask(client, *history, tools=[SEARCH]).content
        ask(client, *history, {"role": "assistant", "content": second.strip()}, user("Sure?"), tools=[SEARCH])

    rollout = play(agent, Script(f"<think>Hm.</think>{CALL}", " Three.\n", "Yes."))
    assert (rollout.error, rollout.reward) == (None, None)
    assert trained(rollout) == [f"<think>Hm.</think>{CALL}| Three.\n|Yes.|"]


def with_a_sub_agent(client):
    plan = ask(client, GO)
    example = [user("Count a"), {"role": "assistant", "content": "One."}]
    found = ask(client, {"role": "developer", "content": "You count."}, *example, user("Count cats"))
    ask(client, GO, plan, user(f"It says {found.content}"))
    return 1


def test_a_sub_agent_is_another_sequence_and_every_call_is_in_the_transcript_in_turn(play):
    rollout = play(with_a_sub_agent, Script("Plan.", "Three.", "Done."), guidance="Be brief.")
    assert trained(rollout) == ["Three.|", "Plan.|Done.|"]
    assert all(text.count("Be brief.") == 1 for text, _ in texts(rollout)) and "Count" not in texts(rollout)[1][0]
    judged = hide_guidance(rollout, Task(prompt="Go"))
    assert [(one["sequence"], one["content"]) for one in shown_messages(judged, None)[0]] == [
        *[(1, "Go"), (1, "Plan.")],
        *[(2, "You count."), (2, "Count a"), (2, "One."), (2, "Count cats"), (2, "Three.")],
        *[(1, "It says Three."), (1, "Done.")],
    ]
    assert [one["content"] for one in rollout.messages if one.get("sampled") is False] == ["One."]
    assert (rollout.answer, rollout.generated_tokens) == (
        "Done.",
        sum(map(len, map(said, ["Plan.", "Three.", "Done."]))),
    )


@pytest.mark.parametrize("placement", ["scaffold", "skill-scaffold"])
def test_each_sequence_trains_without_its_scaffold_and_is_taught_with_its_own_prompt(play, placement):
    engine = partial(Script, "Plan.", "Three.", "Done.")
    scaffolded, plain = play(with_a_sub_agent, engine(), "Be brief.", placement), play(with_a_sub_agent, engine())
    assert "Be brief." in TOKENIZER.decode(scaffolded.token_ids) and texts(scaffolded) == texts(plain)
    assert Sample(scaffolded, 1.0).positions == Sample(plain, 1.0).positions
    guided = texts(play(with_a_sub_agent, engine(), "Be brief."))
    taught = [with_context(one, "Be brief.", CHAT, "system")[0] for one in Sample(plain, 1.0).sequences]
    assert list(map(TOKENIZER.decode, taught)) == [text for text, _ in guided]


def test_a_rewritten_history_starts_a_sequence_in_which_old_replies_are_read_but_not_trained_or_shown_again(play):
    def agent(client):
        first = ask(client, GO, tools=[SEARCH])
        result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "3 cats"}
        second = ask(client, user("In short: go"), first, result, tools=[SEARCH])
        assert second.tool_calls[0].id != first.tool_calls[0].id

    thought = "<think>Hm.</think>"
    rollout = play(agent, Script(thought + CALL, CALL))
    assert (rollout.error, trained(rollout)) == (None, [f"{thought}{CALL}|", f"{CALL}|"])
    taught, _ = with_context(Sample(rollout, 1.0).sequences[1], "Hint.", CHAT, "system")
    assert TOKENIZER.decode(taught).replace("\n\nHint.", "") == texts(rollout)[1][0]
    assert f"assistant\n{CALL}<|im_end|>\n<|im_start|>user\n3 cats" in texts(rollout)[1][0]
    assert (contents(rollout)[1:], len(calls_made(rollout))) == (["Go", thought, "In short: go", "3 cats", ""], 2)


def test_a_call_that_the_agent_wrote_itself_starts_a_sequence_and_is_not_the_policys(play):
    def agent(client):
        history = [GO, ask(client, GO, tools=[SEARCH]), user("OK")]
        history += [ask(client, *history, tools=[SEARCH]), user("OK")]
        call = {"id": "own", "function": {"name": "search", "arguments": "{}"}}
        history += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "3"}]
        ask(client, *history, tools=[SEARCH])

    rollout = play(agent, Script("A", "B", "C"))
    assert (trained(rollout), contents(rollout)[1:]) == (["A|B|", "C|"], ["Go", "A", "OK", "B", "OK", "", "3", "C"])
    assert (calls_made(rollout), rollout.generated_chars) == ([], 3)


def test_a_last_reply_that_the_agent_never_received_is_not_its_answer(play):
    gave_up = threading.Event()

    def agent(client):
        ask(client, GO)
        with pytest.raises(openai.APITimeoutError):
            ask(client.with_options(max_retries=0, timeout=0.2), user("A title?"))
        client.models.list()  # By its answer, the gateway has seen the hang-up.
        gave_up.set()

    rollout = play(agent, Script("Three.", lambda: gave_up.wait(30) and "Cats"))
    assert (contents(rollout)[-1], rollout.answer, final_answer(rollout)) == ("Cats", "Three.", "Three.")


def test_conversations_that_run_at_once_stay_apart(play):
    async def agent(client):
        async def talk(name):
            first = await asyncio.to_thread(ask, client, user(name))
            await asyncio.to_thread(ask, client, user(name), first, user(f"{name} again"))

        await asyncio.gather(*map(talk, ("Ann", "Bob", "Cyd")))
        ask(client, GO)  # It blocks the agent's loop.

    rollout = play(agent, Script("Hi."))
    assert sorted(trained(rollout)) == ["Hi.|", *["Hi.|Hi.|"] * 3]
    assert all(sum(name in text for name in ("Ann", "Bob", "Cyd")) == 1 for text, _ in texts(rollout)[:3])


@pytest.mark.parametrize("retries", ["by the SDK", "by the agent", "never"])
def test_a_call_that_the_agent_gave_up_on_is_trained_once_if_it_is_retried_and_else_not_at_all(play, retries):
    gave_up = threading.Event()

    def note_a_retry(request):
        if request.headers["x-stainless-retry-count"] != "0":
            gave_up.set()

    def agent(client):
        hasty = client.copy(http_client=openai.DefaultHttpxClient(event_hooks={"request": [note_a_retry]}), timeout=0.2)
        if retries == "by the SDK":
            return ask(hasty.with_options(max_retries=9), GO).content == "First."
        with pytest.raises(openai.APITimeoutError):
            ask(hasty.with_options(max_retries=0), GO)
        client.models.list()  # By its answer, the gateway has seen the hang-up.
        gave_up.set()
        return ask(client, GO if retries == "by the agent" else user("Else")).content == "First."

    rollout = play(agent, Script(lambda: gave_up.wait(30) and "First.", "Second."))
    expected = (0, ["Second.|"], ["First."]) if retries == "never" else (1, ["First.|"], [])
    lost = [one["content"] for one in rollout.messages if one.get("received") is False]
    assert (rollout.reward, trained(rollout), lost) == expected


def test_the_same_question_again_is_a_new_call_unless_it_has_the_same_idempotency_key(play):
    def agent(client):
        keyed = partial(ask, client, GO, extra_headers={"Idempotency-Key": "k"})
        return [one.content for one in (keyed(), keyed(), ask(client, GO))] == ["A", "A", "B"]

    rollout = play(agent, Script("A", "B"))
    assert (rollout.reward, trained(rollout)) == (1, ["A|", "B|"])


def test_stop_texts_and_token_limits_are_kept_and_what_is_not_applied_gets_a_word(play, caplog):
    def agent(client):
        stopped = client.chat.completions.create(model="m", messages=[GO], stop=["Obs:", "zzz"], top_p=0.5).choices[0]
        history = [GO, stopped.message, user("On")]
        cut = client.chat.completions.create(model="m", messages=history, max_tokens=2, logit_bias={"1": 1}).choices[0]
        seen = [(one.message.content, one.finish_reason) for one in (stopped, cut)]
        return seen == [("Act. ", "stop"), ("Ac", "length")]

    rollout = play(agent, Script("Act. Obs: made up"))
    assert (rollout.reward, trained(rollout), rollout.truncated) == (1, ["Act. Obs:Ac"], True)
    assert "sets top_p" in caplog.text and "sets 'logit_bias'" in caplog.text


def test_a_key_opens_its_own_rollout_only_while_that_runs(policy):
    clients = []

    def agent(client):
        clients.append(client)
        ask(client, user(client.api_key[-8:]))

    requests = [RolloutRequest(f"r{n}", Task(prompt="Go"), 1, "train", n, n, "", RolloutSettings()) for n in range(4)]
    episodes = policy(agent, Script("Hi."))(requests)
    assert sorted(episode.messages[0]["content"] for episode in episodes) == sorted({c.api_key[-8:] for c in clients})
    assert clients[0].base_url.host == "127.0.0.1"
    for client in (clients[0], clients[0].copy(api_key="guess")):
        with pytest.raises(openai.AuthenticationError):
            ask(client, GO)


IMAGE = user([{"type": "image_url", "image_url": {"url": "data:,"}}])


def test_a_bad_call_is_refused_with_its_cause_and_the_agent_may_go_on(play, monkeypatch):
    monkeypatch.setattr(server, "LARGEST_BODY", 5000)
    cases = [
        ("chat/completions", {"messages": [IMAGE]}, 400, "only text"),
        ("chat/completions", {"messages": [GO], "n": 2}, 400, "one choice"),
        ("chat/completions", {"messages": []}, 400, "messages"),
        ("chat/completions", b"{", 400, "not JSON"),
        ("chat/completions", {"messages": [GO], "tools": [{"function": {"name": "f", "max": 1e999}}]}, 400, "range"),
        ("chat/completions", {"messages": [user("x" * 6000)]}, 413, "at most 5,000"),
        ("chat/completions", {"messages": [GO, {"role": "assistant", "content": "A"}, user("x" * 999)]}, 400, "reads"),
        ("responses", {"input": "Go"}, 404, "serves POST /v1/chat/completions"),
    ]

    def agent(client):
        first = ask(client, GO)
        with httpx.Client(base_url=str(client.base_url), headers=client.auth_headers, verify=False) as raw:
            for path, body, status, cause in cases:
                response = raw.post(path, content=body if isinstance(body, bytes) else json.dumps(body))
                assert (response.status_code, cause in response.json()["error"]["message"]) == (status, True), cause
            history = [GO, {"role": "assistant", "content": first.content}, user("Half \ud83d")]
            raw.post("chat/completions", content=json.dumps({"messages": history})).raise_for_status()

    rollout = play(agent, Script("A", "B"))
    assert (rollout.error, trained(rollout), contents(rollout)) == (None, ["A|B|"], ["Go", "A", "Half \ufffd", "B"])
    assert len(rollout.details["refused_calls"]) == len(cases)


def test_an_agent_that_runs_out_of_turns_scores_zero_and_is_told_no_more(play):
    refused = threading.Event()

    def agent(client):
        with pytest.raises(openai.AuthenticationError):
            while True:
                ask(client, GO)
        refused.set()

    rollout = play(agent, Script("A"), max_turns=2)
    assert (rollout.reward, rollout.truncated, rollout.error, trained(rollout)) == (0, True, None, ["A|", "A|"])
    assert refused.wait(30)


def test_an_agent_that_fails_on_a_full_context_or_never_gets_a_reply_is_a_broken_rollout(play):
    rollout = play(lambda client: ask(client, GO, ask(client, GO), user("x" * 999)), Script("A"))
    assert (rollout.reward, "raised BadRequestError" in rollout.error) == (None, True)

    def insists(client):
        while True:
            with suppress(openai.BadRequestError):
                ask(client, user("x" * 999))

    rollout = play(insists, Script("A"), max_turns=2)
    assert (rollout.reward, "no reply from the gateway. This is past the maximum" in rollout.error) == (None, True)


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (lambda client: ask(client, GO) and 1 / 0, "the agent failed: it raised ZeroDivisionError"),
        (lambda client: {}["q"], 'lambda client: {}["q"]'),
        (lambda client: sys.exit(3), "SystemExit: 3"),
        (lambda client: 1, "no reply from the gateway. It must call the URL"),
        (lambda client: ask(client, GO).content, "reward: should be a valid number"),
        (lambda client: ask(client, GO) and float("nan"), "reward: should be a finite number"),
        (lambda client: ask(client, GO) and {"reward": 1, "p": float("nan")}, "its result cannot be recorded"),
        (lambda client: ask(client, GO) and {"score": 1}, "no 'reward', but 'score'"),
        (lambda client: asyncio.sleep(60), "the agent timed out"),
    ],
)
def test_a_function_that_fails_is_a_broken_rollout(play, agent, cause):
    rollout = play(agent, Script("A"), timeout_s=0.3 if "timed out" in cause else 60)
    assert (rollout.reward, cause in rollout.error) == (None, True), rollout.error
    assert "programs.py" not in rollout.error and "call_thread.py" not in rollout.error


TIMED_OUT = "did not end for 3 s. Its output ends: stuck"
PROGRAM = """
import json, os, signal, subprocess, sys, time, urllib.request
from pathlib import Path
task, result = json.loads(Path(os.environ["RUBRICDB_TASK"]).read_text()), Path(os.environ["RUBRICDB_RESULT"])
daemon = subprocess.check_output("setsid sleep 600 > /dev/null 2>&1 & echo $!", shell=True, text=True)
Path("left.json").write_text(json.dumps([os.getpid(), int(daemon), str(result.parent)]))
said = json.dumps([task["data"], os.environ["RUBRICDB_SEED"], sys.argv[1:]])
body = json.dumps({"messages": [{"role": "user", "content": said}]}).encode()
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, headers))
result.write_text('{"reward": 0.5}')
"""


@pytest.mark.parametrize(
    ("ending", "reward", "cause"),
    [
        ("", 0.5, None),
        ("result.unlink()", None, None),
        ("result.write_text('\\ufeff1\\r\\n')", 1, None),
        ("result.write_text('')", None, "RUBRICDB_RESULT should hold JSON"),
        ("raise OSError('no disk')", None, "OSError: no disk"),
        ("os.kill(os.getpid(), signal.SIGKILL)", None, "status 137"),
        ("print('stuck', flush=True); signal.signal(15, signal.SIG_IGN); time.sleep(600)", None, TIMED_OUT),
    ],
)
def test_a_command_gets_its_task_with_no_shell_and_leaves_nothing_behind(
    play, tmp_path, monkeypatch, ending, reward, cause
):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    (tmp_path / "agent.py").write_text(PROGRAM + ending)
    command = [sys.executable, "-S", "agent.py", "$HOME; *"]
    rollout = play(command, Script("A"), timeout_s=3 if cause == TIMED_OUT else 60)
    assert rollout.reward == reward and (cause in rollout.error if cause else rollout.error is None)
    assert json.loads(contents(rollout)[0]) == [{"ü": 1}, "7", ["$HOME; *"]]
    *ids, scratch = json.loads((tmp_path / "left.json").read_text())
    assert not any(map(psutil.pid_exists, ids)) and not Path(scratch).exists()


def test_an_agent_is_ended_when_its_trainer_is_gone():
    reading, writing = os.pipe()  # A kill closes the trainer's end too.
    command = [sys.executable, "-P", supervisor.__file__, "sh", "-c", "sleep 600 & echo $!; wait"]
    with subprocess.Popen(command, stdin=reading, stdout=subprocess.PIPE) as process:
        sleeper = psutil.Process(int(process.stdout.readline()))
        time.sleep(0.05)
        assert sleeper.is_running()
        os.close(writing)
        process.wait(30)
    os.close(reading)
    assert not sleeper.is_running()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give either command"),
        ({"command": "python agent.py"}, "command: should be a valid list"),
        ({"command": ["python agent.py"]}, "no program 'python agent.py'"),
        ({"comand": ["x"]}, "Did you mean 'command'"),
        ({"function": "tempfile:gettempdir"}, "must take base_url and api_key"),
        ({"function": "json:dumps"}, "needs 'obj', and is called by name, with any of task, seed, base_url, api_key"),
    ],
)
def test_a_mistake_in_the_options_is_named_before_the_run(tmp_path, options, message):
    with pytest.raises(BadInput, match=message):
        Environments(resolve_settings({"env": {"name": "agent", "options": options}}), tmp_path).require_ready()


def test_the_sequences_come_back_from_the_ledger_and_show_names_them(policy, ledger, cli):
    def agent(client):
        with suppress(openai.BadRequestError):
            ask(client, IMAGE)
        return with_a_sub_agent(client)

    driver = toy.drive(ledger, policy=policy(agent, Script("Hi.")))
    (batch,) = toy.train(driver, 1)
    assert [trained(sample.rollout) for sample in batch] == [["Hi.|", "Hi.|Hi.|"]] * 8
    shown = cli("show", batch.samples[0].rollout.id).out
    assert "Count cats" in shown and "sequence 2, written by the agent" in shown
    assert "the gateway refused a call" in shown and "only text" in shown
