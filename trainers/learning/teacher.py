"""A teacher's log-probabilities of a rollout's own tokens, after a prompt that also holds the lesson's context."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ...ledger.orchestrator.batch import Sample
from ...schemas.errors import BadInput
from ...schemas.settings import ModelSettings, Settings, TeacherSettings
from ..model.forward import Forward
from ..model.loading import context_tokens
from ..rollouts.chat import Chat, after_the_last, with_system_text
from .zero import Zero


def with_context(sample: Sample, context: str, chat: Chat, place: str) -> tuple[list[int], list[int]]:
    """The teacher's sequence, and where the generated tokens are in it. None of those is encoded again."""
    rollout = sample.rollout
    ids, positions = (array.tolist() for array in sample.arrays())
    if not context:
        return ids, positions
    earlier = sample.final_reply if place == "last_message" else 0
    if earlier:
        *_, previous, last = (n for n, message in enumerate(rollout.messages) if message["role"] == "assistant")
        end = positions[earlier - 1]
        unread = after_the_last(rollout.messages[previous + 1 : last], context)
        calls = rollout.messages[previous].get("tool_calls", ())
        before = ids[: end + 1] + chat.continuation(ids[end], unread, calls, rollout.tools or ())
    else:
        placed = after_the_last if place == "last_message" else with_system_text
        _, before = chat.reopening(placed(rollout.messages[: rollout.prompt_messages], context), rollout.tools or ())
    start = positions[earlier]
    return before + ids[start:], [*positions[:earlier], *(at - start + len(before) for at in positions[earlier:])]


@dataclass
class Teacher:
    """The model that is distilled from. If its passes are collectives, it makes one even with nothing to score."""

    model: Any
    forward: Forward
    is_collective: bool = False

    @torch.no_grad()
    def logprobs(self, samples: Sequence[Sample], chat: Chat, settings: Settings) -> dict[str, list[float]]:
        """Its log-probabilities, by rollout id. One that it cannot read whole is left out, and does not distil."""
        known = self.model.config.get_text_config().vocab_size
        read = {}
        for sample in samples:
            if sample.lesson:
                ids, positions = with_context(sample, sample.lesson.context, chat, settings.distil.context_in)
                if len(ids) <= context_tokens(self.model) and max(ids) < known:
                    read[sample.rollout.id] = ids, positions
        if not read and not self.is_collective:
            return {}
        dummy = [0, 0], [1]
        sequences, places = zip(*(read.values() or [dummy]), strict=True)
        logprobs = self.forward.generated_logprobs(sequences, places, settings.rollout.temperature)
        return {id_: own.tolist() for id_, own in zip(read, logprobs, strict=False)}


def load_teacher(settings: TeacherSettings, folder: Path, zero: Zero, tokenizer: Any) -> Teacher:
    model, own = zero.load(ModelSettings(**settings.model_dump()), folder, 0, "teacher")
    if not tokenizer.get_vocab().items() <= own.get_vocab().items():
        raise BadInput(
            f"teacher.name: {settings.name!r} has another tokenizer than the policy, so it cannot score its tokens."
        )
    return Teacher(model, zero.frozen_forward(model), is_collective=zero.shards_weights and zero.group.size > 1)
