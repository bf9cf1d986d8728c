"""A Python function's tool schema, from its signature and docstring.

It has the form that `transformers.utils.get_json_schema` gives, which chat templates expect. It needs no transformers,
and no type hint or description has to be there.
"""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import GenericAlias
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from ...schemas.errors import BadInput, describe

_HEADING = re.compile(r"^ *(Args|Arguments|Parameters|Returns|Raises):[ \t]*", re.MULTILINE)
_CHOICES = re.compile(r"\s*\(choices:\s*(\[.*\])\s*\)$", re.IGNORECASE)
_ANY_TYPE = ConfigDict(arbitrary_types_allowed=True)


class _TransformersStyle(GenerateJsonSchema):
    """Pydantic's schema with no titles or defaults, and with `nullable` in place of a union with null."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"]) | {"nullable": True}

    def literal_schema(self, schema: Any) -> dict[str, Any]:
        made = super().literal_schema(schema)
        if "const" in made:
            made["enum"] = [made.pop("const")]
        return made

    def union_schema(self, schema: Any) -> dict[str, Any]:
        made = super().union_schema(schema)
        if "anyOf" in made and all(choice.keys() == {"type"} for choice in made["anyOf"]):
            return {"type": sorted(choice["type"] for choice in made["anyOf"])}
        return made

    def dict_schema(self, schema: Any) -> dict[str, Any]:
        return {name: value for name, value in super().dict_schema(schema).items() if value is not True}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {"type": "object"}

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return value


class FunctionSchema:
    """The `function` part of a tool's OpenAI schema, and a check of arguments against it."""

    def __init__(self, function: Callable[..., Any], name: str, source: str) -> None:
        try:
            self._signature = inspect.signature(function, eval_str=True)
            self._model = self._arguments_model()
            parameters = self._model.model_json_schema(schema_generator=_TransformersStyle)
        except Exception as error:  # A type hint may be any expression.
            raise BadInput(f"{source} cannot be a tool. {describe(error)}") from error
        documented = function.func if isinstance(function, partial) else function
        description, *rest = _HEADING.split(inspect.getdoc(documented) or "")
        self._sections = dict(zip(rest[::2], rest[1::2], strict=True))
        parameters.pop("title")
        parameters.pop("additionalProperties", None)
        self._describe(parameters["properties"])
        self.schema = {"name": name, "description": description.strip(), "parameters": parameters}

    def _arguments_model(self) -> Any:
        """Its fields are numbered, since an argument may have a name that a model's field may not."""
        fields: dict[str, Any] = {}
        extra = "forbid"
        for number, parameter in enumerate(self._signature.parameters.values()):
            has_default = parameter.default is not parameter.empty
            if parameter.kind is parameter.VAR_KEYWORD:
                extra = "allow"
            elif parameter.kind is parameter.POSITIONAL_ONLY and not has_default:
                raise TypeError(f"a model passes arguments by name, and {parameter.name!r} is positional-only")
            elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
                hint: Any = Any if parameter.annotation is parameter.empty else parameter.annotation
                default = parameter.default if has_default else ...
                fields[f"argument_{number}"] = (Annotated[hint, Field(alias=parameter.name)], default)
        config = ConfigDict(arbitrary_types_allowed=True, extra=extra, coerce_numbers_to_str=True)
        return create_model("arguments", __config__=config, **fields)

    def _describe(self, properties: dict[str, Any]) -> None:
        """Adds what the docstring's `Args:` says of each argument, as `name: text` or `name (type): text`."""
        section = "\n".join(self._sections.get(heading, "") for heading in ("Args", "Arguments", "Parameters"))
        section = re.split(r"\n\n(?=\S)", section)[0]
        names = "|".join(self._signature.parameters)
        _, *pieces = re.split(rf"^\s*\**({names})(?: *\([^:]*\))?:", section, flags=re.MULTILINE)
        for name, text in zip(pieces[::2], pieces[1::2], strict=True):
            if name not in properties:
                continue
            text = " ".join(text.split())
            choices = _CHOICES.search(text)
            if choices:
                with suppress(ValueError):  # Not JSON, so they stay in the text.
                    properties[name]["enum"] = json.loads(choices[1])
                    text = text[: choices.start()]
            properties[name]["description"] = text

    def with_return(self) -> dict[str, Any]:
        """The schema with what the function returns, which transformers adds and OpenAI's shape has no place for."""
        hint = self._signature.return_annotation
        if hint is self._signature.empty:
            return self.schema
        in_a_list: Any = GenericAlias(list, hint)  # A model alone would refuse the config.
        returned = TypeAdapter(in_a_list, config=_ANY_TYPE).json_schema(schema_generator=_TransformersStyle)["items"]
        if "$ref" in returned:
            returned = {"type": "object"}
        if "Returns" in self._sections:
            returned["description"] = self._sections["Returns"].strip()
        return self.schema | {"return": returned}

    def checked(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the types that the function names. Raises `ValidationError`."""
        values = self._model.model_validate(arguments)
        checked = dict(values.model_extra or {})
        for field, info in self._model.model_fields.items():
            if info.alias in arguments or isinstance(self._signature.parameters[info.alias].default, FieldInfo):
                checked[info.alias] = getattr(values, field)
        return checked
