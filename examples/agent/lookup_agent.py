"""The lookup task as an agent that knows only the OpenAI SDK. It runs as a command, or as the function `play`."""

import json
import os
import re
from pathlib import Path
from typing import Any

from openai import DefaultHttpxClient, OpenAI

EXAMPLE = [
    {"role": "system", "content": "Call lookup(name) to get the value, then answer."},
    {"role": "user", "content": "What is the price of tea?"},
    {"role": "assistant", "content": "lookup(tea)"},
    {"role": "user", "content": "Result: 31 (in dollars)."},
    {"role": "assistant", "content": "The answer is 31."},
]
CONNECTIONS = DefaultHttpxClient()  # Shared, since each new pool loads every certificate again.


def solve(client: OpenAI, prompt: str, answer: str, facts: dict[str, Any]) -> float:
    messages: list[Any] = list(EXAMPLE)

    def ask(text: str) -> str:
        messages.append({"role": "user", "content": text})
        reply = client.chat.completions.create(model="policy", messages=messages).choices[0].message
        messages.append(reply)
        return reply.content or ""

    call = re.search(r"lookup\(([^()\n]*)\)", ask(prompt))
    if call is None or call[1].strip() != facts["key"]:
        return 0.0
    reply = ask(f"Result: {answer} (in {facts['unit']}).")
    return float(re.findall(r"\d+", reply) == [answer])


def play(task: Any, base_url: str, api_key: str) -> float:
    client = OpenAI(base_url=base_url, api_key=api_key, http_client=CONNECTIONS)
    return solve(client, task.prompt, task.answer, task.data)


if __name__ == "__main__":
    task = json.loads(Path(os.environ["RUBRICDB_TASK"]).read_bytes())
    reward = solve(OpenAI(http_client=CONNECTIONS), task["prompt"], task["answer"], task["data"])
    Path(os.environ["RUBRICDB_RESULT"]).write_text(json.dumps({"reward": reward}))
