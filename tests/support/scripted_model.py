"""A served policy with no model behind it. It refuses what OpenAI's API refuses."""

import json

from .scripted_judge import refusal
from .servers import Response

_FIELDS = {"model", "messages", "tools", "tool_choice", "response_format", "stop", "seed"}
_FIELDS |= {"temperature", "top_p", "max_tokens", "max_completion_tokens"}
_OF_A_MESSAGE = {"assistant": {"tool_calls"}, "tool": {"tool_call_id"}}


def says(content, *calls, finish_reason="stop", tokens=5, **fields):
    message = {"role": "assistant", "content": content, **fields, **({"tool_calls": list(calls)} if calls else {})}
    usage = {"usage": {"prompt_tokens": 20, "completion_tokens": tokens}} if tokens else {}
    return Response(200, {"model": "m-1", "choices": [{"message": message, "finish_reason": finish_reason}], **usage})


def call(name, id_="", arguments=None, **fields):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    return {"id": id_, "type": "function", "function": {"name": name, "arguments": text}, **fields}


def is_a_probe(request):
    return request.body["messages"][0]["content"] == "Reply with the one word OK."


def _problem(body, allowed):
    owed = []
    unknown = body.keys() - _FIELDS - allowed
    for message in body["messages"]:
        unknown |= message.keys() - {"role", "content"} - _OF_A_MESSAGE.get(message["role"], set()) - allowed
        if message["role"] == "tool":
            if message.get("tool_call_id") not in owed:
                return "A message with role 'tool' must answer a preceding message with 'tool_calls'."
            owed.remove(message["tool_call_id"])
        elif owed:
            break
        else:
            owed = [one["id"] for one in message.get("tool_calls", ())]
    if owed:
        return "A message with 'tool_calls' must be followed by a tool message for each 'tool_call_id'."
    if any(tool["function"]["parameters"].get("type") != "object" for tool in body.get("tools", ())):
        return "Invalid schema for function: it must be of type 'object'."
    return f"Unrecognized request argument supplied: {min(unknown)}" if unknown else None


class ScriptedModel:
    """`answer` gets every request but probes. While there is an `outage`, that answers them all."""

    def __init__(self):
        self.answer = lambda request: says("Hello.")
        self.outage = None
        self.allowed = set()
        self.requests = []
        self.url = None

    def __call__(self, request):
        if self.outage:
            return self.outage
        if request.body is None:
            return Response(200, {"object": "list", "data": [{"id": "served", "object": "model"}]})
        problem = _problem(request.body, self.allowed)
        if problem:
            return refusal(400, problem)
        if is_a_probe(request):
            return says("OK")
        self.requests.append(request)
        return self.answer(request)

    def answers_in_turn(self, *responses):
        """The last one repeats."""
        turns = iter(responses)
        self.answer = lambda request: next(turns, responses[-1])
