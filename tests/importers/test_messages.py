"""Other APIs' messages as OpenAI's chat messages, and the chat format's own fields."""

import pytest

from rubricdb.importers.formats.messages import normalised, reply_in, request_in

from support.logs import CALL, CHAT, ITEMS, PARTS, SIGNATURE, TOOL, read, reply, user, write

USE = {"type": "tool_use", "id": "c1", "name": "add", "input": {"a": 2}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
IMAGE_URL = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
UNKNOWN = {"type": "document", "title": "Sums"}
THOUGHT = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}], "encrypted_content": "x"}


def text(words):
    return {"type": "text", "text": words}


def result(id_, content, **more):
    return {"type": "tool_result", "tool_use_id": id_, "content": content, **more}


def tool(id_, content, **more):
    return {"role": "tool", "content": content, "tool_call_id": id_, **more}


CASES = {
    "Anthropic": ([user("2+2?"), reply([USE]), user([result("c1", "4")]), reply([text("4")])], CHAT),
    "Responses": ([user("2+2?"), *ITEMS], CHAT),
    "GenAI": (PARTS, [*CHAT[:3], reply("4", finish_reason="stop")]),
    "thinking": (
        [reply([{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "redacted_thinking"}, text("4")])],
        [reply("4", reasoning_content="Hm.\n[redacted]")],
    ),
    "several results, an error and a text": (
        [user([result("c1", [text("4")]), result("c2", "No.", is_error=True), text("Go on.")])],
        [tool("c1", "4"), tool("c2", "No.", error=True), user("Go on.")],
    ),
    "images": (
        [user([IMAGE, UNKNOWN]), user([result("c1", [text("See:"), IMAGE])])],
        [user([IMAGE_URL, UNKNOWN]), tool("c1", [text("See:"), IMAGE_URL])],
    ),
    "a result that is data": ([user([result("c1", [{"text": "4", "n": 1}])])], [tool("c1", '[{"text": "4", "n": 1}]')]),
    "a server's tool": (
        [reply([USE | {"type": "server_tool_use"}, result("c1", "4") | {"type": "web_search_tool_result"}, text("4")])],
        CHAT[1:],
    ),
    "the items of one reply": (
        [THOUGHT, ITEMS[2], ITEMS[0], ITEMS[0] | {"call_id": "c2"}],
        [reply("4", reasoning_content="Hm.", tool_calls=[CALL, CALL | {"id": "c2"}])],
    ),
    "two replies": ([ITEMS[2], ITEMS[2]], [reply("4"), reply("4")]),
    "OpenAI's own parts": ([user([text("See:"), IMAGE_URL]), reply([text("4")])],) * 2,
}


@pytest.mark.parametrize("case", CASES)
def test_messages_are_converted(case):
    given, expected = CASES[case]
    assert normalised(given) == expected


def test_messages_are_found_in_bodies():
    assert request_in({"system": "Add.", "messages": CHAT}) == [{"role": "system", "content": "Add."}, *CHAT]
    assert request_in("2+2?") == request_in({"contents": [{"role": "user", "parts": [{"text": "2+2?"}]}]}) == CHAT[:1]
    bodies = ["4", {"choices": [{"message": reply("4")}]}, {"object": "response", "output": ITEMS[2:]}, [text("4")]]
    assert [reply_in(body) for body in bodies] == [[reply("4")]] * 4
    assert reply_in({"sum": 4}) == [reply('{"sum": 4}')]


def test_a_chat_has_anthropics_system_and_tools(tmp_path):
    tools = [{"name": "add", "description": "Adds.", "input_schema": SIGNATURE["parameters"]}]
    line = {"system": [text("Add.")], "messages": CASES["Anthropic"][0], "tools": tools}
    found = read(write(tmp_path, {"chats.jsonl": [line]}))
    assert found.rollouts[0].messages == [{"role": "system", "content": "Add."}, *CHAT]
    assert (found.rollouts[0].tools, found.rollouts[0].prompt_messages, found.warnings) == ([TOOL], 2, {})


def test_a_chats_scores_are_verdicts_and_what_is_left_out_is_named(tmp_path):
    lines = [
        {"messages": CHAT, "scores": {"polite": True, "brief": {"score": 0, "reason": "Long."}}, "notes": ["x"]},
        {"messages": CHAT, "scores": [1, 0], "reward": "good", "notes": ["y"]},
    ]
    found = read(write(tmp_path, {"chats.jsonl": lines}))
    assert found.outcomes == [("polite", "pass"), ("brief", "fail")]
    assert found.verdicts[1].reason == "Long."
    assert [warning.rpartition(": ")[2] for warning in found.warnings.values()] == ["'notes'.", "'scores', 'reward'."]
