"""Turns Pydantic's report into one message that names the setting or field."""

from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from .errors import BadInput, suggest

M = TypeVar("M", bound=BaseModel)


def validated(model: type[M], values: Any, where: str = "", noun: str = "field") -> M:
    """The values as a model. Raises BadInput, which names `where` and the first field or setting at fault."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        problems = error.errors(include_url=False)
        # A mistyped key also shows as a missing one; the typo is the cause.
        first = next((problem for problem in problems if problem["type"] == "extra_forbidden"), problems[0])
        raise BadInput((f"{where}: " if where else "") + _sentence(model, first, noun)) from None


def _models_in(annotation: Any) -> list[type[BaseModel]]:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for argument in get_args(annotation) for model in _models_in(argument)]


def _follow(model: type[BaseModel], location: tuple[int | str, ...]) -> tuple[list[str], type[BaseModel]]:
    """The path as a user writes it, without the tags that Pydantic adds for unions, and the model that owns its end."""
    path: list[str] = []
    choices = [model]
    owner = model
    keyed = False  # Whether the next item is a dict's key or a list's index.
    for item in map(str, location):
        if len(choices) > 1:
            choices = [choice for choice in choices if choice.model_fields["name"].default == item]
            continue
        path.append(item)
        if keyed or not choices:
            keyed = False
            continue
        owner = choices[0]
        annotation = owner.model_fields[item].annotation if item in owner.model_fields else None
        choices = _models_in(annotation)
        keyed = get_origin(annotation) in (dict, list)
    return path, owner


def _sentence(model: type[BaseModel], problem: ErrorDetails, noun: str) -> str:
    path, owner = _follow(model, problem["loc"])
    name = ".".join(path)
    kind = problem["type"]
    context = problem.get("ctx", {})
    if kind == "extra_forbidden":
        prefix = name.removesuffix(path[-1])
        known = list(owner.model_fields)
        hint = suggest(path[-1], known).replace(" '", f" '{prefix}")
        part = owner.model_fields["name"].default if "version" in known and "name" in known else None
        scope = f"With {prefix}name = {part!r}, the" if isinstance(part, str) else "The"
        listing = f" {scope} known ones are: {', '.join(known)}."
        return f"unknown {noun} {name!r}.{hint or listing}"
    if kind == "missing":
        return f"the {noun} {name!r} is missing."
    if kind == "union_tag_invalid":
        built_in = context["expected_tags"].removesuffix(", 'own'")
        return f"there is no {name} named {context['tag']!r}. Choose from {built_in}, or name your own as module:Class."
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if kind in ("model_type", "model_attributes_type", "dict_type"):
        message = "should be a table of names and values"
    value = problem["input"]
    shown = f" (got {value!r:.80})" if kind != "value_error" and isinstance(value, str | int | float) else ""
    named = not name or message.startswith(f"{name}.")
    return f"{message}{shown}." if named else f"{name}: {message}{shown}."
