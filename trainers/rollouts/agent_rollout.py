"""A rollout that a user's own agent leads: each of its calls extends a conversation, or starts another."""

from functools import partial
from typing import Any

from ...schemas.calls import Episode, RolloutRequest
from ...schemas.sequences import REFUSED_CALLS
from ...schemas.values import SCAFFOLDS, Message
from ..environments.adapter import Score
from ..environments.loading import EnvFactory
from ..environments.own_agent import Asked
from ..gateway.chat_api import Answer, ChatRequest, Refusal
from ..gateway.session import Call
from .agent_transcript import AgentSequence, AgentTranscript
from .chat import before_the_question, with_system_text
from .conversation import ContextFull, Converse, EnvironmentCall, Play, Turn, TurnFailed
from .episode import LiveRollout
from .template import Tools


class AgentRollout(LiveRollout):
    """Answers the agent's calls one at a time, in the order in which they come."""

    grace_s = 10.0

    def __init__(self, request: RolloutRequest, converse: Converse, env_factory: EnvFactory) -> None:
        super().__init__(request, converse, env_factory)
        self._record = AgentTranscript()

    def failed(self, call: str, cause: str) -> str:
        return f"the agent failed: {cause}"

    def timed_out(self, call: str) -> str:
        return f"the agent timed out: it made no call and did not end for {self.env_settings.timeout_s:g} s"

    def episode(self) -> Episode:
        output = self._environment.last_output if self._environment else ""
        if output and self.error and self.error.startswith("the agent"):
            self.error = f"{self.error.rstrip('.')}. Its output ends: {output}"
        return super().episode()

    def play(self) -> Play[None]:
        event: Asked | Score = yield EnvironmentCall("start", self._start)
        while not isinstance(event, Score) and (turn := self._next_turn()):
            call, asked = event
            outcome = yield from self._answer(call, asked, turn)
            event = yield EnvironmentCall("answer", partial(self._environment.answer, call, outcome))
        if not self._record.has_received_replies:
            causes = self._environment.refusals or ["It must call the URL and use the key that it is given."]
            raise TurnFailed(f"the agent ended with no reply from the gateway. {causes[0]}")
        if isinstance(event, Score):
            self._add(event)
        else:
            self._truncate()

    async def _start(self) -> Asked | Score:
        self._environment = self._make_environment()
        return await self._environment.start(self.request.task.model_copy(deep=True), self.request.group_seed)

    def _answer(self, call: Call, asked: ChatRequest, turn: Turn) -> Play[Answer | Refusal]:
        messages = asked.plain_messages()
        tools = asked.plain_tools()
        sequence = self._record.extended_by(messages, tools) or self._begin(messages, tools)
        limit = min(turn.max_tokens, asked.token_limit or turn.max_tokens)
        turn = turn._replace(max_tokens=limit, stop=asked.stops, options=asked.options)
        conversation = sequence.conversation
        known = len(conversation.messages)
        conversation.messages += messages[len(sequence.history) :]
        try:
            reply = yield from self._sample(conversation, turn)
        except ContextFull as error:  # An agent may shorten its history and go on.
            del conversation.messages[known:]
            self._turns += 1
            return Refusal(400, "context_length_exceeded", f"This is past the maximum context length: {error}.")
        self._record.add(sequence, messages, call)
        return Answer(reply.message, reply.prompt_tokens, reply.generated_tokens, reply.is_cut_off)

    def _begin(self, messages: list[Message], tools: Tools) -> AgentSequence:
        """A new sequence, whose prompt has the step's guidance."""
        guided = messages
        if self.request.guidance:
            guide = before_the_question if self.request.placement == "question" else with_system_text
            guided = guide(messages, self.request.guidance)
        plain_prompt_ids = None
        if self.request.placement in SCAFFOLDS:
            plain_prompt_ids = self._converse(messages, tools).token_arrays().get("token_ids")
        return AgentSequence(self._converse(guided, tools), messages, plain_prompt_ids)

    def _transcript(self) -> dict[str, Any]:
        fields = self._record.episode_fields()
        if self._environment and self._environment.refusals:
            fields["details"][REFUSED_CALLS] = self._environment.refusals
        return fields
