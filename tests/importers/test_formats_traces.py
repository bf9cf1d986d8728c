"""OpenTelemetry's spans and Langfuse's traces."""

import pytest

from rubricdb.importers import import_files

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


def test_a_trace_is_joined_across_a_folders_files(tmp_path, ledger, caplog):
    files = {
        "a.json": otlp(span(2, SECOND)),
        "b.json": otlp(span(3, OTHER, trace="t2")),
        "c.json": otlp(span(1, FIRST)),
    }
    folder = tmp_path / "spans"
    write(folder, files)
    assert (import_files(ledger, folder)["added"], caplog.messages) == (2, [])
    assert ledger.run("spans").show("t1-s1")["messages"] == CHAT
    import_files(ledger, sorted(folder.iterdir()), run="apart")
    assert "this trace is also in" in caplog.text


@pytest.mark.parametrize(
    "times", [(None, None), (str(10**18 + 1), str(10**18 + 2)), ("2025-01-01T00:00:01Z", "2025-01-01T00:00:02Z")]
)
def test_calls_are_put_in_order(times, tmp_path):
    found = spans_read(
        tmp_path, span(2, SECOND, startTimeUnixNano=times[1]), span(1, FIRST, startTimeUnixNano=times[0])
    )
    assert calls_of(found) == [(2, 14)]


def test_what_nested_spans_hold_is_kept_or_named(tmp_path):
    assert calls_of(spans_read(tmp_path, span(1, FIRST), span(2, SECOND, parent=1))) == [(2, 14)]
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 7}
    words = {name: value for name, value in FIRST.items() if name not in usage}
    for outer, inner in ((usage, words), (words, usage)):
        assert calls_of(spans_read(tmp_path, span(1, outer), span(2, inner, parent=1))) == [(1, 7)]
    assert list(spans_read(tmp_path, span(1, OTHER), span(2, FIRST, parent=1)).warnings) == ["wrappers"]


def test_other_spans_are_named_only_if_a_result_is_lost(tmp_path):
    start = [span(1, {}), span(2, FIRST, parent=1), span(3, {"gen_ai.operation.name": "execute_tool"}, parent=1)]
    assert list(spans_read(tmp_path, *start).warnings) == ["other spans"]
    assert spans_read(tmp_path, *start, span(4, SECOND, parent=1)).warnings == {}


def test_jaegers_export_is_read(tmp_path):
    tags = [{"key": "gen_ai.prompt.0.content", "value": "2+2?"}, {"key": "gen_ai.completion.0.content", "value": "4"}]
    spans = [{"traceID": "t1", "spanID": name, "tags": tags, "references": [{"spanID": "a"}]} for name in "ab"]
    found = read(write(tmp_path, {"trace.json": {"data": [{"traceID": "t1", "spans": spans}]}}))
    assert (found.ids, found.rollouts[0].messages) == (["t1-b"], [user("2+2?"), reply("4")])


def test_langfuses_scores_go_to_their_conversation_and_are_no_verdicts(tmp_path):
    usage = {"output": "5", "output_reasoning_tokens": 2}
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


BARE = [{name: value for name, value in one.items() if name != "traceId"} for one in langfuse_trace()["observations"]]
WHOLE = {"id": "t1", "observations": BARE}


@pytest.mark.parametrize("lines", [[WHOLE], [{"data": [WHOLE]}], [{"trace": {"id": "t0"}, "observations": []}, WHOLE]])
def test_langfuses_other_shapes_are_read(lines, tmp_path):
    found = read(write(tmp_path, {"traces.jsonl": lines}))
    assert (found.format, found.rollouts[0].messages) == ("langfuse", CHAT)


def test_no_langfuse_score_is_lost(tmp_path):
    scores = [{"name": "reward", "value": 0}, {"name": "reward", "value": 1}, {"name": "tone", "value": "rude"}]
    found = read(write(tmp_path, {"trace.json": langfuse_trace(scores=scores)}))
    assert [score["value"] for score in found.rollouts[0].details["scores"]] == [0, 1, "rude"]
    assert "the last counts" in found.warnings["rewards"]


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
