"""OpenTelemetry's spans and Langfuse's traces."""

import pytest

from support.logs import CHAT, PARTS, genai_call, langfuse_trace, observation, otlp, read, reply, span, user, write

FIRST = genai_call(PARTS[:1], PARTS[1])
SECOND = genai_call(PARTS[:3], PARTS[3])
OTHER = genai_call([user("Rate it.")], reply("Good."))


def spans_read(folder, *spans):
    return read(write(folder, {"spans.json": otlp(*spans)}))


def calls_of(found):
    return [(rollout.details["model_calls"], rollout.generated_tokens) for rollout in found.rollouts]


def test_a_call_in_several_spans_counts_once(tmp_path):
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 7}
    nested = [span(1, FIRST), span(2, usage, parent=1), span(3, FIRST, parent=2), span(4, usage, parent=3)]
    beside = [span(number, SECOND | {"gen_ai.response.id": "r2"}) for number in (5, 6)]
    found = spans_read(tmp_path, *nested, *beside)
    assert (calls_of(found), found.rollouts[0].messages, found.warnings) == ([(2, 14)], CHAT, {})


def test_an_agent_that_a_tool_runs_is_a_rollout_of_its_own(tmp_path):
    tool = span(2, {"gen_ai.operation.name": "execute_tool"}, parent=1)
    found = spans_read(tmp_path, span(1, FIRST), tool, span(3, OTHER, parent=2), span(4, SECOND))
    assert (found.ids, calls_of(found)) == (["t1-s1", "t1-s3"], [(2, 14), (1, 7)])
    assert "2 conversations" in found.warnings["conversations"]


def test_two_samples_of_one_prompt_stay_apart(tmp_path):
    assert calls_of(spans_read(tmp_path, span(1, OTHER), span(2, OTHER))) == [(1, 7), (1, 7)]


def test_a_call_may_send_only_what_is_new(tmp_path):
    found = spans_read(tmp_path, span(1, FIRST), span(2, genai_call(PARTS[2:3], PARTS[3])))
    assert [rollout.messages for rollout in found.rollouts] == [CHAT]


def test_reworded_instructions_are_noted(tmp_path):
    told = [span(n, call | {"gen_ai.system_instructions": f"It is {n}:00."}) for n, call in ((1, FIRST), (2, SECOND))]
    found = spans_read(tmp_path, *told)
    assert found.rollouts[0].messages == [{"role": "system", "content": "It is 2:00."}, *CHAT]
    assert list(found.warnings) == ["rewritten"]


def test_a_failed_call_is_an_error_unless_it_is_tried_again(tmp_path):
    failed = span(1, {"gen_ai.input.messages": PARTS[:1]}, status={"code": 2, "message": "overloaded"})
    assert [rollout.error for rollout in spans_read(tmp_path, failed).rollouts] == ["overloaded"]
    assert [rollout.error for rollout in spans_read(tmp_path, failed, span(2, FIRST)).rollouts] == [None]


def test_what_gives_no_rollout_is_named(tmp_path, cli):
    bare = otlp(span(1, {"gen_ai.operation.name": "chat"}, trace="t2"))
    found = read(write(tmp_path, {"spans.jsonl": [{"resourceMetrics": []}, otlp(span(1, FIRST)), bare]}))
    assert (found.ids, list(found.warnings)) == (["t1-s1"], ["signals", "no messages", "no calls"])
    assert "trace t2" in found.warnings["no calls"]
    refused = cli("import", write(tmp_path, {"bare.json": bare}))
    assert refused.status != 0
    assert "without their messages" in refused.err


def test_jaegers_export_is_read(tmp_path):
    tags = [{"key": "gen_ai.prompt.0.content", "value": "2+2?"}, {"key": "gen_ai.completion.0.content", "value": "4"}]
    spans = [{"traceID": "t1", "spanID": name, "tags": tags, "references": [{"spanID": "a"}]} for name in "ab"]
    found = read(write(tmp_path, {"trace.json": {"data": [{"traceID": "t1", "spans": spans}]}}))
    assert (found.ids, found.rollouts[0].messages) == (["t1-b"], [user("2+2?"), reply("4")])


def test_langfuses_scores_go_to_their_conversation_and_are_no_verdicts(tmp_path):
    usage = {"output": 5, "output_reasoning_tokens": 2}
    critic = observation(1, "Rate it.", "Good.", usageDetails=usage)
    calls = [critic, observation(2, CHAT[:1], CHAT[1]), observation(3, CHAT[:3], CHAT[3])]
    scores = [
        {"name": "reward", "value": 0},
        {"name": "tone", "value": 0, "stringValue": "rude", "dataType": "CATEGORICAL"},
        {"name": "toxicity", "value": 0.8, "observationId": "o1"},
    ]
    found = read(write(tmp_path, {"trace.json": langfuse_trace(*calls, scores=scores)}))
    assert [(one.reward, one.terms) for one in found.rollouts] == [(None, {"toxicity": 0.8}), (0, None)]
    assert found.rollouts[1].details["scores"][1]["text"] == "rude"
    assert (found.verdicts, found.rollouts[0].generated_tokens) == ([], 7)
    assert "toxicity" in found.warnings["scores"]


def test_a_langfuse_trace_may_hold_its_observations(tmp_path):
    log = langfuse_trace()
    found = read(write(tmp_path, {"traces.jsonl": [log["trace"] | {"observations": log["observations"]}]}))
    assert (found.format, found.rollouts[0].messages) == ("langfuse", CHAT)


# The spans, and for each conversation its roles, its calls, and its tokens in and out.
PUBLIC = {
    "otel/openinference_rag_agent.json": (18, [("ua", 1, 629, 19)]),
    "otel/genai_tempo_export.json": (86, [("suata", 2, 4648, 129)]),
    "langfuse/openai-agents-2025-09-30.trace.json": (5, [("suata", 2, 140, 44)]),
    "langfuse/pydantic-ai-tools-2025-12-04.trace.json": (12, [("suatttaua", 3, 1184, 140), ("sua", 1, 131, 69)]),
}


@pytest.mark.parametrize("file", PUBLIC)
def test_public_traces_give_their_figures(file, public_data):
    spans, conversations = PUBLIC[file]
    rollouts = read(public_data / file).rollouts
    for rollout, (roles, calls, sent, received) in zip(rollouts, conversations, strict=True):
        assert "".join(message["role"][0] for message in rollout.messages) == roles
        assert [rollout.details[name] for name in ("spans", "model_calls", "input_tokens")] == [spans, calls, sent]
        assert (rollout.generated_tokens, rollout.reward) == (received, None)


def test_public_langfuse_traces_keep_their_scores_and_latency(public_data):
    scored, unscored = (read(path).rollouts[0] for path in sorted((public_data / "langfuse").iterdir()))
    assert (scored.terms, scored.details["latency"]) == ({"toxicity": 0.8, "hallucination": 0}, 2.19)
    assert (unscored.terms, unscored.details["latency"]) == (None, 7.424)
