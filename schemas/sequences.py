"""A rollout of several token sequences, as the gateway records an agent that has more than one conversation.

Its token fields hold the sequences end to end, and its details say where each one is.
"""

from typing import Any, TypedDict

from .facts import Rollout, is_policys_reply
from .thinking import without_thinking
from .values import Message

SEQUENCES = "gateway_sequences"  # The key, in a rollout's details, of a `SequenceLayout` for each.
REFUSED_CALLS = "refused_calls"  # The key there of the causes for which the gateway refused calls.
# The gateway's keys in a message: its sequence's number, and False for a reply that the agent wrote or never got.
MESSAGE_LABELS = ("sequence", "sampled", "received")


class SequenceLayout(TypedDict):
    tokens: int
    plain_prompt_tokens: int
    messages: list[int]  # Places in the rollout's messages.
    prompt_messages: int
    tools: list[int]  # Places in the rollout's tools.


def message_labels(message: Message) -> list[str]:
    """The gateway's labels on a message, in words."""
    labels = [f"sequence {message['sequence']}"] if isinstance(message.get("sequence"), int) else []
    labels += ["written by the agent"] if message.get("sampled") is False else []
    labels += ["never received"] if message.get("received") is False else []
    return labels


def _as_read(rollout: Rollout, place: int, layout: SequenceLayout) -> Message:
    """A message as this sequence has it. An agent that repeats an earlier reply in a prompt leaves its thinking out."""
    message = rollout.messages[place]
    was_sampled = place >= (rollout.prompt_messages or 0) and is_policys_reply(message)
    if was_sampled and place in layout["messages"][: layout["prompt_messages"]]:
        return message | {"content": without_thinking(message["content"])}
    return message


def _span(tokens: Any, start: int, end: int) -> Any:
    """None for a rollout that was redacted, or read without its tokens."""
    return None if tokens is None else tokens[start:end]


def sequences_of(rollout: Rollout) -> list[Rollout]:
    """A rollout for each of its sequences, named ID#0, ID#1 and so on. They share its token arrays.

    Empty for the usual rollout, which is one sequence.
    """
    layouts: list[SequenceLayout] = (rollout.details or {}).get(SEQUENCES, [])
    sequences: list[Rollout] = []
    start = 0
    plain_start = 0
    stored = vars(rollout)
    for number, layout in enumerate(layouts):
        end = start + layout["tokens"]
        plain_end = plain_start + layout["plain_prompt_tokens"]
        own = {
            "id": f"{rollout.id}#{number}",
            "details": None,
            "messages": [_as_read(rollout, place, layout) for place in layout["messages"]],
            "prompt_messages": layout["prompt_messages"],
            "tools": [(rollout.tools or [])[place] for place in layout["tools"]],
            "plain_prompt_ids": _span(stored["plain_prompt_ids"], plain_start, plain_end) if plain_end else None,
            **{name: _span(stored[name], start, end) for name in ("token_ids", "loss_mask", "logprobs")},
        }
        sequences.append(rollout.model_copy(update=own))
        start = end
        plain_start = plain_end
    return sequences
