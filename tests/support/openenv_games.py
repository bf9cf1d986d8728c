"""Environments made with the `openenv` package, each served under its own path. It takes --host and --port."""

import sys
from typing import Literal

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Say(Action):
    message: str


class Move(Action):
    """Moves along the line."""

    direction: Literal["left", "right"]
    steps: int = 1


class Seen(Observation):
    text: str
    position: int | None = None


class Echo(Environment):
    """Two turns, each of which earns the length of what was said."""

    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, topic="anything", **_):
        self.turns = 0
        return Seen(text=f"Talk of {topic}.", metadata={"hint": "not for the policy"})

    def step(self, action, **_):
        if action.message == "crash":
            raise KeyError("a fault of the server's")
        self.turns += 1
        return Seen(text=f"You said {action.message}", reward=len(action.message), done=self.turns == 2)


class Line(Environment):
    """Earns 1 at position 2."""

    state = State()

    def reset(self, seed=None, **_):
        self.position = 0
        return Seen(text=f"The seed is {seed}.", position=0)

    def step(self, action, **_):
        self.position += action.steps if action.direction == "right" else -action.steps
        return Seen(text="Moved.", position=self.position, reward=self.position == 2, done=self.position == 2)


class Calculator(MCPEnvironment):
    state = State()

    def __init__(self):
        server = FastMCP("calculator")

        @server.tool
        def divide(a: int, b: int) -> int:
            """Divides a by b."""
            return a // b

        super().__init__(server)

    def reset(self, seed=None, **_):
        return Observation(reward=0.0, metadata={"status": "ready"})

    def _step_impl(self, action, **_):
        raise NotImplementedError


app = FastAPI()
app.get("/health")(lambda: "up")
app.mount("/echo", create_app(Echo, Say, Seen))
app.mount("/echoes", create_app(Echo, Say, Seen, max_concurrent_envs=2))
app.mount("/line", create_app(Line, Move, Seen))
app.mount("/calculator", create_app(Calculator, CallToolAction, CallToolObservation))
uvicorn.run(app, host=sys.argv[2], port=int(sys.argv[4]), log_level="warning")
