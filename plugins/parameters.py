"""Calling a user's function by name, with those of the arguments on offer that it takes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any


class NamedParameters:
    """What a function takes by name. `hints` has each named parameter's annotation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = inspect.signature(function).parameters.values()
        self._named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        self._takes_any = any(one.kind is one.VAR_KEYWORD for one in parameters)
        self.hints = {one.name: one.annotation for one in self._named}
        self.starred = next((one.name for one in parameters if one.kind is one.VAR_POSITIONAL), None)

    def takes(self, name: str) -> bool:
        return self._takes_any or name in self.hints

    def taken_from(self, offered: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in offered.items() if self.takes(name)}

    def first_missing(self, offered: Collection[str]) -> str | None:
        """A parameter with no default that these names cannot fill."""
        required = (one for one in self._named if one.default is one.empty)
        return next((one.name for one in required if one.name not in offered or one.kind is one.POSITIONAL_ONLY), None)
