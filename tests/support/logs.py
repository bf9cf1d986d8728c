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
    "verl": {"3.jsonl": [verl_row(acc=True, uid="g_0_0"), verl_row(acc=True, uid="g_1_0")]},
}
