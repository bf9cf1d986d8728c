"""All that a program can be written against, as sets of small claims under the name of what they are about."""

import dataclasses
import inspect
from collections import defaultdict
from importlib import import_module
from typing import Protocol, Unpack, get_args, get_origin

from pydantic import BaseModel
from typer.main import get_command

from rubricdb.cli.main import app
from rubricdb.ledger.rules.recipes import recipe_names, resolve_settings
from rubricdb.ledger.run import Within
from rubricdb.schemas.dotted import flatten
from rubricdb.schemas.parts import PART_KINDS
from rubricdb.schemas.settings import Settings
from rubricdb.schemas.tables import TABLES

MODULES = ("ledger", "ledger.rules", "schemas", "judges", "importers", "trainers", "trainers.trl")
_JSON_TYPES = {bool: "boolean", int: "number", float: "number", str: "text"}


def _is_ours(thing):
    return getattr(thing, "__module__", "").startswith("rubricdb")


def _arguments(function):
    """One claim lists all that are required, so that a new one among them breaks it."""
    required = []
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name not in ("self", "cls")]
    for position, one in enumerate(parameters):
        if one.name == "within" or get_origin(one.annotation) is Unpack:
            (keywords,) = get_args(one.annotation) or [Within]
            yield from (f"{name}=" for name in keywords.__annotations__)
        elif one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield "*" if one.kind is one.VAR_POSITIONAL else "**"
        else:
            yield f"{one.name}=" if one.kind is one.KEYWORD_ONLY else f"{position}:{one.name}"
            required += [one.name] * (one.default is one.empty)
    yield f"needs({','.join(required)})"


def _class(name, kind):
    own = [base for base in kind.__mro__ if _is_ours(base)]
    members = {member for base in own for member in vars(base) if not member.startswith(("_", "model_"))}
    claims = members | {f"is {base.__name__}" for base in kind.__mro__[1:] if issubclass(base, Exception)}
    if Protocol in kind.__bases__:
        claims |= set(inspect.get_annotations(kind))
    if issubclass(kind, BaseModel):
        required = (field for field, about in kind.model_fields.items() if about.is_required())
        claims |= {*kind.model_fields, f"needs({','.join(sorted(required))})"}
    elif dataclasses.is_dataclass(kind) or issubclass(kind, tuple) or _is_ours(kind.__init__):
        yield f"{name}()", set(_arguments(kind))
    yield name, claims
    for member in members:
        if inspect.isroutine(method := getattr(kind, member, None)) and _is_ours(method):
            yield f"{name}.{member}()", set(_arguments(method))


def python_api():
    found = {}
    for module in (import_module(f"rubricdb.{name}") for name in MODULES):
        found[module.__name__] = set(module.__all__)
        for name in module.__all__:
            thing, full_name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing):
                found |= _class(full_name, thing)
            elif inspect.isfunction(thing):
                found[f"{full_name}()"] = set(_arguments(thing))
    return found


def flags(command=None, name="rubricdb"):
    command = command or get_command(app)
    options = [one for one in command.params if one.param_type_name == "option"]
    claims = {flag + ("" if one.is_flag else "=") for one in options for flag in one.opts}
    needed = [one.opts[0] if one in options else "ARGUMENT" for one in command.params if one.required]
    found = {name: claims | {f"needs({','.join(needed)})"}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{name} {word}")
    return found


def settings():
    everything = {"model": "m", "simulator": {}, "reflector": {}, "judges.NAME.function": "a:b"}
    names = {
        recipe: set(flatten(resolve_settings({"recipe": recipe}, everything).model_dump())) for recipe in recipe_names()
    }
    shared = set.intersection(*names.values())
    found = {f"recipe {recipe}": own - shared for recipe, own in names.items()} | {"every recipe": shared}
    for kind in PART_KINDS:
        for part in get_args(Settings.model_fields[kind].annotation):
            found[f"{kind} {part.model_fields['name'].default}"] = set(part.model_fields)
    return found


def sql_columns(ledger):
    views = ("events", "pass_rates", "sampling_priorities", "counted_verdicts", "messages")
    query = "SELECT table_name, column_name || ' ' || data_type FROM information_schema.columns"
    found = defaultdict(set)
    for table, column in ledger.sql(f"{query} WHERE table_catalog = current_database()").rows():
        if table in (*TABLES, *views):
            found[table].add(column)
    return found


def json_fields(value, path=""):
    if isinstance(value, dict):
        return {field for key, item in value.items() for field in json_fields(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"}.union(*(json_fields(item, f"{path}[]") for item in value))
    return {path} if value is None else {f"{path} {_JSON_TYPES[type(value)]}"}
