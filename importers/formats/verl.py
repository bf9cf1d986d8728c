"""verl's `STEP.jsonl`, from `trainer.rollout_data_dir` or `trainer.validation_data_dir`."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Count, Split
from ..files.source import Source
from .entries import entry, from_score, hide_keys
from .fields import AnyText, Loose, numbers_in, scalars_in
from .ids import Serial
from .messages import task_of
from .protocol import Entry

NAME: str = "verl"
LACKS: str = "task ids, model name, advantages or separate turns, and no verdicts unless the reward's parts were logged"

_UID = re.compile(r"(?P<rollout>(?P<group>.+)_\d+)_(?P<segment>\d{1,9})")
_NO_RUBRIC = re.compile(
    r"reward|uid|index|pred|overlong.*|num_.*|(.*_)?(id|len|length|tokens|turns|count|calls|time|ms|seconds)"
)
_EVAL_FOLDER = re.compile(r"(?<![a-z])(val|valid|validation|eval)(?![a-z])", re.IGNORECASE)
_TRAIN_FOLDER = re.compile(r"train|rollout", re.IGNORECASE)


class _Row(Loose):
    input: str
    output: str
    score: float | None
    gts: AnyText = None
    step: Count | None = None
    uid: str | None = None


class _Segment(NamedTuple):
    place: str
    record: dict[str, Any]
    row: _Row
    uid: re.Match[str] | None

    def continues(self, last: "_Segment") -> bool:
        if not self.uid or not last.uid or self.row.step != last.row.step:
            return False
        return self.uid["rollout"] == last.uid["rollout"] and int(self.uid["segment"]) > int(last.uid["segment"])


def recognises(source: Source) -> bool:
    first = source.first
    return first.keys() >= {"input", "output", "score"} and bool(first.keys() & {"step", "gts"})


def _rollouts(source: Source) -> Iterator[list[_Segment]]:
    """The rows of each rollout. The V1 trainer writes one for each segment, one after another."""
    segments: list[_Segment] = []
    for place, record in source.records():
        row = validated(_Row, record, place)
        hide_keys(source, record)
        segment = _Segment(place, record, row, _UID.fullmatch(row.uid or ""))
        if segments and not segment.continues(segments[-1]):
            yield segments
            segments = []
        segments.append(segment)
    if segments:
        yield segments


def _step(source: Source, segment: _Segment) -> int:
    if segment.row.step is not None:
        return segment.row.step
    if not re.fullmatch(r"[0-9]{1,9}", source.path.stem):
        raise BadInput(f"{segment.place}: the field 'step' is missing, and the file is not named STEP.jsonl.")
    return int(source.path.stem)


def _split(source: Source, step: int, record: dict[str, Any]) -> Split:
    """Infers the split, which no field names. Validation always adds a `reward`, but so may a reward function."""
    folder = source.path.absolute().parent.name
    if step == 0 or _EVAL_FOLDER.search(folder):
        return "eval"
    if "reward" not in record or _TRAIN_FOLDER.search(folder):
        return "train"
    source.warn(
        "split",
        f"{source.path} is read as validation, since its rows have a `reward`. "
        "If it is from training, put it in a folder named train.",
    )
    return "eval"


def read(source: Source) -> Iterator[Entry]:
    serial = Serial()
    splits: dict[int, Split] = {}
    for segments in _rollouts(source):
        first = segments[0]
        last = segments[-1]
        step = _step(source, first)
        if step not in splits:
            splits[step] = _split(source, step, first.record)
        extras = {name: value for name, value in last.record.items() if name not in _Row.model_fields}
        scores = {name: value for name, value in extras.items() if isinstance(value, int | float)}
        messages = [
            {"role": role, "content": text}
            for one in segments
            for role, text in (("user", one.row.input), ("assistant", one.row.output))
        ]
        notes = {name: value for name, value in extras.items() if name not in scores}
        yield entry(
            source,
            first.place,
            task_of(messages[:1], first.row.gts),
            [from_score(source, name, value) for name, value in scores.items() if not _NO_RUBRIC.fullmatch(name)],
            judge=NAME,
            id=f"{splits[step]}-{step}-{serial.next([one.record for one in segments])}",
            step=step,
            split=splits[step],
            group=first.uid["group"] if first.uid else first.row.uid,
            reward=last.row.score,
            terms=numbers_in(scores),
            messages=messages,
            prompt_messages=1,
            details=scalars_in(notes | {"uid": last.row.uid}),
        )
