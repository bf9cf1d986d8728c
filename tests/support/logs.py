"""Small logs in other tools' formats. A log is a dict of files by their names; the first name is what to import."""

import json
import struct
import zlib
from typing import NamedTuple

import pyarrow as pa

from rubricdb.importers.files.source import Source
from rubricdb.importers.formats import FORMATS
from rubricdb.schemas import Rollout, Rubric, Task, Verdict

KEY = "k3y-that-must-not-be-stored-0451"
STORED, DEFLATE, ZSTANDARD = 0, 8, 93


class Read(NamedTuple):
    format: str
    tasks: dict
    rubrics: dict
    rollouts: list
    verdicts: list
    places: list
    warnings: dict
    secrets: set

    @property
    def rewards(self):
        return [rollout.reward for rollout in self.rollouts]

    @property
    def ids(self):
        return [rollout.id for rollout in self.rollouts]

    @property
    def outcomes(self):
        return [(verdict.rubric, verdict.outcome) for verdict in self.verdicts]


def detected(path):
    return next((one for one in FORMATS if one.recognises(Source(path))), None)


def read(path, module=None):
    source, module = Source(path), module or detected(path)
    entries = list(module.read(source))

    def facts(kind):
        return [fact for entry in entries for fact in entry.facts if isinstance(fact, kind)]

    tasks, rubrics = ({fact.id: fact for fact in reversed(facts(kind))} for kind in (Task, Rubric))
    places, reading = [entry.place for entry in entries], source.reading
    return Read(module.NAME, tasks, rubrics, facts(Rollout), facts(Verdict), places, reading.warnings, reading.secrets)


def _packed(data, method):
    if method == ZSTANDARD:  # In two frames, as Inspect writes a large member.
        return b"".join(pa.compress(part, "zstd", asbytes=True) for part in (data[:10], data[10:]))
    return zlib.compress(data, wbits=-15) if method == DEFLATE else data


def zipped(members, method=DEFLATE):
    """Written by hand, since Python's zipfile has no Zstandard."""
    body = directory = b""
    for name, value in members:
        data, name = json.dumps(value).encode(), name.encode()
        packed = _packed(data, method)
        about = struct.pack("<5H3L2H", 20, 0, method, 0, 33, zlib.crc32(data), len(packed), len(data), len(name), 0)
        directory += b"PK\1\2\x14\0" + about + struct.pack("<3H2L", 0, 0, 0, 0, len(body)) + name
        body += b"PK\3\4" + about + name + packed
    count = len(members)
    return body + directory + b"PK\5\6" + struct.pack("<4H2LH", 0, 0, count, count, len(directory), len(body), 0)


def content_of(name, value, indent=None):
    if isinstance(value, bytes):
        return value
    if name.endswith(".eval") and isinstance(value, dict):
        return zipped(list(value.items()), ZSTANDARD)
    lines = value if name.endswith(".jsonl") and isinstance(value, list) else [value]
    return "".join(json.dumps(line, indent=indent) + "\n" for line in lines).encode()


def write(folder, files, indent=None):
    for name, value in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content_of(name, value, indent))
    return folder / next(iter(files))


def user(text):
    return {"role": "user", "content": text}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


CALL = {"id": "c1", "type": "function", "function": {"name": "add", "arguments": '{"a": 2}'}}
SIGNATURE = {"name": "add", "description": "Adds.", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": SIGNATURE}
CHAT = [
    user("2+2?"),
    reply(None, tool_calls=[CALL]),
    {"role": "tool", "content": "4", "tool_call_id": "c1"},
    reply("4"),
]


def inspect_header(**more):
    settings = {"task": "sums", "model": "lab/small", "run_id": "r1", "model_args": {"api_key": KEY}}
    return {"version": 2, "status": "success", "eval": settings | {"scorers": [{"name": "lab/match"}]}} | more


def inspect_sample(id_=1, value="C", **more):
    call = {"id": "c1", "function": "add", "arguments": {"a": 2}, "type": "function"}
    messages = [user("2+2?"), reply(None, tool_calls=[call]), CHAT[2], reply("4", id="m4", source="generate")]
    return {
        "id": id_,
        "epoch": 1,
        "input": "2+2?",
        "target": "4",
        "messages": messages,
        "output": {"choices": [{"stop_reason": "stop"}]},
        "scores": {"match": {"value": value, "answer": "4", "explanation": f"Asked with {KEY}."}},
        "events": [{"event": "step"}, {"event": "model", "tools": [SIGNATURE], "config": {"api_key": KEY}}],
        "attachments": {},
    } | more


def verifiers_row(**more):
    completion = [reply(None, tool_calls=[json.dumps(CALL)]), CHAT[2] | {"tool_calls": None}, reply("4")]
    row = {"id": 0, "prompt": [user("2+2?")], "completion": completion, "task": "default", "answer": "4", "reward": 1.2}
    return row | {"info": {"oai_tools": [TOOL]}, "total_ms": 8.5, "add_calls": 1.0, "right": 1.0, "tidy": 0.2} | more


def verifiers_trace(**more):
    flat = {"id": "c1", "name": "add", "arguments": '{"a": 2}'}
    messages = [user("2+2?"), reply(None, tool_calls=[flat]), *CHAT[2:]]
    nodes = [
        {"message": message, "sampled": message["role"] == "assistant"} | ({"parent": number - 1} if number else {})
        for number, message in enumerate(messages)
    ]
    return {
        "id": "trace-1",
        "task": {"type": "Sum", "data": {"idx": 0, "prompt": "2+2?", "answer": "4"}},
        "agent": {"name": "agent", "config": {"model": "small", "client": {"headers": {"X-Api-Key": KEY}}}},
        "tools": [SIGNATURE],
        "nodes": nodes,
        "calls": [{"finish_reason": "stop", "usage": {"completion_tokens": 7}}],
        "rewards": {"right": {"score": 1.0, "weight": 2.0}, "tidy": {"score": 0.0, "weight": 0.5}},
        "ok": True,
    } | more


def verifiers_episode(*traces, **more):
    return {"id": "episode-1", "task": verifiers_trace()["task"], "ok": True, "traces": list(traces)} | more


def trajectory(**more):
    call = {"tool_call_id": "c1", "function_name": "add", "arguments": {"a": 2}}
    steps = [
        {"source": "user", "message": "2+2?"},
        {"source": "agent", "message": None, "tool_calls": [call], "observation": {"results": [{"content": "4"}]}},
        {"source": "agent", "message": "4"},
    ]
    agent = {"name": "solver", "model_name": "small", "tool_definitions": [TOOL], "extra": {"api_key": KEY}}
    return {"schema_version": "ATIF-v1.6", "session_id": "s1", "agent": agent, "steps": steps} | more


def harbor_result(name="sums__aB3dE5g", **more):
    return {
        "id": "5e1d",
        "task_name": "sums",
        "trial_name": name,
        "config": {"agent": {"kwargs": {}, "env": {"LAB_API_KEY": KEY}}},
        "agent_info": {"name": "solver", "model_info": {"name": "small"}},
        "agent_result": {"n_output_tokens": 7, "cost_usd": 0.25},
        "verifier_result": {"rewards": {"reward": 0.0}},
        "exception_info": None,
    } | more


def ctrf(*statuses, name=None):
    tests = [
        {"name": name or f"test_{status}", "status": status, "message": f"It {status} with {KEY}."}
        for status in statuses
    ]
    return {"results": {"tests": tests}}


def harbor_trial(folder="job/sums__aB3dE5g", **more):
    return {
        f"{folder}/result.json": harbor_result(folder.rpartition("/")[2], **more),
        f"{folder}/agent/trajectory.json": trajectory(),
        f"{folder}/verifier/ctrf.json": ctrf("passed", "failed"),
    }


def tau_trial(task=0, reward=1.0, domain="Airline", **more):
    task_info = {"instruction": "Ask for a sum.", "actions": [{"name": "add", "kwargs": {"a": 2}}], "outputs": []}
    return {
        "task_id": task,
        "reward": reward,
        "info": {"task": task_info, "reward_info": {"info": {"r_actions": reward}}},
        "traj": [{"role": "system", "content": f"# {domain} Agent Policy"}, *CHAT],
        "trial": 0,
    } | more


def tau2_simulation(id_="sim-1", **more):
    call = {"id": "c1", "name": "add", "arguments": {"a": 2}, "requestor": "assistant"}
    said = [{"nl_assertion": "The agent adds up.", "met": True, "justification": f"It used {KEY}."}]
    return {
        "id": id_,
        "task_id": "0",
        "trial": 0,
        "termination_reason": "user_stop",
        "reward_info": {"reward": 0.0, "nl_assertions": said, "db_check": {"db_match": False}, "action_checks": None},
        "messages": [
            reply("Hello!"),
            user("2+2?"),
            reply(None, tool_calls=[call]),
            {"role": "tool", "id": "c1", "content": "4", "requestor": "assistant", "error": False},
            reply("4"),
        ],
    } | more


def tau2_results(**more):
    info = {"agent_info": {"llm": "small", "llm_args": {"api_key": KEY}}, "environment_info": {"domain_name": "bank"}}
    task = {"id": "0", "user_scenario": {"instructions": {"domain": "bank", "reason_for_call": "Ask for a sum."}}}
    return {"info": info, "tasks": [task]} | more


def health_example(*items, **more):
    graded = [
        {"criterion": text, "points": points, "tags": ["axis:accuracy"], "criteria_met": met, "explanation": "It does."}
        for text, points, met in items or [("Advises rest.", 5, True)]
    ]
    conversation = {"prompt": [user("I have a cold.")], "completion": [reply("Rest.")]}
    return {"score": 1.0, "rubric_items": graded, "prompt_id": "p1", **conversation} | more


def health_results(*examples):
    return {"score": 1.0, "metrics": {}, "htmls": ["<p>"], "metadata": {"example_level_metadata": list(examples)}}


def verl_row(**more):
    return {"input": "user\n2+2?\nassistant\n", "output": "4", "gts": "4", "score": 1.0, "step": 3} | more


ITEMS = [  # CHAT's replies, as the Responses API has them.
    {"type": "function_call", "call_id": "c1", "name": "add", "arguments": '{"a": 2}', "id": "fc1"},
    {"type": "function_call_output", "call_id": "c1", "output": "4"},
    {"type": "message", "role": "assistant", "id": "m1", "content": [{"type": "output_text", "text": "4"}]},
]
PARTS = [  # CHAT, as GenAI's newer convention has it.
    {"role": "user", "parts": [{"type": "text", "content": "2+2?"}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "add", "arguments": {"a": 2}}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": "4"}]},
    {"role": "assistant", "parts": [{"type": "text", "content": "4"}], "finish_reason": "stop"},
]


def span(number, attributes, parent=None, trace="t1", **more):
    def value(one):
        if isinstance(one, int):
            return {"intValue": str(one)}
        return {"stringValue": one if isinstance(one, str) else json.dumps(one)}

    pairs = [{"key": name, "value": value(one)} for name, one in attributes.items()]
    about = {"traceId": trace, "spanId": f"s{number}", "parentSpanId": f"s{parent}" if parent else ""}
    return about | {"startTimeUnixNano": str(number), "attributes": pairs} | more


def genai_call(sent, answer):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "small",
        "gen_ai.input.messages": sent,
        "gen_ai.output.messages": [answer],
        "gen_ai.tool.definitions": [SIGNATURE],
        "gen_ai.usage.output_tokens": 7,
        "http.request.header.authorization": f"Bearer {KEY}",
    }


def otlp(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}


OLDER_GENAI_CALL = {
    "gen_ai.prompt.0.role": "user",
    "gen_ai.prompt.0.content": "2+2?",
    "gen_ai.prompt.1.role": "assistant",
    "gen_ai.prompt.1.tool_calls.0.id": "c1",
    "gen_ai.prompt.1.tool_calls.0.name": "add",
    "gen_ai.prompt.1.tool_calls.0.arguments": '{"a": 2}',
    "gen_ai.prompt.2.role": "tool",
    "gen_ai.prompt.2.content": "4",
    "gen_ai.prompt.2.tool_call_id": "c1",
    "gen_ai.completion.0.content": "4",
    **{f"llm.request.functions.0.{name}": value for name, value in SIGNATURE.items()},
    "http.url": f"https://lab.example/v1?key={KEY}",
}
OPENINFERENCE_CALL = {
    "openinference.span.kind": "LLM",
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "2+2?",
    "llm.output_messages.0.message.role": "assistant",
    "llm.output_messages.0.message.tool_calls.0.tool_call.id": "c1",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "add",
    "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": '{"a": 2}',
    "llm.tools.0.tool.json_schema": TOOL,
    "llm.invocation_parameters": {"api_key": KEY},
}


def observation(number, sent, answer, **more):
    about = {"id": f"o{number}", "traceId": "t1", "type": "GENERATION", "startTime": f"2025-01-01T00:00:0{number}Z"}
    return about | {"model": "small", "input": json.dumps(sent), "output": json.dumps(answer)} | more


def langfuse_trace(*observations, **more):
    observations = observations or [
        observation(2, {"messages": CHAT[:3], "tools": [TOOL]}, CHAT[3], usageDetails={"output": 7}),
        observation(1, CHAT[:1], CHAT[1], modelParameters={"api_key": KEY}),
    ]
    return {"trace": {"id": "t1", "projectId": "p1"} | more, "observations": list(observations)}


def gym_line(**more):
    request = {"input": [user("2+2?")], "tools": [SIGNATURE | {"type": "function"}], "metadata": {"api_key": KEY}}
    return {"responses_create_params": request, "response": {"model": "small", "output": ITEMS}, "reward": 1.0} | more


def swe_trajectory(**more):
    history = [user("2+2?"), CHAT[1], {"role": "tool", "content": "4", "tool_call_ids": ["c1"]}, reply("4")]
    config = {"agent": {"model": {"name": "small", "api_key": KEY}}, "problem_statement": {"id": "sums-1"}}
    return {
        "history": [message | {"agent": "main"} for message in history],
        "trajectory": [],
        "info": {"exit_status": "submitted"},
        "replay_config": json.dumps(config),
    } | more


def mini_trajectory(status="Submitted", **more):
    config = {"model": {"model_name": "small", "model_kwargs": {"api_key": KEY}}}
    return {
        "trajectory_format": "mini-swe-agent-1.1",
        "instance_id": "sums-1",
        "messages": [*CHAT[:3], reply("4", extra={"cost": 0.1}), {"role": "exit", "content": status}],
        "info": {"exit_status": status, "config": config},
    } | more


def swe_report(*failed):
    tests = {"FAIL_TO_PASS": {"success": ["test_a"], "failure": list(failed)}, "PASS_TO_PASS": {"success": ["test_b"]}}
    return {"resolved": not failed, "tests_status": tests}


def openhands_call(call=CALL, *others):
    response = {"id": "r1", "choices": [{"message": reply(None, tool_calls=[CALL, *others])}]}
    about = {"function_name": "add", "tool_call_id": call["id"], "model_response": response}
    return {"id": 3, "source": "agent", "action": "run", "args": {}, "tool_call_metadata": about}


def openhands_line(*history, **more):
    history = history or [
        {"id": 0, "source": "agent", "action": "system", "args": {"content": "Add.", "tools": [TOOL]}},
        {"id": 1, "source": "user", "action": "message", "args": {"content": "2+2?"}},
        openhands_call(),
        {"source": "agent", "observation": "run", "content": "4", "tool_call_metadata": {"tool_call_id": "c1"}},
        {"id": 5, "source": "agent", "action": "message", "args": {"content": "4"}},
    ]
    about = {"instance_id": "sums-1", "instruction": "2+2?", "test_result": {}}
    return about | {"history": list(history), "metadata": {"llm_config": {"model": "small", "api_key": KEY}}} | more


SDK_EVENTS = [
    {"kind": "SystemPromptEvent", "system_prompt": {"type": "text", "text": "Add."}, "tools": [TOOL]},
    {"kind": "ActionEvent", "thought": [], "tool_call": {"id": "c1", "name": "add", "arguments": '{"a": 2}'}},
    {"kind": "ObservationEvent", "tool_call_id": "c1", "observation": {"content": [{"type": "text", "text": "4"}]}},
    {"kind": "MessageEvent", "llm_message": {"role": "assistant", "content": [{"type": "text", "text": "4"}]}},
]


def vita_results(*rubrics):
    graded = [{"nl_rubric": text, "met": met, "justification": f"It used {KEY}."} for text, met in rubrics]
    agent = {"llm": "small", "llm_args": {"headers": {"Authorization": f"Bearer {KEY}"}}}
    return {
        "info": {"agent_info": agent, "environment_info": {"domain_name": "delivery"}},
        "tasks": [{"id": "0", "instructions": "Ask for a sum.", "environment": {"time": "noon"}}],
        "simulations": [tau2_simulation(reward_info={"reward": 0.0, "nl_rubrics": graded})],
    }


# The format's name comes before any space.
LOGS = {
    "inspect": {"sums.json": inspect_header(samples=[inspect_sample(), inspect_sample(2, "I")])},
    "inspect zip": {"sums.eval": {"samples/1_epoch_1.json": inspect_sample(), "header.json": inspect_header()}},
    "verifiers": {
        "results.jsonl": [verifiers_row(), verifiers_row()],
        "metadata.json": {"model": "small", "base_url": f"https://lab.example/v1?key={KEY}"},
    },
    "verifiers traces": {"traces.jsonl": [verifiers_episode(verifiers_trace())]},
    "harbor": harbor_trial(),
    "atif": {"trajectory.json": trajectory()},
    "tau-bench": {"trials.json": [tau_trial(), tau_trial()]},
    "tau2-bench": {"run.json": tau2_results(simulations=[tau2_simulation()])},
    "tau2-bench folder": {
        "results.json": tau2_results(simulation_index=[{"id": "sim-1"}]),
        "simulations/sim-1.json": tau2_simulation(),
    },
    "healthbench": {"allresults.json": health_results(health_example(), health_example())},
    "openai-chat": {"chats.jsonl": [{"messages": CHAT, "tools": [TOOL]}] * 2},
    "vitabench": {"run.json": vita_results(("Adds up.", True))},
    "otel": {
        "spans.jsonl": [otlp(span(2, genai_call(PARTS[:3], PARTS[3]))), otlp(span(1, genai_call(PARTS[:1], PARTS[1])))]
    },
    "otel tempo": {
        "trace.json": {
            "batches": [
                {"instrumentationLibrarySpans": [{"spans": [span(1, OPENINFERENCE_CALL), span(2, OLDER_GENAI_CALL)]}]}
            ]
        }
    },
    "langfuse": {"trace.json": langfuse_trace(scores=[{"name": "toxicity", "value": 0.8, "comment": KEY}])},
    "nemo-gym": {"rollouts.jsonl": [gym_line(), gym_line()]},
    "swe-agent": {"sums-1.traj": swe_trajectory()},
    "mini-swe-agent": {"sums-1.traj.json": mini_trajectory(), "report.json": {"sums-1": swe_report()}},
    "mini-swe-agent bare": {"run.traj.json": [user("2+2?"), *CHAT[1:]]},
    "openhands": {"output.jsonl": [openhands_line()]},
    "openhands sdk": {"output.jsonl": [openhands_line(*SDK_EVENTS)]},
    "verl": {"3.jsonl": [verl_row(acc=True, uid="g_0_0"), verl_row(acc=True, uid="g_1_0")]},
}
