"""Reads what a policy answers: a list of episodes, or a stream of them as they end."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from typing import Any

from ...plugins.worker import settled
from ...schemas.calls import Episode, Policy, RolloutRequest
from ...schemas.errors import BadInput
from ...schemas.validation import validated


def episodes_in(answer: Any, requests: Sequence[RolloutRequest]) -> Generator[tuple[str, Episode], None, None]:
    """Each request's id with its validated episode. Each is let go once it is copied, so a step is not held twice."""
    if isinstance(answer, Iterator):
        return _streamed(answer, requests)
    if not isinstance(answer, Sequence) or len(answer) != len(requests):
        raise _wrong_answer(requests)
    episodes = deque(answer)
    return _streamed(((request, episodes.popleft()) for request in requests), requests)


def one_episode(policy: Policy, request: RolloutRequest) -> Episode:
    ((_, episode),) = episodes_in(settled(policy([request])), [request])
    return episode


def _streamed(pairs: Iterator[Any], requests: Sequence[RolloutRequest]) -> Generator[tuple[str, Episode], None, None]:
    unanswered = {request.id for request in requests}
    try:
        for pair in pairs:
            match pair:
                case (RolloutRequest(id=id_), episode) if id_ in unanswered:
                    unanswered.remove(id_)
                    yield id_, validated(Episode, episode, f"The policy's episode for {id_}")
                case _:
                    raise _wrong_answer(requests)
    finally:
        if isinstance(pairs, Generator):  # So that it ends its rollouts now, and not when it is collected.
            pairs.close()
    if unanswered:
        raise _wrong_answer(requests)


def _wrong_answer(requests: Sequence[RolloutRequest]) -> BadInput:
    return BadInput(
        f"The policy should return a list of {len(requests)} episodes, one for each request, "
        "or yield (request, episode) once for each."
    )
