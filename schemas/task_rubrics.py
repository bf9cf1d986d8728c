"""A task's own rubrics, in the shapes that data sets give them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .errors import BadInput, suggest
from .pair import ARGUMENT_KEYS, Pair, expected_call, read_call
from .task_fields import Found, first_found, is_blank, key_named, parsed, plain_name, value_at
from .validation import validated
from .values import LONGEST_NAME, is_list, is_mapping, to_json

# The names that a rubric's fields go by, the first preferred. A map may name others.
RUBRIC_FIELDS = {
    "criterion": ("criterion", "description", "question"),
    "weight": ("weight", "points", "score"),
    "title": ("title",),
    "tags": ("tags",),
}
_PATHS = (
    "rubrics",
    "rubric",  # RaR, MultiChallenge
    "reward_model.rubrics",  # verl
    "rubric_json",  # GDPval
    "criterions",  # DeepResearch Bench
    "ground_truth.rubrics",  # DR Tulu
    "reward_model.ground_truth.rubrics",
    "metadata.rubrics",  # ECR-Bench
)
_VITABENCH_PATHS = ("evaluation_criteria.expected_states.state_rubrics", "evaluation_criteria.overall_rubrics")
_BESIDE = {"rubric_json": "rubric_pretty", "criterions": "dimension_weight", "ground_truth.rubrics": "rubrics_types"}
_LIKE_JSON = re.compile(r"""\s*(\[\s*\{?|\{)\s*["'\u201c\u2018]""")
_LABEL = re.compile(r"[\w./-]+", re.ASCII)  # Such as "math" or "v2", which names a rubric and does not state one.
_OF_A_CALL = {"function", *ARGUMENT_KEYS}


class GivenRubrics(NamedTuple):
    """A row's rubrics as a flat list, and the paths that they came from."""

    items: list[Any]
    paths: tuple[str, ...] = ()


class _BrokenList(str):
    """A field's text that starts as a list or an object does, and cannot be parsed."""


def listed(value: Any) -> list[Any]:
    value = parsed(value)
    return value if is_list(value) else [value]


def _is_rubric(item: Any, columns: Mapping[str, str]) -> bool:
    if is_mapping(item):
        return first_found(item, _names_of("criterion", columns)) is not None
    return isinstance(item, str)


def _is_grouped(value: Any, columns: Mapping[str, str]) -> bool:
    is_table_of_lists = is_mapping(value) and all(is_list(group) for group in value.values())
    return is_table_of_lists and not _is_rubric(value, columns)


def _names_of(field: str, columns: Mapping[str, str]) -> tuple[str, ...]:
    return (columns[field],) if field in columns else RUBRIC_FIELDS[field]


def _by_dimension(groups: Mapping[str, list[Any]], shares: Any, columns: Mapping[str, str]) -> Iterator[Any]:
    """Flattens DeepResearch Bench's rubrics, where a `criterion` is only a title, and a weight is part of its
    dimension's.
    """
    for dimension, group in groups.items():
        share = shares.get(dimension, 1) if is_mapping(shares) else 1
        for item in group:
            rubric = dict(item) if is_mapping(item) else {_names_of("criterion", columns)[0]: item}
            rubric["tags"] = [dimension, *_tags(rubric.get("tags"))]
            if rubric.get("criterion") and rubric.get("explanation"):
                rubric["title"] = rubric["criterion"]
                rubric["criterion"] = f"{rubric['title']}: {rubric.pop('explanation')}"
            weight = first_found(rubric, _names_of("weight", columns))
            key, given = weight or (_names_of("weight", columns)[0], 1)
            if isinstance(given, int | float) and isinstance(share, int | float):
                rubric[key] = round(given * share, 12)
            yield rubric


def rubrics_in(value: Any, row: Mapping[str, Any], columns: Mapping[str, str]) -> list[Any]:
    """The rubrics that one field of the row holds."""
    value = parsed(value)
    if _is_grouped(value, columns):
        return list(_by_dimension(value, parsed(value_at(row, "dimension_weight")), columns))
    if isinstance(value, str) and _LIKE_JSON.match(value):
        return [_BrokenList(value)]
    items = listed(value)
    kinds = parsed(value_at(row, "ground_truth.rubrics_types") or value_at(row, "rubrics_types"))  # DR Tulu's.
    if is_list(kinds) and len(kinds) == len(items) and all(is_mapping(item) for item in items):
        return [{"tags": [kind], **item} for item, kind in zip(items, kinds, strict=True)]
    return items


def find_rubrics(row: Mapping[str, Any], columns: Mapping[str, str]) -> GivenRubrics:
    """The rubrics of a row that keeps them where a public set does. A field of another shape is left alone."""
    for path in _PATHS:
        value = value_at(row, path)
        is_a_label = path == "rubric" and isinstance(value, str) and _LABEL.fullmatch(value)
        items = [] if is_blank(value) or is_a_label else rubrics_in(value, row, columns)
        if any(_is_rubric(item, columns) for item in items):
            return GivenRubrics(items, (path, _BESIDE[path]) if path in _BESIDE else (path,))
    # VitaBench lists most rubrics twice.
    texts = [text for path in _VITABENCH_PATHS for text in listed(value_at(row, path) or [])]
    if texts and all(isinstance(text, str) for text in texts):
        return GivenRubrics(list(dict.fromkeys(texts)), _VITABENCH_PATHS)
    return GivenRubrics([])


def _tags(given: Any) -> list[str]:
    given = parsed(given)
    if is_mapping(given):
        given = [f"{name}:{value}" for name, value in given.items() if not is_blank(value)]
    texts = (tag if isinstance(tag, str) else to_json(tag) for tag in listed(given) if _is_tag(tag))
    return list(dict.fromkeys(text.strip()[:LONGEST_NAME] for text in texts if text.strip()))


def _is_tag(value: Any) -> bool:
    return isinstance(value, str | int) or (isinstance(value, float) and math.isfinite(value))


def _is_a_grade(found: Found, columns: Mapping[str, str]) -> bool:
    """Whether this is a `score` that is no number, such as "n/a": what some reply got, and not a weight."""
    is_a_number = re.fullmatch(r"[-+\d.,eE]+", str(found.value).strip()) is not None
    return found.path == "score" and "weight" not in columns and not is_a_number


def own_pair(
    task: str, number: int, rubric: Any, columns: Mapping[str, str], where: str
) -> tuple[Pair, dict[str, Any]]:
    """One rubric of a task, and those of its fields that were not read."""
    where = f"{where}, rubric {number}"
    if isinstance(rubric, _BrokenList):
        raise BadInput(f"{where}: this starts as JSON does, and is not valid JSON: {rubric!r:.80}")
    if not is_mapping(rubric):
        return validated(Pair, {"id": str(number), "task": task, "criterion": rubric}, where), {}
    rest = {key: value for key, value in rubric.items() if value is not None}
    values: dict[str, Any] = {}
    for field in RUBRIC_FIELDS:
        found = first_found(rest, _names_of(field, columns))
        if found is not None and not _is_a_grade(found, columns):
            values[field] = found.value
            rest.pop(key_named(rest, found.path), None)
    if "criterion" not in values:
        wanted = _names_of("criterion", columns)[0]
        has = ", ".join(map(str, rubric))
        raise BadInput(f"{where}: the field {wanted!r} is missing. It has: {has:.200}. A map can name the criterion's.")
    passes_on = rest.pop("pass_criteria", "YES")  # MultiChallenge asks a question, and gives the answer that passes.
    if plain_name(passes_on) in ("no", "false"):
        values["criterion"] = f"The answer to this question is NO: {values['criterion']}"
    elif plain_name(passes_on) not in ("yes", "true", ""):
        values["criterion"] = f"{values['criterion']}\nTo pass: {passes_on}"
    values["tags"] = _tags(values.get("tags"))
    for key in [key for key, value in rest.items() if value != ""]:
        # Data sets describe their rubrics in many ways. Only what looks like a misspelt weight is refused.
        is_misspelt = "weight" not in values and "weight" not in columns and suggest(str(key), ["weight", "points"])
        if (key in Pair.model_fields and key not in RUBRIC_FIELDS) or is_misspelt:
            values[key] = rest.pop(key)
    return validated(Pair, {"id": str(number)} | values | {"task": task}, where), rest


def call_pair(task: str, number: int, given: Any, where: str) -> Pair:
    """One of a task's expected tool calls, as a rubric."""
    others = given.keys() - _OF_A_CALL if is_mapping(given) else ()
    call = read_call(given)
    if call is None or any(isinstance(given[key], Mapping) for key in others):
        raise BadInput(f"{where}, expected tool {number}: it should have a 'name', and an object of 'arguments'.")
    return expected_call(task, number, *call)
