"""TRL's `completions/completions_STEP.parquet`, from `GRPOConfig(log_completions=True)`."""

import json
import math
import re
from collections.abc import Iterator
from itertools import takewhile, zip_longest
from typing import Annotated, Any

import numpy as np
import pyarrow as pa

from ...schemas.errors import BadInput, describe
from ...schemas.validation import validated
from ...schemas.values import Count
from ..files.packed import parquet_batches, parquet_schema
from ..files.source import Source
from .entries import Check, entry, from_score, hide_keys, warn_of_left_out, warn_of_shared_prompt
from .fields import Loose, finite, numbers_in, scalars_in
from .ids import Serial
from .messages import Messages, task_of, text_from
from .protocol import Entry

NAME: str = "trl"
LACKS: str = (
    "task ids, reward weights, token ids or split, and of each logged step only the last rollouts that TRL generated: "
    "where it also evaluated, those are the evaluation's"
)

_REQUIRED = ("step", "prompt", "completion")
_FILE_NAME = re.compile(r"completions_([0-9]{5,9})\.parquet")
_LONGEST_REUSE = 32  # In steps, of one generation.


class _Row(Loose):
    step: Count
    prompt: Annotated[Messages, text_from("user")]
    completion: Annotated[Messages, text_from("assistant")]
    advantage: float | None = None


def recognises(source: Source) -> bool:
    if not source.is_parquet:
        return False
    names = parquet_schema(source).names
    return names[:3] == list(_REQUIRED) and "advantage" in names and not {"rollout", "rubric", "outcome"} <= set(names)


def _decoded(value: Any, kind: pa.DataType) -> Any:
    """A cell's value. Where messages differ in shape, TRL stores that part of them as JSON text."""
    if value is None:
        return None
    if isinstance(kind, pa.BaseExtensionType):
        return json.loads(value) if kind.extension_name == "arrow.json" else _decoded(value, kind.storage_type)
    if pa.types.is_struct(kind):
        return {field.name: _decoded(value[field.name], field.type) for field in kind}
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return [_decoded(item, kind.value_type) for item in value]
    return value


def _records(source: Source) -> Iterator[tuple[str, dict[str, Any]]]:
    number = 0
    for batch in parquet_batches(source):
        for row in range(batch.num_rows):
            number += 1
            place = f"{source.path}, row {number}"
            try:
                cells = zip(batch.schema, batch.columns, strict=True)
                record = {field.name: _decoded(column[row].as_py(), field.type) for field, column in cells}
            except (ValueError, OverflowError, RecursionError, pa.ArrowException) as error:
                raise BadInput(f"{place}: a value cannot be read. {describe(error)}") from None
            yield place, record


def _reward_columns(source: Source) -> list[str]:
    """The reward functions' columns: the floats after `completion`. Those of `log_extra` come after them."""
    if not source.is_parquet:
        raise BadInput(f"{source.path} is no Parquet file, as TRL's completions are.")
    schema = parquet_schema(source)
    missing = [name for name in _REQUIRED if name not in schema.names]
    if missing:
        raise BadInput(f"{source.path} lacks the column {missing[0]!r}, which TRL's completions have.")
    if len(set(schema.names)) < len(schema.names):
        raise BadInput(f"{source.path} has two columns of the same name.")
    others = (field for field in schema if field.name not in _Row.model_fields)
    return [field.name for field in takewhile(lambda field: pa.types.is_floating(field.type), others)]


def _repeated_file(source: Source) -> Source | None:
    """The earlier file that this one repeats: a generation that serves several steps is logged again at each."""

    def played(file: Source) -> Iterator[str]:
        return (repr(record | {"step": None}) for _, record in _records(Source(file.path)))

    match = _FILE_NAME.fullmatch(source.path.name)
    step = int(match[1]) if match else 0
    before = range(step - 1, max(step - _LONGEST_REUSE, 0), -1)
    paths = (source.path.with_name(f"completions_{one:05d}.parquet") for one in before)
    last = next((Source(path) for path in paths if path.is_file()), None) if source.path.is_file() else None
    if last is None:
        return None
    try:
        return last if all(one == other for one, other in zip_longest(played(last), played(source))) else None
    except BadInput:  # Reading the damaged one will say so.
        return None


def _as_written(value: float | None) -> float | None:
    """A reward as its function returned it. TRL holds None as NaN, and 0.1 as the 32-bit 0.10000000149."""
    if value is None or math.isnan(value):
        return None
    with np.errstate(over="ignore"):
        short = np.float32(value)
    return float(str(short)) if float(short) == value else value


def _check(source: Source, name: str, value: float | None) -> Check:
    return Check(name, "not_applicable") if value is None else from_score(source, name, value)


def read(source: Source) -> Iterator[Entry]:
    functions = _reward_columns(source)
    earlier = _repeated_file(source)
    if earlier:
        source.warn("repeats", f"{source.path} repeats the rollouts of {earlier.path.name}. Such files add nothing.")
        return
    if len(functions) > 1:
        summed = ", ".join(f"{name!r:.80}" for name in functions[:10])
        source.warn("weights", f"{source.path}: the reward is the plain sum of {summed}, as by TRL's default weights.")
    serial = Serial()
    last_prompt = None
    group = ""
    groups: dict[tuple[int, str], str] = {}
    for place, record in _records(source):
        row = validated(_Row, record, place)
        hide_keys(source, record)
        if not row.prompt or not row.completion:
            raise BadInput(f"{place}: the {'completion' if row.prompt else 'prompt'} is missing.")
        values = {name: _as_written(record[name]) for name in functions}
        given = [value for value in values.values() if value is not None]
        notes = {name: value for name, value in record.items() if name not in (*_Row.model_fields, *functions)}
        try:
            id_ = f"{row.step}-{serial.next([row.prompt, row.completion, values])}"
            task = task_of(row.prompt)
        except (TypeError, ValueError, RecursionError) as error:
            raise BadInput(f"{place}: its messages cannot be stored as JSON. {describe(error)}") from None
        if row.prompt != last_prompt:
            group = id_
        last_prompt = row.prompt
        if groups.setdefault((row.step, task["id"]), group) != group:
            warn_of_shared_prompt(source, place, row.step)
        warn_of_left_out(source, place, notes, scalars_in(notes))
        yield entry(
            source,
            place,
            task,
            [_check(source, name, value) for name, value in values.items()],
            judge=NAME,
            id=id_,
            step=row.step,
            split="train" if row.step else "eval",
            group=f"g{group}",
            reward=sum(given) if given else None,
            terms=numbers_in(values),
            messages=[*row.prompt, *row.completion],
            prompt_messages=len(row.prompt),
            details=scalars_in(notes | {"advantage": finite(row.advantage)}),
        )
