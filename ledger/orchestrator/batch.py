"""The batch that a trainer gets for one step, and how it is read back from the log."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...schemas.calls import PLAIN_LENGTHS
from ...schemas.decisions import AdvantagesAssigned, GateDecided
from ...schemas.errors import BadInput
from ...schemas.facts import Rollout
from ...schemas.sequences import sequences_of
from ...schemas.settings import Settings
from ...schemas.tokens import Array
from ...schemas.values import SCAFFOLDS, Role
from ..log.base import Log
from ..log.blocks import to_events
from ..log.reading import read_events
from ..projections.database import Database
from ..projections.lookups import finished_steps
from ..reports.settings import recorded_settings
from ..rules.kinds import BatchSize, Floats, Loss, LossInputs, LossShare
from ..rules.loss_function import LossFunction
from ..rules.losses import distilled
from ..rules.parts import Parts


class Lesson(NamedTuple):
    """What a sample distils: with this weight, from a teacher that reads `context` as well as the prompt."""

    weight: float
    context: str
    final_reply_only: bool


def _starts_of_later_replies(positions: Array) -> Array:
    """Where, among the generated tokens at these positions, each reply but the first begins."""
    return np.flatnonzero(np.diff(positions) != 1) + 1


@dataclass(frozen=True)
class Sample:
    """One rollout of a batch, with its advantage."""

    rollout: Rollout
    advantage: float
    lesson: Lesson | None = None

    @property
    def is_scaffolded(self) -> bool:
        return self.rollout.placement in SCAFFOLDS

    @cached_property
    def sequences(self) -> list["Sample"]:
        """Of an agent's rollout with several token sequences, a sample for each. The model reads each on its own.

        Empty for the usual rollout. The loss is still taken over the whole rollout.
        """
        return [Sample(rollout, self.advantage, self.lesson) for rollout in sequences_of(self.rollout)]

    def arrays(self) -> tuple[Array, Array]:
        """`token_ids` and `positions` as new int64 arrays, with no list made. Several `sequences` lie end to end."""
        if self.is_scaffolded and self.sequences:
            all_ids, all_positions = zip(*(sequence.arrays() for sequence in self.sequences), strict=True)
            starts = np.cumsum([0, *map(len, all_ids[:-1])])
            return np.concatenate(all_ids), np.concatenate(list(map(np.add, all_positions, starts)))
        ids = self.rollout.array("token_ids")
        positions = self._generated()
        if ids is None:
            return np.zeros(0, np.int64), positions
        if self.is_scaffolded and len(positions):
            return self._without_scaffold(ids, positions)
        return ids, positions

    def _without_scaffold(self, ids: Array, positions: Array) -> tuple[Array, Array]:
        """The same replies, each after what the model would have read had it been shown nothing."""
        plain = self.rollout.array("plain_prompt_ids")
        if plain is None:
            raise BadInput(
                f"{self.rollout.id} was shown a scaffold, and trains without it. So its episode needs plain_prompt_ids."
            )
        lengths = (self.rollout.details or {}).get(PLAIN_LENGTHS)
        if lengths is None:  # Only the prompt held the scaffold.
            return np.concatenate([plain, ids[positions[0] :]]), positions - positions[0] + len(plain)
        ends = np.cumsum(lengths)
        prompts = np.split(plain, ends[:-1])
        replies = np.split(ids[positions], _starts_of_later_replies(positions))
        in_turn = [piece for turn in zip(prompts, replies, strict=True) for piece in turn]
        read_before = np.repeat(ends, [len(reply) for reply in replies])
        return np.concatenate(in_turn), np.arange(len(positions)) + read_before

    def _generated(self) -> Array:
        """Where the generated tokens are in the rollout as it was sampled."""
        mask = self.rollout.array("loss_mask")
        return np.flatnonzero([] if mask is None else mask)

    @cached_property
    def token_ids(self) -> list[int]:
        """The sequence to train on: the rollout's, less any scaffold."""
        return self.arrays()[0].tolist()

    @cached_property
    def positions(self) -> list[int]:
        """Where in `token_ids` the generated tokens are."""
        return self.arrays()[1].tolist()

    @property
    def sampled_logprobs(self) -> Floats | None:
        """The generated tokens' logprobs as sampled. None after a scaffold, which was another prompt."""
        logprobs = self.rollout.array("logprobs")
        return None if self.is_scaffolded or logprobs is None else logprobs[self._generated()].astype(np.float64)

    @property
    def final_reply(self) -> int:
        """How many of the generated tokens come before the last reply."""
        return int(_starts_of_later_replies(self._generated()).max(initial=0))


class BatchAddress(NamedTuple):
    """The commits that hold a batch."""

    advantages: int
    rollouts: Sequence[int]
    policy_version: int
    settings: Settings
    gates: int | None = None
    role: Role = "policy"


@dataclass(frozen=True)
class Batch:
    """The rollouts that passed the gate and have a reward, read back from the ledger. Iterate to get its samples."""

    step: int
    policy_version: int
    samples: Sequence[Sample]
    settings: Settings
    address: BatchAddress | None = None
    whole: BatchSize | None = None  # Of the batch that this is one rank's share of.
    role: Role = "policy"  # Whose weights it trains.
    distils: bool = False  # Whether any sample of the whole batch has a lesson.

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.samples)

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def size(self) -> BatchSize:
        tokens = sum(sample.rollout.generated_tokens or 0 for sample in self.samples)
        return self.whole or BatchSize(len(self.samples), tokens)

    @cached_property
    def loss_rule(self) -> Loss[Any]:
        """The loss that the settings name."""
        return Parts(self.settings).loss

    @property
    def needs_reference(self) -> bool:
        """Whether the loss has a KL term, which needs the log-probabilities of the weights the run started from."""
        return self.loss_rule.needs_reference

    def has_gradient(self, sample: Sample) -> bool:
        """False if the sample adds nothing to the loss, so that a trainer may skip it."""
        is_a_function = isinstance(self.loss_rule, LossFunction)  # It may have terms that ignore the advantage.
        return bool(sample.advantage or sample.lesson or self.needs_reference or is_a_function)

    def loss(
        self, sample: Sample, logprobs: Any, reference: Any = None, teacher: Any = None, old: Any = None
    ) -> LossShare:
        """The sample's share of the recipe's loss, given its generated tokens' log-probabilities now.

        For several updates on one batch, pass as `old` the log-probabilities from before the first.
        """
        return self.loss_rule.corrected_share(self.loss_inputs(sample, logprobs, reference, teacher, old))

    def loss_inputs(
        self, sample: Sample, logprobs: Any, reference: Any = None, teacher: Any = None, old: Any = None
    ) -> LossInputs:
        """What `loss` gives the rule, checked."""
        now = np.asarray(logprobs, dtype=np.float64)
        before = now if old is None else np.asarray(old, dtype=np.float64)
        _, positions = sample.arrays()
        if sample.rollout.array("logprobs") is None or now.shape != positions.shape:
            raise BadInput(
                f"The loss of {sample.rollout.id} needs recorded logprobs, and one now for each generated token."
            )
        if before.shape != now.shape:
            raise BadInput(f"The loss of {sample.rollout.id} needs an old logprob for each generated token.")
        if reference is None and self.needs_reference:
            raise BadInput("This loss has a KL term: pass the reference model's logprobs, or set loss.kl to 0.")
        sampled = sample.sampled_logprobs
        is_stale = sample.rollout.policy_version not in (None, self.policy_version)
        is_reused = old is not None or self.settings.train.updates > 1
        return LossInputs(
            now=now,
            old=before,
            sampled=before if sampled is None else sampled,  # Nothing was sampled without the scaffold.
            reference=None if reference is None else np.asarray(reference, dtype=np.float64),
            advantage=self._advantages(sample, before, teacher),
            batch=self.size,
            is_off_policy=is_stale or is_reused,
        )

    def _advantages(self, sample: Sample, old: Floats, teacher: Any) -> float | Floats:
        lesson = sample.lesson
        if lesson is None:
            return sample.advantage
        if teacher is None or np.shape(teacher) != old.shape:
            raise BadInput(f"{sample.rollout.id} has a lesson: pass the teacher's logprob of each generated token.")
        taught = np.asarray(teacher, dtype=np.float64)
        advantages = distilled(sample.advantage, lesson.weight, old, taught, self.settings.distil.cap)
        advantages[: sample.final_reply if lesson.final_reply_only else 0] = sample.advantage
        return advantages


class RecordedStep(NamedTuple):
    """A finished step, read back. `trained_under` differ from the batch's settings if it was resumed with others."""

    number: int
    batch: Batch
    trained_under: Settings
    metrics: str
    weights_sha256: str | None


def _lessons(log: Log, commit: int | None) -> dict[str | None, Lesson]:
    blocks = log.blocks(commit, only=GateDecided) if commit else ()
    rows = (row for block in blocks for row in block.rows("group", "weight", "context", "final_reply_only"))
    return {group: Lesson(weight, *rest) for group, weight, *rest in rows if weight}


def read_batch(
    log: Log, address: BatchAddress, only: Collection[str] | None = None, whole: BatchSize | None = None
) -> Batch:
    """Reads a batch from the log. A rank reads `only` its share, and is told the size of the `whole`."""
    (block,) = log.blocks(address.advantages, bulk=True, only=AdvantagesAssigned)
    (assigned,) = to_events(AdvantagesAssigned, block.table)
    pairs = zip(assigned.rollouts, assigned.advantages, strict=True)
    advantages = {id_: advantage for id_, advantage in pairs if only is None or id_ in only}
    found = read_events(log, Rollout, address.rollouts, "id", list(advantages))
    rollouts = {rollout.id: rollout for rollout in found if rollout.run == assigned.run}
    lessons = _lessons(log, address.gates)
    samples = [Sample(rollouts[id_], value, lessons.get(rollouts[id_].group)) for id_, value in advantages.items()]
    about = {"address": address, "whole": whole, "role": address.role, "distils": bool(lessons)}
    return Batch(assigned.step, address.policy_version, samples, address.settings, **about)


def recorded_steps(database: Database, run: str, first: int, last: int) -> Iterator[RecordedStep]:
    """The finished steps of the current branch, one at a time."""
    for row in finished_steps(database, run, first, last):
        selected, finished = (recorded_settings(database, run, row[name]) for name in ("selected", "finished"))
        assert selected and finished
        address = BatchAddress(
            row["assigned"], row["rollouts_in"], row["policy_version"], selected, row["gated"], row["role"] or "policy"
        )
        batch = read_batch(database.log, address)
        yield RecordedStep(row["step"], batch, finished, row["metrics"], row["weights_sha256"])
