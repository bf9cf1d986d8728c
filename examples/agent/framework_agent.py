"""An agent on the OpenAI Agents SDK (`pip install openai-agents`), with a tool and a streamed reply."""

import asyncio
import json
import os
from pathlib import Path

from agents import Agent, Runner, function_tool, set_default_openai_api, set_tracing_disabled

set_default_openai_api("chat_completions")
set_tracing_disabled(True)  # Or it would send each transcript to OpenAI.

task = json.loads(Path(os.environ["RUBRICDB_TASK"]).read_bytes())


@function_tool
def lookup(name: str) -> str:
    """Gives the value of a thing."""
    return f"{task['answer']} {task['data']['unit']}" if name == task["data"]["key"] else "unknown"


async def main() -> None:
    agent = Agent(name="Clerk", instructions="Look the value up, then answer.", tools=[lookup], model="policy")
    result = Runner.run_streamed(agent, task["prompt"])
    async for _ in result.stream_events():
        pass
    reward = float(task["answer"] in result.final_output)
    Path(os.environ["RUBRICDB_RESULT"]).write_text(json.dumps({"reward": reward}))


asyncio.run(main())
