"""Rollouts of a model behind a URL, against a scripted server that is as strict as OpenAI's."""

import pytest

from rubricdb.schemas import RolloutRequest, RunStopped, Task
from rubricdb.schemas.settings import EnvSettings, ModelSettings, RolloutSettings
from rubricdb.trainers import Step
from rubricdb.trainers.environments.loading import EnvFactory
from rubricdb.trainers.rollouts.agent import Agent
from rubricdb.trainers.rollouts.conversation import Turn
from rubricdb.trainers.rollouts.served_conversation import ServedConversation
from rubricdb.trainers.rollouts.served_model import ServedModel
from rubricdb.trainers.rollouts.wire_messages import wire_messages

from support.scripted_judge import refusal
from support.scripted_model import call, says

SEARCH = {"type": "function", "function": {"name": "search", "parameters": {"required": ["q"]}}}
CATS = call("search", "id-1", {"q": "cats"})
TOO_LONG = refusal(400, "This model's maximum context length is 100 tokens.")


class Shop:
    tools = (SEARCH,)

    async def reset(self, task, seed):
        return [{"role": "user", "content": task.prompt, "weight": 0}]

    async def step(self, message):
        calls = message.get("tool_calls", [])
        results = [{"role": "tool", "name": "search", "content": one["function"]["arguments"]} for one in calls]
        return Step(results) if calls else Step(reward=1.0, done=True)


def served(server, **settings):
    return ServedModel(ModelSettings(name="served", base_url=server.url, **settings), RolloutSettings())


def play(server, model=None, **settings):
    request = RolloutRequest("r", Task(prompt="Cats?"), 1, "train", 2**60, 1, "", RolloutSettings(**settings))
    (episode,) = Agent(model or served(server), None, lambda request: EnvFactory(Shop, EnvSettings()))([request])
    return episode


def test_results_get_their_calls_ids_and_thinking_is_recorded_but_not_sent_back(model_server):
    calls = CATS, call("search", "", {"q": "dogs"})
    model_server.answers_in_turn(says(None, *calls, reasoning="I should look."), says("Three."))
    episode = play(model_server, max_tokens=12, temperature=0.5)
    assert (episode.reward, episode.generated_tokens, episode.token_ids) == (1.0, 10, None)
    assert episode.messages[1]["reasoning_content"] == "I should look."
    first, second = (request.body for request in model_server.requests)
    assert (first["max_tokens"], second["max_tokens"], first["temperature"]) == (12, 7, 0.5)
    assert first["seed"] != second["seed"]
    _, calling, *results = second["messages"]
    asked = [(one["id"], one["function"]["arguments"]) for one in calling["tool_calls"]]
    assert [(result["tool_call_id"], result["content"]) for result in results] == asked
    assert asked[0][0] == "id-1" and asked[1][0]


RESULTS = {
    "by id": ([{"tool_call_id": "b", "content": "2"}, {"tool_call_id": "a", "content": "1"}], ["1", "2"]),
    "by name": ([{"name": "second", "content": "2"}, {"content": "1"}], ["1", "2"]),
    "with ids of its own": ([{"tool_call_id": "x", "content": 1}, {"content": {"n": 2}}], ["1", '{"n":2}']),
    "one missing": ([{"tool_call_id": "b", "content": [{"type": "text", "text": "2"}]}], ["(no result)", "2"]),
    "one too many": ([{"content": "1"}, {"content": "2"}, {"content": "3"}], ["1", "2", "3"]),
}


@pytest.mark.parametrize("case", RESULTS)
def test_each_call_is_followed_by_one_result(case):
    results, contents = RESULTS[case]
    calling = {"role": "assistant", "content": "", "tool_calls": [call("first", "a"), call("second", "b")]}
    _, *sent = wire_messages([calling, *({"role": "tool", **result} for result in results)])
    assert [message["content"] for message in sent] == contents
    assert [message.get("tool_call_id", message["role"]) for message in sent] == ["a", "b", "user"][: len(sent)]


@pytest.mark.parametrize("bad", [call("search", "x", '{"q": '), call("search", "x", ""), call("other", "x")])
def test_a_call_that_cannot_be_made_is_answered_with_why(model_server, bad):
    model_server.answers_in_turn(says(None, bad), says("Sorry."))
    episode = play(model_server)
    assert (episode.reward, "<tool_call>" in episode.messages[1]["content"]) == (1.0, True)
    _, calling, result = model_server.requests[-1].body["messages"]
    assert (calling["content"], calling["tool_calls"]) == (None, [call(bad["function"]["name"], "x")])
    assert result["tool_call_id"] == "x" and result["content"].startswith("Error: ")


def test_a_provider_that_wants_its_thinking_and_signatures_back_gets_them(model_server):
    def answer(request):
        calling = request.body["messages"][1:2]
        if not calling:
            return says("", CATS | {"extra_content": "sig"}, reasoning_content="Hm.", reasoning_details=["details"])
        return says("Three.") if "reasoning_content" in calling[0] else refusal(400, "Missing reasoning_content field")

    model_server.allowed = {"reasoning_content", "reasoning_details"}
    model_server.answer = answer
    model = served(model_server)
    episodes = [play(model_server, model) for _ in range(2)]
    assert [episode.reward for episode in episodes] == [1.0, 1.0] and len(model_server.requests) == 3 + 2
    sent = model_server.requests[-1].body["messages"][1]
    assert (sent["reasoning_details"], sent["tool_calls"][0]["extra_content"]) == (["details"], "sig")
    assert "sig" not in str(episodes[0].messages)


def test_options_are_passed_on_and_stops_hold_on_a_server_that_takes_none(model_server, caplog):
    def answer(request):
        refused = [name for name in ("stop", "seed", "max_tokens") if name in request.body]
        return refusal(400, f"Unsupported parameter: '{refused[0]}'") if refused else says("One. END Two.", tokens=0)

    model_server.answer = answer
    model_server.allowed = {"reasoning_effort"}
    model = served(model_server, extra_body={"reasoning_effort": "low"})
    conversation = ServedConversation(model, RolloutSettings(), [{"role": "user", "content": "Count."}], [SEARCH])
    playing = conversation.reply(Turn(9, 1, 1, ["END"], {"tool_choice": "none"}))
    with pytest.raises(StopIteration) as ended:
        playing.send(next(playing)().result())
    assert (ended.value.value.message["content"], ended.value.value.generated_tokens) == ("One. ", 4)
    first, *_, last = (request.body for request in model_server.requests)
    assert (first["stop"], last["tool_choice"], last["reasoning_effort"]) == (["END"], "none", "low")
    assert last["max_completion_tokens"] == 9
    assert "The model 'served' takes no stop" in caplog.text and "reports no usage" in caplog.text


ENDINGS = {
    "a blip": ([refusal(503), None, refusal(429), says("Three.")], (1.0, False, None)),
    "cut off": ([says("Thr", finish_reason="length")], (1.0, True, None)),
    "the context fills": ([says("", CATS), TOO_LONG], (0.0, True, None)),
    "the prompt is too long": ([TOO_LONG], (None, False, "too long for the model's context length")),
    "only the limit is too long": (
        [refusal(400, "The maximum context length is 99 (9 in the messages, 1024 in the completion)."), says("3")],
        (1.0, False, None),
    ),
    "filtered": ([says("", finish_reason="content_filter")], (None, False, "content_filter")),
    "this request always fails": ([refusal(500, "Cannot parse.")], (None, False, "HTTP 500: Cannot parse.")),
    "another shape": ([says("", "a call")], (None, False, "not in OpenAI's shape")),
}


@pytest.mark.parametrize("case", ENDINGS)
def test_how_a_rollout_ends(model_server, case):
    answers, (reward, truncated, cause) = ENDINGS[case]
    model_server.answers_in_turn(*answers)
    episode = play(model_server)
    assert (episode.reward, episode.truncated) == (reward, truncated)
    assert cause in episode.error if cause else episode.error is None


OUTAGES = {
    "HTTP 503": refusal(503),
    "HTTP 401": refusal(401, "The key key-4711-x was revoked."),
    "quota is spent": refusal(429, "No credit.", code="insufficient_quota"),
    "model.rate_limit_wait_s = 600": refusal(429, headers=[("retry-after", "9999")]),
}


@pytest.mark.parametrize("cause", OUTAGES)
def test_a_server_that_stays_down_stops_the_run(model_server, monkeypatch, cause):
    monkeypatch.setenv("POLICY_KEY", "key-4711-x")
    model_server.outage = OUTAGES[cause]
    with pytest.raises(RunStopped, match=f"the model 'served' at {model_server.url} .*{cause}") as stopped:
        play(model_server, served(model_server, api_key_env="POLICY_KEY"))
    assert "4711" not in str(stopped.value)
