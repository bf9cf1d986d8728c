"""Exports a run's rollouts as a dataset for TRL's SFT, DPO or KTO trainer."""

import json
import logging
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from ...schemas.errors import BadInput
from ..reports import dataset_rows
from ..reports.dataset_rows import Scored
from ..reports.figures import counted
from ..reports.filters import RolloutFilter, Selection, select_rollouts
from ..reports.results import DatasetExported
from ..reports.scope import Scope
from .conversations import Conversation, Unusable, conversations_of, is_reply
from .dataset_files import WRITERS, Row
from .files import export_file, json_line, writer_for

logger = logging.getLogger("rubricdb")

KINDS = ("sft", "dpo", "kto")
_GOOD_FROM = {"reward": 0.5, "verdicts": 1.0, "rubric": 1.0}
_CAUSES = {
    "held_out": "held out from training, which --held-out keeps",
    "other_role": "not the policy's attempt at a task",
    "broken": "broken",
    "no_transcript": "with no reply on record",
    "no_prompt": "with no prompt on record",
    "not_text": "with a message that has no role, or is not text, such as an image",
    "bad_tool_call": "with a tool call that lacks a name, or whose arguments are not a JSON object",
    "unscored": "with no reward or verdict to rank by",
    "alone": "with no other of its group or task to pair with",
    "tied": "in a group whose best and worst do not differ",
    "nothing_shared": "in a group whose best and worst share no opening message",
    "between": "neither the best nor the worst of a group",
}


@dataclass(frozen=True)
class DatasetOptions:
    """The kind of dataset, and what it keeps. See `Run.export_dataset`."""

    kind: str
    guidance: bool
    held_out: bool
    threshold: float | None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise BadInput(f"There is no dataset {self.kind!r}. Choose from {', '.join(KINDS)}.")
        if self.threshold is None:
            return
        if self.kind != "kto":
            raise BadInput(f"A threshold sets KTO's labels. To choose the rollouts of {self.kind}, use --min-reward.")
        if not isinstance(self.threshold, int | float) or not math.isfinite(self.threshold):
            raise BadInput(f"A threshold is a number, and not {self.threshold!r:.60}.")


class _Kept(NamedTuple):
    """A rollout whose conversation waits in a temporary file."""

    score: float
    id: str
    offset: int

    def read(self, file: IO[bytes]) -> Conversation:
        file.seek(self.offset)
        return Conversation(*json.loads(file.readline()))


@dataclass(slots=True)
class _Group:
    task: str
    best: _Kept
    worst: _Kept
    size: int = 0


def _preference(chosen: Conversation, rejected: Conversation) -> Row:
    """DPO's columns. The prompt is the opening that both share, and ends before a reply where it can."""
    better = chosen.messages
    worse = rejected.messages
    if better == worse:
        raise Unusable("tied")
    pairs = list(zip(better, worse, strict=False))
    shared = next((place for place, (one, other) in enumerate(pairs) if one != other), len(pairs))
    replies = [place for place, pair in enumerate(pairs[: shared + 1]) if place and all(map(is_reply, pair))]
    length = max(replies, default=shared)
    if not length:
        raise Unusable("nothing_shared")
    tools = chosen.tools + [tool for tool in rejected.tools if tool not in chosen.tools]
    return {"prompt": better[:length], "chosen": better[length:], "rejected": worse[length:], "tools": tools or None}


class _Rows:
    """Makes each trainer's rows from a stream of rollouts, and counts those that it leaves out."""

    def __init__(self, rollouts: Iterator[Scored], options: DatasetOptions) -> None:
        self.left_out: Counter[str] = Counter()
        self.good = 0
        self.with_unknown_guidance = 0
        self._rollouts = rollouts
        self._options = options

    def _usable(self) -> Iterator[tuple[Scored, list[Conversation]]]:
        for scored in self._rollouts:
            try:
                yield scored, self._conversations(scored)
            except Unusable as cause:
                self.left_out[str(cause)] += 1

    def _conversations(self, scored: Scored) -> list[Conversation]:
        conversations = conversations_of(scored.rollout, scored.task, guidance=self._options.guidance)
        if not all(conversation.prompt for conversation in conversations):
            raise Unusable("no_prompt")
        if scored.score is None and self._options.kind != "sft":
            raise Unusable("unscored")
        self.with_unknown_guidance += bool(scored.rollout.skills) and not scored.rollout.guidance
        return conversations

    def sft(self) -> Iterator[Row]:
        for (rollout, task, _), conversations in self._usable():
            for one in conversations:
                yield {"messages": one.messages, "tools": one.tools or None, "task": task.id, "rollout": rollout.id}

    def kto(self, threshold: float) -> Iterator[Row]:
        for (rollout, task, score), conversations in self._usable():
            label = score is not None and score >= threshold
            for prompt, completion, tools in conversations:
                self.good += label
                row = {"prompt": prompt, "completion": completion, "label": label, "tools": tools or None}
                yield row | {"task": task.id, "rollout": rollout.id}

    def dpo(self) -> Iterator[Row]:
        with TemporaryFile() as file:
            for group in self._groups(file):
                try:
                    if group.best.score == group.worst.score:
                        raise Unusable("alone" if group.size == 1 else "tied")
                    row = _preference(group.best.read(file), group.worst.read(file))
                except Unusable as cause:
                    self.left_out[str(cause)] += group.size
                else:
                    self.left_out["between"] += group.size - 2
                    yield row | {
                        "task": group.task,
                        "chosen_rollout": group.best.id,
                        "rejected_rollout": group.worst.id,
                    }

    def _groups(self, file: IO[bytes]) -> list[_Group]:
        """Each group's best and worst; of equals, the oldest. Members may lie far apart, so they wait in `file`."""
        groups: dict[tuple[Any, ...], _Group] = {}
        for (rollout, task, score), conversations in self._usable():
            kept = _Kept(score or 0.0, rollout.id, file.tell())
            key = (task.id, rollout.split, rollout.group, rollout.group and rollout.step)
            group = groups.setdefault(key, _Group(task.id, kept, kept))
            group.size += 1
            if kept.score > group.best.score:
                group.best = kept
            elif kept.score < group.worst.score:
                group.worst = kept
            if kept in (group.best, group.worst):
                file.write(json_line(max(conversations, key=lambda one: len(one.messages))))
        return list(groups.values())


def _ranking(scope: Scope, chosen: Selection, wanted: RolloutFilter, kind: str) -> str:
    """What scores the rollouts. It is the same for all, since rewards and shares of passes have different scales."""
    if wanted.rubric is not None and not (kind == "dpo" and wanted.outcome):  # One outcome would leave only ties.
        return "rubric"
    return "reward" if dataset_rows.has_rewards(scope, chosen) else "verdicts"


def _described(left_out: Counter[str]) -> list[str]:
    return [f"{counted(count, 'rollout')}: {_CAUSES[cause]}" for cause, count in left_out.items() if count]


def export_dataset(
    scope: Scope, wanted: RolloutFilter, options: DatasetOptions, path: Path, *, force: bool
) -> DatasetExported:
    """Writes the file atomically. A dataset with no rows is an error, since `datasets` could not load it."""
    write = writer_for(path, WRITERS)
    kind = options.kind
    training_only = not options.held_out and dataset_rows.is_trained(scope)
    chosen = dataset_rows.with_causes(select_rollouts(scope, wanted, with_note=True), training_only=training_only)
    ranking = _ranking(scope, chosen, wanted, kind)
    threshold = _GOOD_FROM[ranking] if options.threshold is None else options.threshold
    rows = _Rows(dataset_rows.scored_rollouts(scope, chosen, by_reward=ranking == "reward"), options)
    rows.left_out.update(dataset_rows.count_left_out(scope, chosen))
    with export_file(scope, path, force=force) as file:
        count = write({"sft": rows.sft(), "dpo": rows.dpo(), "kto": rows.kto(threshold)}[kind], file)
        if not count:
            why = "; ".join(_described(rows.left_out))
            why = f"Left out {why}." if why else "No rollout matches."
            raise BadInput(f"The dataset would have no rows, so nothing was written. {why}")
    for line in _described(rows.left_out):
        logger.warning("Left out %s.", line)
    if rows.with_unknown_guidance and not options.guidance:
        rollouts = counted(rows.with_unknown_guidance, "rollout")
        logger.warning("Skills may be left in %s, where `skills` is recorded without the text, `guidance`.", rollouts)
    if kind == "kto" and rows.good in (0, count):
        label = "true" if rows.good else "false"
        logger.warning("Every label is %s at the threshold %g, and KTO needs both.", label, threshold)
    return {
        "path": str(path),
        "rows": count,
        "kind": kind,
        "ranked_by": None if kind == "sft" else ranking,
        "good": rows.good if kind == "kto" else None,
        "left_out": dict(+rows.left_out),
    }
