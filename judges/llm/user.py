"""A judge's model as a simulated user, in the manner of tau2-bench."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from ...schemas.errors import CallFailed
from ...schemas.facts import ModelCall
from ...schemas.thinking import without_thinking
from .completions import ChatTurn, Reply
from .endpoint import Endpoint
from .prompting import filled

END_MARKER = re.compile(r"###(STOP|TRANSFER|OUT-OF-SCOPE)###")
_GREETING = "Hi! How can I help you today?"
_SILENCE = "(The agent says nothing.)"
_CALL = ModelCall(purpose="user", fingerprint="")


class Utterance(NamedTuple):
    """What one side said to the other."""

    is_the_users: bool
    text: str


class LlmUser(NamedTuple):
    """The user of any number of talks. Use it from its endpoint's event loop."""

    endpoint: Endpoint
    prompt: str

    async def answer(self, scenario: str, talk: Sequence[Utterance], calls: list[ModelCall]) -> str:
        """What the user says next. Each try is appended to `calls`. Raises `CallFailed` if none gives an answer."""
        turn = ChatTurn(self._messages(scenario, talk), {})
        answers: list[str] = []

        def read(reply: Reply) -> None:
            answers.append(without_thinking(reply.text).strip())
            if not answers[-1]:
                reply.lacks("message")

        try:
            await self.endpoint.ask_until_read(lambda: turn, read, _CALL, calls)
        except CallFailed as error:
            raise CallFailed(f"the simulated user, played by the {self.endpoint.party}, is silent: {error}") from None
        return answers[-1]

    def _messages(self, scenario: str, talk: Sequence[Utterance]) -> list[dict[str, str]]:
        """The talk with its roles swapped. The agent speaks first and the sides alternate, as some templates insist."""
        messages = [{"role": "system", "content": filled(self.prompt, scenario=scenario)}]
        for is_the_users, own in groupby([Utterance(False, _GREETING), *talk], lambda one: one.is_the_users):
            text = "\n\n".join(one.text or _SILENCE for one in own)
            messages.append({"role": "assistant" if is_the_users else "user", "content": text})
        return messages
