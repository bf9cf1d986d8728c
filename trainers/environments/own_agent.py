"""The environment `agent`: a user's own program, which reaches the policy through the gateway."""

import asyncio
import json
import shutil
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, model_validator

from ...plugins.loading import load_object, parameters_taken
from ...schemas.errors import BadInput, CallFailed, missing_extra
from ...schemas.facts import Task
from ...schemas.settings import EnvSettings
from ...schemas.validation import validated
from ...schemas.values import Frozen, Name, plain_number, to_json
from ..gateway.chat_api import Answer, ChatRequest, Refusal
from ..gateway.programs import Assignment, Program, run_command, run_function
from ..gateway.session import Call, Session
from .adapter import Adapter, Score

if TYPE_CHECKING:
    from ..gateway.server import Gateway

AGENT = "agent"
_REFUSALS_KEPT = 20

Asked = tuple[Call, ChatRequest]


class _Options(Frozen):
    command: Annotated[list[str], Field(min_length=1)] | None = None
    function: Name | None = None
    host: Name = "127.0.0.1"

    @model_validator(mode="after")
    def _names_one_agent(self) -> Self:
        if (self.command is None) == (self.function is None):
            raise ValueError('give either command, such as ["python", "agent.py"], or function, as module:name')
        return self


class _Result(BaseModel):
    model_config = ConfigDict(extra="allow")

    reward: FiniteFloat | None = None
    terms: dict[str, FiniteFloat] | None = None


class OwnAgent(Adapter):
    """`agent`: each rollout runs the user's command or function, with a key of its own to the gateway."""

    has_tools = False  # The agent's tools are its own, so a Generator cannot be given them.

    def __init__(self, settings: EnvSettings, where: str, folder: Path) -> None:
        super().__init__(settings, where, folder)
        self._options = validated(_Options, settings.options, f"{where}.options", "option")
        missing = [name for name in ("starlette", "uvicorn", "psutil") if find_spec(name) is None]
        if missing:
            raise BadInput(f"{where}.name: {missing_extra(missing, 'agent')}")
        if self._options.function:
            function = load_object(self._options.function, f"{where}.options.function", folder)
            parameters = parameters_taken(function, Assignment._fields, f"{where}.options.function")
            if not {"base_url", "api_key"} <= set(parameters):  # A client with neither would call OpenAI itself.
                raise BadInput(
                    f"{where}.options.function: it must take base_url and api_key, and give them to its client. "
                    "Only a command gets them as variables."
                )
            self._program: Program = partial(run_function, function, parameters)
        else:
            self._program = partial(run_command, self._options.command or (), folder)

    def require_ready(self) -> None:
        if self._options.command:
            program = self._options.command[0]
            if not shutil.which(self.folder / program if "/" in program else program):
                raise BadInput(
                    f"{self.where}.options.command: there is no program {program!r} that can be run. No shell reads "
                    'the command, so give each word apart, as in ["python", "agent.py"].'
                )
        try:
            self._gateway()
        except OSError as error:
            raise BadInput(f"{self.where}.options.host: the gateway cannot listen there. {error}.") from None

    def make(self) -> "RunningAgent":
        return RunningAgent(self._gateway(), self._program)

    def _gateway(self) -> "Gateway":
        from ..gateway.server import gateway_on

        return gateway_on(self._options.host)


class RunningAgent:
    """One rollout's agent. `start` and `answer` wait for its next call, or for its score if it ends."""

    def __init__(self, gateway: "Gateway", program: Program) -> None:
        self._gateway = gateway
        self._program = program
        self._events: asyncio.Queue[Asked | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        self._session: Session = gateway.open(lambda *asked: loop.call_soon_threadsafe(self._events.put_nowait, asked))
        self._running: asyncio.Future[Any] | None = None
        self.last_output = ""

    @property
    def refusals(self) -> list[str]:
        """Why calls were refused, each cause once."""
        return list(dict.fromkeys(self._session.refusals))[:_REFUSALS_KEPT]

    async def start(self, task: Task, seed: int) -> Asked | Score:
        assignment = Assignment(task, seed, self._gateway.url, self._session.key)
        self._running = asyncio.ensure_future(self._program(assignment, self._keep_output))
        self._running.add_done_callback(lambda _: self._events.put_nowait(None))
        return await self._next()

    async def answer(self, call: Call, outcome: Answer | Refusal) -> Asked | Score:
        call.outcome.set_result(outcome)
        return await self._next()

    async def close(self) -> None:
        self._gateway.close(self._session)
        if self._running:
            self._running.cancel()
            with suppress(asyncio.CancelledError, CallFailed):
                await self._running

    def _keep_output(self, text: str) -> None:
        self.last_output = text.strip()

    async def _next(self) -> Asked | Score:
        assert self._running is not None
        asked = await self._events.get()
        return _score(self._running.result()) if asked is None or self._running.done() else asked


def _score(result: Any) -> Score:
    """Reads an agent's result: nothing, a reward, or an object with `reward`, `terms` and whatever else to keep."""
    given = result if isinstance(result, dict) else {"reward": plain_number(result)}
    try:
        read = validated(_Result, given, "its result")
        further = json.loads(to_json(read.model_extra))
    except BadInput as error:
        raise CallFailed(str(error)) from None
    except (TypeError, ValueError) as error:
        raise CallFailed(f"its result cannot be recorded as JSON: {error}") from None
    if further and not read.model_fields_set & {"reward", "terms"}:
        raise CallFailed(f"its result has no 'reward', but {', '.join(map(repr, further)):.200}")
    return Score(read.reward, read.terms, {"result": further} if further else None)
