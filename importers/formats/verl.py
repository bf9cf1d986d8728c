"""verl's `STEP.jsonl`, from `trainer.rollout_data_dir` or `trainer.validation_data_dir`."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...schemas.errors import BadInput
from ...schemas.validation import validated
from ...schemas.values import Count, Split
from ..files.source import Source
from .entries import Check, entry, from_score, hide_keys, warn_of_left_out, warn_of_shared_prompt
from .faults import is_unnamed_fault
from .fields import AnyText, Loose, as_text, from_text, numbers_in, scalars_in
from .ids import Serial, digest
from .messages import task_of
from .protocol import Entry

NAME: str = "verl"
LACKS: str = "task ids, model name, advantages or separate turns, and no verdicts unless the reward's parts were logged"

_UID = re.compile(r"(?P<rollout>(?P<group>.+)_\d+)_(?P<segment>\d{1,9})")
_NO_RUBRIC = re.compile(
    r"reward|uid|pred|overlong.*|num_.*|(.*_)?(id|idx|index|len|length|tokens|turns|count|calls|time|ms|seconds)"
)
# A text under such a name is what was said or expected, also where it spells a number.
_SAID = re.compile(r"(.*_)?(pred|prediction|answer|gt|truth|label|target|solution|response|output|source|name)")
_TASK_COLUMNS = ("task_id", "instance_id", "problem_id", "question_id", "example_id", "index")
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

    @property
    def group(self) -> str | None:
        return self.uid["group"] if self.uid else self.row.uid

    @property
    def extras(self) -> dict[str, Any]:
        return {name: value for name, value in self.record.items() if name not in _Row.model_fields}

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
        segment = _Segment(place, record, row, _UID.fullmatch(row.uid or ""))
        if segments and not segment.continues(segments[-1]):
            yield segments
            segments = []
        segments.append(segment)
    if segments:
        yield segments


class _Columns(NamedTuple):
    scores_as_text: set[str]  # verl writes NumPy's flags and numbers as "True" and "0.5".
    task: str | None  # The one that names each row's task.


def _columns(source: Source) -> _Columns:
    """What the further columns hold, by all the rows of a file."""
    spelled: set[str] = set()
    worded: set[str] = set()
    naming = list(_TASK_COLUMNS)
    of_group: dict[tuple[str, int | None, str], Any] = {}
    for first, *others in _rollouts(source):
        for name, value in (others or [first])[-1].extras.items():
            if isinstance(value, str) and value not in ("", "None"):
                (worded if isinstance(from_text(value), str) else spelled).add(name)
        for name in list(naming):
            value = first.record.get(name)
            # What differs within a group numbers its rollouts.
            if value is None or (
                first.group and of_group.setdefault((name, first.row.step, first.group), value) != value
            ):
                naming.remove(name)
    scores = {name for name in spelled - worded if not _NO_RUBRIC.fullmatch(name) and not _SAID.fullmatch(name)}
    return _Columns(scores | (spelled & source.reading.faults), next(iter(naming), None))


def _scores(extras: dict[str, Any], columns: _Columns) -> dict[str, Any]:
    values = {name: from_text(value) if name in columns.scores_as_text else value for name, value in extras.items()}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}


def _checks(source: Source, scores: dict[str, Any]) -> Iterator[Check]:
    for name, value in scores.items():
        is_rubric = name in source.reading.faults or not _NO_RUBRIC.fullmatch(name)
        if is_rubric and not is_unnamed_fault(source, name):
            yield from_score(source, name, value)


def _task(source: Source, first: _Segment, columns: _Columns) -> dict[str, Any]:
    """Tasks that differ only in their sandbox have the same prompt, so a column that names them is part of the id."""
    task = task_of([{"role": "user", "content": first.row.input}], first.row.gts)
    if not columns.task:
        return task
    named = f"t-{digest(task['id'], str(first.record[columns.task]))}"
    # A run that an earlier version began knows its tasks by their prompts alone, and goes on so.
    recorded = source.reading.recorded_tasks()
    return task if task["id"] in recorded and named not in recorded else task | {"id": named}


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
    columns = _columns(source)
    splits: dict[int, Split] = {}
    groups: dict[tuple[int, str], str | None] = {}
    for segments in _rollouts(source):
        first = segments[0]
        last = segments[-1]
        step = _step(source, first)
        if step not in splits:
            splits[step] = _split(source, step, first.record)
        task = _task(source, first, columns)
        group = first.group or as_text(first.record.get(columns.task or ""))
        if groups.setdefault((step, task["id"]), group) != group:
            warn_of_shared_prompt(source, first.place, step)
        extras = last.extras
        for one in segments:
            hide_keys(source, one.record)
        scores = _scores(extras, columns)
        messages = [
            {"role": role, "content": text}
            for one in segments
            for role, text in (("user", one.row.input), ("assistant", one.row.output))
        ]
        notes = scalars_in({name: value for name, value in extras.items() if name not in scores})
        warn_of_left_out(source, last.place, extras, {*scores, *notes})
        yield entry(
            source,
            first.place,
            task,
            _checks(source, scores),
            judge=NAME,
            id=f"{splits[step]}-{step}-{serial.next([one.record for one in segments])}",
            step=step,
            split=splits[step],
            group=first.group,
            reward=last.row.score,
            terms=numbers_in(scores),
            messages=messages,
            prompt_messages=1,
            details=notes | scalars_in({"uid": last.row.uid}),
        )
