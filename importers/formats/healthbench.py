"""HealthBench's `…_allresults.json`, as simple-evals writes it."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field, FiniteFloat

from ...schemas.validation import validated
from ..files.source import Source
from .documents import whole_object
from .entries import Check, entry, from_flag, hide_keys
from .fields import AnyText, Loose, NoneIsEmpty, Object, as_count, dig, scalars_in
from .ids import Serial, named_after
from .messages import Messages, question_of, task_of, text_from
from .protocol import Entry

NAME: str = "healthbench"
LACKS: str = "steps or grader's name, and no model name outside the file's name"

_EXAMPLES = ("metadata", "example_level_metadata")
_FILE_NAME = re.compile(r"healthbench(?:_hard|_consensus)?_(.+)_\d{8}_\d{6}(?:_DEBUG)?_allresults")


class _Item(Loose):
    criterion: str
    points: FiniteFloat
    criteria_met: bool | None
    tags: Annotated[list[str], NoneIsEmpty] = Field(default_factory=list)
    explanation: AnyText = None


class _Example(Loose):
    score: float | None
    rubric_items: list[_Item]
    prompt: Annotated[Messages, text_from("user")] = Field(default_factory=list)
    completion: Annotated[Messages, text_from("assistant")] = Field(default_factory=list)
    prompt_id: str | None = None
    completion_id: str | None = None
    example_tags: Annotated[list[str], NoneIsEmpty] = Field(default_factory=list)
    usage: Object = Field(default_factory=dict)


def recognises(source: Source) -> bool:
    examples = dig(source.first, *_EXAMPLES)
    return isinstance(examples, list) and all(dig(example, "rubric_items") is not None for example in examples)


def _tagged(tags: list[str], kind: str) -> list[str]:
    values = (tag.partition(":")[2] for tag in tags if tag.startswith(f"{kind}:"))
    return [value for value in values if value]


def _check(item: _Item) -> Check:
    """The check for one criterion. Consensus criteria are shared by tasks and start alike, so their clusters name
    them.
    """
    cluster, axis = (next(iter(_tagged(item.tags, kind)), None) for kind in ("cluster", "axis"))
    rubric = named_after(item.criterion, item.points)
    passed = None if item.criteria_met is None else item.criteria_met != (item.points < 0)
    tags = [tag for tag in item.tags if tag]
    wording = {"criterion": item.criterion, "weight": item.points, "capability": axis, "tags": tags}
    return from_flag(f"{cluster}-{rubric.rpartition('-')[2]}" if cluster else rubric, passed, item.explanation, wording)


def read(source: Source) -> Iterator[Entry]:
    summary = whole_object(source, without=("htmls", "convos", "metadata"))
    serial = Serial(summary.get("metrics"))
    named = _FILE_NAME.fullmatch(source.path.stem)
    for place, record in source.items(*_EXAMPLES):
        example = validated(_Example, record, place)
        hide_keys(source, record)
        task = {"id": example.prompt_id or task_of(example.prompt)["id"], "prompt": question_of(example.prompt)}
        yield entry(
            source,
            place,
            task | {"types": _tagged(example.example_tags, "theme")},
            map(_check, example.rubric_items),
            judge=NAME,
            id=f"{task['id'][:8]}-{serial.next(record)}",
            policy=named and named[1],
            reward=example.score,
            messages=example.prompt + example.completion,
            prompt_messages=len(example.prompt),
            generated_tokens=as_count(example.usage.get("output_tokens")),
            details=scalars_in({"completion_id": example.completion_id}),
        )
